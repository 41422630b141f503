"""Reporting a running job's progress: to Argo's progress bar, and for `status` and `watch`."""

import math
import os
import statistics
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from trainlane.analysis.probe import usage
from trainlane.analysis.probe.files import latest_samples
from trainlane.core import clock
from trainlane.core.records.progress import PROGRESS_FILE, JobProgress
from trainlane.core.records.results import Failure
from trainlane.steps.train.backends.protocol import Observation
from trainlane.steps.train.supervisor.observer import Observer, RunningAttempt

_SAVE_EVERY_S = 1
_PRINT_CHANGE_AFTER_S = 10
# So that a laptop need read only the last minutes of the step's log.
_PRINT_AGAIN_AFTER_S = 60
_MOST_FINDINGS = 10


class ProgressReporter(Observer):
    def __init__(self, attempt: RunningAttempt) -> None:
        super().__init__(attempt)
        self._saved: JobProgress | None = None
        self._printed: JobProgress | None = None
        self._saved_at = self._printed_at = -math.inf
        self._waiting: str | None = None

    def on_poll(self, seen: Observation) -> None:
        self._waiting = (seen.reason or self._waiting) if seen.phase == "waiting" else None
        if time.monotonic() - self._saved_at >= _SAVE_EVERY_S:
            self._print(self._save(), _PRINT_CHANGE_AFTER_S)

    def on_end(self, failure: Failure | None) -> None:
        self._waiting = None
        self._print(self._save(), 0)

    def _save(self) -> JobProgress:
        progress, self._saved_at = self._current(), time.monotonic()
        if progress != self._saved:
            self._saved = progress
            if progress.step and progress.total_steps and (target := os.environ.get("ARGO_PROGRESS_FILE")):
                with suppress(OSError):
                    Path(target).write_text(
                        f"{min(progress.step, progress.total_steps)}/{progress.total_steps}\n"
                    )
            folder = self.attempt.folder.job_folder
            with suppress(OSError):
                _stamped(progress).save((folder.parent if progress.trial else folder) / PROGRESS_FILE)
        return progress

    def _print(self, progress: JobProgress, change_after_s: float) -> None:
        """Print the record for laptops. The first figures, and a change in `waiting`, are not delayed."""
        last, empty = self._printed, JobProgress(attempt=progress.attempt, trial=progress.trial)
        if progress == last:
            interval_s = math.inf if progress == empty else _PRINT_AGAIN_AFTER_S
        else:
            is_urgent = last is None or last == empty or progress.waiting != last.waiting
            interval_s = 0 if is_urgent else change_after_s
        if self.attempt.spec.owner.workflow and time.monotonic() - self._printed_at >= interval_s:
            self._printed, self._printed_at = progress, time.monotonic()
            self.attempt.session.write_line(_stamped(progress).to_line())

    def _current(self) -> JobProgress:
        steps = self.attempt.steps
        step, loss, _, logged_s = steps.latest or (None, None, None, None)
        total, measured_s = steps.total_steps, steps.seconds_per_step()
        is_whole = not self.attempt.spec.trial  # a trial's log announces the steps of the full run
        samples = latest_samples(self.attempt.folder.path).values()
        return JobProgress(
            attempt=self.attempt.spec.number,
            trial=self.attempt.spec.trial,
            waiting=self._waiting,
            device_utilization=_reduced(statistics.fmean, map(usage.utilization, samples)),
            device_memory_gib=_reduced(max, map(usage.memory_gib, samples)),
            power_w=_reduced(statistics.fmean, map(usage.power_w, samples)),
            step=step,
            total_steps=total if is_whole else None,
            loss=loss,
            step_time_s=logged_s or (measured_s and round(measured_s, 4)),
            remaining_s=steps.remaining_s() if is_whole else None,
            findings=self.attempt.record.findings[:_MOST_FINDINGS],
        )


def _reduced(reduce: Callable[[list[float]], float], values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(reduce(known), 3) if known else None


def _stamped(progress: JobProgress) -> JobProgress:
    return progress.model_copy(update={"updated_at": clock.timestamp()})
