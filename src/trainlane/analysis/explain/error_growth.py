"""Finding the first module whose error rounding cannot explain.

Rounding errors add up over the layers, so no fixed bound suits a model. Each module is judged against the
error that entered it. The code between a module's children is its own, and is judged in the same way.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from trainlane.analysis.explain.call_pairs import CallPair, Part
from trainlane.analysis.explain.layer_record import Distance, distance

# How many times a module may enlarge the error that enters it, or its precision's own. Gradients are sums
# that largely cancel, so theirs may grow more.
_GROWTH, _GROWTH_BACKWARD = 5, 12
_LEAST_SHIFT = 4  # times the rounding
_LEAK, _LEAK_BACKWARD = 0.1, 0.5  # the share of a random error that may show as a change of the norm
_IN_COMPILED_CODE = 4  # times more, for a call of many layers
_REROUTED = 0.2  # the error that stands for a few tokens that went to another expert
_USUAL_PEAK = 0.25
# A trained model's few huge activations hide the error of the rest, until a norm takes them out. So this
# share of the error that the same module had in earlier layers counts as entering it.
_OF_ITS_KIND = 0.6


class Culprit(NamedTuple):
    call: CallPair | None
    """None for the trainer's own code."""
    error: float
    passed: int
    """How many calls came before it."""


@dataclass
class _Scope:
    """A call, and the largest distances that its code has to work with so far."""

    call: CallPair | None
    error: float = 0
    shift: float = 0
    allowance: float = 0
    """An error that may arise in this call alone."""

    def take(self, distances: Iterable["Distance | _Scope"]) -> None:
        for each in distances:
            self.error, self.shift = max(self.error, each.error), max(self.shift, each.shift)


@dataclass
class Growth:
    """One direction through the model. The backward one has the forward one's result."""

    rounding: float
    forward: "Growth | None" = None
    scale: float = 1
    """Multiplies our gradients, whose loss may be scaled otherwise."""
    culprit: Culprit | None = None
    errors: dict[CallPair, float] = field(default_factory=dict)
    """Of what left each call."""
    _usual: dict[str, float] = field(default_factory=dict)
    _inside: dict[CallPair | None, float] = field(default_factory=dict)

    def through(self, tops: list[CallPair]) -> "Growth":
        trainer = _Scope(None, allowance=self.forward._inside[None] if self.forward else 0)
        for at, call in enumerate(reversed(tops) if self.forward else tops):
            # What enters first is the data, or comes from another stage of a pipeline.
            self._visit(call, trainer, is_given=not at and not self.forward)
        self._inside[None] = trainer.error
        return self

    def _visit(self, call: CallPair, outer: _Scope, *, is_given: bool) -> None:
        entering = self._distances(call, "output_gradients" if self.forward else "inputs")
        if not is_given:
            self._judge(entering, outer)
        scope = _Scope(call, allowance=self._allowance(call))
        is_seen = entering or (not self.forward and call.both("inputs"))
        scope.take(entering if is_seen else [outer])
        for child in reversed(call.children) if self.forward else call.children:
            # An expert may have other tokens, or the same in other rows. That is no error of the router's.
            self._visit(child, replace(scope) if call.routes else scope, is_given=call.routes)
        leaving = self._distances(call, "input_gradients" if self.forward else "outputs")
        # As one, since the true gradient of some, such as a bias before a norm, is 0.
        weights = call.floats("weight_gradients") if self.forward else []
        judged = [*leaving, *([distance(weights, self.scale)] if weights else [])]
        if judged and not call.has_other_tokens:
            kind = re.sub(r"\d+", "", call.name)
            self._judge(judged, scope, self._usual.get(kind, 0))
            if not (is_given and outer.call and outer.call.chose_otherwise("inputs")):
                self.errors[call] = max(each.error for each in judged)
                if not call.is_rerouted:
                    self._usual[kind] = max(self._usual.get(kind, 0), self.errors[call])
        scope.take(leaving)
        outer.take([scope])
        self._inside[call] = scope.error

    def _distances(self, call: CallPair, part: Part) -> list[Distance]:
        return [distance([pair], self.scale) for pair in call.floats(part)]

    def _allowance(self, call: CallPair) -> float:
        forward = self.forward._inside[call] if self.forward else 0
        if forward and (call.ours.has_kink or call.theirs.has_kink):
            # A share of the elements like the forward error lies on the other side of the kink, or just one.
            sizes = [math.prod(own.shape) for own, _ in call.floats("outputs")]
            forward = max(math.sqrt(forward + 1 / max(sizes, default=1)), forward)
        return max(forward, _REROUTED * call.is_rerouted)

    def _judge(self, distances: list[Distance], scope: _Scope, usual: float = 0) -> None:
        for each in () if self.culprit else distances:
            most, most_shift = self._bounds(each, scope, usual)
            if each.error > most or each.shift > most_shift:
                self.culprit = Culprit(scope.call, each.error, len(self._inside))
                return

    def _bounds(self, found: Distance, scope: _Scope, usual: float) -> tuple[float, float]:
        """Return the largest error, and the largest change of the norm, that rounding explains."""
        growth, leak = (_GROWTH_BACKWARD, _LEAK_BACKWARD) if self.forward else (_GROWTH, _LEAK)
        slack = _IN_COMPILED_CODE if scope.call and scope.call.is_opaque else 1
        most = slack * growth * max(scope.error, scope.allowance, self.rounding, _OF_ITS_KIND * usual)
        # Where a few elements make up the norm, their random errors do not average out.
        by_chance = found.scatter * (leak + found.scatter / 2) + most * max(found.peak - _USUAL_PEAK, 0)
        by_chance += 3 * leak * scope.error if self.forward else 0
        return most, slack * _LEAST_SHIFT * self.rounding + 2 * scope.shift + by_chance
