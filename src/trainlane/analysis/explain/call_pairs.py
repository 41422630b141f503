"""Two records of a first pass, laid over each other call by call."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from trainlane.analysis.explain.layer_record import Call, Fingerprint, LayerRecord

Part = Literal["inputs", "weights", "outputs", "output_gradients", "input_gradients", "weight_gradients"]
Both = tuple[Fingerprint, Fingerprint]


@dataclass(eq=False)
class CallPair:
    """A call that both sides made. Another kernel may leave out calls, arguments and results."""

    ours: Call
    theirs: Call
    records: tuple[LayerRecord, LayerRecord]
    children: list["CallPair"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.ours.name or self.records[0].model

    @property
    def is_opaque(self) -> bool:
        return self.ours.is_opaque or self.theirs.is_opaque

    def both(self, part: Part) -> list[Both]:
        own, other = getattr(self.ours, part), getattr(self.theirs, part)
        ours, theirs = (record.tensors for record in self.records)
        return [(ours[index], theirs[other[key]]) for key, index in own.items() if key in other]

    def floats(self, part: Part) -> list[Both]:
        return [(a, b) for a, b in self.both(part) if a.is_float and b.is_float and a.shape == b.shape]

    def chose_otherwise(self, part: Part) -> bool:
        """Return whether integers differ, such as the experts that tokens are sent to."""
        integers = ((a, b) for a, b in self.both(part) if not a.is_float and not b.is_float)
        return any(a.shape == b.shape and a.sketch != b.sketch for a, b in integers)

    @property
    def has_other_tokens(self) -> bool:
        """Return whether an input has another length, as an expert's does."""
        return any(a.shape != b.shape and len(a.shape) == len(b.shape) for a, b in self.both("inputs"))

    @cached_property
    def routes(self) -> bool:
        """Return whether its children may have been given other tokens."""
        return self.is_rerouted or any(child.has_other_tokens for child in self.children)

    @cached_property
    def is_rerouted(self) -> bool:
        """Return whether it decided otherwise for some tokens, or was told to, as at a near tie."""
        if self.chose_otherwise("outputs") or any(
            it.chose_otherwise("inputs") for it in (self, *self.children)
        ):
            return True
        # If it is told the same routes, other lengths are only another kernel's.
        is_told = any(not own.is_float for own, _ in self.both("inputs"))
        return not is_told and any(child.has_other_tokens for child in self.children)

    def walk(self) -> Iterator["CallPair"]:
        """Yield it and all calls inside it, in the order in which they ended."""
        for child in self.children:
            yield from child.walk()
        yield self


def pair_calls(ours: LayerRecord, theirs: LayerRecord) -> list[CallPair]:
    """Return the trainer's own calls. A module's Nth call goes with the Nth call of the same name."""
    others = dict(_numbered(theirs))
    tops: list[CallPair] = []
    siblings: dict[int | None, list[CallPair]] = {None: tops}
    for at, (key, call) in enumerate(_numbered(ours)):
        siblings[at] = siblings[call.parent]
        if key in others:
            siblings[at].append(pair := CallPair(call, others[key], (ours, theirs)))
            siblings[at] = pair.children
    return tops


def _numbered(record: LayerRecord) -> Iterator[tuple[tuple[str, int], Call]]:
    counts = Counter[str]()
    for call in record.calls:
        counts[call.name] += 1
        yield (call.name, counts[call.name]), call
