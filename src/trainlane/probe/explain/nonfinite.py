"""Finding the call that made a NaN or an infinity from finite numbers."""

from __future__ import annotations

import math
from typing import NamedTuple

from .fingerprints import fetch
from .module_calls import PARTS, Call, Fingerprints


class Source(NamedTuple):
    cause: str
    """As `FirstNonfinite` has it."""
    call: Call | None
    """None for the trainer's own code."""


class Search:
    """It goes down from the model's result, so a NaN that is masked away on the way blames nothing."""

    def __init__(self, calls: list[Call]) -> None:
        totals = [
            each.total
            for call in calls
            for part in PARTS
            for each in getattr(call, part).values()
            if each.total is not None
        ]
        self._calls, self._totals = calls, dict(zip(map(id, totals), fetch(totals)))

    def forward(self, call: Call, masked: set[str], *, is_first: bool) -> Source | None:
        """Search a call of the trainer's. The inputs of the first one are the data.

        `masked` gathers the modules whose NaN did not reach a result. They are not blamed for a later one.
        """
        if not self._is_bad(call.outputs, masks=True):
            masked.update(each.name for each in self._calls if self._is_bad(each.outputs, masks=True))
            return None
        if self._is_bad(call.inputs, masks=True):
            return Source("data" if is_first else "forward", None)
        while child := self._first_bad_child(call, masked):
            if self._is_bad(child.inputs):
                break
            call = child
        return Source("weights" if self._is_bad(call.weights) else "forward", call)

    def backward(self) -> Source | None:
        """Gradients matter only if one of a weight is not finite, or one that leaves the model."""
        tops = [call for call in reversed(self._calls) if not call.parent]
        source = None
        while call := next(filter(self._has_bad_gradient, tops), None):
            if self._is_bad(call.output_gradients):
                return Source("backward", source)
            source, tops = call, call.children[::-1]
        return Source("backward", source) if source else None

    def _first_bad_child(self, call: Call, masked: set[str]) -> Call | None:
        """A -inf may be that of masked logits, so it counts only if no other child is to blame."""
        bad = [child for child in call.children if child.name not in masked and self._is_bad(child.outputs)]
        sure = next((child for child in bad if self._is_bad(child.outputs, masks=True)), None)
        return sure if not bad or (sure and not self._is_bad(sure.inputs)) else bad[0]

    def _has_bad_gradient(self, call: Call) -> bool:
        is_own = self._is_bad(call.weight_gradients) or self._is_bad(call.input_gradients)
        return is_own or any(map(self._has_bad_gradient, call.children))

    def _is_bad(self, tensors: Fingerprints, *, masks: bool = False) -> bool:
        """-inf is in order in a tensor with no gradient, and with `masks` in all but a single number."""
        for each in tensors.values():
            total = self._totals.get(id(each.total), 0)
            may_be_mask = bool(each.shape) and (masks or not each.is_learned)
            if not math.isfinite(total) and not (total < 0 and may_be_mask):
                return True
        return False
