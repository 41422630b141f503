"""NeMo 2: `Training epoch 0, iteration 5/99 | global_step: 5 | reduced_train_loss: 11.5 | ...`."""

from trainlane.analysis.log_file import lines_with
from trainlane.analysis.metrics.parser import LogParser, pattern, whole_number

_ITERATION = pattern(rb"Training epoch \d+, iteration <count>/(-?\d{1,15})")
_CELL = pattern(rb"\| ([\w /]{1,60}): <number>")
_FIELDS = {
    b"reduced_train_loss": "loss",
    b"grad_norm": "grad_norm",
    b"train_step_timing in s": "step_time_s",
    b"global_batch_size": "samples",
    b"tflops_per_gpu": "reported_tflops_per_device",
    b"tokens_per_second_per_gpu": "tokens_per_s_per_device",
    b"tokens_per_sec_per_gpu": "tokens_per_s_per_device",
    b"val_loss": "val_loss",
    b"val_ppl": "val_ppl",
}
_MEMORY = {
    b"max_memory_allocated": "peak_memory_gib",
    b"peak_memory_usage": "peak_memory_gib",
    b"max_memory_reserved": "peak_reserved_memory_gib",
}
_BYTES_PER_GIB = 2**30


class NemoParser(LogParser):
    throughput = ("tokens_per_s_per_device", "reported_tflops_per_device")

    def feed(self, block: bytes) -> None:
        for line in lines_with(block, b"Training epoch "):
            iteration = _ITERATION.search(line)
            cells = {name.lower(): float(value) for name, value in _CELL.findall(line)}
            if not iteration or not cells:
                continue
            step = whole_number(cells.get(b"global_step"))
            step = int(iteration[1]) if step is None else step  # the iteration restarts each epoch
            fields = {_FIELDS[name]: value for name, value in cells.items() if name in _FIELDS}
            self.records.add(step, {"step": step, **fields})
            last = int(iteration[2])  # counted from 0; negative in a run that has no `max_steps`
            self.records.total_steps = last + 1 if last >= 0 else None
            for name in cells.keys() & _MEMORY.keys():
                self.records.keep_highest(_MEMORY[name], cells[name] / _BYTES_PER_GIB)


PARSER = NemoParser
