"""The steady state of a run: what is left after warm-up, its rates and its spread."""

import heapq
import math
import operator
from array import array
from collections.abc import Sequence
from itertools import chain, compress, islice, pairwise, repeat, takewhile
from statistics import median
from typing import Literal

from trainlane.analysis.metrics.column import Column
from trainlane.analysis.metrics.records import CLOCK, Records

_USUAL_WARMUP = 10  # records
_FEW = 10  # extremes that are quicker to pick out than to sort for
_AT_ONCE = 100_000  # values that are held as Python's own numbers
_HUGE = 1e290
_SLOW = 1.2  # times the usual step time


def finite(values: Sequence[float], largest: float = _HUGE) -> Sequence[float]:
    return (
        values if abs(sum(values)) < largest else array("d", (each for each in values if abs(each) < largest))
    )


def trimmed(values: Sequence[float], trim: int) -> Sequence[float]:
    """The finite values, without the `trim` lowest and the `trim` highest."""
    values = finite(values)
    if not trim:
        return values
    if trim > _FEW or len(values) <= 2 * trim:
        return sorted(values)[trim:-trim]
    kept = array("d", values)
    for extreme in heapq.nsmallest(trim, kept) + heapq.nlargest(trim, kept):
        kept.remove(extreme)
    return kept


