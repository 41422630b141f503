"""Guessing which candidates will run, from those that did and did not.

It is a Bayesian probit regression, updated with one trial at a time. Each setting changes the memory that a
job needs by about a factor, so a plane divides those that fit from the others. It only orders the trials.
"""

import math
from collections.abc import Mapping
from statistics import NormalDist

from trainlane.analysis.tuning.estimate import dot
from trainlane.analysis.tuning.space import Candidate, Space

_NORMAL = NormalDist()
# Deviations, in the memory that one step along a `memory` axis is expected to take.
_LIMIT = 3.0
_MEMORY_SLOPE = 0.4
_OTHER_SLOPE = 0.8
_ONE_VALUE = 0.25
_UNEXPLAINED = 0.2


class ChanceToRun:
    def __init__(self, space: Space, ran: Mapping[Candidate, bool]) -> None:
        self._space = space
        size = len(self._features(space.candidates[0]))
        self._weights = [0.0] * size
        self._covariance = [[float(row == column) for column in range(size)] for row in range(size)]
        for candidate, has_run in ran.items():
            self._learn(candidate, 1 if has_run else -1)

    def __call__(self, candidate: Candidate) -> float:
        mean, deviation, _ = self._room(candidate)
        return _NORMAL.cdf(mean / deviation)

    def _learn(self, candidate: Candidate, sign: int) -> None:
        mean, deviation, direction = self._room(candidate)
        score = max(sign * mean / deviation, -5)
        surprise = _NORMAL.pdf(score) / _NORMAL.cdf(score)
        shrink = surprise * (surprise + score) / deviation**2
        for at, (row, part) in enumerate(zip(self._covariance, direction, strict=True)):
            self._weights[at] += sign * surprise / deviation * part
            row[:] = [value - shrink * part * other for value, other in zip(row, direction, strict=True)]

    def _room(self, candidate: Candidate) -> tuple[float, float, list[float]]:
        """Return the mean and deviation of its spare memory, and how that varies with each weight."""
        features = self._features(candidate)
        direction = [dot(row, features) for row in self._covariance]
        mean = dot(self._weights, features) + _LIMIT / 2 - sum(self._space.levels(candidate))
        return mean, math.sqrt(dot(features, direction) + _UNEXPLAINED**2), direction

    def _features(self, candidate: Candidate) -> list[float]:
        features = [_LIMIT]
        for axis, value in zip(self._space.axes, candidate, strict=True):
            slope = _MEMORY_SLOPE if axis.takes_memory else _OTHER_SLOPE
            features.append(
                slope * (axis.places.get(value, 0) - (len(axis.places) - 1) / 2) * bool(axis.places)
            )
            features += [(_ONE_VALUE if axis.places else _OTHER_SLOPE) * (value == it) for it in axis.values]
        return features
