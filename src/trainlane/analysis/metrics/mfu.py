"""TFLOP/s and MFU of a run, where its model can be counted."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainlane.analysis.log_file import MIB, head, lines_with
from trainlane.analysis.metrics.flops import Attention, Shape, read_shape, shape_of
from trainlane.analysis.metrics.model_config import NotCovered
from trainlane.analysis.metrics.rules import Rules

if TYPE_CHECKING:
    from trainlane.analysis.probe.rank_steps import RankFacts

_TERA = 1e12
_NEARLY_ALL = 0.9
_GIVE_FLOPS = "for its TFLOP/s, give metrics.flops_per_token"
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


@dataclass(frozen=True)
class Model:
    """What is known of the model that a run trains."""

    config_file: Path | None
    settings: Mapping[str, float]
    """What the logs say at their start."""
    facts: "RankFacts | None"
    """What the step hook saw."""
    attention: Attention

    @property
    def own_config(self) -> dict[str, Any] | None:
        return self.facts.config if self.facts else None


def utilisation(
    summary: Mapping[str, float],
    model: Model,
    rules: Rules,
    peak_tflops: Mapping[str, float],
    paths: Sequence[Path],
) -> tuple[dict[str, float | str], list[str]]:
    """Return the metrics that can be known, with notes on what they leave out or why they are missing."""
    if not (rules.flops_per_token or rules.flops_per_sample or model.own_config or model.config_file):
        return {}, []
    try:
        metrics, tflops, notes = _count(summary, model, rules)
    except NotCovered as reason:
        return {}, [f"no TFLOP/s or MFU: {reason}"]
    logged = _logged_precision(paths)
    # The hook sees the types of tensors, which a product in FP8 does not show.
    used = logged if logged in ("fp8", "fp4") else (model.facts and model.facts.precision) or logged
    precision = rules.precision or used or "bf16"
    metrics |= {"tflops_per_device": tflops, "peak_precision": precision}
    if used not in (None, precision):
        notes = [f"the job trains in {used}, but metrics.precision asks for the {precision} peak", *notes]
    peak = peak_tflops.get(precision)
    if not peak:
        return metrics, [f"no MFU: the device's {precision} peak is not known", *notes]
    if tflops > peak:
        too_high = (
            f"no MFU: {tflops:.4g} TFLOP/s is above the {precision} peak of {peak:g}, "
            "so the model, the device count or the precision is not the run's"
        )
        return metrics, [too_high, *notes]
    return metrics | {"mfu": tflops / peak, "peak_tflops": peak}, notes


def _count(
    summary: Mapping[str, float], model: Model, rules: Rules
) -> tuple[dict[str, float | str], float, list[str]]:
    """Return what the count rests on, the TFLOP/s of a device, and notes."""
    if rules.flops_per_sample:
        tflops = rules.flops_per_sample * _rate(summary, "samples") / _TERA
        return {"flops_per_sample": rules.flops_per_sample}, tflops, []
    if rules.flops_per_token:
        tflops = rules.flops_per_token * _rate(summary, "tokens") / _TERA
        return {"flops_per_token": rules.flops_per_token}, tflops, []
    shape = shape_of(model.own_config) if model.own_config else read_shape(model.config_file or Path())
    if not summary.get("seq_len", 0) > 0:
        raise NotCovered("the log does not print the sequence length; give seq_len")
    rate = _rate(summary, "tokens")
    if model.settings.get("layers", shape.layers) != shape.layers:
        raise NotCovered(
            f"the run has {model.settings['layers']:g} layers and the model's config {shape.layers}"
        )
    per_token = shape.flops_per_token(summary["seq_len"], model.attention, _adapter_weights(shape, model))
    counted: dict[str, float | str] = {
        "flops_per_token": round(per_token),
        "flops_convention": model.attention,
    }
    return counted, per_token * rate / _TERA, shape.notes


def _rate(summary: Mapping[str, float], unit: str) -> float:
    if f"{unit}_per_s_per_device" not in summary:
        remedy = "give tokens_per_step" if unit == "tokens" else "print samples"
        raise NotCovered(f"{unit}/s per device is not known; {remedy} and the number of devices")
    return summary[f"{unit}_per_s_per_device"]


def _adapter_weights(shape: Shape, model: Model) -> int:
    """Return LoRA's weights, or 0 where all of the model trains. With other frozen weights, raise."""
    facts, settings = model.facts, model.settings
    if facts and facts.adapter_weights:
        # The backward pass ends at the first layer that trains.
        others = facts.trained_weights - facts.adapter_weights
        if facts.adapted_layers < shape.layers or others > shape.weights / 100:
            raise NotCovered(f"LoRA leaves out some layers, or other weights train beside it; {_GIVE_FLOPS}")
        return facts.adapter_weights
    if facts and facts.config:
        is_frozen = facts.trained_weights < _NEARLY_ALL * min(facts.weights, shape.weights)
    elif "trained_weights" in settings:
        is_frozen = settings["trained_weights"] < shape.weights / 2
    else:
        is_frozen = "lora_rank" in settings or bool(facts and facts.trained_weights < facts.weights / 2)
    if is_frozen:
        raise NotCovered(f"many weights are frozen, as with LoRA; {_GIVE_FLOPS}")
    return 0


def _logged_precision(paths: Sequence[Path]) -> str | None:
    for path in paths[:2]:  # rank 0 prints it, and an MPI launcher's log may come before rank 0's
        text = head(path, 2 * MIB)
        for precision, marker, line in _PRECISION_LINES:
            if any(map(line.search, lines_with(text, marker))):
                return precision
    return None
