"""A job's `time`, `timeline` and `goodput`, from its attempts' records and the probe's arrival times."""

from collections.abc import Sequence

from trainlane.analysis.metrics.api import ReadArrivals
from trainlane.analysis.metrics.goodput import AttemptTimes, account_for_time
from trainlane.analysis.metrics.progress import Progress
from trainlane.analysis.probe.files import read_arrivals
from trainlane.core import clock
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.steps.collect.contributions import Contribution, FinishedJob


class JobTiming:
    def __init__(self, job: FinishedJob) -> None:
        self._job = job
        self._progress: list[list[Progress]] = []
        self._started: dict[int, float] = {}

    def read_progress(self, read: ReadArrivals) -> Sequence[Sequence[Progress]]:
        """Return when each attempt's steps arrived."""
        self._progress = [
            self._read(index, AttemptDir(path), read) for index, path in enumerate(self._job.attempt_folders)
        ]
        return self._progress

    def contribution(self, warmup_share: float) -> Contribution:
        """Return the result's fields on time. It is empty where the arrivals of steps are not known."""
        if not any(self._progress):
            return Contribution()
        attempts = self._job.training.attempts
        times = []
        for index, (attempt, progress) in enumerate(zip(attempts, self._progress, strict=True)):
            submitted = clock.epoch(attempt.submitted_at)
            # The launcher sees a start only at its next poll, and no end if it was stopped itself.
            started = self._started.get(index) or (
                clock.epoch(attempt.started_at) if attempt.started_at else None
            )
            last_sign = progress[-1].time if progress else started or submitted
            ended = max(clock.epoch(attempt.finished_at) if attempt.finished_at else last_sign, submitted)
            started = min(max(started or ended, submitted), ended)
            follows = index > 0 and (attempt.owner, attempt.round) == (
                attempts[index - 1].owner,
                attempts[index - 1].round,
            )
            is_clean = attempt is attempts[-1] and self._job.training.status == "succeeded"
            times.append(AttemptTimes(attempt.number, submitted, started, ended, progress, follows, is_clean))
        if (account := account_for_time(times, warmup_share)) is None:
            return Contribution()
        fields = {
            "time": account.time,
            "timeline": account.timeline,
            "checkpoint_advice": account.checkpoint_advice,
        }
        return Contribution(metrics={"goodput": account.goodput}, fields=fields)

    def _read(self, index: int, attempt: AttemptDir, read: ReadArrivals) -> list[Progress]:
        """Return the progress of the first node that prints steps. Megatron's is the last node."""
        logs = list(attempt.node_logs().values())
        for path in dict.fromkeys([*logs[:1], *logs[-1:], *logs]):
            if arrivals := read_arrivals(attempt.path, path.stem):
                self._started.setdefault(index, arrivals.started)
                if progress := read(index, path, arrivals.offsets, arrivals.times):
                    return progress
        return []
