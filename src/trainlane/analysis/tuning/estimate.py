"""Estimating a value for every candidate from those of a few, by a Gaussian process.

It assumes only that candidates which share values tend to be alike. So it needs no rule of thumb about what
an axis does, and is not misled where one fails.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from operator import mul
from statistics import NormalDist, fmean
from typing import NamedTuple

from trainlane.analysis.tuning.space import Candidate

_NORMAL = NormalDist()


class Estimate(NamedTuple):
    mean: float
    deviation: float

    def chance_above(self, level: float) -> float:
        return _NORMAL.cdf((self.mean - level) / self.deviation)

    def expected_gain(self, level: float) -> float:
        """Return the mean excess over a level, counting a value below it as none."""
        density = _NORMAL.pdf((self.mean - level) / self.deviation)
        return (self.mean - level) * self.chance_above(level) + self.deviation * density


class Estimator:
    def __init__(
        self,
        likeness: Callable[[Candidate, Candidate], float],
        seen: Mapping[Candidate, Sequence[float]],
        *,
        spread: float,
        quirk: float,
        noise: float,
    ) -> None:
        """The deviations: of candidates, of one from what its like suggest, and of a measurement."""
        self._likeness, self._spread, self._quirk, self._seen = likeness, spread, quirk, list(seen)
        self._usual = fmean(map(fmean, seen.values()))
        self._factor: list[list[float]] = []  # Cholesky's, of the covariance of what was seen
        for candidate, values in seen.items():
            row = self._solved([self._covariance(candidate, each) for each in self._seen])
            variance = self._covariance(candidate, candidate) + noise**2 / len(values)
            self._factor.append([*row, math.sqrt(variance - dot(row, row))])
        self._weights = self._solved([fmean(values) - self._usual for values in seen.values()])

    def __call__(self, candidate: Candidate) -> Estimate:
        row = self._solved([self._covariance(candidate, each) for each in self._seen])
        variance = self._covariance(candidate, candidate) - dot(row, row)
        return Estimate(self._usual + dot(row, self._weights), math.sqrt(max(variance, 1e-12)))

    def _covariance(self, one: Candidate, other: Candidate) -> float:
        return self._spread**2 * self._likeness(one, other) + self._quirk**2 * (one == other)

    def _solved(self, values: Sequence[float]) -> list[float]:
        solved: list[float] = []
        for row, value in zip(self._factor, values, strict=False):
            solved.append((value - dot(row, solved)) / row[-1])
        return solved


def dot(one: Sequence[float], other: Sequence[float]) -> float:
    return float(sum(map(mul, one, other)))
