"""The names of the log formats, and the one table of metrics."""

import re
from dataclasses import dataclass
from typing import Literal

Better = Literal["higher", "lower"]
Source = Literal["given", "log", "hook"]

# What a program prints as it ends. These are also looked for at the end of a log in another format.
RESULT_FORMATS = ("vllm-bench", "lm-eval")
# A script may print its own loss beside these libraries' lines.
LIBRARY_FORMATS = ("deepspeed", "tqdm")
# Each names a row of `analysis/metrics/line_formats.py`, or a module of `formats/` there. Detection takes the
# first that finds a step record, so a framework comes before the libraries that it runs on.
FRAMEWORK_FORMATS = (
    "trainlane",
    "lightning-csv",
    "megatron",
    "paddlenlp",
    "mmengine",
    "mmcv",
    "nemo",
    "torchtitan",
    "verl",
    "maxtext",
    "fairseq",
    "keras",
    "ultralytics",
    "mindspore",
    "torch-imagenet",
    "hf-trainer",
    "mllog",
    "deepspeed",
    "nccl-tests",
    "hccl-test",
    "tqdm",
    "generic",
    *RESULT_FORMATS,
)
LOG_FORMATS = (*FRAMEWORK_FORMATS, "patterns")
EVALUATION_LOSSES = ("eval_loss", "val_loss", "valid_loss", "validation_loss", "test_loss")


@dataclass(frozen=True)
class MetricSpec:
    """All that is known of one metric: how it is computed, judged and shown."""

    label: str
    unit: str = ""
    """`ratio` is shown as a percentage."""
    better: Better | None = None
    heading: str | None = None
    """Short enough for a terminal, with the unit. A metric that has one is a column of the result tables."""
    reduce: Literal["mean", "last", "peak"] | None = None
    """How the step records of this name become one value; `mean` is after warm-up. None: it is derived."""
    speed_rank: int | None = None
    """A job's speed is the metric of the lowest rank that it has."""
    per_device: bool = False
    """It does not grow with the number of devices, so jobs of different sizes can be compared by it."""
    is_setting: bool = False
    """It describes the job and does not measure it."""
    is_output: bool = False
    """It is an output parameter of the Workflow."""


