"""The samples and tokens in the arguments of a model's call, from their shapes."""

from __future__ import annotations

import sys
from typing import Any, Iterator, NamedTuple

_FINGERPRINTED = 4096


class Batch(NamedTuple):
    inputs: Any
    samples: int | None
    tokens: int | None
    """With padding."""
    mask: Any
    """Nonzero for each token that is no padding."""
    unpadded: int | None = None
    """The tokens of samples that are packed into one row, which needs no padding."""


def find_batch(arguments: Any, keywords: Any, *, embeds: bool, is_batch_first: bool) -> Batch | None:
    """Return None if the call has no batch of its own, as in a later stage of a pipeline."""
    tensors = list(_tensors([*arguments, keywords], "", 4))
    named = dict(reversed(tensors))
    inputs = named.get("input_ids", tensors[0][1] if tensors else None)
    if inputs is None or inputs.requires_grad:
        return None
    rows = inputs.shape[0]
    if "input_ids" not in named:
        is_text = embeds and inputs.dim() == 2 and not inputs.is_floating_point()
        # A graph, or a list of images, has no dimension that counts its samples.
        is_stacked = is_batch_first and inputs.dim() > 1 and all(each.shape[0] == rows for _, each in tensors)
        is_stacked = is_stacked and not (inputs.dim() == 3 and rows in (1, 3) and _is_list(arguments))
        if not is_text:
            return Batch(inputs, rows if is_stacked else None, None, None)
    elif rows == 1 and "position_ids" in named and "attention_mask" not in named:
        return Batch(inputs, None, inputs.numel(), None, inputs.numel())
    else:
        is_stacked = inputs.dim() > 1
    mask = named.get("attention_mask")
    has_mask = mask is not None and mask.shape == inputs.shape and not mask.is_floating_point()
    return Batch(inputs, rows if is_stacked else None, inputs.numel(), mask if has_mask else None)


def fingerprint(inputs: Any) -> list[Any]:
    """Return sums, still on the device, that are equal on the ranks that were given the same inputs."""
    some = inputs.detach().flatten()[:: inputs.numel() // _FINGERPRINTED | 1].float()
    return [some[::stride].sum() for stride in (1, 2, 3)]


def _tensors(value: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, sys.modules["torch"].Tensor):
        if value.dim() and not value.is_nested:
            yield name, value
    elif depth and isinstance(value, (list, tuple)):
        for each in value[:16]:
            yield from _tensors(each, "", depth - 1)
    elif depth and isinstance(value, sys.modules["collections.abc"].Mapping):
        for key, each in value.items():
            yield from _tensors(each, str(key), depth - 1)


def _is_list(arguments: Any) -> bool:
    return bool(arguments) and isinstance(arguments[0], (list, tuple))
