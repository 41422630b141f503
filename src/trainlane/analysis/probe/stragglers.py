"""Finding the ranks for which the others keep waiting, from when each entered the same collectives.

All ranks share one step time, so a slow rank shows only in being the last to arrive. Ranks of a pipeline do
different work, so only the members of one process group are compared.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import median, median_low

from trainlane.analysis.probe.files import RankTimings
from trainlane.analysis.probe.stacks import node_label
from trainlane.core.records.results import Finding

STRAGGLER = "straggler"
# A rank that adds 20% to a step costs 17% of the time, and healthy devices differ by 5% or more.
_MIN_SHARE = 0.09
# It must be late by half of that in this share of the steps, and by more than a scheduler's jitter.
_MIN_STEPS_LATE = 0.75
_MIN_LATE_S = 0.004
_MIN_STEPS = 8
_MIN_RECORD_S = 120
_MAX_NAMED = 4


def find_stragglers(
    timings: Sequence[RankTimings], hosts: Mapping[int, str], step_time_s: float | None
) -> list[Finding]:
    """Return a finding for each rank that holds the others up, the worst first.

    `step_time_s` is what the log shows, if anything. It tells whether the record covers enough steps.
    """
    shortest_s = _MIN_STEPS * step_time_s if step_time_s else _MIN_RECORD_S
    groups: dict[str, list[RankTimings]] = {}
    for each in timings:
        groups.setdefault(each.group, []).append(each)
    worst: dict[int, tuple[float, float, RankTimings]] = {}
    for members in groups.values():
        for share, late_s, rank in _late_ranks(members, shortest_s):
            if share > worst.get(rank.rank, (0,))[0]:
                worst[rank.rank] = (share, late_s, rank)
    return [
        Finding(
            kind=STRAGGLER,
            message=f"rank {rank.rank} ({node_label(rank.node, hosts.get(rank.node))}) is slow: the others "
            f"wait {late_s * 1000:,.0f} ms for it in each step, which costs about {share:.0%} of the time",
            node=rank.node,
            rank=rank.rank,
        )
        for share, late_s, rank in sorted(worst.values(), key=lambda found: -found[0])[:_MAX_NAMED]
    ]


def _late_ranks(
    members: Sequence[RankTimings], shortest_s: float
) -> Iterator[tuple[float, float, RankTimings]]:
    """Yield the share of time that a rank costs, its usual delay, and the rank."""
    numbers = sorted(set.intersection(*(set(member.collectives) for member in members)))
    offsets = _clock_offsets(members, numbers)
    members = [member for member in members if member.node in offsets]
    if len(members) < 2:
        return
    entered = {n: [member.collectives[n].began - offsets[member.node] for member in members] for n in numbers}
    # Below the middle, so that of two ranks it is the earlier.
    usual = {number: median_low(times) for number, times in entered.items()}
    steps = _steps({number: max(times) for number, times in entered.items()})
    # In a record of a few steps, the longest gaps lie within steps, and each part would count as one.
    if len(steps) < _MIN_STEPS or sum(duration for _, duration in steps) < shortest_s:
        return
    step_s = median(duration for _, duration in steps)
    for position, member in enumerate(members):
        # Once for each step: a rank that is late for its first bucket of gradients is as late for the rest.
        delays = [max(entered[number][position] - usual[number] for number in step) for step, _ in steps]
        late_s = median(delays)
        often = sum(delay > step_s * _MIN_SHARE / 2 for delay in delays) >= _MIN_STEPS_LATE * len(delays)
        if often and late_s > max(step_s * _MIN_SHARE, _MIN_LATE_S) and step_s > 0:
            yield min(late_s / step_s, 1), late_s, member


def _clock_offsets(members: Sequence[RankTimings], numbers: Sequence[int]) -> dict[int, float]:
    """Return how far each node's clock is ahead of the first's, since a collective ends everywhere at once.

    A node whose recorder has no end times is left out: a late rank and a fast clock would look alike.
    """
    first = members[0]
    offsets = {first.node: 0.0}
    for member in members:
        if member.node not in offsets:
            ends = ((member.collectives[number].ended, first.collectives[number].ended) for number in numbers)
            if differences := [own - other for own, other in ends if own and other]:
                offsets[member.node] = median(differences)
    return offsets


def _steps(times: Mapping[int, float]) -> list[tuple[list[int], float]]:
    """Return each whole step's collectives and duration. The long gaps, of forward passes, part the steps."""
    gaps = {after: times[after] - times[before] for before, after in pairwise(times) if after == before + 1}
    if len(gaps) < _MIN_STEPS:
        return []
    # Not the very longest, which are start-up, checkpoints and evaluations.
    long_s = sorted(gaps.values(), reverse=True)[max(_MIN_STEPS - 1, len(gaps) // 100)]
    steps: list[tuple[list[int], float]] = []
    current: list[int] = []
    for number in times:
        if number not in gaps:  # the record has a hole here
            current = []
        elif gaps[number] >= long_s / 2:
            if current:
                steps.append((current, times[number] - times[current[0]]))
            current = [number]
        elif current:
            current.append(number)
    return steps
