"""Seeing the gradients that enter and leave one call of a module.

The hooks are on the nodes of autograd's graph. So they change neither the graph nor the model, they end with
the graph, and an input that several modules share gives each of them its own gradient.
"""

from __future__ import annotations

import re
import sys
from functools import partial
from typing import Any, Callable, Hashable

from .fingerprints import unnoticed

Take = Callable[[Any], None]
Guard = Callable[[Callable[..., object]], Callable[..., None]]
# Operators whose derivative jumps, so that a rounding error in the forward pass can switch a gradient off.
_KINK = re.compile(r"(?i)relu|threshold|hardtanh|hardswish|hardsigmoid|clamp|abs|max(?<!softmax)|^a?min")


def edge_to(tensor: Any) -> Hashable:
    """Return where a tensor's gradient goes. A change in place moves that, so ask before the call."""
    return (tensor.grad_fn, tensor.output_nr) if tensor.grad_fn else id(tensor)


def follow(outputs: list[tuple[Any, Take]], sources: dict[Hashable, Take], since: int, guard: Guard) -> bool:
    """Hand over the gradient of each output and each source, and return whether a kink lies between them.

    The call's own nodes are those from the sequence number `since` on.
    """
    nodes = []
    for tensor, take in outputs:
        if tensor.grad_fn and tensor.grad_fn._sequence_nr() >= since:
            nodes.append(tensor.grad_fn)
            tensor.grad_fn.register_prehook(guard(_Sum(take).part(tensor.output_nr)))
    seen, sums = set(nodes), {edge: _Sum(take) for edge, take in sources.items()}
    nodes = list(seen)
    while nodes:
        node = nodes.pop()
        for at, (target, number) in enumerate(node.next_functions):
            is_leaf = type(target).__name__ == "AccumulateGrad"
            edge = id(target.variable) if is_leaf else (target, number)
            if edge in sums:
                node.register_hook(guard(sums[edge].part(at)))
            elif target and not is_leaf and target not in seen and target._sequence_nr() >= since:
                seen.add(target)
                nodes.append(target)
    return any(_KINK.search(name) for name in {type(node).__name__ for node in seen})


class _Sum:
    """A gradient that may arrive in parts, from several nodes.

    Each backward pass begins anew: a gradient penalty makes one before that of the loss.
    """

    def __init__(self, take: Take) -> None:
        self._take, self._parts, self._awaited, self._task = take, 0, 0, None
        self._total: Any = None

    def part(self, at: int) -> Callable[..., None]:
        self._parts += 1
        return partial(self._add, at)

    def _add(self, at: int, gradients: Any, *_: Any) -> None:
        if (task := sys.modules["torch"]._C._current_graph_task_id()) != self._task:
            self._task, self._awaited, self._total = task, self._parts, None
        self._awaited -= 1
        part = gradients[at]
        with unnoticed():
            if part is not None and self._total is not None:
                self._total = self._total + part
            elif part is not None:
                # Autograd adds in place to a gradient that nobody else holds, and must go on doing so.
                self._total = part.clone() if self._awaited else part
            if self._awaited == 0 and self._total is not None:
                self._take(self._total)
        if self._awaited <= 0:
            self._total = None
