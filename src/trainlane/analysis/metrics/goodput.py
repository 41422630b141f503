"""Where a job's wall time went, over all of its attempts."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import median

from trainlane.analysis.metrics.progress import Pace, Progress, after_warmup, pace
from trainlane.core import clock
from trainlane.core.records.results import AttemptTimeline, Span, SpanKind, TimeBreakdown

_MOST_SPANS = 120  # of an attempt, as it is stored for drawing
_LARGE_LOSS = 0.05  # of the time for which the job held devices

Stretch = tuple[SpanKind, float, float]


@dataclass(frozen=True)
class AttemptTimes:
    """One attempt, in seconds since the epoch."""

    number: int
    submitted: float
    started: float
    """When it had its devices; `ended` if it never did."""
    ended: float
    progress: Sequence[Progress]
    follows_at_once: bool = True
    """False after `trainlane resume`: the job was not waiting to run in between."""
    exited_well: bool = False


@dataclass(frozen=True)
class TimeAccount:
    time: TimeBreakdown
    timeline: list[AttemptTimeline]
    goodput: float
    checkpoint_advice: str | None


def account_for_time(attempts: Sequence[AttemptTimes], warmup_share: float = 0) -> TimeAccount | None:
    """Split the job's time by what it did. None if the steps' arrivals do not show how long a step takes."""
    overall = pace([attempt.progress for attempt in attempts])
    held_s = sum(attempt.ended - attempt.started for attempt in attempts)
    if overall is None or not overall.step_time_s > 0 or not held_s > 0:
        return None
    timeline, stretches = [], []
    reached: tuple[float, ...] = ()
    for attempt, following in zip(attempts, [*attempts[1:], None], strict=True):
        # Another attempt may have had other hosts, and so another pace.
        own_pace = pace([attempt.progress]) if len(attempt.progress) > 5 else None
        end = (
            max(following.submitted, attempt.ended)
            if following and following.follows_at_once
            else attempt.ended
        )
        own = [each for each in _stretches(attempt, own_pace or overall, reached, end) if each[2] > each[1]]
        steady = after_warmup(attempt.progress, warmup_share)
        window = (steady[0].time, steady[-1].time) if len(steady) > 1 else None
        timeline.append(AttemptTimeline(attempt=attempt.number, spans=_spans(own), steady=window))
        stretches += own
        reached = max([reached, *(each.position for each in attempt.progress)])
    totals = _totals(stretches)
    time = TimeBreakdown(**{f"{kind}_s": round(seconds, 3) for kind, seconds in totals.items()})
    pauses = [end - start for kind, start, end in stretches if kind == "paused"]
    advice = _checkpoint_advice(time.repeated_s, held_s, len(attempts) - 1, pauses, overall.step_time_s)
    return TimeAccount(time, timeline, time.productive_s / held_s, advice)


def _stretches(
    attempt: AttemptTimes, usual: Pace, reached: tuple[float, ...], end: float
) -> Iterator[Stretch]:
    """Yield an attempt's time in order. `reached` is the furthest position of the attempts before it."""
    yield "queue", attempt.submitted, attempt.started
    now = attempt.started
    for index, each in enumerate(attempt.progress):
        arrived = min(max(each.time, now), attempt.ended)  # a node's clock may differ from the launcher's
        if index:
            began = now + usual.pause_s(arrived - now, each.steps)
        else:
            began = max(arrived - each.steps * usual.step_time_s, now)
        yield "paused" if index else "startup", now, began
        repeated_until = began + (arrived - began) * _repeated_share(each, reached)
        yield "repeated", began, repeated_until
        yield "productive", repeated_until, arrived
        now = arrived
    if not attempt.progress:
        yield "startup", now, attempt.ended
        now = attempt.ended
    yield "shutdown" if attempt.exited_well else "lost", now, end


def _repeated_share(each: Progress, reached: tuple[float, ...]) -> float:
    """Return the share of an arrival's steps that an earlier attempt had done."""
    if not reached or len(reached) != len(each.position):
        return 0
    if each.position <= reached:
        return 1
    in_same_count = each.is_exact and each.position[:-1] == reached[:-1]
    return max(1 - (each.position[-1] - reached[-1]) / each.steps, 0) if in_same_count else 0


def _totals(stretches: Sequence[Stretch]) -> dict[SpanKind, float]:
    totals: dict[SpanKind, float] = {}
    for kind, start, end in stretches:
        totals[kind] = totals.get(kind, 0) + end - start
    return totals


def _spans(stretches: Sequence[Stretch]) -> list[Span]:
    """Join neighbours of one kind. If many are left, short ones take the kind that prevails around them."""
    joined = _joined(stretches)
    if len(joined) > _MOST_SPANS:
        start, width = joined[0][1], (joined[-1][2] - joined[0][1]) / (_MOST_SPANS / 2)
        groups = groupby(joined, lambda each: ((each[1] - start) // width, each[2] - each[1] > width))
        slices = [list(group) for _, group in groups]
        joined = _joined(
            [(Counter(_totals(each)).most_common(1)[0][0], each[0][1], each[-1][2]) for each in slices]
        )
    return [Span(kind=kind, start=round(start, 3), end=round(end, 3)) for kind, start, end in joined]


def _joined(stretches: Sequence[Stretch]) -> list[Stretch]:
    runs = [list(group) for _, group in groupby(stretches, lambda each: each[0])]
    return [(run[0][0], run[0][1], run[-1][2]) for run in runs]


def _checkpoint_advice(
    repeated_s: float, held_s: float, failures: int, pauses: Sequence[float], step_time_s: float
) -> str | None:
    """Say how often to save, if retries repeated much work.

    The best interval is near the root of 2 x the cost of a save x the time between failures (Young, 1974).
    """
    if not failures or repeated_s < _LARGE_LOSS * held_s:
        return None
    between_s = held_s / failures
    if pauses:
        interval_s = math.sqrt(2 * median(pauses) * between_s)
        basis = f"if a save takes {clock.format_limit(median(pauses))}, as the job's pauses did"
    else:
        interval_s = 2 * _LARGE_LOSS * between_s  # a failure loses half an interval
        basis = f"to lose about {_LARGE_LOSS:.0%}"
    return (
        f"Retries repeated {clock.format_elapsed(repeated_s)} of work, "
        f"{repeated_s / held_s:.0%} of the job's time. "
        f"With a failure every {clock.format_elapsed(between_s)} and {basis}, save a checkpoint about every "
        f"{max(round(interval_s / step_time_s), 1):,} steps "
        f"({clock.format_elapsed(interval_s)}), and resume from it."
    )
