"""Decides whether a planned job is needed: a repeat, or one that follows a shortened job."""

from pathlib import Path

from trainlane.analysis.history.regression import needs_repeat
from trainlane.analysis.history.store import judged_by
from trainlane.analysis.runs.rows import Row
from trainlane.analysis.runs.series import series_id, was_measured
from trainlane.core.records.contracts import RESULT_FILE, TRAINING_FILE, JobRequest, run_folder
from trainlane.core.records.repeats import NOT_NEEDED, RepeatPlan
from trainlane.core.records.results import Failure, JobResult, TrainState


def should_run(request: JobRequest, volume: Path) -> bool:
    """Return whether a job is to run. If not, store it as skipped, for `collect` to make its result.

    Ask once the earlier repeats have ended. A repeat that has started any of its jobs runs them all.
    """
    if reason := _after_shortened_job(request, volume) or _spare_repeat(request, volume):
        TrainState(status="skipped", failure=reason).save(volume / request.folder / TRAINING_FILE)
    return reason is None


def _after_shortened_job(request: JobRequest, volume: Path) -> Failure | None:
    for folder in request.after if request.job.explain_steps else ():
        result = JobResult.load_intact(volume / folder / RESULT_FILE)
        if result and result.cause == NOT_NEEDED.cause:
            return result.failure
        if result and result.cut_short and result.status == "succeeded":
            message = f"it needs the job {Path(folder).name}, which --explain has cut short"
            return Failure(cause=NOT_NEEDED.cause, message=message)
    return None


def _spare_repeat(request: JobRequest, volume: Path) -> Failure | None:
    plan, run = RepeatPlan.of(volume, request.run), volume / run_folder(request.run)
    if not (earlier := plan.earlier(request.point)):
        return None
    trainings = (TrainState.load(run / request.point / job / TRAINING_FILE) for job in plan.jobs)
    if any(training and training.attempts for training in trainings):
        return None
    return None if any(_needs_another(plan, run, job, earlier) for job in plan.jobs) else NOT_NEEDED


def _needs_another(plan: RepeatPlan, run: Path, job: str, earlier: list[str]) -> bool:
    """Return whether a job's speed is still uncertain. A job that failed or was skipped is not repeated."""
    results = []
    for point in earlier:
        result = JobResult.load_intact(run / point / job / RESULT_FILE)
        if result is None or not was_measured(result):
            return False
        results.append(result)
    row = Row(
        **results[0].model_dump(include={"accelerator", "nodes", "devices", "params"}),
        series=series_id(job, results[0]),
        job=job,
        points=earlier,
        results=results,
    )
    metric, better = judged_by(row)
    if metric is None:
        return False
    usual = plan.history.get(row.series, {}).get(metric, [])
    return needs_repeat(usual, row.samples[metric], better, plan.within)
