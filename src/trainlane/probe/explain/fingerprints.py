"""Reducing a tensor to a few numbers on its own device, without a wait or a random number.

The fingerprint is a count sketch: sums of all the elements, with fixed signs. Two sketches are about as far
apart as their tensors, so a fault in one channel or one tile shows, which a sample would miss.
"""

from __future__ import annotations

import sys
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Iterator, NamedTuple

from ..steps.readback import plain

_SUMS = 61  # a prime, so that each takes from all channels
_ROWS = 1 << 16  # of one piece, which bounds the memory
_PRIME = (1 << 24) - 3  # what is less is exact in FP32
# A mask holds -inf, or the lowest number of its precision. FP16's is -65504.
_LOWEST, _HIGHEST = -6e4, 1e15


class Fingerprint(NamedTuple):
    dtype: str
    shape: list[int]
    is_learned: bool
    """It has a gradient, or is one. So it is no mask."""
    total: Any
    """The sum, which is not finite if an element is not. None for integers."""
    sketch: Any
    """The norm and then the sums, or a hash of integers. None if it was not asked for."""


@contextmanager
def unnoticed() -> Iterator[None]:
    """Keep our operators from autograd, and from selective checkpointing, which would replay them."""
    torch = sys.modules["torch"]
    with torch.utils._python_dispatch._disable_current_modes(), torch.no_grad():
        yield


def fingerprint(tensor: Any, *, sketched: bool, is_gradient: bool = False) -> Fingerprint | None:
    """Return None for what cannot be read here. Of a `DTensor`, it reads this rank's shard."""
    torch = sys.modules["torch"]
    local = plain(vars(tensor).get("_local_tensor", tensor).detach())
    if local is None or local.is_nested or local.is_complex() or local.is_quantized or not local.numel():
        return None
    dtype, total, sketch = str(local.dtype).rpartition(".")[2], None, None
    if local.is_floating_point():
        local = local.float() if local.element_size() == 1 else local
        total = local.sum(dtype=torch.float32)
        sketch = _sketch(local, -_HIGHEST if is_gradient else _LOWEST) if sketched else None
    elif sketched:
        sketch = _hash(local)
    return Fingerprint(dtype, list(local.shape), is_gradient or tensor.requires_grad, total, sketch)


def fetch(tensors: list[Any]) -> list[Any]:
    """Return the values of tensors, with one wait for each device and shape."""
    groups: dict[Any, list[int]] = {}
    for at, each in enumerate(tensors):
        groups.setdefault((each.device, each.shape), []).append(at)
    values: dict[int, Any] = {}
    for group in groups.values():
        values.update(zip(group, sys.modules["torch"].stack([tensors[at] for at in group]).tolist()))
    return [values[at] for at in range(len(tensors))]


def _sketch(tensor: Any, lowest: float) -> Any:
    signs = _factors(tensor.device)[1]
    norm = sums = 0
    for at, piece in enumerate(_pieces(tensor)):
        rows = piece.float().clamp(lowest, _HIGHEST)
        own = rows.square().sum().sqrt()
        norm = own.hypot(norm) if at else own
        sums = sums + (rows * signs[: len(rows)]).sum(0) * signs[at]
    return sys.modules["torch"].cat([own.new_zeros(1) + norm, sums])


def _hash(tensor: Any) -> Any:
    factors = _factors(tensor.device)[0]
    sums: Any = 0
    for piece in _pieces(tensor):
        sums = (31 * sums + (piece.long() % _PRIME * factors[: len(piece)]).sum(0)) % _PRIME
    return sums.float()


def _pieces(tensor: Any) -> Iterator[Any]:
    for piece in tensor.reshape(-1).split(_ROWS * _SUMS):
        whole = sys.modules["torch"].cat([piece, piece.new_zeros(-len(piece) % _SUMS)])
        yield whole.view(-1, _SUMS)


@lru_cache(None)
def _factors(device: Any) -> tuple[Any, Any]:
    """Return a whole number and a sign for each row. They are made on the CPU, so all chips have the same."""
    mixed = sys.modules["torch"].arange(1, _ROWS + 1, device="cpu").view(-1, 1)
    for _ in range(3):
        mixed = (mixed ^ (mixed >> 15)) * 1540483477 % (1 << 32)
    return ((mixed >> 16) + 1).to(device), ((mixed >> 31) * 2 - 1).float().to(device)
