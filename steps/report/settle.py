"""Storing each job's verdict once its parity is known, and making the uploads that waited for it."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.configs.errors import TrainlaneError
from trainlane.core.records.contracts import REQUEST_FILE, RESULT_FILE, JobRequest, RunRecord
from trainlane.core.records.results import JobResult
from trainlane.steps.collect.deliver import deliver, is_due


def settle(run: StoredRun, record: RunRecord, volume: Path, log: Callable[[str], None]) -> StoredRun:
    """Write every verdict that has changed to its job's folder, and return the run after its uploads."""
    folders = {point.id: point.jobs for point in record.points}
    # Points share the folder of a `once` job. If its parity failed in one of them, it has failed.
    verdicts: dict[str, JobResult] = {}
    for point in run.result.points:
        for name, job in point.jobs.items():
            if job.status == "failed" or folders[point.id][name] not in verdicts:
                verdicts[folders[point.id][name]] = job

    @cache
    def settled(folder: str) -> JobResult:
        job, stored = verdicts[folder], JobResult.load_intact(volume / folder / RESULT_FILE)
        if stored is None or (job == stored and not is_due(job)):
            return job
        try:
            return deliver(JobRequest.require(volume / folder / REQUEST_FILE), job, volume, log)
        except TrainlaneError as error:
            log(f"{folder}: {error}")
            job.save(volume / folder / RESULT_FILE)
            return job

    return run.with_points(
        [it.with_jobs({name: settled(folders[it.id][name]) for name in it.jobs}) for it in run.result.points]
    )
