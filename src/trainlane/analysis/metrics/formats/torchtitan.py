"""torchtitan: `step: 10  loss: 4.9  memory: 59.24GiB(74.81%)  tps: 2,059  tflops: 119.27`."""

import math

from trainlane.analysis.log_file import lines_with, lines_with_any
from trainlane.analysis.metrics.parser import LogParser, number_in, numbers_in, pattern

_STEP = pattern(rb"(?<!validate )\bstep: {1,9}<count>\s+loss: {1,9}<number>")
_MEMORY = pattern(rb"\smemory: {1,9}<number>GiB")
_FIELDS = {
    "grad_norm": pattern(rb"\sgrad_norm: {1,9}<number>"),
    "tokens_per_s_per_device": pattern(rb"\s[tw]ps: {1,9}<number>"),
    "reported_tflops_per_device": pattern(rb"\stflops: {1,9}<number>"),
}
_SETTINGS = {
    "samples": pattern(rb"global batch size <count>"),
    "seq_len": pattern(rb"sequence length <count>"),
}
_TOTAL = pattern(rb"total steps <count>")
_MESH = pattern(
    rb"Building \d-D device mesh with \[[^\]]{0,200}\], \[([1-9]\d{0,5}(?:, [1-9]\d{0,5}){0,8})\]"
)
# Newer versions. Experts are spread over the devices of these dimensions, and add none.
_DEGREES = pattern(
    rb"parallelism: pp=<count>, dp_replicate=<count>, dp_shard=<count>, cp=<count>, tp=<count>"
)
_NO_LOSS = -1  # what the stages of a pipeline print, all but the last


class TorchtitanParser(LogParser):
    throughput = ("tokens_per_s_per_device",)

    def feed(self, block: bytes) -> None:
        if not self.records:
            self._read_start(block)
        for line in lines_with_any(block, (b"tps: ", b"wps: ")):
            found, memory = _STEP.search(line), number_in(line, _MEMORY)
            if found and memory is not None:
                step, loss = int(found[1]), float(found[2])
                fields = numbers_in(line.replace(b",", b""), _FIELDS)
                self.records.add(step, {"step": step, "loss": None if loss == _NO_LOSS else loss, **fields})
                self.records.keep_highest("peak_reserved_memory_gib", memory)

    def _read_start(self, block: bytes) -> None:
        for line in lines_with(block, b"total steps "):
            self.records.facts |= {
                name: value for name, value in numbers_in(line, _SETTINGS).items() if value
            }
            self.records.total_steps = int(number_in(line, _TOTAL) or 0) or None
        if degrees := _DEGREES.search(block):
            self.records.facts.setdefault("devices", float(math.prod(map(int, degrees.groups()))))
        elif mesh := _MESH.search(block):
            self.records.facts.setdefault("devices", math.prod(map(int, mesh[1].split(b","))))


PARSER = TorchtitanParser
