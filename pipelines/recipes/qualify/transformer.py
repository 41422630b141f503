"""A small seeded transformer, and text that it can learn. Both are the same on every device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.optim.adamw import adamw

_LOSS_SCALE = 1024  # keeps FP16's small gradients from becoming zero


class Shape(NamedTuple):
    width: int
    layers: int
    vocabulary: int
    length: int
    batch: int


def trainer(shape: Shape, device: Any, dtype: Any) -> Callable[[], Any]:
    """Return a function that trains one step, in `dtype` where autocast uses it, and gives the loss."""
    torch.manual_seed(0)
    weights = _weights(shape).to(device)
    update = _adamw(list(weights.parameters()))
    seeded = torch.Generator().manual_seed(1)

    def step() -> Any:
        # Each token is 1 to 4 more than the last, so the loss falls towards ln 4.
        rises = torch.randint(1, 5, (shape.batch, shape.length + 1), generator=seeded)
        starts = torch.randint(shape.vocabulary, (shape.batch, 1), generator=seeded)
        tokens = ((starts + rises.cumsum(1)) % shape.vocabulary).to(device)
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            logits = _forward(weights, tokens[:, :-1])
        loss = functional.cross_entropy(logits.float().flatten(0, 1), tokens[:, 1:].flatten())
        weights.zero_grad()
        (loss * _LOSS_SCALE).backward()  # Adam's step does not depend on the gradients' scale
        update()
        return loss.detach()

    return step


def _adamw(weights: list[Any]) -> Callable[[], None]:
    """Return AdamW's update. An Optimizer would make the step hook report these tests as a training."""
    means, squares = ([torch.zeros_like(each) for each in weights] for _ in range(2))
    steps = [torch.tensor(0.0) for _ in weights]
    settings = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8 * _LOSS_SCALE, "weight_decay": 0.01}

    def update() -> None:
        gradients = [each.grad for each in weights]
        with torch.no_grad():
            adamw(weights, gradients, means, squares, [], steps, amsgrad=False, maximize=False, **settings)

    return update


def _weights(shape: Shape) -> Any:
    width = shape.width

    def block() -> Any:
        parts = [nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)]
        feed = [nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)]
        return nn.ModuleList([*parts, nn.Sequential(nn.LayerNorm(width), *feed)])

    return nn.ModuleDict(
        {
            "tokens": nn.Embedding(shape.vocabulary, width),
            "places": nn.Embedding(shape.length, width),
            "blocks": nn.ModuleList(block() for _ in range(shape.layers)),
            "head": nn.Sequential(nn.LayerNorm(width), nn.Linear(width, shape.vocabulary)),
        }
    )


def _forward(weights: Any, tokens: Any) -> Any:
    state = weights["tokens"](tokens) + weights["places"].weight
    for norm, project, join, feed in weights["blocks"]:
        query, key, value = project(norm(state)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        state = state + join(attended.transpose(1, 2).flatten(2))
        state = state + feed(state)
    return weights["head"](state)
