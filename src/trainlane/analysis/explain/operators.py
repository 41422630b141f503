"""Which operator was running at each moment of a thread, under a name that vendors share."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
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


@dataclass(slots=True)
class Call:
    path: CallPath
    is_counted: bool = False


def is_dispatched(name: str) -> bool:
    """Return whether this is an operator of PyTorch's dispatcher, and not a function or a vendor's call."""
    return "::" in name


def is_collective(path: CallPath) -> bool:
    return bool(_COLLECTIVE.match(path[-1]))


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
            path = _path(outer.path, names[tag])
            stack.append((min(end, stop), outer if path == outer.path else Call(path)))
        else:
            stack.append((end, Call(_path((), names[tag]))))
        at = start


@lru_cache(1 << 16)
def _path(outer: CallPath, name: str) -> CallPath:
    """Within a dispatched operator, a vendor's own call such as `aclnnMm` gets no name of its own."""
    for pattern, shared in _SHARED_NAMES.items():
        if found := re.fullmatch(pattern, name):
            name = found.expand(shared)
    if not outer or not is_dispatched(outer[-1]):
        return (name,)
    return (*outer, name) if is_dispatched(name) and name != outer[-1] and len(outer) < _DEEPEST else outer
