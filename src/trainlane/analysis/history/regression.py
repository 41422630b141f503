"""Deciding that a series regressed: by two runs in a row, by one run's repeats, or by a slow drift.

For two runs in a row, the median and the median absolute deviation set the limit, so that one slow night
widens nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from trainlane.analysis.history.drift import RECENT_RUNS, drifted_level
from trainlane.analysis.history.level import Level, robust_deviation
from trainlane.analysis.history.repeats import Repeats, compare_repeats, is_within
from trainlane.analysis.runs.intervals import SMALLEST_DROP
from trainlane.configs.schema.metrics import Better
from trainlane.core.records.results import RegressionSign, Verdict

MIN_RUNS = 5
RUNS_TO_ALERT = 10
MOST_RUNS = 30
LIMIT_DEVIATIONS = 2.5


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    level: Level | None = None
    past_limit: int = 0
    """How many of the latest runs in a row."""
    found_by: RegressionSign | None = None

    @property
    def alert(self) -> bool:
        return self.verdict == "regressed" and self.level is not None and self.level.runs >= RUNS_TO_ALERT


def judge(values: Sequence[float], better: Better, repeats: Sequence[Repeats] = ()) -> Judgement:
    """Judge the last of `values`. `repeats` has those of each run, where they are known."""
    track = _Track.of(values, better, repeats)
    if track.held:
        return Judgement("regressed", track.held.level, track.past_limit, track.held.found_by)
    latest = track.judge_latest() if values else Judgement("not-enough-history")
    if latest.verdict != "regressed" and (left := drifted_level(track.values, track.sign)):
        return Judgement("regressed", left, RECENT_RUNS, "drift")
    return latest


def usual_runs(values: Sequence[float], better: Better, repeats: Sequence[Repeats] = ()) -> list[Repeats]:
    """Return the runs that the next one's repeats are compared with: none of those under an alert."""
    return _Track.of(values, better, repeats).repeats[-MOST_RUNS:]


def needs_repeat(usual: Sequence[Repeats], repeats: Repeats, better: Better, within: float | None) -> bool:
    """Return whether the repeats so far leave its verdict unclear, or its interval wider than `within`."""
    if within is not None and not is_within(repeats, within):
        return True
    return len(usual) >= MIN_RUNS and compare_repeats(usual, repeats, _sign(better)).state == "unclear"


@dataclass
class _Track:
    """A series' runs, without those under an alert.

    An alert holds its level until the series recovers, and the runs in between never become history.
    Otherwise the median would absorb a lasting drop.
    """

    sign: int
    values: list[float] = field(default_factory=list)
    repeats: list[Repeats] = field(default_factory=list)
    held: Judgement | None = None
    past_limit: int = 0

    @classmethod
    def of(cls, values: Sequence[float], better: Better, repeats: Sequence[Repeats]) -> "_Track":
        track = cls(_sign(better))
        for value, own in zip(values, repeats or [()] * len(values), strict=True):
            track._add(value, own or (value,))
        return track

    def _add(self, value: float, repeats: Repeats) -> None:
        if self._is_still_off(value, repeats):
            self.past_limit += 1
            return
        self.values.append(value)
        self.repeats.append(repeats)
        self.held = self._alert()
        if self.held:
            self.past_limit = self.held.past_limit
            del self.values[-self.past_limit :], self.repeats[-self.past_limit :]

    def _is_still_off(self, value: float, repeats: Repeats) -> bool:
        if not (self.held and self.held.level):
            return False
        if self.held.level.is_passed_by(value, self.sign):
            return True
        usual = self.repeats[-MOST_RUNS:]
        return len(repeats) > 1 and compare_repeats(usual, repeats, self.sign).state != "not-slower"

    def _alert(self) -> Judgement | None:
        if len(self.values) <= RUNS_TO_ALERT:
            return None
        # This runs for every run of every series, and the nearest possible limit settles nearly all of them.
        if len(self.repeats[-1]) == 1:
            middle = median(self.values[-MOST_RUNS - 2 : -2])
            if self.sign * (middle - self.values[-1]) <= abs(middle) * SMALLEST_DROP:
                return None
        judgement = self.judge_latest()
        return judgement if judgement.alert else None

    def judge_latest(self) -> Judgement:
        in_a_row = self._judge_two_runs()
        usual = self.repeats[-MOST_RUNS - 1 : -1]
        if not in_a_row.alert and len(usual) >= MIN_RUNS and len(self.repeats[-1]) > 1:
            answer = compare_repeats(usual, self.repeats[-1], self.sign)
            if answer.state == "slower":
                return Judgement("regressed", answer.level, 1, "repeats")
        return in_a_row

    def _judge_two_runs(self) -> Judgement:
        history = self.values[-MOST_RUNS - 2 : -2]
        if len(history) < MIN_RUNS:
            return Judgement("not-enough-history")
        level = usual_level(history, self.sign)
        if not level.is_passed_by(self.values[-1], self.sign):
            return Judgement("steady", level)
        if not level.is_passed_by(self.values[-2], self.sign):
            return Judgement("suspect", level, 1)
        return Judgement("regressed", level, 2, "two-runs")


def _sign(better: Better) -> int:
    return 1 if better == "higher" else -1


def usual_level(history: Sequence[float], sign: int) -> Level:
    """Return the median of these runs, and the limit past which a value is worse by more than noise."""
    middle = median(history)
    deviation = robust_deviation(history, middle)
    margin = max(SMALLEST_DROP * abs(middle), LIMIT_DEVIATIONS * deviation)
    return Level(middle, deviation / abs(middle) if middle else 0.0, middle - sign * margin, len(history))
