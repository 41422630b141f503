"""Each job's state and progress: from its records on a volume, or its steps and progress lines on Argo."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Literal

from trainlane.client.argo.transport import Transport
from trainlane.client.runs.states import RunState, RunStatus, StepState
from trainlane.configs.errors import TrainlaneError
from trainlane.configs.plan import JobSpec
from trainlane.core import clock
from trainlane.core.records.contracts import RESULT_FILE, TRAINING_FILE, RunRecord, step_name
from trainlane.core.records.progress import PROGRESS_FILE, JobProgress
from trainlane.core.records.repeats import was_not_needed
from trainlane.core.records.results import JobResult, RunResult

# The train step prints its progress at least once a minute.
_LOOK_BACK = timedelta(minutes=3)
_READ_AGAIN_AFTER_S = 2
_MOST_LOGS_READ = 40
_READS_AT_ONCE = 8

JobSpecs = dict[tuple[str, str], JobSpec]
"""By point and job."""


def job_spec(specs: JobSpecs, point: str | None, job: str) -> JobSpec | None:
    """Return a job's spec. A `once` job runs under a point of its own, so it is found by its name alone."""
    once = (it for it in specs.values() if it.once and it.name == job)
    return specs.get((point or "", job)) or next(once, None)


@dataclass(frozen=True)
class JobState:
    point: str | None
    job: str
    status: RunStatus | Literal["skipped"]
    """A job is still running while its metrics are collected and checked."""
    progress: JobProgress = field(default_factory=JobProgress)

    @property
    def waiting(self) -> str | None:
        return self.progress.waiting if self.status == "pending" else None


def jobs_in_result(result: RunResult, seen: list[JobState]) -> list[JobState]:
    """Return an ended run's jobs with their last progress."""
    progress = {(job.point, job.job): job.progress for job in seen}
    return [
        JobState(point.id, name, job.status, progress.get((point.id, name), JobProgress()))
        for point in result.points
        for name, job in point.jobs.items()
    ]


def jobs_on_volume(record: RunRecord, volume: Path, run_has_ended: bool) -> list[JobState]:
    def state(folder: Path) -> JobState:
        result, has_begun = JobResult.load_intact(folder / RESULT_FILE), (folder / TRAINING_FILE).exists()
        status: RunStatus = "unfinished" if run_has_ended else "running" if has_begun else "pending"
        progress = JobProgress.load_intact(folder / PROGRESS_FILE) or JobProgress()
        return JobState(folder.parent.name, folder.name, result.status if result else status, progress)

    folders = dict.fromkeys(volume / folder for point in record.points for folder in point.jobs.values())
    return [state(folder) for folder in folders if not was_not_needed(folder)]


@dataclass
class _StepLog:
    """What has been read of one train step's log."""

    since: datetime | None = None
    progress: JobProgress = field(default_factory=JobProgress)
    read_at: float = -math.inf
    is_whole: bool = False

    def is_due(self, step: StepState) -> bool:
        is_recent = not step.ended and time.monotonic() - self.read_at < _READ_AGAIN_AFTER_S
        return step.status != "pending" and not (self.is_whole or is_recent)

    def take(self, lines: Iterable[str]) -> None:
        self.read_at = time.monotonic()
        for stamp, _, line in (each.partition(" ") for each in lines):
            with suppress(ValueError):  # the kubelet's own notices have no time stamp
                self.since = clock.parse(stamp)
            self.progress = JobProgress.from_line(line) or self.progress


class ArgoJobs:
    """Reads the jobs of a Workflow. It remembers what it has read, and so asks only for new log lines."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._logs: defaultdict[str, _StepLog] = defaultdict(_StepLog)

    def states(self, run: RunState) -> list[JobState]:
        steps = [step for step in run.steps if step.job and run.pipeline]
        # In a long sweep, read only the running jobs and those that ended last.
        latest = sorted(steps, key=lambda step: step.finished_at or "~", reverse=True)[:_MOST_LOGS_READ]
        due = [step for step in latest if self._logs[step.id].is_due(step)]
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            list(pool.map(lambda step: self._read_log(run.name, step), due))
        by_name = {(step.point, step.name): step for step in run.steps}

        def state(step: StepState) -> JobState:
            job, progress, status = str(step.job), self._logs[step.id].progress, step.status
            if status == "running" and progress.waiting:
                status = "pending"
            elif status == "succeeded" and (collect := by_name.get((step.point, step_name("collect", job)))):
                status = collect.status if collect.ended else "running"
            return JobState(step.point, job, status, progress)

        return [state(step) for step in steps if self._logs[step.id].progress.needed]

    def _read_log(self, workflow: str, step: StepState) -> None:
        log, end = self._logs[step.id], clock.parse(step.finished_at) if step.finished_at else clock.now()
        read = partial(self._transport.log, workflow, step.pods[-1], follow=False)
        # The run's state is worth showing even to somebody who cannot read its logs.
        with suppress(TrainlaneError):
            log.take(read(log.since or end - _LOOK_BACK))
            if log.since is None and not step.ended:  # a point that waits for its turn says so only once
                log.take(read(None))
            log.is_whole = step.ended
