"""A job's step records over all of its attempts, and the CSV file that holds them."""

from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from trainlane.analysis.csv_text import csv_text
from trainlane.analysis.metrics.records import CLOCK, Records
from trainlane.core.atomic import replacing

STEP_FIELDS = ("step", "loss", "step_time_s", "throughput")
_COUNTERS = ("step", "bar_step", "epoch_step", "epoch", "bytes", "samples", "tokens", "seq_len")
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class ParsedLog:
    """The records of one parser, and which of their fields is the throughput."""

    records: Records = field(default_factory=Records)
    throughput: str | None = None

    def column(self, name: str) -> Sequence[float | None]:
        """A field's value in each record."""
        return self.records.aligned(self.throughput or name if name == "throughput" else name)

    def rows(self) -> Iterator[list[dict[str, Any]]]:
        """Yield the records, some at a time."""
        names = [name for name in dict.fromkeys([*STEP_FIELDS, *self.records.columns]) if name != CLOCK]
        for columns in _in_batches({name: self.column(name) for name in names}, len(self.records)):
            yield [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


class Curve:
    """The records that led to the job's last step. Those that a later attempt did again are left out."""

    def __init__(self, attempts: Sequence[ParsedLog]) -> None:
        self._parts: list[tuple[ParsedLog, int]] = []
        for log in attempts:
            if log.records.columns:
                kept = self._kept_before(log.records)
                if kept and (steps := _steps_before(self._parts[-1][0].records, kept[-1][1], log.records)):
                    log.records.shift_steps(steps)
                self._parts = [*(part for part in kept if part[1]), (log, len(log.records))]
        if not self._parts and attempts:
            self._parts = [(attempts[-1], len(attempts[-1].records))]

    def _kept_before(self, later: Records) -> list[tuple[ParsedLog, int]]:
        kept = list(self._parts)
        for at, (log, count) in reversed(list(enumerate(kept))):
            kept[at] = log, _count_before(log.records, count, later)
            if kept[at][1] and all("step" in records.columns for records in (log.records, later)):
                break  # the attempts before it ended sooner still
        return kept

    def __len__(self) -> int:
        return sum(count for _, count in self._parts)

    def earlier_records(self) -> Iterator[Records]:
        """What is kept of the attempts before the last one that has records."""
        return (log.records.part(0, count) for log, count in self._parts[:-1])

    def first_loss(self) -> float | None:
        parts = (log.records.part(0, count).values("loss") for log, count in self._parts)
        return next(chain.from_iterable(parts), None)

    def trainings(self, starts: Callable[[Records], list[int]]) -> list[list[Records]]:
        """Split the curve where `starts` says that a training begins, into a part for each attempt."""
        trainings: list[list[Records]] = [[]]
        for log, count in self._parts:
            for start, stop in pairwise([*(at for at in starts(log.records) if at < count), count]):
                whole = stop - start == len(log.records)
                trainings += [[]] if start else []
                trainings[-1].append(log.records if whole else log.records.part(start, stop))
        return trainings

    def write_csv(self, path: Path, heading: Callable[[str], str] = str) -> None:
        """Write one row for each record. What the log did not print is an empty cell."""
        fields = chain.from_iterable(log.records.columns for log, _ in self._parts)
        names = [name for name in dict.fromkeys([*STEP_FIELDS, *fields]) if name not in ("bar_step", CLOCK)]
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(csv_text([*map(heading, names)], newline="\n").encode())
            for log, count in self._parts:
                step = "step" if "step" in log.records.columns else "bar_step"
                columns = {name: log.column(step if name == "step" else name) for name in names}
                file.writelines(map(_csv_rows, _in_batches(columns, count)))


def _in_batches(columns: Mapping[str, Sequence[Any]], count: int) -> Iterator[list[Sequence[float | None]]]:
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = slice(start, min(start + _ROWS_AT_ONCE, count))
        yield [_as_printed(name, values[rows]) for name, values in columns.items()]


def _as_printed(name: str, values: Sequence[Any]) -> Sequence[float | None]:
    """Return the values with whole counters as integers."""
    if name not in _COUNTERS:
        return values
    if isinstance(values, array) and all(map(float.is_integer, values)):
        return list(map(int, values))
    return [int(value) if value is not None and value.is_integer() else value for value in values]


def _count_before(earlier: Records, count: int, later: Records) -> int:
    """How many of an attempt's first `count` records lie before the first record of a later attempt."""
    if earlier.trainings and (numbers := _printed_steps(later)):
        return _count_before_in_last(earlier, count, later, numbers[0])
    for names in (("epoch", "step"), ("step",), ("bar_step",), ("epoch",)):
        if all(_printed(records, name) in records.columns for name in names for records in (earlier, later)):
            first = [later.values(_printed(later, name))[0] for name in names]
            positions = zip(
                range(count), *(earlier.aligned(_printed(earlier, name)) for name in names), strict=False
            )
            return next((index for index, *at in positions if None not in at and at >= first), count)
    # With no counter, a retry cannot be told from a fresh start, unless it repeats the first loss.
    return 0 if earlier.values("loss")[:1] == later.values("loss")[:1] else count


def _count_before_in_last(earlier: Records, count: int, later: Records, first_step: float) -> int:
    """The same where no epoch says how often the counter started again: a retry resumes its last count."""
    starts = [start for start in earlier.training_starts() if start < count] or [0]
    steps, losses = earlier.aligned(_printed(earlier, "step")), earlier.aligned("loss")
    if first_step <= (steps[0] or 0) and (first_losses := later.values("loss")):
        # It begins one of the counts anew, or the next one. The nearest loss says which.
        near = {at: abs((losses[min(at, count - 1)] or 0) - first_losses[0]) for at in (*starts, count)}
        return min(near, key=near.__getitem__)
    return next((at for at in range(starts[-1], count) if (steps[at] or 0) >= first_step), count)


def _steps_before(earlier: Records, kept: int, later: Records) -> int:
    """How many steps came before the count in which a later attempt begins, where counters start again."""
    if not kept or not all("step" in records.columns for records in (earlier, later)):
        return 0
    at = min(kept, len(earlier) - 1)
    step, printed = (earlier.aligned(name)[at] for name in ("step", _printed(earlier, "step")))
    if step is None or printed is None:
        return 0
    begins_next = kept == len(earlier) and _printed_steps(later)[0] <= printed
    return int(step + (_printed_steps(later)[0] == 0) if begins_next else step - printed)


def _printed(records: Records, name: str) -> str:
    """The field that holds a counter as it was printed."""
    return "epoch_step" if name == "step" and "epoch_step" in records.columns else name


def _printed_steps(records: Records) -> Sequence[float]:
    return records.values(_printed(records, "step"))


def _csv_rows(columns: Sequence[Sequence[float | None]]) -> bytes:
    """Rows of numbers as CSV. A JSON encoder writes floats several times faster than `csv` does."""
    from pydantic_core import to_json

    text = to_json(list(zip(*columns, strict=True)))[2:-2].replace(b"],[", b"\n") + b"\n"
    if b"n" not in text and b"N" not in text:
        return text
    return text.replace(b"null", b"").replace(b"NaN", b"nan").replace(b"Infinity", b"inf")
