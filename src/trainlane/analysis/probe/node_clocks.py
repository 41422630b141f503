"""How far the nodes' clocks are apart, from when their ranks saw the same collectives end.

A collective ends on all nodes at once, but a rank learns of it only when its backend's watchdog next looks.
That delay averages out only as far as the steps fall evenly between two looks.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median_low
from typing import NamedTuple

from trainlane.analysis.probe.files import RankTimings

# `nccl` is the backend of PyTorch up to 2.14. Its successor and HCCL look once a second.
_POLL_S, _USUAL_POLL_S = {"gloo": 0.0, "nccl": 0.1}, 1.0
_OUTLIER_POLLS = 1.5


class Clocks(NamedTuple):
    offsets: dict[int, float]
    """Of each node's clock, from a common one."""
    error_s: float
    """The most by which the difference of two offsets may be wrong; infinite if they are unknown."""


def node_clocks(members: Sequence[RankTimings], numbers: Sequence[int]) -> Clocks:
    """Compare the clocks of one group's nodes. `numbers` are one collective of each step."""
    first, nodes = members[0], {member.node for member in members}
    if len(nodes) == 1:
        return Clocks({first.node: 0}, 0)
    poll_s = _POLL_S.get(first.group.partition(":")[0], _USUAL_POLL_S)
    first_ends = [first.collectives[number].ended for number in numbers]
    by_rank: dict[int, list[float]] = {}
    for member in members:
        ends = zip((member.collectives[number].ended for number in numbers), first_ends, strict=True)
        differences = [own - other for own, other in ends if own and other]
        if 2 * len(differences) <= len(numbers):
            return Clocks(dict.fromkeys(nodes, 0), math.inf)
        # The mean without outliers. The median would keep the difference between two watchdogs' phases.
        middle = median_low(differences)
        usual = [each for each in differences if abs(each - middle) <= _OUTLIER_POLLS * poll_s]
        by_rank.setdefault(member.node, []).append(fmean(usual))
    began = [first.collectives[number].began for number in numbers]
    error_s = poll_s and poll_s * _unevenness([time / poll_s % 1 for time in began])
    # Below the middle, since a late rank may also be late to see an end.
    return Clocks({node: median_low(offsets) for node, offsets in by_rank.items()}, error_s)


def _unevenness(phases: list[float]) -> float:
    """Return Kuiper's statistic: near 0 for phases spread evenly over 0 to 1, and 1 if all are equal."""
    excess = [phase - at / len(phases) for at, phase in enumerate(sorted(phases))]
    return max(excess) - min(excess) + 1 / len(phases)
