"""Finding the ranks for which the others keep waiting, from when each entered the same collectives.

All ranks share one step time, so a slow rank shows only in being the last to arrive. The stages of a pipeline
do different work, so ranks are compared only within a process group that does not span stages.

A host queues a collective long before its device reaches it. Where the job times its collectives, the device
that arrives last shows too: a collective ends on all at once, so there it runs for the shortest time.
"""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import median, median_high, median_low
from typing import NamedTuple

from trainlane.analysis.probe.files import RankTimings
from trainlane.analysis.probe.node_clocks import node_clocks
from trainlane.analysis.probe.stacks import node_label, spans
from trainlane.core.records.results import Finding
from trainlane.probe import layout

# A rank that adds 20% to a step costs 17% of the time, and healthy devices differ by 5% or more.
_MIN_SHARE = 0.09
# It must be late by half of that in this share of the steps, and by more than a scheduler's jitter.
_MIN_STEPS_LATE = 0.75
_MIN_LATE_S = 0.004
_MIN_STEPS = 8
_MIN_RECORD_S = 120
_WHOLE_STEP = 0.9
_MIN_COLLECTIVES = 4
_MAX_NAMED = 4
_STRETCHES = 5


Step = tuple[list[int], float]
"""Its collectives, and its duration."""


class _Late(NamedTuple):
    """One rank in one group."""

    share: float
    """Of the time, that it costs."""
    late_s: float
    steps: int
    timings: RankTimings
    by_buckets: bool
    """Only its device is late, and in a group that carries no activations."""


def find_stragglers(
    timings: Sequence[RankTimings], hosts: Mapping[int, str], step_time_s: float | None
) -> list[Finding]:
    """Return a finding for each rank that holds the others up, the worst first.

    `step_time_s` is what the log shows, if anything. It tells whether the record covers enough steps.
    """
    groups: dict[str, list[RankTimings]] = {}
    for each in timings:
        groups.setdefault(each.group, []).append(each)
    pipelines = {each.rank: each.rank for each in timings}  # each is known by its first rank
    transfers: dict[int, RankTimings] = {}
    for name in [name for name in groups if name.endswith(layout.TRANSFERS)]:
        stages = {each.rank: each for each in groups.pop(name) if len(each.collectives) >= _MIN_STEPS}
        pipelines |= dict.fromkeys(stages, min((pipelines[rank] for rank in stages), default=0))
        transfers |= stages
    groups = {
        name: members
        for name, members in groups.items()
        if len({pipelines[member.rank] for member in members}) == len(members) > 1
    }
    late: dict[int, list[_Late]] = {}
    for members in groups.values():
        for found in _late_ranks(members, step_time_s):
            late.setdefault(found.timings.rank, []).append(found)
    causes = []
    for suspects in _suspects(late, groups, pipelines):
        worst = max(suspects, key=lambda each: each.share)
        if partners := _partners(worst, late[worst.timings.rank], groups, pipelines):
            causes.append(list((partners | {each.timings.rank: each for each in suspects}).values()))
            continue
        if worst.by_buckets and len(late[worst.timings.rank]) == 1:
            # The stages before a slow device end later than it does, so it may not be among the late.
            suspects += {
                member.rank: worst._replace(timings=member)
                for members in groups.values()
                for member in members
                if pipelines[member.rank] == pipelines[worst.timings.rank] and member.rank not in late
            }.values()
        first = [each for each in suspects if _begins_late(each, groups[each.timings.group], transfers)]
        causes.append(first or suspects)
    causes.sort(key=lambda suspects: -max(each.share for each in suspects))
    return [_finding(suspects, hosts) for suspects in causes[:_MAX_NAMED]]


def _suspects(
    late: Mapping[int, list[_Late]], groups: Mapping[str, list[RankTimings]], pipelines: Mapping[int, int]
) -> list[list[_Late]]:
    """Return the late ranks, in sets that wait for each other: a pipeline's stages, or a tensor's parts.

    A slow rank is late in all its groups, so of each set only those stay that are late in the most.
    """
    sets = dict(pipelines)
    for members in groups.values():
        if len(together := {sets[member.rank] for member in members}) > 1 and all(
            member.rank in late for member in members
        ):
            sets = {rank: min(together) if own in together else own for rank, own in sets.items()}
    found: dict[int, list[_Late]] = {}
    for rank in sorted(late, key=lambda rank: -len(late[rank])):
        suspects = found.setdefault(sets[rank], [])
        if not suspects or len(late[rank]) == len(late[suspects[0].timings.rank]):
            suspects.append(max(late[rank], key=lambda each: each.share))
    return list(found.values())


