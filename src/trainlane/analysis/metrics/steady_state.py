"""The steady state of a run: what is left after warm-up, and its mean and spread."""

import heapq
import math
from collections.abc import Sequence
from typing import Literal

from trainlane.analysis.metrics.records import Records

_USUAL_WARMUP = 10  # records
_FEW = 10  # extremes that are quicker to pick out than to sort for
_HUGE = 1e290
_SLOW = 1.2  # times the usual step time


def trimmed(values: Sequence[float], trim: int) -> list[float]:
    """The finite values, without the `trim` lowest and the `trim` highest."""
    kept = list(values)
    if not abs(sum(kept)) < _HUGE:
        kept = [value for value in kept if abs(value) < _HUGE]
    if not trim:
        return kept
    if trim > _FEW or len(kept) <= 2 * trim:
        return sorted(kept)[trim:-trim]
    for extreme in heapq.nsmallest(trim, kept) + heapq.nlargest(trim, kept):
        kept.remove(extreme)
    return kept


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def spread(values: Sequence[float]) -> float | None:
    """The sample standard deviation as a share of the mean."""
    if len(values) < 2 or (centre := mean(values)) <= 0:
        return None
    return math.dist(values, [centre] * len(values)) / math.sqrt(len(values) - 1) / centre


def warmup(records: Records, skip: int | Literal["auto"], throughput: str | None) -> int:
    """How many records to leave out. `auto`: a tenth, from 1 to 10, and then those that are still slow."""
    if skip != "auto":
        return min(skip, len(records))
    half = len(records) // 2
    count = min(max(len(records) // 10, 1), _USUAL_WARMUP, half)
    times = _times(records, throughput)
    if times:
        later = sorted(times[half :: max(half // 1000, 1)])
        while count < half and times[count] > _SLOW * later[len(later) // 2]:
            count += 1
    return count


def _times(records: Records, throughput: str | None) -> Sequence[float]:
    """A time for every record, or something in proportion to it."""
    if len(times := records.values("step_time_s")) == len(records):
        return times
    rates = records.values(throughput) if throughput else []
    return [1 / rate if rate else math.inf for rate in rates] if len(rates) == len(records) else []
