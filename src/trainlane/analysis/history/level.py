"""A series' usual level, and estimates of its noise that one slow night does not move."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from trainlane.analysis.runs.intervals import SMALLEST_DROP

_MAD_TO_DEVIATION = 1.4826  # for normal noise
_OUTLIER_DEVIATIONS = 5


@dataclass(frozen=True)
class Level:
    median: float
    noise: float
    limit: float
    runs: int

    def is_passed_by(self, value: float, sign: int) -> bool:
        """Return whether a value is past the limit. `sign` is 1 where higher is better, else -1."""
        return sign * value < sign * self.limit


def robust_deviation(values: Sequence[float], middle: float) -> float:
    return _MAD_TO_DEVIATION * median(abs(value - middle) for value in values)


def without_outliers(values: Sequence[float]) -> list[float]:
    """Return the values without outliers, such as a run on a faulty node."""
    middle = median(values)
    reach = max(_OUTLIER_DEVIATIONS * robust_deviation(values, middle), SMALLEST_DROP * abs(middle))
    return [value for value in values if abs(value - middle) <= reach]