def _partners(
    worst: _Late, own: Sequence[_Late], groups: Mapping[str, list[RankTimings]], pipelines: Mapping[int, int]
) -> dict[int, _Late]:
    """Return the ranks for whose device a late host may only be waiting, where no device is timed.

    A host that is slow itself is also late among the ranks of its node. These and their stages keep its pace.
    """
    if any(each.ran_s is not None for each in worst.timings.collectives.values()):
        return {}
    in_step = {
        pipelines[member.rank]
        for name, members in groups.items()
        if all(each.timings.group != name for each in own)
        and any(member.rank == worst.timings.rank for member in members)
        and all(member.node == worst.timings.node for member in members)
        for member in members
    }
    return {
        member.rank: worst._replace(timings=member)
        for members in groups.values()
        for member in members
        if pipelines[member.rank] in in_step
    }


def _begins_late(late: _Late, peers: Sequence[RankTimings], transfers: Mapping[int, RankTimings]) -> bool:
    """Return whether a stage is as late for a step's first transfer as for the rest, and so waited for none.

    It is compared with the same stage of another pipeline. A difference between their clocks cancels.
    Timed transfers say directly whether it waited longer than that stage.
    """
    own = transfers.get(late.timings.rank)
    other = next((transfers[p.rank] for p in peers if p is not late.timings and p.rank in transfers), None)
    if not own or not other:
        return False
    both = [(own.collectives[n], other.collectives[n]) for n in _common([own, other])]
    if len(both) < _MIN_STEPS:
        return False
    waits = [a.ran_s - b.ran_s for a, b in both if a.ran_s is not None and b.ran_s is not None]
    if len(waits) >= _MIN_STEPS:
        # The median over stretches of the record, since a checkpoint makes one wait very long.
        size = len(waits) // _STRETCHES
        waited_s = median(sum(waits[at * size :][:size]) for at in range(_STRETCHES)) * _STRETCHES
        return waited_s < late.late_s * late.steps / 2
    pairs = [(a.began, b.began) for a, b in both]
    on_time_s = median(began - usual for began, usual in pairs) - late.late_s / 2
    on_time = [began - usual < on_time_s for began, usual in pairs]
    # A stage that waits falls behind anew in each step. Any does so after its peer has saved a checkpoint.
    return sum(before and not after for before, after in pairwise(on_time)) < late.steps / 2


def _finding(suspects: Sequence[_Late], hosts: Mapping[int, str]) -> Finding:
    share, late_s, _, rank, _ = max(suspects, key=lambda each: each.share)
    wait, cost = (
        f"the others wait {late_s * 1000:,.0f} ms",
        f"each step, which costs about {share:.0%} of the time",
    )
    if len(suspects) > 1:
        ranks = spans(each.timings.rank for each in suspects)
        message = f"ranks {ranks} are slow, or all wait for one of them: {wait} for them in {cost}"
        nodes = {each.timings.node for each in suspects}
        return Finding(kind="straggler", message=message, node=rank.node if len(nodes) == 1 else None)
    message = (
        f"rank {rank.rank} ({node_label(rank.node, hosts.get(rank.node))}) is slow: {wait} for it in {cost}"
    )
    return Finding(kind="straggler", message=message, node=rank.node, rank=rank.rank)


