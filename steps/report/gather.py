"""Gathering every planned point's result, whatever became of its jobs."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from trainlane.configs.errors import TrainlaneError
from trainlane.core.records import contracts
from trainlane.core.records.contracts import JobRequest, PlannedPoint, RunRecord, StageResult
from trainlane.core.records.repeats import NOT_NEEDED
from trainlane.core.records.results import Failure, JobResult, PointResult, Status, TrainState
from trainlane.steps.collect.step import INTERRUPTED, blank_result, collect, restore_steps, steps_bytes
from trainlane.steps.train.repeats import should_run


def staging_errors(record: RunRecord, volume: Path) -> dict[str, str]:
    """Return the reason why each input is not on the volume, by its path."""
    errors = {}
    for pinned in record.inputs.values():
        if staged := StageResult.failure_of(volume, record.run, pinned.path):
            why = staged.error or "its step did not finish"
            errors[pinned.path] = f"{pinned.source} was not staged: {why}"
    return errors


def gather_points(
    record: RunRecord, volume: Path, unstaged: dict[str, str], log: Callable[[str], None]
) -> list[PointResult]:
    """Return the result of each planned point, except the repeats that were not needed."""

    @cache  # points share the folder of a `once` job
    def result_in(folder: str) -> JobResult | str:
        try:
            return _with_steps(_job_result(record, volume, folder, unstaged, log), volume, folder)
        except (TrainlaneError, OSError) as error:
            return str(error)

    def gather(point: PlannedPoint) -> PointResult:
        if point.skipped:
            return _point_result(point, "skipped", point.skipped, {})
        found = {name: result_in(folder) for name, folder in point.jobs.items()}
        jobs = {name: _lost(point, job) if isinstance(job, str) else job for name, job in found.items()}
        if not jobs and unstaged:
            return _point_result(point, "failed", next(iter(unstaged.values())), {})
        found_point = _point_result(point, "succeeded", None, {}).with_jobs(jobs)
        why = _why_nothing_failed(jobs) if found_point.status == "failed" else None
        return found_point.model_copy(update={"reason": why})

    return [point for point in map(gather, record.points) if _was_needed(point)]


def _was_needed(point: PointResult) -> bool:
    return {job.cause for job in point.jobs.values() if not job.once} != {NOT_NEEDED.cause}


def _job_result(
    record: RunRecord, volume: Path, folder: str, unstaged: dict[str, str], log: Callable[[str], None]
) -> JobResult:
    result = JobResult.load_intact(volume / folder / contracts.RESULT_FILE)
    if result and result.amended != record.bundle.amended:
        result = None
    if result and result.status == "succeeded":
        return result
    training = TrainState.load(volume / folder / contracts.TRAINING_FILE) or TrainState()
    started = bool(training.attempts or training.status)
    if result and not _is_outdated(result, training):
        return result
    request = JobRequest.require(volume / folder / contracts.REQUEST_FILE)
    if started or not should_run(request, volume):
        return collect(request, volume, log)
    return blank_result(request, "skipped", Failure(message=_why_not_started(request, volume, unstaged)))


def _why_not_started(request: JobRequest, volume: Path, unstaged: dict[str, str]) -> str:
    for used in request.inputs.values():
        if used.path in unstaged:
            return unstaged[used.path]
    for folder in request.after:
        needed = JobResult.load_intact(volume / folder / contracts.RESULT_FILE)
        if not needed or needed.status != "succeeded":
            return f"it needs the job {Path(folder).name}, which did not succeed"
    return "the run ended before this job started"


def _with_steps(result: JobResult, volume: Path, folder: str) -> JobResult:
    if result.steps_bytes not in (None, steps_bytes(volume / folder)):
        restore_steps(JobRequest.require(volume / folder / contracts.REQUEST_FILE), result, volume)
    return result


def _is_outdated(result: JobResult, training: TrainState) -> bool:
    """Return whether training went on after `collect` last ran, as when a resumed run is stopped."""
    return len(training.attempts) > result.attempts or (result.cause == INTERRUPTED and bool(training.status))


def _lost(point: PlannedPoint, message: str) -> JobResult:
    failure = Failure(message=message)
    return JobResult(
        status="failed",
        failure=failure,
        accelerator=point.accelerator,
        nodes=0,
        devices=0,
        params=point.params,
    )


def _why_nothing_failed(jobs: dict[str, JobResult]) -> str | None:
    if any(job.status == "failed" for job in jobs.values()):
        return None
    return next((job.failure.message for job in jobs.values() if job.failure), "a job did not run")


def _point_result(
    point: PlannedPoint, status: Status, reason: str | None, jobs: dict[str, JobResult]
) -> PointResult:
    described = point.model_dump(include={"id", "accelerator", "params", "varied", "repeat"})
    return PointResult(**described, status=status, reason=reason, jobs=jobs)
