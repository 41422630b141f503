"""Stretches of time, in nanoseconds. They are held in arrays, since a trace has millions."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

NEVER = (1 << 63) - 1
_Tag = TypeVar("_Tag", bound=Hashable)
_INDEX_BITS, _LENGTH_BITS = 30, 48


class Spans:
    """Intervals with a number each. They are read by their start, and an outer one before those in it."""

    def __init__(self) -> None:
        self.starts, self.ends, self._tags = array("q"), array("q"), array("q")

    def add(self, start: int, end: int, tag: int = 0) -> None:
        self.starts.append(start)
        self.ends.append(end)
        self._tags.append(tag)

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[tuple[int, int, int]]:
        starts, ends, tags, first = self.starts, self.ends, self._tags, min(self.starts, default=0)
        # One integer for each sorts in a third of the memory that tuples take.
        keys = [
            (((start - first) << _LENGTH_BITS) + start - end) << _INDEX_BITS | index
            for index, (start, end) in enumerate(zip(starts, ends, strict=True))
        ]
        keys.sort()
        order = array("i", (key & ((1 << _INDEX_BITS) - 1) for key in keys))
        return ((starts[index], ends[index], tags[index]) for index in order)


class Unclaimed:
    """The time of a window that nothing has been charged for yet. So overlapping work counts once."""

    def __init__(self, start: int, end: int) -> None:
        self._starts, self._ends = array("q", [start]), array("q", [end])

    def claim(self, spans: Iterable[tuple[int, int, _Tag]]) -> Counter[_Tag]:
        """Take the time of spans that come by their start, and return how much each tag got."""
        free, got = zip(self._starts, self._ends, strict=True), defaultdict[_Tag, int](int)
        self._starts, self._ends = starts, ends = array("q"), array("q")
        low, high = next(free, (NEVER, NEVER))
        for start, end, tag in spans:
            while low < end:
                if low < start:
                    starts.append(low)
                    ends.append(low := start if start < high else high)
                if low < high:
                    got[tag] += (end if end < high else high) - low
                low, high = (end, high) if end < high else next(free, (NEVER, NEVER))
        while low < NEVER:
            starts.append(low)
            ends.append(high)
            low, high = next(free, (NEVER, NEVER))
        return Counter(got)
