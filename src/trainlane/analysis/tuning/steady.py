"""When a trial has run for long enough."""

import math

from trainlane.analysis.runs.intervals import t_95

FEWEST_STEPS = 10
_PRECISION = 0.01


def is_steady(steps: int, spread: float) -> bool:
    """Return whether so many steps after warm-up, with this relative deviation, give their mean within 1%."""
    return steps >= FEWEST_STEPS and t_95(steps - 1) * spread / math.sqrt(steps) <= _PRECISION
