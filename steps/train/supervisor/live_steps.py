"""The training steps of a running attempt, from its logs and from the step hook."""

import statistics
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from trainlane.analysis.metrics.event_files import EventFile, is_event_file
from trainlane.analysis.metrics.hook_live import LiveHook
from trainlane.analysis.metrics.live import LiveLog, StepRecord
from trainlane.analysis.metrics.max_steps import steps_before
from trainlane.configs.errors import InputError
from trainlane.configs.schema.job import Metrics
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.steps.train import job_output

_READ_FILES_EVERY_S = 1
_REMEMBERED_ARRIVALS = 50
# Of a burst of output, only this much at each end is parsed: the total steps come first, the state last.
_BURST_END_BYTES = 128 * 1024


@dataclass
class StepSource:
    """A node's log, one of the job's `metrics.files`, or the step hook."""

    node: int | None
    log: LiveLog | LiveHook
    first_steps: list[int] = field(default_factory=list)
    count: int = 0
    arrivals: deque[tuple[float, int | None]] = field(
        default_factory=lambda: deque(maxlen=_REMEMBERED_ARRIVALS)
    )
    """When the latest polls that brought steps were, and the step that each reached."""


class LiveSteps:
    def __init__(self, metrics: Metrics, attempt: AttemptDir, steps_before: int | None = None) -> None:
        """`steps_before` is the recorded one, since a restarted step may miss the first records."""
        self._steps_before = steps_before
        self._metrics, self._output = metrics, attempt.job_folder / "output"
        self._logs: dict[int | Path, LiveLog] = {}
        self._hook = LiveHook(attempt.path)
        self._hooked = StepSource(None, self._hook)
        self._files: dict[Path, job_output.GrowingFile] = {}
        self._event_files: dict[Path, EventFile] = {}
        self._read_files_at = 0.0
        self.sources: dict[int | Path, StepSource] = {attempt.path: self._hooked}
        self.count = 0
        """How many step records all sources have given."""
        self.last_arrival: float | None = None
        """When the last of them came, on the monotonic clock."""

    def feed(self, source: int | Path, data: bytes) -> None:
        """Read the next bytes of a node's log or of a metric file."""
        if source not in self._logs:
            self._logs[source] = LiveLog(self._metrics.format, self._metrics.patterns)
            self.sources[source] = StepSource(source if isinstance(source, int) else None, self._logs[source])
        fed, log = self.sources[source], self._logs[source]
        new = []
        if len(data) > 2 * _BURST_END_BYTES:
            new = log.feed(data[:_BURST_END_BYTES])
            log.skip()
            data = data[-_BURST_END_BYTES:].replace(b"\r", b"\n").partition(b"\n")[2]
        if new := new + log.feed(data):
            steps = [record.step for record in new[:3] if record.step is not None]
            fed.first_steps = [*dict.fromkeys(fed.first_steps + steps)][:2]
            self._note_arrival(fed, len(new), new[-1].step)

    def read_files(self, *, now: bool = False) -> None:
        """Read what the step hook has recorded, and what the job has added to its `metrics.files`."""
        if time.monotonic() < self._read_files_at and not now:
            return
        self._read_files_at = time.monotonic() + _READ_FILES_EVERY_S
        if (count := self._hook.poll()) > 0 and self._hook.latest:
            self._note_arrival(self._hooked, count, self._hook.latest.step)
        if self._metrics.files:
            self._read_metric_files()

    def _note_arrival(self, source: StepSource, count: int, step: int | None) -> None:
        self.count += count
        source.count += count
        self.last_arrival = time.monotonic()
        source.arrivals.append((self.last_arrival, step))

    def _read_metric_files(self) -> None:
        with suppress(OSError, InputError):  # `collect` says what is wrong
            for path in job_output.metric_files(self._output, self._metrics.files):
                if not path.resolve().is_relative_to(self._output.resolve()):
                    continue
                if is_event_file(path):
                    self.feed(path, self._event_files.setdefault(path, EventFile(path)).read_lines())
                else:
                    skipped, data = self._files.setdefault(path, job_output.GrowingFile(path)).read_new()
                    if skipped and path in self._logs:
                        self._logs[path].skip()
                    self.feed(path, data)

    @property
    def leader(self) -> StepSource | None:
        """The source that shows the job's progress: one with a loss, and of those the furthest.

        The step hook leads while no log shows a loss or a total.
        """

        def lead(source: StepSource) -> tuple[bool, bool, int]:
            latest = source.log.latest
            return (
                bool(latest and latest.loss is not None),
                source.node is None,
                (latest and latest.step) or 0,
            )

        logs = (each for each in self.sources.values() if each.log.latest and each is not self._hooked)
        best = max(logs, key=lead, default=None)
        return (
            best
            if not self._hook.latest or (best and (lead(best)[0] or best.log.total_steps))
            else self._hooked
        )

    @property
    def latest(self) -> StepRecord | None:
        latest = leader.log.latest if (leader := self.leader) else None
        if latest and latest.loss is None and self._hook.latest:
            return latest._replace(loss=self._hook.latest.loss)
        return latest

    @property
    def is_hooked(self) -> bool:
        """Whether the step hook has recorded a step."""
        return self._hook.latest is not None

    @property
    def steps_done(self) -> float:
        """How many steps this attempt has made. A log without step numbers has made one a record at least."""
        if self._hook.latest:
            return self._hook.steps_done
        if (leader := self.leader) is None or (latest := leader.log.latest) is None:
            return 0
        if latest.step is None:
            return leader.count
        return 1 if (before := self.steps_before) is None else latest.step - before

    @property
    def steps_before(self) -> int | None:
        """The step that the log began after, if `steps_done` goes by the log's numbers."""
        if self._hook.latest:
            return None
        if self._steps_before is not None or (leader := self.leader) is None or len(leader.first_steps) < 2:
            return self._steps_before
        return int(steps_before(leader.first_steps))

    @property
    def total_steps(self) -> int | None:
        return leader.log.total_steps if (leader := self.leader) else None

    def seconds_per_step(self) -> float | None:
        """Return the wall time of a recent step, pauses included, from when the steps arrived."""
        arrivals = [(at, step) for at, step in self._arrivals() if step is not None]
        if len(arrivals) < 2 or any(earlier >= later for (_, earlier), (_, later) in pairwise(arrivals)):
            return None
        (began, first), (ended, last) = arrivals[0], arrivals[-1]
        return (ended - began) / (last - first)

    def remaining_s(self) -> float | None:
        """Return the time until the last step that the log announced, at the recent pace."""
        latest, total = self.latest, self.total_steps
        pace_s = self.seconds_per_step() or (latest and latest.step_time_s)
        if not total or not pace_s or latest is None or latest.step is None:
            return None
        return round(max(total - latest.step, 0) * pace_s, 1)

    def usual_gap_s(self) -> float | None:
        """Return the median time between two arrivals of steps, or None until there have been three steps."""
        leader = self.leader
        if leader is None or leader.count < 3:
            return None
        gaps = [later - earlier for (earlier, _), (later, _) in pairwise(leader.arrivals)]
        # Steps that all came within one poll have no gaps to go by.
        return statistics.median(gaps) if gaps else (leader.log.latest and leader.log.latest.step_time_s) or 0

    def _arrivals(self) -> list[tuple[float, int | None]]:
        return list(leader.arrivals) if (leader := self.leader) else []
