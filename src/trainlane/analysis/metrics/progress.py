"""When a log reached which step, from the times at which the probe saw it grow."""

import re
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from trainlane.analysis.log_file import spans_with
from trainlane.analysis.metrics.column import Column
from trainlane.analysis.metrics.live import LineBuffer
from trainlane.analysis.metrics.parser import LogParser, whole_number
from trainlane.analysis.metrics.records import Records

_WHOLE_LOG_BYTES = 2 << 20
_WINDOW_BYTES, _WINDOW_RECORDS = 8 << 10, 4
# Arrival times are good to some hundredths of a second.
_SHORTEST_PAUSE_S = 0.15
_SHORTEST_MEASUREMENT_S = 0.5
_OTHER_WORK = re.compile(
    rb"(?<![a-z])(?:eval|validat|(?:valid|val|test)(?![a-z]|_?(?:dir|path))|sav(?:e|ing)|checkpoint|ckpt)"
)
_OTHER_PACE = 9  # times, which allows for the noise in a tenfold one
_ENOUGH_ARRIVALS = 100


class Progress(NamedTuple):
    """The log showed `steps` more steps at `time`."""

    time: float
    steps: int
    position: tuple[float, ...]
    """The step, or the epoch and the step in it, to compare attempts by. Empty if none is printed."""
    is_exact: bool
    """Whether `steps` counts steps. If not, it counts records, which may be several steps apart."""
    follows_break: bool = False
    """Since the step before, the log showed an evaluation or a save, or the counter started again."""


class Pace(NamedTuple):
    step_time_s: float
    """The mean time of a step, without pauses."""
    longest_s: float
    """A step that takes longer than this has a pause."""

    def pause_s(self, gap_s: float, steps: int) -> float:
        """Return how much of the time between two arrivals is a pause."""
        excess = gap_s - steps * self.step_time_s
        return excess if gap_s > steps * self.longest_s and excess > _SHORTEST_PAUSE_S else 0