def _late_ranks(members: Sequence[RankTimings], step_time_s: float | None) -> Iterable[_Late]:
    steps = _steps({number: members[0].collectives[number].began for number in _common(members)})
    # In a record of a few steps, the longest gaps lie within steps, and each part would count as one.
    shortest_s = _MIN_STEPS * step_time_s if step_time_s else _MIN_RECORD_S
    if len(steps) < _MIN_STEPS or sum(duration for _, duration in steps) < shortest_s:
        return []
    step_s = median(duration for _, duration in steps)
    readings = [(steps, step_s)]
    if step_time_s and step_s < _WHOLE_STEP * step_time_s:
        # These are microbatches, for each of which a rank may be late, or with few collectives only layers.
        are_layers = median(len(step) for step, _ in steps) < _MIN_COLLECTIVES
        readings[:are_layers] = [(_joined(steps, step_time_s), step_time_s)]
    found = {}
    on_devices = [_device_delays(members, steps) for steps, _ in readings]
    for member, delays in _delays(members, steps):
        for (steps, step_s), on_device in zip(readings, on_devices, strict=True):
            # Once for each step: a rank that is late for its first bucket is as late for the rest.
            on_host = [max(delays[number] for number in step) for step, _ in steps]
            worst = list(map(max, on_host, on_device[member.rank]))
            often = sum(delay > step_s * _MIN_SHARE / 2 for delay in worst) >= _MIN_STEPS_LATE * len(worst)
            if (
                often
                and step_s > 0
                and (late_s := median(worst or [0])) > max(step_s * _MIN_SHARE, _MIN_LATE_S)
            ):
                blocks = any(each.blocks for each in member.collectives.values())
                share, by_buckets = (
                    min(late_s / step_s, 1),
                    not blocks and median(on_host) < step_s * _MIN_SHARE,
                )
                found[member.rank] = _Late(share, late_s, len(readings[0][0]), member, by_buckets)
    return found.values()


def _delays(
    members: Sequence[RankTimings], steps: Sequence[Step]
) -> Iterator[tuple[RankTimings, dict[int, float]]]:
    """Yield each member, and by how much it was surely later than is usual for each collective."""
    offsets, error_s = node_clocks(members, [step[-1] for step, _ in steps])
    entered = {
        number: array("d", [member.collectives[number].began - offsets[member.node] for member in members])
        for step, _ in steps
        for number in step
    }
    # Below the middle, so that of two ranks it is the earlier.
    usual = {number: median_low(times) for number, times in entered.items()}
    nodes: dict[int, list[int]] = {}
    for position, member in enumerate(members):
        nodes.setdefault(member.node, []).append(position)
    for positions in nodes.values():
        # A node's own ranks share a clock, so they say what is usual, as far as the other clocks allow it.
        on_time = {}
        for number, times in entered.items():
            here = median_low(times[at] for at in positions)
            on_time[number] = min(max(here, usual[number] - error_s), usual[number] + error_s)
        for at in positions:
            yield members[at], {number: times[at] - on_time[number] for number, times in entered.items()}


def _device_delays(members: Sequence[RankTimings], steps: Sequence[Step]) -> dict[int, list[float]]:
    """Return for each rank how long the usual device waited for it in each step, at the least.

    Waits add up where they block. Buckets that overlap with computing all show the same delay again.
    """
    delays: dict[int, list[float]] = {member.rank: [] for member in members}
    for step, _ in steps:
        blocked, overlapped = [0.0] * len(members), []
        for number in step:
            if (first := members[0].collectives[number]).ran_s is None:
                continue
            ran = [each for member in members if (each := member.collectives[number].ran_s) is not None]
            if len(ran) == len(members) and first.blocks:
                blocked = [before + each for before, each in zip(blocked, ran, strict=True)]
            elif len(ran) == len(members):
                overlapped.append(ran)
        waits = [(median_high(ran), ran) for ran in (blocked, *overlapped)]
        for at, member in enumerate(members):
            delays[member.rank].append(max(usual - ran[at] for usual, ran in waits))
    return delays


def _common(members: Sequence[RankTimings]) -> list[int]:
    numbers = set(members[0].collectives)
    for member in members:
        numbers.intersection_update(member.collectives)
    return sorted(numbers)


def _joined(parts: Sequence[Step], step_s: float) -> list[Step]:
    steps: list[Step] = [([], 0)]
    for numbers, duration in parts:
        steps[-1] = ([*steps[-1][0], *numbers], steps[-1][1] + duration)
        if steps[-1][1] >= _WHOLE_STEP * step_s:
            steps.append(([], 0))
    return steps[:-1]


def _steps(times: Mapping[int, float]) -> list[Step]:
    """Return each whole step's collectives and duration. The forward passes' long gaps separate steps."""
    gaps = {after: times[after] - times[before] for before, after in pairwise(times) if after == before + 1}
    if len(gaps) < _MIN_STEPS:
        return []
    # Not the very longest, which are start-up, checkpoints and evaluations.
    long_s = sorted(gaps.values(), reverse=True)[max(_MIN_STEPS - 1, len(gaps) // 100)]
    steps: list[Step] = []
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
