"""Finding a decline that is too slow for any one run to stand out, since the history's median follows it.

The latest few runs are compared with the older half of a long window.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median

from trainlane.analysis.history.level import Level, without_outliers
from trainlane.analysis.runs.intervals import SMALLEST_DROP, t_95

RECENT_RUNS = 8
_FEWEST_RUNS, _MOST_RUNS = 20, 60
# The latest runs have drifted when their drop is this many times the half-width of its 95% interval.
_DRIFT_INTERVALS = 1.6


def drifted_level(values: Sequence[float], sign: int) -> Level | None:
    """Return the level that the series has drifted away from, if it has and is still away.

    The level is held from the first run that showed the drift, or the window would follow it too.
    """
    held: Level | None = None
    for end in range(_FEWEST_RUNS, len(values) + 1):
        recent = median(values[end - RECENT_RUNS : end])
        if not (held and held.is_passed_by(recent, sign)):
            held = _level_left(values[max(0, end - _MOST_RUNS) : end], recent, sign)
    # A run that is as good as they once were ends the alert at once.
    return held if held and sign * values[-1] < sign * held.median else None


def _level_left(window: Sequence[float], recent: float, sign: int) -> Level | None:
    older = window[: len(window) // 2]
    middle = median(older)
    smallest = SMALLEST_DROP * abs(middle)
    if sign * (middle - recent) <= smallest:  # a shortcut, for speed
        return None
    # Successive differences estimate the noise without the trend.
    steps = without_outliers([after - before for before, after in pairwise(window)])
    noise = math.sqrt(fmean(step**2 for step in steps) / 2)
    older, latest = without_outliers(older), without_outliers(window[-RECENT_RUNS:])
    interval = t_95(len(steps) * 2 // 3) * noise * math.sqrt(1 / len(older) + 1 / len(latest))
    margin = max(smallest, _DRIFT_INTERVALS * interval)
    if sign * (fmean(older) - fmean(latest)) <= margin:
        return None
    return Level(middle, noise / abs(middle) if middle else 0.0, middle - sign * margin, len(window) // 2)
