"""The candidates of a search: how alike two are, and which needs more memory."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from trainlane.configs.schema.tune import Tune

Candidate = tuple[str, ...]
"""A value for each axis of the grid."""

# Two candidates that are far apart on one axis still share this much of what the other axes do.
_SHARED = 0.25
_REACH = 2.2  # in positions of an ordered axis
_TREND = 0.15  # the weight of a slope along such an axis, which goes on past the values that were tried


class Axis(NamedTuple):
    name: str
    values: Sequence[str]
    takes_memory: bool
    places: dict[str, float]
    """Each value's position; empty if they have no order."""

    def rise(self, start: str, end: str) -> float:
        """Return how many positions lie from one value to another, or NaN if that is not known."""
        return 0 if start == end else self.places.get(end, math.nan) - self.places.get(start, math.nan)

    def offset(self, value: str) -> float:
        """Return how far a value is from the middle: -1 and 1 at the ends, and 0 with no order."""
        half = (len(self.values) - 1) / 2
        return self.places.get(value, half) / half - 1 if half else 0

    def likeness(self, one: str, other: str) -> float:
        apart = abs(self.rise(one, other)) / max(_REACH, len(self.values) / 2)
        return _SHARED + (0 if math.isnan(apart) else (1 - _SHARED) * math.exp(-apart))


class Space:
    def __init__(self, tune: Tune, candidates: Sequence[Mapping[str, str]]) -> None:
        """The first of `candidates` is tried first. It may have values that the grid lacks."""
        self.axes = [
            Axis(name, values, name in tune.memory, _places(values, candidates[0][name], name in tune.memory))
            for name, values in tune.grid.items()
        ]
        self.candidates = [self.candidate(each) for each in candidates]
        self.likeness = cache(self._likeness)
        self.needs_as_much_as = cache(self._needs_as_much_as)

    def candidate(self, values: Mapping[str, str]) -> Candidate:
        return tuple(values[axis.name] for axis in self.axes)

    def values(self, candidate: Candidate) -> dict[str, str]:
        return {axis.name: value for axis, value in zip(self.axes, candidate, strict=True)}

    def levels(self, candidate: Candidate) -> list[float]:
        """Return its position on each memory axis."""
        pairs = zip(self.axes, candidate, strict=True)
        return [axis.places.get(value, 0) for axis, value in pairs if axis.takes_memory]

    def _likeness(self, one: Candidate, other: Candidate) -> float:
        """Return how far the speed of one tells that of the other, as a covariance of about 1 at most."""
        trend = sum(
            axis.offset(ours) * axis.offset(theirs)
            for axis, ours, theirs in zip(self.axes, one, other, strict=True)
        )
        return math.prod(map(Axis.likeness, self.axes, one, other)) + _TREND * trend

    def _needs_as_much_as(self, one: Candidate, other: Candidate) -> bool:
        """Return whether `memory` says so. It compares only candidates that are equal on the other axes."""
        return all(
            ours == theirs or (axis.takes_memory and axis.rise(theirs, ours) > 0)
            for axis, ours, theirs in zip(self.axes, one, other, strict=True)
        )


def _places(values: Sequence[str], own: str, takes_memory: bool) -> dict[str, float]:
    """Return the positions of numbers, and of a memory axis's values. A number off the grid lies between."""
    with suppress(ValueError):
        numbers = [float(each) for each in values]
        for sign in (1, -1):
            if numbers == sorted(numbers, reverse=sign < 0) or not takes_memory:
                return {
                    value: sum(sign * it < sign * float(value) for it in numbers)
                    - 0.5 * (value not in values)
                    for value in (own, *values)
                }
    return {value: float(at) for at, value in enumerate(values)} if takes_memory else {}
