"""What an explained run finds: why a job is slower than its baseline, and where its numbers part."""

from typing import Literal

from pydantic import Field

from trainlane.core.records.contracts import Record

# In a job's folder: the small files from which it is compared with another job. The store has them too.
EXPLAIN_FOLDER = "explain"

NumbersVerdict = Literal["data", "weights", "randomness", "forward", "backward", "same", "unknown"]


class SetupDifference(Record):
    """A variable, command, package or flag that differs. None is for a side that does not have it."""

    name: str
    baseline: str | None = None
    value: str | None = None


class Part(Record):
    """A part of a step's time, or of the difference between two steps."""

    name: str
    """An operator, or `communication`, `data` or `host`."""
    ms: float
    share: float


class Speed(Record):
    step_ms: float
    baseline_step_ms: float | None = None
    noise_ms: float | None = None
    """The largest difference that the scatter of both sides' traced steps explains."""
    gap: list[Part] = Field(default_factory=list)
    """Largest first. They add up to the difference between the two steps."""
    parts: list[Part] = Field(default_factory=list)
    """Of its own step: `compute`, `communication`, `data` and `host`."""
    operators: list[Part] = Field(default_factory=list)
    """The largest in its own step."""


class LayerError(Record):
    """The relative errors of what left a module: its outputs, and its gradients. None if not finite."""

    module: str
    forward: float | None = None
    backward: float | None = None


class Numbers(Record):
    verdict: NumbersVerdict = "unknown"
    """The first thing that differs."""
    module: str | None = None
    """Its name in the model, without the prefixes of wrappers."""
    error: float | None = None
    """Relative, of what differs there. With no module to blame, the largest of any output."""
    rank: int | None = None
    note: str | None = None
    """In whole sentences: why the verdict is `unknown`, or what else a reader must know."""
    layers: list[LayerError] = Field(default_factory=list)
    """In the model's order, thinned for drawing."""


class FirstNonfinite(Record):
    """Where a NaN or an infinity was first made from finite inputs."""

    step: int
    rank: int
    module: str | None = None
    cause: Literal["data", "weights", "forward", "backward", "loss"] = "loss"
    """`weights` were left by an update. With `loss`, the modules showed none, or were not checked."""


class Explanation(Record):
    baseline: str | None = None
    """The point that it was compared with, after its run's name if that is another run."""
    setup: list[SetupDifference] = Field(default_factory=list)
    speed: Speed | None = None
    """None if no step was traced. The job's notes say why."""
    numbers: Numbers = Field(default_factory=Numbers)
    first_nonfinite: FirstNonfinite | None = None
