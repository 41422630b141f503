"""What the ranks recorded of a job's first pass, and the distance between two of its fingerprints."""

import base64
import math
import struct
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field, model_validator

from trainlane.core.records.contracts import Record, Stored

LAYERS_FILE = "layers.json"
_DEEPEST = 100
Tensors = dict[str, int]
"""By an argument's place or a weight's name: an index into the record's `tensors`."""


class Fingerprint(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    sketch: str
    """FP32 numbers in base64: the norm and a count sketch, or a hash of integers."""
    is_learned: bool = False
    """It has a gradient, or is one."""

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def values(self) -> tuple[float, ...]:
        packed = base64.b64decode(self.sketch, validate=True)
        return struct.unpack_from(f"<{len(packed) // 4}f", packed)


def _readable(fingerprint: Fingerprint) -> Fingerprint:
    if not fingerprint.values():
        raise ValueError("a fingerprint is empty")
    return fingerprint


class Call(Record):
    """One call of a module. The model's own name is empty."""

    name: str
    parent: int | None = None
    inputs: Tensors = Field(default_factory=dict)
    weights: Tensors = Field(default_factory=dict)
    outputs: Tensors = Field(default_factory=dict)
    output_gradients: Tensors = Field(default_factory=dict)
    input_gradients: Tensors = Field(default_factory=dict)
    weight_gradients: Tensors = Field(default_factory=dict)
    draws: int = 0
    """A checksum of the generators' states, if its own code drew random numbers."""
    has_kink: bool = False
    """It has an operator such as ReLU, whose derivative jumps."""
    is_opaque: bool = False
    """It is compiled, so the calls inside it were not seen."""


class LayerRecord(Record):
    """One rank's first forward and backward pass."""

    model: str = ""
    device: str = "cpu"
    is_compiled: bool = False
    """No call was seen, since they are all inside a compiled function."""
    is_cut: bool = False
    """It had more calls than are recorded."""
    settings: dict[str, str] = Field(default_factory=dict)
    variables: dict[str, str] = Field(default_factory=dict)
    """The precision flags and the layout, and the vendors' variables as the process had them."""
    tensors: list[Annotated[Fingerprint, AfterValidator(_readable)]] = Field(default_factory=list)
    calls: list[Call] = Field(default_factory=list)
    """In the order in which they began."""

    @model_validator(mode="after")
    def _refers_to_what_it_has(self) -> "LayerRecord":
        depths: dict[int | None, int] = {None: 0}
        for at, call in enumerate(self.calls):
            parts: list[Any] = [part for _, part in call if isinstance(part, dict)]
            depths[at] = depths.get(call.parent, _DEEPEST) + 1
            indexes = (index for part in parts for index in part.values())
            if depths[at] > _DEEPEST or not all(0 <= index < len(self.tensors) for index in indexes):
                raise ValueError(f"call {at} refers to what is not there")
        return self


class JobLayers(Stored):
    """`explain/layers.json`."""

    ranks: dict[int, LayerRecord] = Field(default_factory=dict)


class Distance(NamedTuple):
    """Of a tensor from its baseline, relative to the baseline's norm."""

    error: float = 0
    shift: float = 0
    """The part of it that is a change of the norm. Rounding errors, being random, hardly make one."""
    peak: float = 1
    """The largest sum's share of the sketch's squares. It is near 1 if one element outweighs the rest."""

    @property
    def scatter(self) -> float:
        return math.sqrt(max(self.error**2 - self.shift**2, 0))


def distance(pairs: list[tuple[Fingerprint, Fingerprint]], scale: float = 1) -> Distance:
    """Return that of float tensors taken as one, each with its baseline. `scale` multiplies the first."""
    ours, theirs, sketches, baselines = list[float](), list[float](), list[float](), list[float]()
    for own, baseline in pairs:
        (own_norm, *own_sums), (norm, *sums) = own.values(), baseline.values()
        ours.append(own_norm * scale)
        theirs.append(norm)
        sketches += [one * scale - other for one, other in zip(own_sums, sums, strict=False)]
        baselines += sums
    own_norm, norm, length = math.hypot(*ours), math.hypot(*theirs), math.hypot(*baselines)
    if not (own_norm > 0 and norm > 0 and math.isfinite(own_norm + norm + length)):
        is_alike = own_norm == norm or (math.isnan(own_norm) and math.isnan(norm))
        return Distance() if is_alike else Distance(math.inf if own_norm else 1)
    shift, peak = abs(own_norm / norm - 1), (max(map(abs, baselines)) / length) ** 2 if length else 1
    return Distance(max(math.hypot(*sketches) / max(norm, length), shift), shift, peak)
