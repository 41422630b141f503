"""The most that a plan can cost, from its jobs' prices, timeouts and retries."""

from collections.abc import Iterator
from typing import NamedTuple

from trainlane.configs.plan import JobSpec, Plan
from trainlane.configs.resolve.once_jobs import OnceJobs


class CostLimit(NamedTuple):
    most: float | None
    """None unless every job with devices has a timeout, and every accelerator a price."""
    reason: str | None = None
    """Why there is no limit. Also None if no accelerator has a price."""


def cost_limit(plan: Plan) -> CostLimit:
    """Return the cost if every retry is spent, and every attempt uses up its timeout and its grace period."""
    jobs = [job for job in _jobs_that_run(plan) if job.devices]
    if all(job.price_per_hour is None for job in jobs):
        return CostLimit(None)
    # A job's own CPUs hold no device, so they need no price.
    jobs = [job for job in jobs if job.resource or job.price_per_hour is not None]
    gaps = [f"{job.accelerator} has no price_per_hour" for job in jobs if job.price_per_hour is None]
    gaps += [f"the job {job.name} has no timeout" for job in jobs if job.price_per_hour and not job.timeout_s]
    if gaps:
        return CostLimit(None, ", and ".join(dict.fromkeys(gaps)))
    return CostLimit(sum((job.price_per_hour or 0) * _most_device_hours(job) for job in jobs))


def _most_device_hours(job: JobSpec) -> float:
    return job.total_devices * (1 + job.retries) * ((job.timeout_s or 0) + job.grace_period_s) / 3600


def _jobs_that_run(plan: Plan) -> Iterator[JobSpec]:
    """Yield the jobs of all points. A `once` job that several share comes once."""
    once_jobs, seen = OnceJobs(), set[int]()
    for point in plan.runnable:
        outputs = once_jobs.outputs(point)
        yield from (job for name, job in point.jobs.items() if outputs.get(name) not in seen)
        seen.update(outputs.values())
