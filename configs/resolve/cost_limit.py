"""The most that a plan can cost, from its jobs' prices, timeouts, retries and trials."""

from collections.abc import Iterator
from typing import NamedTuple

from trainlane.configs.plan import JobSpec, Plan
from trainlane.configs.resolve.once_jobs import OnceJobs
from trainlane.configs.resolve.tuning import most_trials
from trainlane.configs.schema.tune import FALLBACKS


class CostLimit(NamedTuple):
    most: float | None
    """None unless every job with devices has a timeout, and every accelerator a price."""
    reason: str | None = None
    """Why there is no limit. Also None if no accelerator has a price."""
    currency: str | None = None


def cost_limit(plan: Plan) -> CostLimit:
    """Return the cost if every retry is spent, and every attempt uses up its timeout and its grace period."""
    jobs = [job for job in _jobs_that_run(plan) if job.devices]
    if all(job.price_per_hour is None for job in jobs):
        return CostLimit(None)
    # A job's own CPUs hold no device, so they need no price.
    jobs = [job for job in jobs if job.resource or job.price_per_hour is not None]
    gaps = [f"{job.accelerator} has no price_per_hour" for job in jobs if job.price_per_hour is None]
    gaps += [f"the job {job.name} has no timeout" for job in jobs if job.price_per_hour and not job.timeout_s]
    currency, *others = dict.fromkeys(job.currency for job in jobs if job.price_per_hour is not None)
    if others:
        return CostLimit(None, "its prices are in several currencies")
    if gaps:
        return CostLimit(None, ", and ".join(dict.fromkeys(gaps)), currency)
    return CostLimit(sum((job.price_per_hour or 0) * _most_device_hours(job) for job in jobs), None, currency)


def _most_device_hours(job: JobSpec) -> float:
    runs = 1 + (most_trials(job) + FALLBACKS if job.tune else 0)
    attempt_s = (job.timeout_s or 0) + job.grace_period_s
    return job.total_devices * runs * (1 + job.retries) * attempt_s / 3600


def _jobs_that_run(plan: Plan) -> Iterator[JobSpec]:
    """Yield the jobs of all points. A `once` job that several share comes once."""
    once_jobs, seen = OnceJobs(), set[int]()
    for point in plan.runnable:
        outputs = once_jobs.outputs(point)
        yield from (job for name, job in point.jobs.items() if outputs.get(name) not in seen)
        seen.update(outputs.values())
