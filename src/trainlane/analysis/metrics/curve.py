"""A job's step records over all of its attempts, and the CSV file that holds them."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from trainlane.analysis.metrics.records import Records
from trainlane.core.atomic import write_atomic

STEP_FIELDS = ("step", "loss", "step_time_s", "throughput")
_COUNTERS = ("step", "bar_step", "epoch_step", "epoch", "bytes", "samples", "tokens", "seq_len")
_ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class ParsedLog:
    """The records of one parser, and which of their fields is the throughput."""

    records: Records = field(default_factory=Records)
    throughput: str | None = None

    def column(self, name: str, rows: slice = slice(None)) -> Sequence[float | None]:
        """A field's value in each record. Whole counters are integers."""
        values = self.records.aligned(self.throughput or name if name == "throughput" else name)[rows]
        if name in _COUNTERS:
            if isinstance(values, array) and all(map(float.is_integer, values)):
                return list(map(int, values))
            return [int(value) if value is not None and value.is_integer() else value for value in values]
        return values

    def rows(self) -> list[dict[str, Any]]:
        names = list(dict.fromkeys([*STEP_FIELDS, *self.records.columns]))
        return [dict(zip(names, row, strict=True)) for row in zip(*map(self.column, names), strict=True)]


class Curve:
    """The records that led to the job's last step. Those that a later attempt did again are left out."""

    def __init__(self, attempts: Sequence[ParsedLog]) -> None:
        self._parts: list[tuple[ParsedLog, int]] = []
        for log in attempts:
            if log.records.columns:
                kept = [
                    (earlier, _count_before(earlier.records, n, log.records)) for earlier, n in self._parts
                ]
                self._parts = [*(part for part in kept if part[1]), (log, len(log.records))]
        if not self._parts and attempts:
            self._parts = [(attempts[-1], len(attempts[-1].records))]

    def __len__(self) -> int:
        return sum(count for _, count in self._parts)

    def earlier_records(self) -> Iterator[Records]:
        """What is kept of the attempts before the last one that has records."""
        return (log.records.head(count) for log, count in self._parts[:-1])

    def losses(self) -> Sequence[float]:
        parts = [*self.earlier_records(), *(log.records for log, _ in self._parts[-1:])]
        columns = [records.values("loss") for records in parts]
        return columns[0] if len(columns) == 1 else list(chain.from_iterable(columns))

    def write_csv(self, path: Path) -> None:
        """Write one row for each record. What the log did not print is an empty cell."""
        fields = chain.from_iterable(log.records.columns for log, _ in self._parts)
        names = [name for name in dict.fromkeys([*STEP_FIELDS, *fields]) if name != "bar_step"]
        text = [",".join(map(_heading, names)).encode() + b"\n"]
        for log, count in self._parts:
            step = "step" if "step" in log.records.columns else "bar_step"
            columns = [log.column(step if name == "step" else name, slice(count)) for name in names]
            for start in range(0, count, _ROWS_AT_ONCE):
                text.append(_csv_rows([column[start : start + _ROWS_AT_ONCE] for column in columns]))
        write_atomic(path, b"".join(text))


def _count_before(earlier: Records, count: int, later: Records) -> int:
    """How many of an attempt's first `count` records lie before the first record of a later attempt."""
    for names in (("step",), ("bar_step",), ("epoch", "epoch_step"), ("epoch",)):
        if all(name in records.columns for name in names for records in (earlier, later)):
            first = [later.values(name)[0] for name in names]
            positions = zip(range(count), *map(earlier.aligned, names), strict=False)
            return next((index for index, *at in positions if None not in at and at >= first), count)
    # With no counter, a retry cannot be told from a fresh start, unless it repeats the first loss.
    return 0 if earlier.values("loss")[:1] == later.values("loss")[:1] else count


def _heading(name: str) -> str:
    """A CSV cell for a name from the log. A spreadsheet would run one that starts like a formula."""
    name = "'" + name if name.lstrip().startswith(("=", "+", "-", "@")) else name
    return '"' + name.replace('"', '""') + '"' if {",", '"', "\n", "\r"} & set(name) else name


def _csv_rows(columns: Sequence[Sequence[float | None]]) -> bytes:
    """Rows of numbers as CSV. A JSON encoder writes floats several times faster than `csv` does."""
    from pydantic_core import to_json

    text = to_json(list(zip(*columns, strict=True)))[2:-2].replace(b"],[", b"\n") + b"\n"
    return text.replace(b"null", b"").replace(b"NaN", b"nan").replace(b"Infinity", b"inf")
