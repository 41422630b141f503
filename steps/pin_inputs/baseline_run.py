"""Checking a `parity.baseline_run` before any device time is spent."""

from pathlib import Path

from trainlane.analysis.load_results import find_run
from trainlane.analysis.runs.baselines import why_no_baseline
from trainlane.configs.errors import TrainlaneError, WorkError
from trainlane.configs.plan import Bundle
from trainlane.configs.schema.pipeline import ParityRule


def require_baseline_run(rule: ParityRule | None, bundle: Bundle, volume: Path) -> None:
    """Raise WorkError unless the run can be read, and has a loss curve that may serve as a baseline."""
    if rule is None or not rule.baseline_run:
        return
    cluster = bundle.cluster
    try:
        run = find_run(rule.baseline_run, [str(volume), *filter(None, [cluster.store])], cluster.buckets)
    except TrainlaneError as error:
        raise WorkError(f"parity.baseline_run cannot be read: {error}") from None
    if bundle.explain_steps:  # it judges nothing, and may be looking for the reason why that run failed
        return
    if run.result.explain_steps:
        raise WorkError(f"parity.baseline_run: {run.result.run} is a short, explained run; name another run")
    jobs = ((point.id, name, job) for point in run.result.points for name, job in point.jobs.items())
    if not any(not why_no_baseline(job) and run.steps(point, name).loss for point, name, job in jobs):
        raise WorkError(
            f"parity.baseline_run: {run.result.run} has no job that succeeded, trained well and has a loss "
            "in its steps.csv; name another run"
        )
