"""The formats with one line for each record, as data. `line_format.py` says what each key means."""

import math
import re
from dataclasses import replace

from trainlane.analysis.metrics.line_format import Field, LineFormat, numbers
from trainlane.analysis.metrics.parser import MIB_PER_GIB, clock_seconds, scaled, step_seconds


def _mib(source: bytes) -> Field:
    return Field(source, convert=lambda text: scaled(float(text), MIB_PER_GIB) or None)


def _bytes(source: bytes) -> Field:
    return Field(source, convert=lambda text: float(text) / 2**30)


def _grouped(source: bytes) -> Field:
    return Field(source, convert=lambda text: float(text.replace(b",", b"")))


def _pace(text: bytes) -> float:
    """The step time in a text that ends like `50ms/step` or `4.0it/s`."""
    text = text.rpartition(b" ")[2]
    return step_seconds(numbers(text)[0], text.lstrip(b"0123456789.")) or 0


def _verl(*names: bytes) -> Field:
    return Field(*(rb" - %s:(?:np\.\w{1,9}\(|tensor\()?<number>" % re.escape(name) for name in names))


def _fairseq(name: bytes) -> bytes:
    return rb"""[ "]%s(?:": "|=| )<number>""" % name


# Old MMSegmentation prints an evaluation as if it were a training step, under a wrong number.
_NO_ACCURACY = rb"(?!.*[ \t][am]Acc: )"
_MMCV = LineFormat(
    markers=(b" eta: ",),
    line=rb"(?:Epoch \[<epoch>\]|Iter )\[<step>/<total_steps>\]" + _NO_ACCURACY,
    fields={
        "loss": Field(rb"[ \t,]loss: <number>"),
        "step_time_s": Field(rb"[ \t,]time: <number>"),
        "grad_norm": Field(rb"[ \t,]grad_norm: <number>"),
        "peak_memory_gib": _mib(rb"[ \t]memory: <number>"),
    },
    divisible=True,
)

