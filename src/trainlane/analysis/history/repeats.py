"""Deciding from one run's repeats whether it is slower than its history, or that this is still unclear.

It is a sequential t test. Its constants were chosen by simulation, which allows for the repeated looks.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median, median_high
from typing import Literal

from trainlane.analysis.history.level import Level, without_outliers
from trainlane.analysis.runs.intervals import SMALLEST_DROP, deviation, pooled_variance, t_95

Repeats = Sequence[float]
"""One run's values, in the order in which they were measured."""

# A run is slower when its drop is this many times the half-width of its 95% interval.
_SLOWER_INTERVALS = 1.25
# It is no slower when its drop is under this fraction of one repeat's noise: at the first repeat, and later.
_FIRST_DEVIATIONS, _LATER_DEVIATIONS = 0.7, 1.0
# By chance alone, the variance between a few runs may be this many times that within them.
_VARIANCE_RATIO = 3.0
_REPEATS_TO_TELL_OUTLIERS = 5


@dataclass(frozen=True)
class Answer:
    state: Literal["slower", "not-slower", "unclear"]
    level: Level


def compare_repeats(history: Sequence[Repeats], repeats: Repeats, sign: int) -> Answer:
    """Compare a run's repeats with several earlier runs. `sign` is 1 where higher is better, else -1."""
    # Only a run that starts badly is repeated, so only the first repeats are a fair sample.
    firsts = without_outliers([run[0] for run in history])
    own = without_outliers(repeats) if len(repeats) >= _REPEATS_TO_TELL_OUTLIERS else repeats
    usual, among_runs = fmean(firsts), deviation(firsts) ** 2
    # Between-run variance, as from a busy network, which more repeats cannot reduce.
    shared = max(0.0, among_runs - _VARIANCE_RATIO * pooled_variance([*history, repeats], among_runs))
    variance = among_runs if shared else pooled_variance([firsts, own], among_runs)
    error = math.sqrt(shared + (variance - shared) / len(own) + variance / len(firsts))
    interval = t_95(len(firsts) + len(own) - 2) * error

    noise, smallest = math.sqrt(variance), SMALLEST_DROP * abs(usual)
    margin = max(smallest, _SLOWER_INTERVALS * interval)
    middle = median(map(median, history))
    level = Level(middle, noise / abs(usual) if usual else 0.0, usual - sign * margin, len(history))
    drop = sign * (usual - fmean(own))
    most_are_past = level.is_passed_by(sign * median_high(sign * value for value in repeats), sign)
    if len(repeats) > 1 and drop > margin and most_are_past:
        return Answer("slower", level)
    usual_drop = noise * (_FIRST_DEVIATIONS if len(repeats) == 1 else _LATER_DEVIATIONS)
    return Answer("not-slower" if drop < usual_drop or drop + interval <= smallest else "unclear", level)


def is_within(repeats: Repeats, share: float) -> bool:
    """Return whether the 95% interval of the repeats' mean reaches no further than `share` of that mean."""
    if len(repeats) < 2:
        return False
    return t_95(len(repeats) - 1) * deviation(repeats) / math.sqrt(len(repeats)) <= share * abs(
        fmean(repeats)
    )
