"""Megatron-LM and its forks (DeepSpeed, Pai, MindSpeed, NeoX): `iteration 1/5 | name: value | ...`."""

import math
import re
from functools import lru_cache

from trainlane.analysis.log_file import lines_with, lines_with_any
from trainlane.analysis.metrics.parser import MIB_PER_GIB, LogParser, number_in, pattern, rank_in, scaled
from trainlane.analysis.metrics.records import Records

_MARKER = b"elapsed time per iteration"
_BRIDGE = pattern(rb"Step Time : <number>s GPU utilization: <number>(?:MODEL_)?TFLOP/s/GPU")
_NAN_ITERATIONS = pattern(rb"number of nan iterations: {1,9}[1-9]")
_NONE_SKIPPED = pattern(rb"number of skipped iterations: {1,9}0")
_ITERATION = pattern(rb"iteration {1,12}<count> ?/ {0,12}<count> {0,4}\|")
_NUMBER = pattern(rb"\s{0,40}<number>(?:tflops)?(?:/[-+.\de]+| \(avg.*)?\s*$")  # ROCm adds a mean
_VALIDATION = pattern(rb"validation (?:loss|results) at iteration \d+ \| (?:lm[ _])?loss value: <number>")
_ALLOCATED = pattern(rb"max allocated: <number>")
_RESERVED = pattern(rb"max (?:reserved|cached): <number>")

# Printed name, in lower case: our name, and what to divide by.
_FIELDS = {
    b"elapsed time per iteration (ms)": ("step_time_s", 1000),
    b"elapsed time per iteration (s)": ("step_time_s", 1),
    b"global batch size": ("samples", 1),
    b"actual seqlen": ("seq_len", 1),
    b"samples per second": ("samples_per_s", 1),
    b"samples per sec": ("samples_per_s", 1),
    b"samples/sec": ("samples_per_s", 1),
    b"tokens per second": ("tokens_per_s", 1),
    b"tokens per sec": ("tokens_per_s", 1),
    b"tokens/sec": ("tokens_per_s", 1),
    b"tokens/s": ("tokens_per_s", 1),
    b"grad norm": ("grad_norm", 1),
    b"max_memory_allocated(gb)": ("peak_memory_gib", 1),
    b"max_memory_reserved(gb)": ("peak_reserved_memory_gib", 1),
    b"memory(gib)": ("peak_reserved_memory_gib", 1),
    b"reward": ("reward", 1),
    b"reward_std": ("reward_std", 1),
    b"kl": ("kl", 1),
    b"entropy": ("entropy", 1),
    b"approx flops per gpu": ("reported_tflops_per_device", 1),
}
# Each fork has its own words for these two.
_FIELDS_BY_UNIT = {
    "tokens_per_s_per_device": re.compile(
        rb"tok(?:ens)?(?:/| per )(?:s|sec|second)(?:/| per )(?:.pu|device|p\b)|\(tgs\)"
    ),
    "reported_tflops_per_device": re.compile(rb"^tflops?(?:/s)?$|tflop(?:s|/s)?(?:/| per )(?:.pu|device)"),
}
_LOSSES = (b"lm loss", b"lm-loss", b"lm_loss", b"loss", b"sft loss", b"total loss")


class MegatronParser(LogParser):
    throughput = ("samples_per_s", "reported_tflops_per_device", "tokens_per_s_per_device", "tokens_per_s")
    divisible = True

    def __init__(self) -> None:
        super().__init__()
        self._bridge_tflops: float | None = None

    def feed(self, block: bytes) -> None:
        for line in lines_with_any(block, (_MARKER, b"s GPU utilization: ", b"loss value: ")):
            if b"GPU utilization" in line and (bridge := _BRIDGE.search(line)):
                # Rank 0 prints it, so it may be in another node's log than the iterations.
                self._bridge_tflops = float(bridge[2])
                self.records.facts["reported_tflop_per_step"] = float(bridge[1]) * self._bridge_tflops
            if iteration := _ITERATION.search(line):
                fields = {"reported_tflops_per_device": self._bridge_tflops, **_fields(line)}
                self.records.add_step(int(iteration[1]), fields, rank=rank_in(line), total=int(iteration[2]))
                self.records.keep_peaks(fields)
                self._bridge_tflops = None
            elif _MARKER in line:
                self.records.unreadable += 1
            elif (evaluation := number_in(line, _VALIDATION)) is not None:
                self.records.amend({"eval_loss": evaluation})
        read_memory(block, self.records)


def read_memory(block: bytes, records: Records) -> None:
    """Keep the peak memory that each pipeline stage reports, in MiB although it says MB."""
    for line in lines_with(block, b"| max allocated: "):
        for name, field in (("peak_memory_gib", _ALLOCATED), ("peak_reserved_memory_gib", _RESERVED)):
            if (value := number_in(line, field, MIB_PER_GIB)) is not None:
                records.keep_highest(name, value)


def _fields(line: bytes) -> dict[str, float]:
    fields: dict[str, float] = {}
    losses: dict[bytes, float] = {}
    for cell in line.lower().split(b"|")[:-1]:  # the last may be cut short
        label, _, text = cell.rpartition(b":")
        name = label.rpartition(b":")[2].strip()  # the first cell may follow a launcher's prefix
        if name in _LOSSES and (value := _NUMBER.match(text)):
            losses.setdefault(name, float(value[1]))
        elif (field := _field(name[-80:])) and (value := _NUMBER.match(text)):
            fields.setdefault(field[0], scaled(float(value[1]), field[1]))
    loss = next((losses[name] for name in _LOSSES if name in losses), None)
    if loss is None and _hides_nan(line, fields):
        loss = math.nan
    return fields if loss is None else {"loss": loss, **fields}


def _hides_nan(line: bytes, fields: dict[str, float]) -> bool:
    """Whether a line has no loss because it was NaN. Megatron prints only a loss above 0."""
    nonfinite_norm = not math.isfinite(fields.get("grad_norm", 0))
    return bool(_NAN_ITERATIONS.search(line) or (nonfinite_norm and _NONE_SKIPPED.search(line)))


@lru_cache(maxsize=256)
def _field(name: bytes) -> tuple[str, int] | None:
    by_unit = ((ours, 1) for ours, unit in _FIELDS_BY_UNIT.items() if unit.search(name))
    return _FIELDS.get(name) or next(by_unit, None)


PARSER = MegatronParser
