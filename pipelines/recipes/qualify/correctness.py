"""Checks operators and a loss curve in each precision, against the same work in FP32 on this node's CPU."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from this_rank import DTYPES, describe, device
from torch.nn import functional
from transformer import Shape, trainer

# Of the relative error's norm: a few times what rounding to the precision gives.
_OPERATOR_TOLERANCES = {"fp32": 1e-4, "bf16": 2e-2, "fp16": 4e-3}
# Several vendors' FP32 convolutions compute with a shorter mantissa by default.
_CONVOLUTION_TOLERANCE = 2e-3
# Of the mean relative error, as Ascend's guide to training accuracy has it.
_LOSS_TOLERANCE = 0.01
_STEPS, _SHAPE = 40, Shape(width=64, layers=2, vocabulary=64, length=32, batch=8)
_ROWS = (64, 512)
_IDS = torch.arange(64) * 37 % 50

# Name: the function, and the shapes of its inputs.
_OPERATORS: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]]]] = {
    "matmul": (torch.matmul, [(4, 64, 256), (256, 96)]),
    "linear": (functional.linear, [_ROWS, (96, 512), (96,)]),
    "conv2d": (functional.conv2d, [(2, 16, 16, 16), (16, 16, 3, 3)]),
    "attention": (partial(functional.scaled_dot_product_attention, is_causal=True), [(2, 2, 64, 64)] * 3),
    "softmax": (lambda x: functional.softmax(x, -1), [_ROWS]),
    "layer_norm": (lambda x, w, b: functional.layer_norm(x, w.shape, w, b), [_ROWS, (512,), (512,)]),
    "rms_norm": (lambda x, w: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w, [_ROWS, (512,)]),
    # torch_npu computes this form whichever is asked for.
    "gelu": (partial(functional.gelu, approximate="tanh"), [_ROWS]),
    "swiglu": (lambda x, y: functional.silu(x) * y, [_ROWS, _ROWS]),
    "rotary": (lambda x, angle: x * angle.cos() + x.roll(256, -1) * angle.sin(), [_ROWS, _ROWS]),
    "embedding": (lambda table: functional.embedding(_IDS.to(table.device), table), [_ROWS]),
    "cross_entropy": (lambda x: functional.cross_entropy(x, _IDS.to(x.device), reduction="none"), [_ROWS]),
    "sum": (lambda x: x.sum(-1), [_ROWS]),
}


def checks(precisions: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yield each check's name, precision, tolerance, and its error or why it has none."""
    expected = _losses(torch.device("cpu"), torch.float32)
    for precision in precisions:
        dtype = DTYPES[precision]
        yield _check("loss curve", precision, _LOSS_TOLERANCE, partial(_loss_error, expected, dtype))
        for name, (operator, shapes) in _OPERATORS.items():
            tolerance = max(_OPERATOR_TOLERANCES[precision], _CONVOLUTION_TOLERANCE * (name == "conv2d"))
            yield _check(name, precision, tolerance, partial(_operator_error, operator, shapes, dtype))


def _check(name: str, precision: str, tolerance: float, measure: Callable[[], float]) -> dict[str, Any]:
    described = {"name": name, "precision": precision, "tolerance": tolerance}
    try:
        error = measure()
    except Exception as raised:
        return {**described, "error": float("inf"), "raised": describe(raised)}
    return {**described, "error": error if error == error else float("inf"), "raised": None}


def _losses(where: Any, dtype: Any) -> list[float]:
    step = trainer(_SHAPE, where, dtype)
    return [float(step()) for _ in range(_STEPS)]


def _loss_error(expected: list[float], dtype: Any) -> float:
    return statistics.fmean(abs(ours / right - 1) for ours, right in zip(_losses(device, dtype), expected))


def _operator_error(operator: Callable[..., Any], shapes: list[tuple[int, ...]], dtype: Any) -> float:
    """Return the largest error of the output and of the inputs' gradients. Both sides get rounded inputs."""
    seeded = torch.Generator().manual_seed(2)
    inputs = [torch.randn(shape, generator=seeded).to(dtype) for shape in shapes]

    def results(where: Any, kind: Any) -> list[Any]:
        given = [each.to(where, kind, copy=True).requires_grad_() for each in inputs]
        output = operator(*given)
        upstream = torch.randn(output.shape, generator=seeded.manual_seed(3)).to(dtype)
        output.backward(upstream.to(where, output.dtype))
        return [each.detach().cpu().float() for each in (output, *(each.grad for each in given))]

    pairs = zip(results(device, dtype), results("cpu", torch.float32))
    return float(torch.stack([(ours - right).norm() / right.norm() for ours, right in pairs]).max())
