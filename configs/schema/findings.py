"""The one table of the kinds of finding. docs/reference/metrics.md says when each is made."""

from dataclasses import dataclass
from typing import Literal, get_args

FindingKind = Literal[
    "nonfinite-loss",
    "diverged",
    "no-learning",
    "gradient-explosion",
    "slowing-down",
    "memory-growth",
    "cpu-fallback",
    "ended-early",
    "incomplete-log",
    "hang",
    "straggler",
    "throttled",
    "idle-device",
    "device-errors",
    "wrong-device",
    "not-distributed",
    "parity",
    "queue-ignored",
    "node-ended",
    "checkpoints-lost",
]


@dataclass(frozen=True)
class FindingSpec:
    """What follows from a kind of finding."""

    unranked: str | None = None
    """Why a job that has it gets no rank."""
    disqualifies: bool = False
    """Nor does any other point of its accelerator, and the job enters no history."""
    withholds: bool = False
    """The training went wrong, so `upload`, `run://` and parity's baseline refuse the job."""


FINDINGS: dict[FindingKind, FindingSpec] = {
    **dict.fromkeys(get_args(FindingKind), FindingSpec()),
    "diverged": FindingSpec(unranked="its loss diverged", withholds=True),
    "ended-early": FindingSpec(withholds=True),
    "no-learning": FindingSpec(unranked="it did not learn", withholds=True),
    "wrong-device": FindingSpec(unranked="it ran on another device", disqualifies=True),
}