def read_progress(
    path: Path, offsets: Sequence[int], times: Sequence[float], parser: LogParser, whole: Records
) -> list[Progress]:
    """Feed a log to `parser` in the pieces in which it arrived. It held each of `offsets` at its time.

    `whole` are its records, as read at once.
    """
    parser.records.total_steps = whole.total_steps  # by which a Trainer's progress bar is known
    parser.records.steps_before = whole.steps_before
    breaks = _Breaks(parser, looks="step_time_s" not in whole.columns)
    progress: list[Progress] = []
    restarts = 0
    lines, counted, is_long = LineBuffer(), 0, offsets[-1] > _WHOLE_LOG_BYTES and not whole.restarts
    window = min(_WINDOW_RECORDS * offsets[-1] // max(len(whole), 1) + _WINDOW_BYTES // 16, _WINDOW_BYTES)
    with path.open("rb") as file:
        for offset, time in zip(offsets, times, strict=True):
            # Only the last step of a piece matters, so a log with numbered steps need not be read whole.
            if is_long and progress and progress[-1].is_exact and offset - file.tell() > window:
                file.seek(offset - window)
                file.readline(window // 2)
                lines = LineBuffer()
            while (size := min(offset - file.tell(), 1 << 20)) > 0 and (data := file.read(size)):
                breaks.feed(lines.feed(data))
            records = parser.current()
            new_records, counted = len(set(records.keys)) - bool(counted and records), counted or len(records)
            if step := _next(progress[-1] if progress else None, parser, new_records, time):
                # Where not every step is printed, those between two epochs are not known.
                is_unsure = bool(whole.trainings) or (bool(progress) and progress[-1].steps > 1)
                started_again = step.follows_break or records.restarts != restarts
                progress.append(step._replace(follows_break=breaks.take() or (started_again and is_unsure)))
            restarts = records.restarts
            for each in parser.all_records():
                each.discard_all_but_last()
    if (
        len(progress) > 1
    ):  # the first arrival of a resumed run has a high number, and no more steps than others
        usual = round(median(each.steps for each in progress[1:]))
        progress[0] = progress[0]._replace(steps=min(progress[0].steps, usual))
    return progress


class _Breaks:
    """Feeds a parser, and notices the lines between two steps that speak of an evaluation or a save."""

    def __init__(self, parser: LogParser, *, looks: bool) -> None:
        self._parser, self._looks = parser, looks
        self._since_step = self._before_step = False

    def feed(self, lines: bytes) -> None:
        done, text = 0, lines.lower() if self._looks else b""
        words = (b"val", b"test", b"sav", b"checkpoint", b"ckpt")
        for start, end in sorted({span for word in words for span in spans_with(text, word)}):
            # A bar's title says what it is for. A training bar may show the last evaluation's loss.
            if start >= done and _OTHER_WORK.search(text[start:end].partition(b"%|")[0]):
                self._advances(lines[done:start])
                self._since_step = not self._advances(lines[start : end + 1])
                done = end + 1
        self._advances(lines[done:])

    def take(self) -> bool:
        """Return whether there was such a line before one of the steps since the last call."""
        seen, self._before_step = self._before_step, False
        return seen

    def _advances(self, lines: bytes) -> bool:
        before = self._position()
        self._parser.feed(lines)
        if advances := self._position() != before:
            self._before_step, self._since_step = self._before_step or self._since_step, False
        return advances

    def _position(self) -> tuple[object, ...]:
        return self._parser.step_reached(), self._parser.current().keys[-1:]


def _next(last: Progress | None, parser: LogParser, new_records: int, time: float) -> Progress | None:
    """Return the progress that the latest piece of the log made, if it made any."""
    records, step = parser.current(), parser.step_reached()
    epoch, in_epoch = (
        records.last("epoch"),
        whole_number(records.last("step" if "step" in records.columns else "epoch_step")),
    )
    position: tuple[float, ...]
    if step is not None:
        position = (step,)
    elif epoch is not None and in_epoch is not None:
        position, step = (epoch, in_epoch), in_epoch
    else:
        is_new = new_records > 0 and bool(records.columns)
        return Progress(time, new_records, () if epoch is None else (epoch,), False) if is_new else None
    if last is None or not last.is_exact or position[:-1] != last.position[:-1]:
        return Progress(time, max(step, 1), position, True, follows_break=last is not None)
    before = int(last.position[-1])
    if step > before:
        return Progress(time, step - before, position, True)
    # A count that is a little behind is a slower rank's. One far behind has started again.
    return (
        Progress(time, max(min(step, last.steps), 1), position, True, follows_break=True)
        if step < before / 2
        else None
    )


def pace(attempts: Sequence[Sequence[Progress]]) -> Pace | None:
    """Return the usual time of a step, if steps arrived at two times at least."""
    gaps = [
        (later.time - earlier.time, later.steps)
        for progress in attempts
        for earlier, later in pairwise(progress)
    ]
    if not gaps:
        return None
    times = sorted(gap / steps for gap, steps in gaps)
    middle = times[(len(times) - 1) // 2]
    deviation = sorted(abs(time - middle) for time in times)[(len(times) - 1) // 2]
    rough = Pace(middle, middle + max(4.5 * deviation, 0.3 * middle))
    usual = [(gap, steps) for gap, steps in gaps if not rough.pause_s(gap, steps)]
    return rough._replace(step_time_s=sum(gap for gap, _ in usual) / sum(steps for _, steps in usual))


def after_warmup(progress: Sequence[Progress], share: float) -> Sequence[Progress]:
    """Return the arrivals from the one that ends the warm-up, which is this share of the steps."""
    left = share * sum(each.steps for each in progress)
    for index, each in enumerate(progress):
        if (left := left - each.steps) < 0.5:
            return progress[index:]
    return progress[-1:]


def steady_step_time(progress: Sequence[Progress], warmup_share: float) -> float | None:
    """Return the time after warm-up over its steps, if they are numbered and took long enough to be timed.

    A stall counts. Steps beside an evaluation or a save count at their usual time.
    """
    steady = after_warmup(progress, warmup_share)
    if len(steady) < 3 or steady[-1].time - steady[0].time < _SHORTEST_MEASUREMENT_S:
        return None
    found = pace([steady])
    if not found or not all(each.is_exact for each in steady):
        return None
    seconds = sum(
        later.steps * found.step_time_s if later.follows_break else later.time - earlier.time
        for earlier, later in pairwise(steady)
    )
    return seconds / sum(each.steps for each in steady[1:]) or None


def contradicting_pace(progress: Sequence[Progress], records: int, step_time_s: float) -> float | None:
    """Return the pace of steps that arrived one by one, if it is ten times off the printed one."""
    if len(progress) < max(min(records / 2, _ENOUGH_ARRIVALS), 3) or not (found := pace([progress])):
        return None
    is_slower = progress[-1].is_exact and found.step_time_s > _OTHER_PACE * step_time_s
    return found.step_time_s if is_slower or step_time_s > _OTHER_PACE * found.step_time_s else None


def add_step_times(records: Records, progress: Sequence[Progress]) -> None:
    """Give each record of a log that prints no step time the one that its arrival shows."""
    numbers = [each.position[0] for each in progress if each.is_exact and len(each.position) == 1]
    if "step_time_s" in records.columns or len(numbers) != len(progress) or numbers != sorted(numbers):
        return
    times = [round((later.time - each.time) / later.steps, 6) for each, later in pairwise(progress)]
    keys, values = array("q"), array("d")
    for key, step in zip(records.keys, records.step_numbers(), strict=True):
        if step is not None and 0 < (index := bisect_left(numbers, step)) < len(progress):
            keys.append(key)
            values.append(times[index - 1])
    if keys:
        records.put("step_time_s", Column.over(keys, values))
