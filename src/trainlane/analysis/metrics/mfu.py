"""TFLOP/s and MFU of a run, where its model can be counted."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from trainlane.analysis.log_file import MIB, head, lines_with
from trainlane.analysis.metrics.flops import Attention, Shape, read_shape
from trainlane.analysis.metrics.model_config import NotCovered

_TERA = 1e12
# A precision, a marker that finds a line, and how that line says that the run computes in it. The first
# that is found counts: a run in FP8 also has bf16 switched on, for the rest of its work.
_PRECISION_LINES = [
    (precision, marker, re.compile(source))
    for precision, marker, source in (
        ("fp4", b"fp4", rb"\bfp4(?: \.+ |: )'?e2m1"),  # Megatron
        ("fp8", b"fp8", rb"\bfp8(?: \.+ |: )'?(?:hybrid|e4m3)|precision(?: type)?'?[:=] ?'?fp8|\bfp8=True"),
        ("fp8", b"Float8", rb"Float8 (?:\w+ ){0,3}active|Swapped to Float8Linear"),  # torchtitan
        ("bf16", b"bf16", rb"\bbf16(?: \.+ | *: ?|=)True|precision(?: type)?'?[:=] ?'?bf16"),
        ("fp16", b"fp16", rb"\bfp16(?:_enabled)?(?: \.+ | *: ?|=)True|precision(?: type)?'?[:=] ?'?fp16"),
        ("bf16", b"float16", rb"bfloat16_enabled \.+ True|compute[_ ]dtype'?: '?(?:torch\.)?bfloat16"),
        ("fp16", b"float16", rb"compute[_ ]dtype'?: '?(?:torch\.)?float16"),  # MindFormers, LLaMA-Factory
        ("fp32", b"float32", rb" params_dtype \.+ torch\.float32|compute dtype: torch\.float32"),
    )
]


def utilisation(
    summary: Mapping[str, float],
    settings: Mapping[str, float],
    model_config: Path,
    peak_tflops: Mapping[str, float],
    attention: Attention,
    precision: str,
) -> tuple[dict[str, float | str], list[str]]:
    """Return the metrics that can be known, with notes on what they leave out or why they are missing."""
    try:
        shape = read_shape(model_config)
        _check_that_the_run_trains(shape, summary, settings)
    except NotCovered as reason:
        return {}, [f"no TFLOP/s or MFU: {reason}"]
    per_token = shape.flops_per_token(summary["seq_len"], attention)
    tflops = per_token * summary["tokens_per_s_per_device"] / _TERA
    metrics: dict[str, float | str] = {
        "tflops_per_device": tflops,
        "flops_per_token": round(per_token),
        "flops_convention": attention,
    }
    peak = peak_tflops.get(precision)
    if not peak:
        return metrics, [f"no MFU: the device's {precision} peak is not known", *shape.notes]
    if tflops > peak:
        too_high = (
            f"no MFU: {tflops:.4g} TFLOP/s is above the {precision} peak of {peak:g}, "
            "so the model, the device count or the precision is not the run's"
        )
        return metrics, [too_high, *shape.notes]
    return metrics | {"mfu": tflops / peak, "peak_tflops": peak, "peak_precision": precision}, shape.notes


def precision_notes(paths: Sequence[Path], precision: str) -> list[str]:
    """Return a note if the start of the logs shows another precision than the one that MFU is measured in."""
    for path in paths[:2]:  # rank 0 prints it, and an MPI launcher's log may come before rank 0's
        text = head(path, 2 * MIB)
        for logged, marker, line in _PRECISION_LINES:
            if any(map(line.search, lines_with(text, marker))):
                note = (
                    f"the log shows training in {logged}, but MFU is a share of the {precision} peak; "
                    f"for the {logged} peak, set metrics.precision to {logged}"
                )
                return [] if logged == precision else [note]
    return []


def _check_that_the_run_trains(
    shape: Shape, summary: Mapping[str, float], settings: Mapping[str, float]
) -> None:
    if not summary.get("seq_len", 0) > 0:
        raise NotCovered("the log does not print the sequence length; give seq_len")
    if "tokens_per_s_per_device" not in summary:
        raise NotCovered("tokens/s per device is not known; give tokens_per_step and the number of devices")
    if settings.get("trained_weights", shape.weights) < shape.weights / 2:
        raise NotCovered("most weights are frozen, as with LoRA")
    if settings.get("layers", shape.layers) != shape.layers:
        raise NotCovered(f"the run has {settings['layers']:g} layers and the model's config {shape.layers}")
