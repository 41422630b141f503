"""How much of a row's value, or of a difference between two rows, may be chance.

The best source that is known counts: repeats, else the series' history, else the run's own steps.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

from trainlane.analysis.runs.formatting import SPEED_LIKE
from trainlane.analysis.runs.intervals import SMALLEST_DROP, pooled_variance, t_95
from trainlane.analysis.runs.rows import Row, common_speed
from trainlane.core.records.results import RunResult

NoiseSource = Literal["repeats", "history", "steps"]
_TWO_DEVIATIONS = 2.0
# Step times are autocorrelated, so count at most this many as independent.
_INDEPENDENT_STEPS = 10


def nightly_noises(*runs: RunResult) -> dict[str, float]:
    """Return each series' relative deviation from run to run. A later run knows more, so the last wins."""
    return {trend.series: trend.noise for run in runs for trend in run.trends if trend.noise is not None}


def noise_of_difference(
    a: Row, b: Row, metric: str, nightly: Mapping[str, float]
) -> tuple[float | None, NoiseSource | None]:
    """Return the largest change from `a` to `b` that is put down to chance, as a share, and its source."""
    width, source = _noise([a, b], metric, nightly, least_freedom=2)
    return None if width is None else max(width, SMALLEST_DROP * (metric in SPEED_LIKE)), source


def half_width(row: Row, metric: str, nightly: Mapping[str, float]) -> float | None:
    """Return half of a 95% interval, as a share. Of a single run, cost and energy vary as its speed does."""
    metric = metric if len(row.samples[metric]) > 1 else common_speed([row]) or metric
    width, _ = _noise([row], metric, nightly, least_freedom=1)
    return None if width is None else max(width, SMALLEST_DROP / 2)


def noise_source(row: Row, metric: str, nightly: Mapping[str, float]) -> NoiseSource | None:
    """Return what the interval of a speed comes from."""
    return _noise([row], metric, nightly, least_freedom=1)[1]


def _noise(
    rows: Sequence[Row], metric: str, nightly: Mapping[str, float], least_freedom: int
) -> tuple[float | None, NoiseSource | None]:
    samples = [row.samples[metric] for row in rows]
    of_means = math.sqrt(sum(1 / len(values) for values in samples))
    if (freedom := sum(len(values) - 1 for values in samples)) >= least_freedom:
        interval = t_95(freedom) * math.sqrt(pooled_variance(samples)) * of_means
        return interval / abs(rows[0].comparable[metric]), "repeats"
    if metric not in SPEED_LIKE:
        return None, None
    if known := [nightly[row.series] for row in rows if row.series in nightly]:
        return _TWO_DEVIATIONS * max(known) * of_means, "history"
    errors = [error for row in rows if (error := _error_of_steps(row)) is not None]
    return (_TWO_DEVIATIONS * math.hypot(*errors), "steps") if len(errors) == len(rows) else (None, None)


def _error_of_steps(row: Row) -> float | None:
    spread = row.comparable.get("throughput_cv", row.comparable.get("step_time_cv"))
    steps = row.comparable.get("steps", 1) - row.comparable.get("warmup_skipped", 0)
    return None if spread is None else spread / math.sqrt(min(max(steps, 1), _INDEPENDENT_STEPS))
