"""The next trial and the best values, as pure functions of the candidates and the trials so far."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from statistics import fmean

from trainlane.analysis.runs.intervals import deviation
from trainlane.analysis.tuning.estimate import Estimator
from trainlane.analysis.tuning.fit import ChanceToRun
from trainlane.analysis.tuning.space import Candidate, Space
from trainlane.configs.resolve.tuning import MOST_MEASUREMENTS
from trainlane.core.records.results import Trial

# Shares of a speed.
EQUAL = 0.01
_USUAL_NOISE = 0.02  # between two trials of one candidate, until repeats show otherwise
_QUIRK = 0.015
_LEAST_SPREAD = 0.1
_UNSEEN_SPREAD = 1.3  # times that of the trials, which gather around the best
_WORTH_A_TRIAL = 0.0002  # as the expected gain
_NEW_VALUE = 0.01

_LESS_MEMORY = 0.98
_FINALISTS = 4
_SHARE_FOR_REPEATS = 0.13
_BOLDNESS = 0.7  # a power of the chance to run: the fastest candidates are often those that barely fit
_FAILURES_TO_GIVE_UP = 3


class Search:
    def __init__(self, space: Space, trials: Sequence[Trial]) -> None:
        self._space, self._trials = space, trials
        self._tried = Counter(space.candidate(trial.params) for trial in trials)
        self._too_large = [space.candidate(it.params) for it in trials if it.outcome == "does-not-fit"]
        self._speeds: dict[Candidate, list[float]] = {}
        """Their logarithms, since most settings change a speed by a factor."""
        for trial in trials:
            if trial.speed:
                self._speeds.setdefault(space.candidate(trial.params), []).append(math.log(trial.speed))

    def next_trial(self, max_trials: int) -> dict[str, str] | None:
        """Return the values to try, or None if the search has ended."""
        left = max_trials - len(self._trials)
        untried = [it for it in self._space.candidates if it not in self._tried and not self._ruled_out(it)]
        if left <= 0:
            return None
        if not self._speeds:
            chosen = self._first_to_fit(untried)
        elif left <= max_trials * _SHARE_FOR_REPEATS and len(untried) > left:
            chosen = self._closest_finalist() or self._most_promising(untried, left)
        else:
            chosen = self._most_promising(untried, left) or self._closest_finalist()
        return None if chosen is None else self._space.values(chosen)

    def best(self, memory_gib: Mapping[Candidate, float]) -> dict[str, str] | None:
        """Return the fastest values that fit. Of equally fast ones, it takes those with memory to spare."""
        if not self._standings:
            return None
        top, *others = sorted(self._standings, key=self._standings.__getitem__, reverse=True)
        equals = [each for each in others if self._standings[each] >= self._standings[top] - EQUAL]
        chosen = top
        for each in equals:
            if each in memory_gib and chosen in memory_gib and memory_gib[each] != memory_gib[chosen]:
                chosen = each if memory_gib[each] < _LESS_MEMORY * memory_gib[chosen] else chosen
            elif self._space.needs_as_much_as(chosen, each):
                chosen = each
        return self._space.values(chosen)

    def speed(self, values: Mapping[str, str]) -> float | None:
        """Return the mean speed of a candidate's trials."""
        speeds = self._speeds.get(self._space.candidate(values))
        return math.exp(fmean(speeds)) if speeds else None

    def skipped(self) -> list[tuple[dict[str, str], dict[str, str]]]:
        """Return each candidate that cannot fit, with the one whose trial showed it."""
        untried = (each for each in self._space.candidates if each not in self._tried)
        pairs = ((each, self._ruled_out(each)) for each in untried)
        return [(self._space.values(each), self._space.values(why)) for each, why in pairs if why]

    def _ruled_out(self, candidate: Candidate) -> Candidate | None:
        return next((it for it in self._too_large if self._space.needs_as_much_as(candidate, it)), None)

    def _first_to_fit(self, untried: Sequence[Candidate]) -> Candidate | None:
        """Start with the file's own values. If they give no speed, take frugal ones, unlike those tried."""
        if not untried or len(self._trials) - len(self._too_large) >= _FAILURES_TO_GIVE_UP:
            return None
        if not self._trials:
            return untried[0]

        def risk(each: Candidate) -> tuple[float, float]:
            likeness = sum(self._space.likeness(each, other) for other in self._tried)
            frugality = sum(self._space.levels(each))
            return (frugality, likeness) if self._too_large else (likeness, frugality)

        return min(untried, key=risk)

    def _most_promising(self, untried: Sequence[Candidate], left: int) -> Candidate | None:
        """Return the candidate of the highest expected gain. If the trials suffice, all are tried."""
        best = max(self._standings.values(), default=-math.inf)
        known = [set(values) for values in zip(*self._tried, strict=True)]

        def novelty(each: Candidate) -> float:
            """A value that was never tried may hold a surprise, such as a faster kernel."""
            return _NEW_VALUE * any(value not in seen for value, seen in zip(each, known, strict=True))

        gains = {
            each: (self._estimate(each).expected_gain(best) + novelty(each)) * self._chance_to_run(each)
            for each in self._within_reach(untried)
        }
        chosen = max(gains, key=gains.__getitem__, default=None)
        return chosen if chosen and (gains[chosen] > _WORTH_A_TRIAL or len(untried) <= left) else None

    def _within_reach(self, untried: Sequence[Candidate]) -> Sequence[Candidate]:
        """Climb each memory axis one value at a time, so that what lies beyond the limit is never run."""
        reached = [max(levels) for levels in zip(*map(self._space.levels, self._speeds), strict=True)]

        def leap(each: Candidate) -> float:
            return max(
                [1, *(level - top for level, top in zip(self._space.levels(each), reached, strict=True))]
            )

        least = min(map(leap, untried), default=0)
        return [each for each in untried if leap(each) == least]

    def _closest_finalist(self) -> Candidate | None:
        """Return a finalist to measure again, as the best of many noisy trials is flattered."""
        ranked = sorted(self._standings, key=self._standings.__getitem__, reverse=True)[:_FINALISTS]
        estimates = {each: self._estimate(each) for each in ranked}
        close = [
            each
            for each, (mean, error) in estimates.items()
            if estimates[ranked[0]].mean - mean < 2 * math.hypot(error, estimates[ranked[0]].deviation)
        ]
        open_ones = [each for each in close if self._tried[each] < MOST_MEASUREMENTS and len(close) > 1]
        return max(open_ones, key=lambda it: estimates[it].mean + 2 * estimates[it].deviation, default=None)

    def _chance_to_run(self, candidate: Candidate) -> float:
        if len(self._speeds) == len(self._tried) or any(
            self._space.needs_as_much_as(each, candidate) for each in self._speeds
        ):
            return 1
        return float(self._runs(candidate) ** _BOLDNESS)

    @cached_property
    def _standings(self) -> dict[Candidate, float]:
        """The estimated speed of each measured candidate that is still thought to fit."""
        return {each: self._estimate(each).mean for each in self._speeds if not self._ruled_out(each)}

    @cached_property
    def _estimate(self) -> Estimator:
        groups = self._speeds.values()
        squares = _USUAL_NOISE**2 + sum(deviation(each) ** 2 * (len(each) - 1) for each in groups)
        noise = math.sqrt(squares / (1 + sum(len(each) - 1 for each in groups)))
        spread = _UNSEEN_SPREAD * max(deviation([fmean(each) for each in groups]), _LEAST_SPREAD)
        return Estimator(self._space.likeness, self._speeds, spread=spread, quirk=_QUIRK, noise=noise)

    @cached_property
    def _runs(self) -> ChanceToRun:
        return ChanceToRun(self._space, {each: each in self._speeds for each in self._tried})
