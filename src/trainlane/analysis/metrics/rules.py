"""How logs are read, and what is found in them, without pydantic, which would triple a command's start-up."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from trainlane.configs.schema.findings import FindingKind

if TYPE_CHECKING:
    from trainlane.configs.schema.job import ScaledPattern

Patterns = Mapping[str, "str | ScaledPattern"]


@dataclass(frozen=True)
class Rules:
    """A job's `metrics`, or the options of `trainlane collect`, once they are checked."""

    format: str = "auto"
    skip: int | Literal["auto"] = "auto"
    trim: int = 0
    patterns: Patterns = field(default_factory=dict)
    tokens_per_step: int | None = None
    seq_len: int | None = None
    flops_per_token: float | None = None
    flops_per_sample: float | None = None
    precision: str | None = None


class LogFinding(NamedTuple):
    """The fields of a stored `Finding`."""

    kind: FindingKind
    message: str
    node: int | None = None
    rank: int | None = None
