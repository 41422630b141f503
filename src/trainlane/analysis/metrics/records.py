"""The step records of a log, held as columns of machine numbers so that millions of them stay small."""

import operator
import struct
from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, takewhile

from trainlane.configs.schema.metrics import METRICS

MAX_COLUMNS = 200  # a log may invent a new name on every line
PEAKS = tuple(name for name, spec in METRICS.items() if spec.reduce == "peak")


class Column:
    """The values of one field, each with the key of its record."""

    def __init__(self, keys: Iterable[int] = (), values: Iterable[float] = ()) -> None:
        self.keys = array("q", keys)
        self.values = array("d", values)

    def as_dict(self) -> dict[int, float]:
        return dict(zip(self.keys, self.values, strict=True))


class Records:
    """The step records of a log, as one column for each field.

    Lines with the same key are one record: a step that was redrawn, or printed by several ranks.
    `facts` holds what a log says once, about the whole run.
    """

    def __init__(self) -> None:
        self.keys = array("q")
        self.columns: dict[str, Column] = {}
        self.facts: dict[str, float] = {}
        self.total_steps: int | None = None
        """How many steps the log says that the run will have."""
        self.unreadable = 0
        """How many lines looked like a record and could not be read."""
        self.notes: list[str] = []
        self.discarded = 0

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def next_key(self) -> int:
        """A key for a record that has no number of its own."""
        return self.discarded + len(self.keys)

    def add(self, key: int, fields: Mapping[str, float | None]) -> None:
        self.keys.append(key)
        self.amend(fields)

    def amend(self, fields: Mapping[str, float | None]) -> None:
        """Add to the latest record what was printed on a later line."""
        if not self.keys:
            return
        key = self.keys[-1]
        for name, value in fields.items():
            if value is not None and (column := self._column(name)):
                column.keys.append(key)
                column.values.append(value)

    def extend(self, keys: Sequence[int], fields: Mapping[str, Sequence[float]]) -> None:
        """Add many records that all have the same fields."""
        packed = array("q", keys)
        self.keys.extend(packed)
        for name, values in fields.items():
            if column := self._column(name):
                column.keys.extend(packed)
                column.values.frombytes(
                    struct.pack(f"{len(values)}d", *values)
                )  # several times extend's speed

    def append(self, later: "Records") -> None:
        """Add the records of the next part of the same log."""
        self.keys.extend(later.keys)
        for name, theirs in later.columns.items():
            if column := self._column(name):
                column.keys.extend(theirs.keys)
                column.values.extend(theirs.values)
        self._absorb_facts(later)

    def keep_highest(self, name: str, value: float) -> None:
        self.facts[name] = max(value, self.facts.get(name, value))

    def keep_peaks(self, fields: Mapping[str, float | None]) -> None:
        """Keep the highest memory values, since ranks differ and only one rank's line for a step is kept."""
        for name in PEAKS:
            if (value := fields.get(name)) is not None:
                self.keep_highest(name, value)

    def settle(self) -> None:
        """Merge the lines of each record. It keeps the place of its first line and the values of its last."""
        ascending = _ascending(self.keys)
        if not ascending:
            self.keys = array("q", dict.fromkeys(self.keys))
        for name, column in self.columns.items():
            if not ascending or (
                column.keys.tobytes() != self.keys.tobytes() and not _ascending(column.keys)
            ):
                self._replace(name, column.as_dict())

    def absorb(self, other: "Records") -> None:
        """Take from another node's records what these lack. Both must be settled."""
        self._absorb_facts(other)
        if not other:
            return
        if not self:
            self.keys, self.columns = other.keys, other.columns
            return
        if self.keys == other.keys and all(len(self.values(name)) == len(self) for name in other.columns):
            return  # the usual case of nodes that all print the same steps
        in_step_order = _ascending(self.keys) and _ascending(other.keys)
        keys = dict.fromkeys(self.keys + other.keys)
        self.keys = array("q", sorted(keys) if in_step_order else keys)
        for name in {**self.columns, **other.columns}:
            ours, theirs = (side.columns.get(name, Column()).as_dict() for side in (self, other))
            self._replace(name, theirs | ours)

    def values(self, name: str, skip: int = 0) -> Sequence[float]:
        """A field's values in order, without those of the first `skip` records."""
        column = self.columns.get(name, Column())
        skipped = set(self.keys[:skip])
        return column.values[sum(1 for _ in takewhile(skipped.__contains__, column.keys)) :]

    def head(self, count: int) -> "Records":
        """A copy of the first records, which must be settled."""
        first = Records()
        first.keys = self.keys[:count]
        for name, column in self.columns.items():
            kept = len(column.values) - len(self.values(name, count))
            first.columns[name] = Column(column.keys[:kept], column.values[:kept])
        return first

    def last(self, name: str) -> float | None:
        """A field's latest value."""
        column = self.columns.get(name)
        return column.values[-1] if column and column.values else None

    def aligned(self, name: str) -> Sequence[float | None]:
        """A field's value in each record, or None where the record lacks it. The records must be settled."""
        column = self.columns.get(name, Column())
        if len(column.keys) == len(self.keys):
            return column.values
        return list(map(column.as_dict().get, self.keys)) if column.keys else [None] * len(self.keys)

    def step_numbers(self) -> Sequence[float | None]:
        """Each record's step: as printed, or else as the trainer's progress bar showed it."""
        return self.aligned("step" if "step" in self.columns else "bar_step")

    def discard_all_but_last(self) -> None:
        """Free the memory of a log that is followed for days. The last record may still be amended."""
        self.discarded += max(len(self.keys) - 1, 0)
        del self.keys[:-1]
        for column in self.columns.values():
            kept = 1 if column.keys[-1:] == self.keys else 0
            del column.keys[: len(column.keys) - kept], column.values[: len(column.values) - kept]

    def _absorb_facts(self, other: "Records") -> None:
        self.total_steps = self.total_steps or other.total_steps
        self.unreadable += other.unreadable
        self.notes += [note for note in other.notes if note not in self.notes]
        for name, value in other.facts.items():
            if name.startswith("peak_"):
                self.keep_highest(name, value)
            self.facts.setdefault(name, value)

    def _column(self, name: str) -> Column | None:
        if name not in self.columns and len(self.columns) < MAX_COLUMNS:
            self.columns[name] = Column()
        return self.columns.get(name)

    def _replace(self, name: str, values: dict[int, float]) -> None:
        keys = [key for key in self.keys if key in values]
        self.columns[name] = Column(keys, map(values.__getitem__, keys))


def _ascending(keys: Sequence[int]) -> bool:
    return all(map(operator.lt, keys, islice(keys, 1, None)))
