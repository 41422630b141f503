"""Whether memory grows so steadily that it would run out."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from trainlane.core import clock

_PARTS = 4
_FEWEST_READINGS = 2 * _PARTS
_LEAST_MIB = 100
_LEAST_SHARE = 0.05


def growth(readings: Sequence[tuple[float, float]], limit_mib: float, remaining_s: float) -> str | None:
    """Say how memory grows, if it would pass its limit in time. `readings` are pairs of time and MiB.

    Only the later half counts, and each quarter of that must grow: caches fill at first, and then level off.
    """
    recent = readings[-max(len(readings) // 2, _FEWEST_READINGS) :]
    if len(recent) < _FEWEST_READINGS:
        return None
    parts = [recent[len(recent) * at // _PARTS : len(recent) * (at + 1) // _PARTS] for at in range(_PARTS)]
    points = [(fmean(time for time, _ in part), fmean(mib for _, mib in part)) for part in parts]
    slopes = [(after - before) / (end - start) for (start, before), (end, after) in pairwise(points)]
    first, now, slope = readings[0][1], recent[-1][1], fmean(slopes)
    is_steady = min(slopes) > slope / 2 > 0 and now - first > max(_LEAST_MIB, _LEAST_SHARE * first)
    if not is_steady or not now <= limit_mib < now + slope * remaining_s:
        return None
    return (
        f"grows by {slope * 3600 / 1024:.3g} GiB an hour, "
        f"and is at {now / 1024:.3g} of {limit_mib / 1024:.3g} GiB: "
        f"it would run out in {clock.format_elapsed((limit_mib - now) / slope)}, before the last step"
    )
