"""What the profile's price and measured peaks add to a job's result."""

from trainlane.analysis.probe.files import read_start
from trainlane.analysis.runs.formatting import finite
from trainlane.core import clock
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.results import Attempt, JobResult
from trainlane.steps.collect.contributions import Contribution, FinishedJob
from trainlane.steps.collect.tuning import trials_of

_HOUR_S = 3600


def cost(finished: FinishedJob, result: JobResult) -> Contribution:
    """Return `device_hours` and `cost` over all attempts and trials, and that of tokens at a steady rate."""
    job, price = finished.request.job, finished.request.job.price_per_hour
    # A job that prepares data on CPUs keeps its empty metrics.
    if not job.devices or not (result.metrics or job.resource or price is not None):
        return Contribution()
    held_s = sum(
        _held_s(attempt, AttemptDir(folder))
        for each in (finished, *trials_of(finished))
        for attempt, folder in zip(each.training.attempts, each.attempt_folders, strict=True)
    )
    if not held_s:
        return Contribution()
    metrics = {"device_hours": job.total_devices * held_s / _HOUR_S}
    if price is None:
        return Contribution(metrics=metrics)
    metrics["cost"] = price * metrics["device_hours"]
    if (rate := finite(result.metrics.get("tokens_per_s_per_device")) or 0) > 0:
        metrics["cost_per_million_tokens"] = price / _HOUR_S / rate * 1e6
    currency = job.currency or finished.request.cluster.currency  # an earlier release's request has none
    return Contribution(metrics=metrics, fields={"price_per_hour": price, "currency": currency})


def measured_peak_share(finished: FinishedJob, result: JobResult) -> Contribution:
    """Return the job's TFLOP/s as a share of what the device reached in a bare matrix product."""
    job = finished.request.job
    precision = result.metrics.get("peak_precision") or job.metrics.precision or "bf16"
    tflops = finite(result.metrics.get("tflops_per_device"))
    if not job.measured_tflops or tflops is None:
        return Contribution()
    peak = job.measured_tflops.get(precision)
    if peak is None:
        return Contribution(notes=[f"no measured_peak_share: measured_tflops has no {precision}"])
    if tflops > peak:
        note = (
            f"no measured_peak_share: {tflops:.4g} TFLOP/s is above the measured {precision} peak of "
            f"{peak:g}, so the model, the device count or the precision is not the run's"
        )
        return Contribution(notes=[note])
    return Contribution(metrics={"measured_peak_share": tflops / peak})


def _held_s(attempt: Attempt, folder: AttemptDir) -> float:
    """Return for how long an attempt held its devices. The wait in the queue is free."""
    logs = folder.logs()
    # The launcher sees a start only at its next poll, and may miss that of a short job.
    if logs and (seen := read_start(folder.path, logs[0].stem)) is not None:
        started = seen
    elif attempt.started_at or logs:
        started = clock.epoch(attempt.started_at or attempt.submitted_at)
    else:
        return 0
    if attempt.finished_at and not (attempt.failure and attempt.failure.cause == "stopped"):
        return max(clock.epoch(attempt.finished_at) - started, 0)
    # If the launcher was killed, the attempt has no recorded end, or that of the `resume` days later.
    ended = max((path.stat().st_mtime for path in (*logs, *folder.files(".exit"))), default=started)
    return max(ended - started, 0)
