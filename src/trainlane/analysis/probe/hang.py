"""Saying in one sentence why a job hangs, from its ranks' stacks and records of collectives.

Within a process group, a rank that has not entered the collective in which the others wait is missing.
Ranks in different collectives of one number are mismatched. If all are in the same, the network is suspect.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trainlane.analysis.probe.stacks import (
    Group,
    NodeStacks,
    Operation,
    Rank,
    find_ranks,
    list_ranks,
    node_label,
    spans,
)
from trainlane.core.records.results import Finding

# In the others, such as all_to_all and scatter, ranks may give different tensors.
_SAME_INPUT = (
    "all_reduce",
    "allreduce",
    "broadcast",
    "reduce_scatter",
    "_reduce_scatter",
    "_all_gather_base",
)
_UNNAMED = ("collective",)  # HCCL's may be of either sort, so their inputs count when no rank is missing
_WAITING = re.compile(r"/torch\w*/(?:distributed/|\w+/(?:__init__|utils|streams)\.py$)")
_MAX_PLACES = 3


@dataclass(frozen=True)
class _Wait:
    """The oldest collective of a group that has not ended."""

    operation: Operation
    entered: list[tuple[Rank, Operation]]
    waiting: list[Rank]
    missing: list[Rank]
    unheard: list[int]
    """Members of which there is no process."""

    @property
    def name(self) -> str:
        return f"{self.operation.name} {self.operation.number}"

    @property
    def who_waits(self) -> str:
        return f"{list_ranks(self.waiting)} {_verb(self.waiting, 'waits', 'wait')}"


def explain_hang(nodes: Sequence[NodeStacks]) -> Finding | None:
    """Return the `hang` finding for stacks that were taken while the job stood still; None without stacks."""
    ranks = find_ranks(nodes)
    silent = [node for node in nodes if not node.answered]
    if not any(rank.process.stack or rank.process.state for rank in ranks):
        return None
    waits = list(_waits(ranks))
    finding = (
        next(filter(None, map(_mismatch, waits)), None)
        or _missing(waits, ranks)
        or next(filter(None, (_mismatch(wait, _UNNAMED) for wait in waits)), None)
        or _all_inside(waits)
        or _by_stacks(ranks)
    )
    if not silent:
        return finding
    first = silent[0]
    who = (
        f"{node_label(first.node, first.host)} does"
        if len(silent) == 1
        else f"nodes {spans(n.node for n in silent)} do"
    )
    blame = {} if finding.node is not None else {"node": first.node}
    return finding.model_copy(
        update={"message": f"{finding.message} {who[0].upper()}{who[1:]} not answer.", **blame}
    )


def _waits(ranks: Sequence[Rank]) -> Iterator[_Wait]:
    by_number = {rank.number: rank for rank in ranks}
    records: dict[str, list[tuple[Rank, Group]]] = {}
    for rank in ranks:
        for group in rank.process.groups:
            records.setdefault(group.name, []).append((rank, group))
    for members in records.values():
        pending = [operation for _, group in members for operation in group.recent if not operation.done]
        if not pending:
            continue
        oldest = min(pending, key=lambda operation: operation.number)
        entered = [(rank, op) for rank, group in members for op in group.recent if op.number == oldest.number]
        arrived = {rank.number for rank, group in members if group.last >= oldest.number}
        expected = {number for _, group in members for number in group.ranks}
        # Some releases list no members; those with a record of the group are then all that is known.
        expected |= {rank.number for rank, _ in members if rank.number is not None}
        absent = sorted(number for number in expected if number not in arrived)
        yield _Wait(
            oldest,
            entered,
            waiting=[rank for rank, operation in entered if not operation.done],
            missing=[by_number[number] for number in absent if number in by_number],
            unheard=[number for number in absent if number not in by_number],
        )


def _mismatch(wait: _Wait, same_input: tuple[str, ...] = _SAME_INPUT) -> Finding | None:
    calls: dict[str, list[Rank]] = {}
    same_name = len({operation.name for _, operation in wait.entered}) == 1
    for rank, operation in wait.entered:
        call = operation.name
        if same_name and call.startswith(same_input):
            call += " of " + ", ".join(
                f"{dtype}{size}" for dtype, size in zip(operation.dtypes, operation.sizes, strict=False)
            )
        calls.setdefault(call, []).append(rank)
    if len(calls) < 2:
        return None
    # Of two sides of one size, rank 0's is taken as the usual one.
    sides = sorted(calls.items(), key=lambda side: (len(side[1]), -(side[1][0].number or 0)))
    told = [f"{list_ranks(ranks)} called {call} and {_place(ranks)}" for call, ranks in sides[:_MAX_PLACES]]
    return _finding(
        f"mismatched collectives at number {wait.operation.number}: {'; '.join(told)}.", sides[0][1]
    )


def _missing(waits: Sequence[_Wait], ranks: Sequence[Rank]) -> Finding | None:
    """Blame a missing rank that does not itself wait for another, in a second group or a transfer."""
    in_collective = {rank.number: wait for wait in waits for rank in wait.waiting}
    in_transfer = [rank for rank in ranks if any(group.transfers for group in rank.process.groups)]
    blocked = {*in_collective, *(rank.number for rank in in_transfer)}
    places = Counter(rank.place for rank in ranks)
    free = sorted((rank for rank in ranks if rank.number not in blocked), key=lambda rank: places[rank.place])
    if any(group.has_transfers for rank in ranks for group in rank.process.groups) and not in_transfer:
        # Some backends record no wait for a batch of transfers, so the stack must tell.
        in_transfer = [
            rank for rank in free if any(_WAITING.search(at.file) for at in rank.process.stack[:1])
        ]
        waiting = {rank.number for rank in in_transfer}
        free = [rank for rank in free if rank.number not in waiting]
    missed = {rank.number: wait for wait in reversed(waits) for rank in wait.missing}
    if first := next((missed[rank.number] for rank in free if rank.number in missed), None):
        absent = {rank.number for rank in first.missing}
        return _never_entered(first, [rank for rank in free if rank.number in absent], len(ranks))
    if in_transfer and free:
        culprits = [rank for rank in free if rank.place == free[0].place]
        message = (
            f"{list_ranks(culprits)} {_place(culprits)}, while {list_ranks(in_transfer)} "
            f"{_verb(in_transfer, 'waits', 'wait')} to send or receive."
        )
        return _finding(message, culprits)
    for wait in waits:
        if wait.unheard:
            who = (
                f"rank {wait.unheard[0]} gives"
                if len(wait.unheard) == 1
                else f"ranks {spans(wait.unheard)} give"
            )
            message = f"{who} no answer, and {wait.who_waits} in {wait.name}."
            return Finding(kind="hang", message=message, rank=wait.unheard[0])
    for wait in waits:
        if culprits := [rank for rank in wait.missing if rank.number not in in_collective]:
            return _never_entered(wait, culprits, len(ranks))
    for wait in waits:
        if wait.missing:
            rank = wait.missing[0]
            message = (
                f"mismatched collectives: {rank.label} waits in {in_collective[rank.number].name} of one "
                f"process group and {rank.place}, while {wait.who_waits} for it in {wait.name} of another."
            )
            return _finding(message, [rank])
    return None


def _never_entered(wait: _Wait, culprits: list[Rank], total: int) -> Finding:
    places = _by_place(culprits)
    if len(places) == 1:
        where = f"{_verb(culprits, 'it', 'each')} {culprits[0].place}"
    else:
        where = "; ".join(f"{list_ranks(group)} {_place(group)}" for group in places[:_MAX_PLACES])
    count = len(wait.waiting)
    if count + len(culprits) < total:
        others = f"{count} other {_verb(wait.waiting, 'rank waits', 'ranks wait')}"
    else:
        others = "The other rank waits" if count == 1 else f"The other {count} ranks wait"
    # A rank that holds the interpreter's lock gives its stack by signal, but no record.
    known = all(rank.process.groups or rank.process.ended or not rank.process.in_group for rank in culprits)
    verb = "never entered" if known else f"{_verb(culprits, 'is', 'are')} not seen in"
    return _finding(f"{list_ranks(culprits)} {verb} {wait.name}; {where}. {others} there.", culprits)


def _all_inside(waits: Sequence[_Wait]) -> Finding | None:
    for wait in waits:
        if len(wait.waiting) == len(wait.entered) > 1:
            message = (
                f"all {len(wait.waiting)} ranks are inside {wait.name}, and it does not end: "
                "suspect the network or a device."
            )
            return Finding(kind="hang", message=message)
    for wait in waits:
        message = (
            f"{list_ranks(wait.waiting)} {_verb(wait.waiting, 'is', 'are')} still inside {wait.name}, "
            "which every rank entered: suspect the network or a device."
        )
        return _finding(message, wait.waiting)
    return None


def _by_stacks(ranks: Sequence[Rank]) -> Finding:
    """Without a record of collectives, suspect the ranks that are not where most are."""
    places = _by_place(ranks)
    if len(places) == 1:
        who = ranks[0].label if len(ranks) == 1 else f"all {len(ranks)} ranks"
        return _finding(f"{who} {_place(ranks)}.", ranks if len(ranks) == 1 else [])
    *odd, usual = places
    told = [f"{list_ranks(group)} {_place(group)}" for group in odd[:_MAX_PLACES]]
    if len(odd[0]) == len(usual):
        return _finding(f"{'; '.join(told)}; {list_ranks(usual)} {_place(usual)}.", [])
    others = "The other" if len(odd) <= _MAX_PLACES else "Another"
    return _finding(f"{'; '.join(told)}. {others} {len(usual)} ranks {_place(usual)}.", odd[0])


def _by_place(ranks: Sequence[Rank]) -> list[list[Rank]]:
    places: dict[str, list[Rank]] = {}
    for rank in ranks:
        places.setdefault(rank.place, []).append(rank)
    return sorted(places.values(), key=len)


def _place(ranks: Sequence[Rank]) -> str:
    """Return the first rank's place, with the verb in the plural for several."""
    verb, _, rest = ranks[0].place.partition(" ")
    return f"{_verb(ranks, verb, {'is': 'are', 'has': 'have', 'gives': 'give'}[verb])} {rest}"


def _verb(ranks: Sequence[Rank], one: str, several: str) -> str:
    return one if len(ranks) == 1 else several


def _finding(message: str, culprits: Sequence[Rank]) -> Finding:
    first = culprits[0] if culprits else None
    return Finding(kind="hang", message=message, node=first and first.node, rank=first and first.number)