def usual(values: Sequence[float]) -> float:
    """The median: of very many values, that of an even sample."""
    return median(values[:: len(values) // _AT_ONCE | 1])


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


class Steady:
    """The records after warm-up. Each stands for all the steps since the one before it."""

    def __init__(self, records: Records, skipped: int, throughput: str | None, *, whole: bool) -> None:
        """With `whole`, only the first `skipped` are left out, and no later warm-up or evaluation."""
        self._records, self._skipped = records, skipped
        self._left_out = set() if whole else _later_warmup(records, throughput)
        self._with_evaluation = set() if whole else _with_evaluation(records)

    def column(self, name: str) -> Column:
        """A field's finite values. The usual one stands for those that an evaluation has distorted."""
        values = self._records.values(name, self._skipped)
        column = self._records.columns[name].part(-len(values)) if values else Column()
        if self._left_out or not abs(sum(values)) < _HUGE:
            pairs = zip(column.keys, values, strict=True)
            kept = bytes(abs(value) < _HUGE and key not in self._left_out for key, value in pairs)
            column = Column(compress(column.keys, kept), compress(values, kept))
        if self._with_evaluation:
            distorted = bytes(map(self._with_evaluation.__contains__, column.keys))
            if not all(distorted):
                middle = usual(array("d", compress(column.values, map(operator.not_, distorted))))
                column = column.with_values(column.values)
                for at in compress(range(len(distorted)), distorted):
                    column.values[at] = middle
        return column

    def mean(self, name: str) -> float | None:
        """A field's mean over the steps."""
        column = self.column(name)
        return _weighted(column.values, self._steps(column))

    def step_time(self) -> float | None:
        """The mean printed step time, unless a progress bar's clock shows that its smoothed rate is off."""
        printed, clock = self.mean("step_time_s"), self.column(CLOCK)
        if printed and (by_clock := self.mean(CLOCK)):
            # Each stretch that the clock has timed may be a second short.
            bars = max(len(set(self._records.values("epoch"))), 1) + self._records.restarts
            stretches = bars + len(self._records) - self._skipped - len(clock.keys)
            if (
                abs(by_clock - printed) * sum(self._steps(clock) or [len(clock.keys) * self._interval(clock)])
                > stretches
            ):
                return by_clock
        return printed

    def rate(self, name: str) -> float | None:
        """Total work over total time: each record's rate counts for as long as its steps took."""
        rates, times = self.column(name), self.column("step_time_s")
        seconds: Sequence[float] = times.values
        if times.keys != rates.keys or min(seconds, default=0) <= 0:
            work = self.column("samples" if name.startswith("samples") else "tokens")
            amounts = work.values if work.keys == rates.keys else repeat(1.0)
            pairs = zip(amounts, rates.values, strict=False)
            seconds = array("d", (amount / rate if rate > 0 else 0 for amount, rate in pairs))
        if steps := self._steps(rates):
            seconds = array("d", map(operator.mul, seconds, steps))
        return _weighted(rates.values, seconds)

    def _numbers(self, keys: Sequence[int]) -> Sequence[float]:
        columns = self._records.columns
        return (columns.get("step") or columns.get("epoch_step") or Column()).at(keys)

    def _interval(self, column: Column) -> float:
        numbers = self._numbers(column.keys)
        return numbers[1] - numbers[0] if len(numbers) > 1 else 1

    def _steps(self, column: Column) -> Sequence[float] | None:
        """How many steps each value stands for, or None if that is the same for all."""
        numbers = self._numbers(column.keys)
        if len(numbers) < 2 or 0 < numbers[-1] - numbers[0] == (numbers[1] - numbers[0]) * (len(numbers) - 1):
            return None
        if self._left_out:  # the gaps that they leave are no steps of the next record
            gaps = _gaps(self._numbers(self._records.keys))
            return Column.over(self._records.keys, gaps).at(column.keys) if gaps else None
        return _gaps(numbers)


def _gaps(numbers: Sequence[float]) -> "array[float]":
    """Return the steps up to each number from the one before, or from the start of its epoch."""
    if len(numbers) < 2:
        return array("d")
    gaps = array("d", chain([0], map(operator.sub, islice(numbers, 1, None), numbers)))
    sample = gaps[:: len(gaps) // _AT_ONCE | 1]
    interval = median([gap for gap in sample if gap > 0] or [max(numbers[0], 1)])
    for at in compress(range(len(gaps)), map((0.0).__ge__, gaps)):
        gaps[at] = max(min(numbers[at], interval), 1)
    return gaps


def _weighted(values: Sequence[float], weights: Sequence[float] | None) -> float | None:
    if not values:
        return None
    if not weights or not 0 < sum(weights) < _HUGE:
        return mean(values)
    return float(f"{sum(map(operator.mul, values, weights)) / sum(weights):.12g}")  # equal values stay exact


def fresh_starts(records: Records) -> list[int]:
    """Return where a training begins from scratch: the counter starts again and the loss leaps."""
    starts, losses = records.training_starts(), records.aligned("loss")

    def level(start: int, stop: int) -> float:
        return median([loss for loss in losses[max(start, 0) : stop] if loss is not None] or [math.nan])

    return [0, *(at for at in starts[1:] if not level(at, at + 3) <= _SLOW * level(at - 3, at))]


def _with_evaluation(records: Records) -> set[int]:
    """Return the keys of the records whose time includes an evaluation."""
    if not records.before_evaluation:
        return set()
    return {key for before, key in pairwise(records.keys) if before in records.before_evaluation}


def _later_warmup(records: Records, throughput: str | None) -> set[int]:
    """Return the keys of the slow records with which a second training begins, or any later one."""
    keys: set[int] = set()
    if not records.trainings:
        return keys
    printed, clock = _times(records, throughput), records.aligned(CLOCK)
    for start, stop in pairwise([*fresh_starts(records)[1:], len(records)]):
        half = (start + stop) // 2
        times = [time for time in clock[start:stop] if time] if clock[start] else printed[start:stop]
        if later := times[half - start :]:
            slow = takewhile((_SLOW * usual(later)).__lt__, times[: half - start])
            keys.update(records.keys[start : start + len(list(slow))])
    return keys


def spread(values: Sequence[float]) -> float | None:
    """The sample standard deviation as a share of the mean."""
    if len(values) < 2 or (centre := mean(values)) <= 0:
        return None
    parts = (values[at : at + _AT_ONCE] for at in range(0, len(values), _AT_ONCE))
    return (
        math.hypot(*(math.dist(part, [centre] * len(part)) for part in parts))
        / math.sqrt(len(values) - 1)
        / centre
    )


def warmup(records: Records, skip: int | Literal["auto"], throughput: str | None) -> int:
    """How many records to leave out. `auto`: a tenth, from 1 to 10, and then those that are still slow."""
    if skip != "auto":
        return min(skip, len(records))
    half = len(records) // 2
    count = min(max(len(records) // 10, 1), _USUAL_WARMUP, half)
    times = _times(records, throughput)
    if times:
        later = sorted(times[half :: max(half // 1000, 1)])
        while count < half and times[count] > _SLOW * later[len(later) // 2]:
            count += 1
    return count


def _times(records: Records, throughput: str | None) -> Sequence[float]:
    """A time for every record, or something in proportion to it."""
    if len(times := records.values("step_time_s")) == len(records):
        return times
    rates = records.values(throughput) if throughput else []
    return (
        array("d", (1 / rate if rate else math.inf for rate in rates)) if len(rates) == len(records) else []
    )