LINE_FORMATS = {
    "mmcv": _MMCV,
    "mmengine": replace(
        _MMCV,
        line=rb"(?:Epoch\(train\) {0,12}\[ {0,12}<epoch>(?:/\d+)?\]|(?:Iter|Epoch)\(train\) {0,12})"
        rb"\[ {0,12}<step>/<total_steps>\]",
    ),
    "nemo": LineFormat(
        markers=(b"Training epoch ",),
        line=rb"Training epoch \d+, iteration <step>/-?\d",
        fields={
            "step": Field(rb"\| global_step: <number>"),  # the iteration restarts each epoch
            "total_steps": Field(rb"iteration \d+/<count>", convert=lambda last: int(last) + 1),
            "loss": Field(rb"\| reduced_train_loss: <number>"),
            "grad_norm": Field(rb"\| grad_norm: <number>"),
            "step_time_s": Field(rb"\| train_step_timing in s: <number>"),
            "samples": Field(rb"\| global_batch_size: <number>"),
            "reported_tflops_per_device": Field(rb"(?i)\| tflops_per_gpu: <number>"),
            "tokens_per_s_per_device": Field(rb"(?i)\| tokens_per_sec(?:ond)?_per_gpu: <number>"),
            "val_loss": Field(rb"\| val_loss: <number>"),
            "val_ppl": Field(rb"\| val_ppl: <number>"),
            "peak_memory_gib": _bytes(rb"\| (?:max_memory_allocated|peak_memory_usage): <number>"),
            "peak_reserved_memory_gib": _bytes(rb"\| max_memory_reserved: <number>"),
        },
        throughput=("tokens_per_s_per_device", "reported_tflops_per_device"),
    ),
    "torchtitan": LineFormat(
        markers=(b"tps: ", b"wps: "),
        line=rb"(?<!validate )\bstep: {1,9}<step>\s+loss: .*\smemory: {1,9}[\d.]+GiB",
        fields={
            "loss": Field(rb"\sloss: {1,9}(?!-1\.0+\s)<number>"),  # all but a pipeline's last stage print -1
            "grad_norm": Field(rb"\sgrad_norm: {1,9}<number>"),
            "tokens_per_s_per_device": _grouped(rb"\s[tw]ps: {1,9}([\d,.]{1,30})"),
            "reported_tflops_per_device": _grouped(rb"\stflops: {1,9}([\d,.]{1,30})"),
            "peak_reserved_memory_gib": Field(rb"\smemory: {1,9}<number>GiB"),
        },
        throughput=("tokens_per_s_per_device",),
        settings={
            "samples": Field(rb"global batch size <count>.*total steps \d"),
            "seq_len": Field(rb"sequence length <count>.*total steps \d"),
            "total_steps": Field(rb"total steps <count>"),
            # Experts are spread over the devices of these dimensions, and add none.
            "devices": Field(
                rb"parallelism: (pp=\d+, dp_replicate=\d+, dp_shard=\d+, cp=\d+, tp=\d+)",
                rb"Building \d-D device mesh with \[[^\]]{0,200}\], \[([1-9][\d, ]{0,60})\]",
                convert=lambda text: math.prod(numbers(text)),
            ),
        },
    ),
    "verl": LineFormat(
        markers=(b"step:",),
        line=rb"(?<![\w/])step:<step> - (?=[\w.@/()-]{1,200}:)",
        fields={
            "loss": _verl(b"train/loss", b"actor/pg_loss"),
            "grad_norm": _verl(b"train/grad_norm", b"actor/grad_norm"),
            "step_time_s": _verl(b"perf/time_per_step", b"timing_s/step", b"train/time(s)"),
            "tokens_per_s_per_device": _verl(b"perf/throughput"),
            "tokens": _verl(b"perf/total_num_tokens", b"train/global_tokens"),
            "reward": _verl(b"critic/rewards/mean"),
            "score": _verl(b"critic/score/mean"),
            "entropy": _verl(b"actor/entropy", b"actor/entropy_loss"),
            "response_length": _verl(b"response_length/mean"),
            "generation_time_s": _verl(b"timing_s/gen"),
            "actor_mfu": _verl(b"perf/mfu/actor", b"mfu/actor"),
            "peak_memory_gib": Field(rb"/max_memory_allocated_gb:(?:np\.\w{1,9}\()?<number>"),
            "peak_reserved_memory_gib": Field(rb"/max_memory_reserved_gb:(?:np\.\w{1,9}\()?<number>"),
        },
        throughput=("tokens_per_s_per_device",),
        settings={"total_steps": Field(rb"Total (?:training )?steps: <count>")},
        results=rb" - (val(?:-core)?/[\w.@/()-]{1,160}):(?:np\.\w{1,9}\(|tensor\()?<number>",
    ),
    # A value in brackets is a running mean. torchvision's reference scripts write the fields in lower case.
    "torch-imagenet": LineFormat(
        markers=(b"Epoch: [", b"Epoch:[", b"FPS@all"),
        line=rb"Epoch: ?\[ {0,9}<epoch>(?:/\d+)?\] {0,2}\[ {0,9}<step>/ {0,9}\d+\]",
        fields={
            "loss": Field(rb"\s[Ll]oss:?\s{1,12}<number>"),
            "step_time_s": Field(rb"(?i)(?<!Data)(?<!Load)\s(?:Batch[ _]?)?Time:?\s{1,12}<number>"),
            "samples_per_s": Field(rb"\s(?:FPS|Speed|img/s):?\s{1,12}<number>"),
            "grad_norm": Field(rb"\sgrad_norm:?\s{1,12}<number>"),
            "peak_memory_gib": _mib(rb"\s(?:max )?mem:? <number>(?:MB|\s|$)"),
        },
        later={"samples_per_s": Field(rb"FPS@all:? {0,4}<number>")},
    ),
    "fairseq": LineFormat(
        markers=(b"num_updates",),
        line=rb"""^(?!.*\bvalid\b).*[ "]wps\b.*[ "]num_updates(?:": "|=| )<step>""",
        fields={
            "loss": Field(_fairseq(b"loss")),
            "grad_norm": Field(_fairseq(b"gnorm")),
            "tokens_per_s": Field(_fairseq(b"wps"), convert=lambda text: float(text) or None),
            "step_time_s": Field(_fairseq(b"ups"), convert=lambda text: 1 / float(text)),
            "tokens": Field(_fairseq(b"wpb")),
            "samples": Field(_fairseq(b"bsz")),
        },
        throughput=("tokens_per_s",),
    ),
    "maxtext": LineFormat(
        markers=(b"completed step: ",),
        line=rb"completed step: <step>, seconds: ",
        fields={
            "loss": Field(rb" loss: <number>"),
            "step_time_s": Field(rb" seconds: <number>"),
            "tokens_per_s_per_device": Field(rb" Tokens/s/device: <number>"),
            "reported_tflops_per_device": Field(rb" TFLOP/s/device: <number>"),
        },
        throughput=("tokens_per_s_per_device", "reported_tflops_per_device"),
    ),
    "keras": LineFormat(
        markers=(b" - loss: ", b"Epoch "),
        line=rb"(?:^|[\s\x08:])<step>/<total_steps> (?:\[[=>.]+\] - |\S{9,} |- )"
        rb"(?:ETA: )?\d[\d:]*s?\b.* - loss: ",
        fields={
            "loss": Field(rb" - loss: <number>"),
            "val_loss": Field(rb" - val_loss: <number>"),
            # It is the mean of the epoch so far, so only the epoch's last line counts.
            "step_time_s": Field(rb"(?<!\d)(\d+)/\1 .*? (\d+[mu]?s/step)", convert=_pace),
            "elapsed_s": Field(
                rb"(\d+/\d+ .*? \d+[mu]s/step)", convert=lambda text: numbers(text)[0] * _pace(text)
            ),
        },
        epoch=Field(rb"Epoch <count>/\d+\s*$"),
    ),
    "ultralytics": LineFormat(
        markers=(b"G   ",),
        line=rb"\b<epoch>/\d+ +[\d.]+G {3}[^:]{1,200}: +\d+%[^/]{0,900} (?!0/)<step>/\d+ ",
        fields={
            "loss": Field(rb"\dG {3}([^:]{1,200}) \d+ +\d+: ", convert=lambda text: sum(numbers(text))),
            "step_time_s": Field(rb" (\d[\d.]{0,12}(?:it/s|s/it))", convert=_pace),
            "elapsed_s": Field(rb" \[([\d:]{4,12})<", convert=clock_seconds),
        },
    ),
}
