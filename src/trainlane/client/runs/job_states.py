"""Each job's state and progress: from its files on a volume, or from its steps and its log on Argo."""

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal, TypeVar

from trainlane.client.argo.transport import Transport
from trainlane.client.runs.states import RunState, RunStatus, StepState
from trainlane.configs.errors import TrainlaneError, WorkError
from trainlane.core import clock
from trainlane.core.records.contracts import RESULT_FILE, TRAINING_FILE, RunRecord, Stored, step_name
from trainlane.core.records.progress import PROGRESS_FILE, JobProgress
from trainlane.core.records.repeats import NOT_NEEDED, spare_mark
from trainlane.core.records.results import JobResult, TrainState

# The train step prints its progress at least once a minute.
_LOOK_BACK = timedelta(minutes=3)
_WAITING = "trainlane: waiting"
_MOST_LOGS_READ = 40
_READS_AT_ONCE = 8
_Stored = TypeVar("_Stored", bound=Stored)


@dataclass(frozen=True)
class JobState:
    point: str | None
    job: str
    status: RunStatus | Literal["skipped"]
    """A job is still running while its metrics are collected and checked."""
    progress: JobProgress | None = None
    waiting: str | None = None
    """Why a job on Argo has not started, as its train step last said."""


def jobs_on_volume(record: RunRecord, volume: Path, run_has_ended: bool) -> list[JobState]:
    def state(folder: Path) -> JobState:
        result, training = _load(JobResult, folder / RESULT_FILE), _load(TrainState, folder / TRAINING_FILE)
        status: RunStatus = "unfinished" if run_has_ended else "running" if training else "pending"
        progress = _load(JobProgress, folder / PROGRESS_FILE)
        return JobState(folder.parent.name, folder.name, result.status if result else status, progress)

    points = (point for point in record.points if not spare_mark(volume, record.run, point.id).exists())
    folders = dict.fromkeys(folder for point in points for folder in point.jobs.values())
    return [state(volume / folder) for folder in folders]


def _load(record: type[_Stored], path: Path) -> _Stored | None:
    """Return None for a damaged file too, so that it hides no other job."""
    with suppress(WorkError):
        return record.load(path)
    return None


@dataclass
class _StepLog:
    """What has been read of one train step's log."""

    since: datetime | None = None
    progress: JobProgress | None = None
    waiting: str | None = None
    is_whole: bool = False
    is_spare: bool = False
    """Its repeat was not needed."""

    def take(self, lines: Iterable[str]) -> None:
        for stamp, _, line in (each.partition(" ") for each in lines):
            with suppress(ValueError):  # the kubelet's own notices have no time stamp
                self.since = clock.parse(stamp)
            if progress := JobProgress.from_line(line):
                self.progress = progress
            elif line.rstrip() == NOT_NEEDED:
                self.is_spare = True
            elif not line.startswith("time="):  # Argo's executor
                self.waiting = line.removeprefix("trainlane: ") if line.startswith(_WAITING) else None


class ArgoJobs:
    """Reads the jobs of a Workflow. It remembers what it has read, and so asks only for new log lines."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._logs: defaultdict[str, _StepLog] = defaultdict(_StepLog)

    def states(self, run: RunState) -> list[JobState]:
        steps = [step for step in run.steps if step.job and run.pipeline]
        # Of a long sweep, only the jobs at work and those that ended last.
        latest = sorted(steps, key=lambda step: step.finished_at or "~", reverse=True)[:_MOST_LOGS_READ]
        unread = [step for step in latest if step.status != "pending" and not self._logs[step.id].is_whole]
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            list(pool.map(lambda step: self._read_log(run.workflow or run.run, step), unread))
        collected = {(step.point, step.name): step.status for step in run.steps if step.ended}
        uncollected: RunStatus = "unfinished" if run.ended else "running"

        def state(step: StepState) -> JobState:
            job, log, status = str(step.job), self._logs[step.id], step.status
            if status == "succeeded":
                status = collected.get((step.point, step_name("collect", job)), uncollected)
            waiting = log.waiting if step.status == "running" else None
            return JobState(step.point, job, "pending" if waiting else status, log.progress, waiting)

        return [state(step) for step in steps if not self._logs[step.id].is_spare]

    def _read_log(self, workflow: str, step: StepState) -> None:
        log, end = self._logs[step.id], clock.parse(step.finished_at) if step.finished_at else clock.now()
        # The run's state is worth showing even to somebody who cannot read its logs.
        with suppress(TrainlaneError):
            log.take(
                self._transport.log(workflow, step.pods[-1], log.since or end - _LOOK_BACK, follow=False)
            )
            if log.since is None and not step.ended:  # a job that waits says why only once
                log.take(self._transport.log(workflow, step.pods[-1], None, follow=False))
            log.is_whole = step.ended
