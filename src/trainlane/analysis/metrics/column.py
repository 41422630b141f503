"""One field of a log's records, in about eight bytes a value, also while it is read and summed up."""

import operator
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, compress, islice
from typing import Any, cast

_ROWS_AT_ONCE = 1 << 14


def view(numbers: Sequence[Any], start: int, stop: int | None = None) -> "array[Any]":
    """Return a slice of an array that is no copy. The array cannot grow while that is held."""
    return cast("array[Any]", memoryview(cast("array[Any]", numbers))[start:stop])


def ascending(keys: Sequence[int]) -> bool:
    return all(map(operator.lt, keys, islice(keys, 1, None)))


class Column:
    """The values of one field, each with the key of its record.

    While no record in between lacks the field, the keys are a stretch of the records' own.
    """

    def __init__(self, keys: Iterable[int] = (), values: Iterable[float] = ()) -> None:
        self._keys, self._start = array("q", keys), 0
        self.values = array("d", values)

    @classmethod
    def over(cls, keys: "array[int]", values: "array[float]", start: int = 0) -> "Column":
        """Return a column of `keys` from `start` on. It copies neither them nor the values."""
        column = cls()
        column._keys, column._start, column.values = keys, start, values
        return column

    @property
    def keys(self) -> "array[int]":
        if len(self._keys) == len(self.values):
            return self._keys
        return view(self._keys, self._start, self._start + len(self.values))

    def as_dict(self) -> dict[int, float]:
        return dict(zip(self.keys, self.values, strict=True))

    def with_values(self, values: Iterable[float]) -> "Column":
        return Column.over(self._keys, array("d", values), self._start)

    def part(self, start: int, stop: int | None = None) -> "Column":
        """Return some values, for reading."""
        return Column.over(view(self.keys, start, stop), view(self.values, start, stop))

    def add(self, of_records: "array[int]", value: float) -> None:
        """Give the last record a value."""
        if self._keys is not of_records:
            self._keys.append(of_records[-1])
        elif (lacking := len(of_records) - self._start - len(self.values)) == 0:
            self.values.pop()
        elif lacking > 1:
            self._keys, self._start = array("q", self.keys) + of_records[-1:], 0
        self.values.append(value)

    def extend(self, of_records: "array[int]", later: "Column") -> None:
        """Add values of the records that were added last."""
        end = self._start + len(self.values)
        if self._keys is of_records and view(of_records, end, end + len(later.values)) != later.keys:
            self._keys, self._start = of_records[self._start : end], 0
        if self._keys is not of_records:
            self._keys.frombytes(later.keys.tobytes())
        self.values.extend(later.values)

    def share_keys(self, of_records: "array[int]") -> None:
        """Free the keys, if they are the first or the last of the records'."""
        for start in (0, max(len(of_records) - len(self.values), 0)):
            if (
                self._keys is not of_records
                and view(of_records, start, start + len(self.values)) == self.keys
            ):
                self._keys, self._start = of_records, start

    def shares(self, of_records: "array[int]") -> bool:
        return self._keys is of_records

    def merged(self) -> "Column | None":
        """Return the last value of each key, if each key that does not rise has come before."""
        keys = self.keys
        rises = bytes(map(operator.gt, keys, chain([-(1 << 63)], accumulate(keys, max))))
        merged = Column(compress(keys, rises), compress(self.values, rises))
        for key, value in compress(zip(keys, self.values, strict=True), map(operator.not_, rises)):
            if merged._keys[at := bisect_left(merged._keys, key)] != key:
                return None
            merged.values[at] = value
        return merged

    def at(self, keys: Sequence[int]) -> Sequence[float]:
        """Return the values of these keys, which come in the column's order, or none if one has no value."""
        if keys and self.part(-len(keys)).keys == keys:
            return view(self.values, -len(keys))
        pairs, values = zip(self.keys, self.values, strict=True), array("d")
        for key in keys:
            for own, value in pairs:
                if own == key:
                    values.append(value)
                    break
        return values if len(values) == len(keys) else []


class Aligned(Sequence[float | None]):
    """A column's value in each of some rising keys, or None. It is looked up as it is read."""

    def __init__(self, column: Column, keys: "array[int]") -> None:
        self._column, self._keys = column, keys

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, rows: Any) -> Any:
        keys = self._keys[rows] if isinstance(rows, slice) else [self._keys[rows]]
        own = self._column.keys
        near = self._column.part(bisect_left(own, keys[0]), bisect_right(own, keys[-1])) if keys else Column()
        values = list(map(near.as_dict().get, keys)) if near.values else [None] * len(keys)
        return values if isinstance(rows, slice) else values[0]

    def __iter__(self) -> Iterator[float | None]:
        return chain.from_iterable(self[at : at + _ROWS_AT_ONCE] for at in range(0, len(self), _ROWS_AT_ONCE))
