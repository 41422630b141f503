"""Judging the measurements of `node_check`: which nodes are bad, and why.

A fault that all nodes share is the image's or the job's. It gives a note; the command will say more.
"""

import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from pydantic import Field

from trainlane.core.records.contracts import Record

Pair = frozenset[int]
Faults = Iterator[tuple[int, str]]


class DeviceResult(Record):
    """One device's matrix product."""

    tflops: float = 0
    checksum: str = ""
    expected: str = ""
    error: str | None = None


class RoundResult(Record):
    """One node's side of an all-reduce with another."""

    partner: int
    seconds: float = 0
    error: str | None = None
    wrong: bool = False


class NodeResult(Record):
    skipped: str | None = None
    """Why the devices were not tested."""
    tool_errors: dict[int, str] = Field(default_factory=dict)
    devices: list[DeviceResult] = Field(default_factory=list)
    rounds: list[RoundResult] = Field(default_factory=list)


@dataclass(frozen=True)
class Limits:
    min_share: float
    """A speed below this share of the median is too slow."""
    all_reduce_noise_s: float
    """A smaller difference between two all-reduces means nothing."""


# The share is the recipe `qualify`'s MIN_SHARE. A CPU is shared with other work, which may halve its speed.
DEVICE_LIMITS = Limits(min_share=0.7, all_reduce_noise_s=0.005)
CPU_LIMITS = Limits(min_share=1 / 3, all_reduce_noise_s=0.2)


@dataclass
class Outcome:
    bad: dict[int, str] = field(default_factory=dict)
    """Node: its first fault."""
    notes: list[str] = field(default_factory=list)
    """What was not tested, or failed with no node to blame."""
    wrong_result: str | None = None
    """A wrong result that no node could be blamed for."""


def judge_nodes(results: Mapping[int, NodeResult], limits: Limits) -> Outcome:
    """Return the bad nodes among all of a job's."""
    outcome = Outcome()
    faults = (
        *_tool_faults(results),
        *_untested(results, outcome),
        *_product_faults(results, limits, outcome),
        *_all_reduce_faults(results, limits, outcome),
    )
    for node, fault in faults:
        outcome.bad.setdefault(node, fault)
    return outcome


def describe_speeds(results: Mapping[int, NodeResult]) -> str:
    """Return the range of what was measured, for the step's log; empty if nothing was."""
    tflops = [device.tflops for result in results.values() for device in result.devices if not device.error]
    seconds = [each.seconds for result in results.values() for each in result.rounds if not each.error]
    parts = [f"matrix product {min(tflops):.3g} to {max(tflops):.3g} TFLOP/s"] if tflops else []
    if seconds:
        parts.append(f"all-reduce {1000 * min(seconds):.1f} to {1000 * max(seconds):.1f} ms")
    return ", ".join(parts)


def _tool_faults(results: Mapping[int, NodeResult]) -> Faults:
    for node, result in results.items():
        for index, error in result.tool_errors.items():
            yield node, f"device {index}: {error}"


def _untested(results: Mapping[int, NodeResult], outcome: Outcome) -> Faults:
    skipped = {node: result.skipped for node, result in results.items() if result.skipped}
    if len(skipped) < len(results):  # they all have the same image
        yield from skipped.items()
    else:
        outcome.notes.append(f"the devices were not tested: {next(iter(skipped.values()))}")


def _product_faults(results: Mapping[int, NodeResult], limits: Limits, outcome: Outcome) -> Faults:
    devices = [
        (node, n, device) for node, result in results.items() for n, device in enumerate(result.devices)
    ]
    working = [device for _, _, device in devices if not device.error]
    if not working:
        outcome.notes += [f"the matrix product failed on every device: {d.error}" for _, _, d in devices[:1]]
        return
    all_agree = len(working) > 1 and len({device.checksum for device in working}) == 1
    if all_agree and working[0].checksum != working[0].expected:
        outcome.wrong_result = "every device gave the same wrong matrix product"
    usual = statistics.median_high(device.tflops for device in working)
    for node, index, device in devices:
        if device.error:
            yield node, f"device {index} failed a matrix product: {device.error}"
        elif device.checksum != device.expected and not all_agree:
            checksums = f"checksum {device.checksum}, not {device.expected}"
            yield node, f"device {index} gave a wrong matrix product ({checksums})"
        elif device.tflops < limits.min_share * usual:
            yield (
                node,
                f"device {index} is slow: {device.tflops:.3g} TFLOP/s, where the median is {usual:.3g}",
            )


def _all_reduce_faults(results: Mapping[int, NodeResult], limits: Limits, outcome: Outcome) -> Faults:
    """Blame a node whose rounds both went badly, if one of its partners did well with another."""
    pairs = _worst_by_pair(results)
    problems = _problems(pairs, limits)
    proven = {node for pair in pairs if pair not in problems for node in pair}
    unexplained = dict(problems)
    for node in sorted(results.keys() - proven):
        own = [pair for pair in problems if node in pair]
        partners = sorted(other for pair in own for other in pair - {node})
        if len(own) == 2 and proven.intersection(partners):
            unexplained = {pair: problem for pair, problem in unexplained.items() if node not in pair}
            both = f"both node {partners[0]} and node {partners[1]}"
            yield node, f"its all-reduce failed with {both}: {problems[own[0]]}"
    if unexplained:
        pair = max(unexplained, key=lambda pair: pairs[pair].wrong)
        who = f"nodes {min(pair)} and {max(pair)}"
        note = f"the all-reduce of {who} failed, and neither can be blamed: {problems[pair]}"
        if pairs[pair].wrong:
            outcome.wrong_result = note
        else:
            outcome.notes.append(note)


def _worst_by_pair(results: Mapping[int, NodeResult]) -> dict[Pair, RoundResult]:
    sides: dict[Pair, list[RoundResult]] = {}
    for node, result in results.items():
        for side in result.rounds:
            sides.setdefault(frozenset((node, side.partner)), []).append(side)
    return {
        pair: max(both, key=lambda s: (s.wrong, bool(s.error), s.seconds)) for pair, both in sides.items()
    }


def _problems(pairs: Mapping[Pair, RoundResult], limits: Limits) -> dict[Pair, str]:
    """Return what was wrong with each pair that failed or was slow."""
    # One bad node slows two pairs, a majority in a small job. So the median is of each node's best time.
    best: dict[int, float] = {}
    for pair, result in pairs.items():
        for node in () if result.error else pair:
            best[node] = min(best.get(node, result.seconds), result.seconds)
    usual = statistics.median_low(best.values()) if best else 0
    limit = max(usual / limits.min_share, usual + limits.all_reduce_noise_s)
    return {
        pair: result.error or f"{1000 * result.seconds:.0f} ms, where {1000 * usual:.0f} ms is usual"
        for pair, result in pairs.items()
        if result.error or result.seconds > limit
    }
