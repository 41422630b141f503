"""verl's console logger: `step:3 - actor/pg_loss:0.02 - perf/time_per_step:50.0 - perf/throughput:100.0`."""

from trainlane.analysis.log_file import lines_with
from trainlane.analysis.metrics.parser import LogParser, metric_name, pattern

_STEP = pattern(rb"(?<![\w/])step:<count> - (?=[\w.@/()-]{1,200}:)")
_CELL = pattern(rb" - ([\w.@()-]{1,80}/[\w.@/()-]{1,160}):(?:np\.\w{1,9}\(|tensor\()?<number>")
_TOTAL = pattern(rb"Total (?:training )?steps: <count>")
# Our name: verl's, of which the first that a line has counts. A line has some hundred more.
_FIELDS = {
    "loss": (b"train/loss", b"actor/pg_loss"),
    "grad_norm": (b"train/grad_norm", b"actor/grad_norm"),
    "step_time_s": (b"perf/time_per_step", b"timing_s/step", b"train/time(s)"),
    "tokens_per_s_per_device": (b"perf/throughput",),
    "tokens": (b"perf/total_num_tokens", b"train/global_tokens"),
    "reward": (b"critic/rewards/mean",),
    "score": (b"critic/score/mean",),
    "entropy": (b"actor/entropy", b"actor/entropy_loss"),
    "response_length": (b"response_length/mean",),
    "generation_time_s": (b"timing_s/gen",),
    "actor_mfu": (b"perf/mfu/actor", b"mfu/actor"),
}
_MEMORY = {
    b"max_memory_allocated_gb": "peak_memory_gib",
    b"max_memory_reserved_gb": "peak_reserved_memory_gib",
}


class VerlParser(LogParser):
    throughput = ("tokens_per_s_per_device",)

    def feed(self, block: bytes) -> None:
        if not self.records and (total := _TOTAL.search(block)):
            self.records.total_steps = int(total[1])
        for line in lines_with(block, b"step:"):
            if found := _STEP.search(line):
                self._add(int(found[1]), {name: float(value) for name, value in _CELL.findall(line)})

    def _add(self, step: int, cells: dict[bytes, float]) -> None:
        fields = {
            ours: next((cells[name] for name in names if name in cells), None)
            for ours, names in _FIELDS.items()
        }
        if any(value is not None for value in fields.values()):  # step 0 is the first validation
            self.records.add(step, {"step": step, **fields})
        for name, value in cells.items():
            if name.startswith((b"val-core/", b"val/")):
                self.add_result({metric_name(name): value})
            elif peak := _MEMORY.get(name.rpartition(b"/")[2]):
                self.records.keep_highest(peak, value)


PARSER = VerlParser
