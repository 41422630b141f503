"""When a log reached which step, from the times at which the probe saw it grow."""

import heapq
import operator
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from trainlane.analysis.metrics.live import LineBuffer
from trainlane.analysis.metrics.parser import LogParser, whole_number
from trainlane.analysis.metrics.records import Column, Records

# A long log is sampled: at even distances, and on both sides of its longest silences.
_EVEN_SAMPLES = 600
_SILENCES = 200
_WHOLE_LOG_BYTES = 8 << 20
_WINDOW_BYTES = 8 << 10
# Arrival times are good to some hundredths of a second.
_SHORTEST_PAUSE_S = 0.15
_SHORTEST_MEASUREMENT_S = 0.5


class Progress(NamedTuple):
    """The log showed `steps` more steps at `time`."""

    time: float
    steps: int
    position: tuple[float, ...]
    """The step, or the epoch and the step in it, to compare attempts by. Empty if none is printed."""
    is_exact: bool
    """Whether `steps` counts steps. If not, it counts records, which may be several steps apart."""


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
    path: Path, offsets: Sequence[int], times: Sequence[float], parser: LogParser
) -> list[Progress]:
    """Feed a log to `parser` in the pieces in which it arrived. It held each of `offsets` at its time."""
    progress: list[Progress] = []
    lines, counted, is_long = LineBuffer(), 0, offsets[-1] > _WHOLE_LOG_BYTES
    with path.open("rb") as file:
        for index in _sampled(times):
            # Only the last step of a piece matters, so a log with numbered steps need not be read whole.
            if (
                is_long
                and progress
                and progress[-1].is_exact
                and offsets[index] - file.tell() > _WINDOW_BYTES
            ):
                file.seek(offsets[index] - _WINDOW_BYTES)
                file.readline(_WINDOW_BYTES // 2)
                lines = LineBuffer()
            while (size := min(offsets[index] - file.tell(), 1 << 20)) > 0 and (data := file.read(size)):
                parser.feed(lines.feed(data))
            records = parser.current()
            new_records, counted = len(set(records.keys)) - bool(counted and records), counted or len(records)
            if step := _next(progress[-1] if progress else None, parser, new_records, times[index]):
                progress.append(step)
            records.discard_all_but_last()
    if (
        len(progress) > 1
    ):  # the first arrival of a resumed run has a high number, and no more steps than others
        usual = round(median(each.steps for each in progress[1:]))
        progress[0] = progress[0]._replace(steps=min(progress[0].steps, usual))
    return progress


def _sampled(times: Sequence[float]) -> Sequence[int]:
    if len(times) <= _EVEN_SAMPLES + 2 * _SILENCES:
        return range(len(times))
    gaps = list(map(operator.sub, times[1:], times))
    shortest = heapq.nlargest(_SILENCES, gaps)[-1]
    silences = [index for index, gap in enumerate(gaps) if gap > shortest]
    even = range(0, len(times), len(times) // _EVEN_SAMPLES)
    return sorted({*even, *silences, *(index + 1 for index in silences), len(times) - 1})


def _next(last: Progress | None, parser: LogParser, new_records: int, time: float) -> Progress | None:
    """Return the progress that the latest piece of the log made, if it made any."""
    records, step = parser.current(), parser.step_reached()
    epoch, in_epoch = records.last("epoch"), whole_number(records.last("epoch_step"))
    position: tuple[float, ...]
    if step is not None:
        position = (step,)
    elif epoch is not None and in_epoch is not None:
        position, step = (epoch, in_epoch), in_epoch
    else:
        is_new = new_records > 0 and bool(records.columns)
        return Progress(time, new_records, () if epoch is None else (epoch,), False) if is_new else None
    if last is None or not last.is_exact or position[:-1] != last.position[:-1]:
        return Progress(time, max(step, 1), position, True)
    before = int(last.position[-1])
    if step > before:
        return Progress(time, step - before, position, True)
    # A count that is a little behind is a slower rank's. One far behind has started again.
    return Progress(time, max(min(step, last.steps), 1), position, True) if step < before / 2 else None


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
    """Return the mean step time after warm-up, if the steps are numbered and took long enough to be timed."""
    steady = after_warmup(progress, warmup_share)
    if len(steady) < 3 or steady[-1].time - steady[0].time < _SHORTEST_MEASUREMENT_S:
        return None
    found = pace([steady])
    return found.step_time_s if found and all(each.is_exact for each in steady) else None


def add_step_times(records: Records, progress: Sequence[Progress]) -> None:
    """Give each record of a log that prints no step time the one that its arrival shows."""
    numbers = [each.position[0] for each in progress if each.is_exact and len(each.position) == 1]
    if "step_time_s" in records.columns or len(numbers) != len(progress) or numbers != sorted(numbers):
        return
    column = Column()
    for key, step in zip(records.keys, records.step_numbers(), strict=True):
        if step is not None and 0 < (index := bisect_left(numbers, step)) < len(progress):
            column.keys.append(key)
            column.values.append(
                round((progress[index].time - progress[index - 1].time) / progress[index].steps, 6)
            )
    if column.keys:
        records.columns["step_time_s"] = column
