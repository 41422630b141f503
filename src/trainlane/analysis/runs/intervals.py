"""Variances and confidence intervals from a few repeats."""

import math
from collections.abc import Sequence
from statistics import fmean

SMALLEST_DROP = 0.02
"""Two runs of the same work may differ in speed by this much, however steady each is."""
# Student's t at 97.5%, by degrees of freedom.
_T = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 7: 2.36, 8: 2.31, 10: 2.23, 15: 2.13, 30: 2.04}


def t_95(freedom: int) -> float:
    """Return half the width of a 95% interval, in standard errors. Between the table's rows it rounds up."""
    return _T[max(known for known in _T if known <= freedom)]


def deviation(values: Sequence[float]) -> float:
    """Return the standard deviation, or 0 of one value. `statistics.stdev` is exact, and far slower."""
    mean = fmean(values)
    return math.sqrt(sum((value - mean) ** 2 for value in values) / max(1, len(values) - 1))


def pooled_variance(groups: Sequence[Sequence[float]], otherwise: float = 0) -> float:
    """Return the variance within the groups, or `otherwise` if each has one value."""
    several = [group for group in groups if len(group) > 1]
    freedom = sum(len(group) - 1 for group in several)
    return (
        sum(deviation(group) ** 2 * (len(group) - 1) for group in several) / freedom if freedom else otherwise
    )