# Tables show their columns in this order.
# fmt: off
METRICS: dict[str, MetricSpec] = {
    # Training
    "loss": MetricSpec("Last loss", "", "lower", "Loss", "last", is_output=True),
    "step_time_s": MetricSpec(
        "Step time", "s", "lower", "Step time (s)", "mean", speed_rank=90, is_output=True),
    "tokens_per_s": MetricSpec(
        "Tokens/s", "tokens/s", "higher", "Tokens/s", "mean", speed_rank=20, is_output=True),
    "tokens_per_s_per_device": MetricSpec(
        "Tokens/s per device", "tokens/s/device", "higher", "Tokens/s/device", "mean",
        speed_rank=10, per_device=True, is_output=True),
    "samples_per_s": MetricSpec(
        "Samples/s", "samples/s", "higher", "Samples/s", "mean",
        speed_rank=40, is_output=True),
    "samples_per_s_per_device": MetricSpec(
        "Samples/s per device", "samples/s/device", "higher", "Samples/s/device", "mean",
        speed_rank=30, per_device=True),
    "throughput": MetricSpec("Throughput", "", "higher", "Throughput", "mean", speed_rank=80),
    "tflops_per_device": MetricSpec(
        "TFLOP/s per device", "TFLOP/s", "higher", "TFLOP/s/device", "mean", per_device=True),
    "reported_tflops_per_device": MetricSpec(
        "TFLOP/s per device, as the framework counts", "TFLOP/s/GPU", "higher", reduce="mean"),
    "mfu": MetricSpec("MFU", "ratio", "higher", "MFU", "mean"),
    "measured_peak_share": MetricSpec("Share of the measured peak", "ratio", "higher"),
    "first_loss": MetricSpec("First loss"),
    "step_time_cv": MetricSpec("Spread of step time", "ratio", "lower"),
    "throughput_cv": MetricSpec("Spread of throughput", "ratio", "lower"),
    "nonfinite_losses": MetricSpec("Records with a NaN or infinite loss", "", "lower"),
    "steps": MetricSpec("Step records"),
    "warmup_skipped": MetricSpec("Records left out as warm-up"),
    # Benchmarks of collectives
    "peak_busbw_gbs": MetricSpec(
        "Peak bus bandwidth", "GB/s", "higher", "Peak bus GB/s",
        speed_rank=50, per_device=True),
    "avg_busbw_gbs": MetricSpec("Average bus bandwidth", "GB/s", "higher", "Mean bus GB/s", speed_rank=60),
    "peak_algbw_gbs": MetricSpec(
        "Peak algorithm bandwidth", "GB/s", "higher", "Peak alg. GB/s", speed_rank=62, per_device=True),
    "avg_algbw_gbs": MetricSpec(
        "Average algorithm bandwidth", "GB/s", "higher", "Mean alg. GB/s", speed_rank=64),
    "failed_checks": MetricSpec("Failed checks", "", "lower"),
    # Benchmarks of serving
    "output_tokens_per_s": MetricSpec(
        "Output tokens/s", "tokens/s", "higher", "Output tokens/s", speed_rank=100),
    "total_tokens_per_s": MetricSpec("Input and output tokens/s", "tokens/s", "higher"),
    "requests_per_s": MetricSpec("Requests/s", "requests/s", "higher", "Requests/s", speed_rank=110),
    "mean_ttft_ms": MetricSpec("Mean time to first token", "ms", "lower", "TTFT (ms)"),
    "mean_tpot_ms": MetricSpec("Mean time per output token", "ms", "lower", "TPOT (ms)"),
    "failed_requests": MetricSpec("Failed requests", "", "lower"),
    # Memory, as the framework prints it
    "peak_memory_gib": MetricSpec("Peak memory", "GiB", "lower", "Memory (GiB)", "peak"),
    "peak_reserved_memory_gib": MetricSpec("Peak reserved memory", "GiB", "lower", reduce="peak"),
    # Devices, as the vendor's tool shows them
    "device_utilization": MetricSpec("Device utilization", "ratio", "higher"),
    "peak_device_memory_gib": MetricSpec("Peak device memory", "GiB", "lower"),
    "power_w": MetricSpec("Power per device", "W"),
    "energy_kwh": MetricSpec("Device energy", "kWh", "lower"),
    "tokens_per_joule": MetricSpec("Tokens per joule", "tokens/J", "higher"),
    # The job, over all attempts
    "goodput": MetricSpec("Goodput", "ratio", "higher"),
    "device_hours": MetricSpec("Device hours", "", "lower"),
    "cost": MetricSpec("Cost", "", "lower"),
    "cost_per_million_tokens": MetricSpec("Cost per million tokens", "", "lower"),
    "findings": MetricSpec("Findings", "", "lower"),
    # Settings
    "devices": MetricSpec("Devices", is_setting=True),
    "seq_len": MetricSpec("Sequence length", "tokens", reduce="mean", is_setting=True),
    "tokens_per_step": MetricSpec("Tokens per step", "tokens", is_setting=True),
    "samples_per_step": MetricSpec("Samples per step", "samples", is_setting=True),
    "flops_per_token": MetricSpec("FLOPs per token", "FLOP", is_setting=True),
    "flops_per_sample": MetricSpec("FLOPs per sample", "FLOP", is_setting=True),
    "padding": MetricSpec("Padding in the batches", "ratio", is_setting=True),
    "peak_tflops": MetricSpec("Peak TFLOP/s", "TFLOP/s", is_setting=True),
}
# fmt: on

SPEEDS = tuple(
    name for _, name in sorted((spec.speed_rank, name) for name, spec in METRICS.items() if spec.speed_rank)
)
"""The metrics that can stand for a job's speed, the preferred one first."""

_SPEED_WORDS = re.compile(
    r"(?i)(?:^|[^a-z])(?:per_s(?:ec(?:ond)?)?|time|runtime|throughput|speed|tflops|[mh]fu"
    r"|[fiqstw]ps|[mu]?s)(?![a-z])"
)


def is_about_speed(name: str) -> bool:
    """Return whether a metric, ours or a job's own, is a time or a rate."""
    return not (name in METRICS and METRICS[name].is_setting) and bool(_SPEED_WORDS.search(name))


_LOWER_WORDS = re.compile(
    r"loss(?:es)?|nll|ppl|perplexity|bp[bc]|err(?:ors?)?|stderr|[wc]er|mae|r?mse"
    r"|latenc(?:y|ies)|ttft|tpot|itl|e2el|[mu]s"
)
_RATE = re.compile(r"(?i)per_(?:s|sec|second|ms)\b|per_m?s_|/s\b|throughput|(?:^|_)(?:accuracy|acc)$")


def rests_on_tokens(metric: str) -> bool:
    """Return whether a built-in metric changes with the way in which tokens are counted."""
    return metric in METRICS and any(word in metric for word in ("token", "tflops", "mfu", "peak_share"))


def direction(metric: str) -> Better | None:
    """Whether a metric is better when higher or lower: by its row, or else by the words of its name."""
    if metric in METRICS:
        return METRICS[metric].better
    words = re.findall(r"[a-z]+\d[a-z]+|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", metric).lower())
    if _RATE.search(metric) or words[:2] == ["loss", "scale"]:
        return None
    return "lower" if any(map(_LOWER_WORDS.fullmatch, words)) or "bits_per_byte" in metric else None
