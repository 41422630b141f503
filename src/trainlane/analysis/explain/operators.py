"""Which operator was running at each moment of a thread, under a name that vendors share."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

from trainlane.analysis.explain.intervals import NEVER, Spans

CallPath = tuple[str, ...]
"""An operator, after those that called it."""

_DEEPEST = 12
_ATTENTION = "aten::scaled_dot_product_attention"
# Where a vendor's operator has no shared one above it, as in a backward pass, or a more telling one.
_SHARED_NAMES = {
    r"aten::(cudnn|miopen|mkldnn)?_convolution(_transpose)?": "aten::convolution",
    r"aten::(?:cudnn|miopen)_batch_norm(_backward)?": r"aten::native_batch_norm\1",
    r"aten::_scaled_dot_product_\w+_backward|npu::npu_fusion_attention_grad": f"{_ATTENTION}_backward",
    r"npu::npu_fusion_attention": _ATTENTION,
    r"npu::npu_dropout_backward": "aten::native_dropout_backward",
    r"Torch-Compiled Region.*": "Torch-Compiled Region",
}
_COLLECTIVE = re.compile(r"_?c10d\w*::|record_param_comms")


@dataclass(frozen=True, eq=False, slots=True)
class Operator:
    """There is one for each path, so that millions of calls are added up without comparing names."""

    path: CallPath
    is_dispatched: bool
    """It is an operator of PyTorch's dispatcher, and not a function or a vendor's own call."""
    is_collective: bool


@dataclass(slots=True)
class Call:
    operator: Operator
    is_counted: bool = False


@cache
def operator_at(*path: str) -> Operator:
    return Operator(path, "::" in path[-1], bool(_COLLECTIVE.match(path[-1])))


def innermost_calls(operators: Spans, names: Sequence[str]) -> Iterator[tuple[int, int, Call]]:
    """Yield in order each stretch in which one call was the innermost of its thread."""
    stack: list[tuple[int, Call]] = []
    at = 0
    for start, end, tag in chain(operators, [(NEVER, NEVER, -1)]):
        while stack and stack[-1][0] <= start:
            stop, call = stack.pop()
            if at < stop:
                yield at, stop, call
                at = stop
        if tag < 0:
            return
        if stack:
            stop, outer = stack[-1]
            if at < start:
                yield at, start, outer
            inner = _within(outer.operator, names[tag])
            stack.append((min(end, stop), outer if inner is outer.operator else Call(inner)))
        else:
            stack.append((end, Call(_within(None, names[tag]))))
        at = start


@cache
def _within(outer: Operator | None, name: str) -> Operator:
    """Within a dispatched operator, a vendor's own call such as `aclnnMm` gets no name of its own."""
    for pattern, shared in _SHARED_NAMES.items():
        if found := re.fullmatch(pattern, name):
            name = found.expand(shared)
    alone = operator_at(name)
    if outer is None or not outer.is_dispatched:
        return alone
    is_new = alone.is_dispatched and name != outer.path[-1] and len(outer.path) < _DEEPEST
    return operator_at(*outer.path, name) if is_new else outer
