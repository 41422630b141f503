"""MMCV's text logger: `Epoch [1][50/7033]` or `Iter [50/160000]`, then `time: 1.8, loss: 23.0`."""

from trainlane.analysis.log_file import lines_with
from trainlane.analysis.metrics.parser import (
    MIB_PER_GIB,
    LogParser,
    epoch_key,
    number_in,
    numbers_in,
    pattern,
)

_FIELDS = {
    "loss": pattern(rb"[ \t,]loss: <number>"),
    "step_time_s": pattern(rb"[ \t,]time: <number>"),
    "grad_norm": pattern(rb"[ \t,]grad_norm: <number>"),
}
_MEMORY = pattern(rb"[ \t]memory: <number>")
# Old MMSegmentation prints an evaluation as if it were a training step, under a wrong number.
_EVALUATION = pattern(rb"[ \t](?:aAcc|mAcc): ")


class MmcvParser(LogParser):
    divisible = True
    counter = pattern(rb"(?:Epoch \[<count>\]|Iter )\[<count>/<count>\]")

    def feed(self, block: bytes) -> None:
        for line in lines_with(block, b" eta: "):
            found = self.counter.search(line)
            if found is None or _EVALUATION.search(line):
                continue
            fields, step = numbers_in(line, _FIELDS), int(found[2])
            if found[1] is None:
                self.records.add(step, {"step": step, **fields})
                self.records.total_steps = int(found[3])
            else:
                epoch = int(found[1])
                self.records.add(epoch_key(epoch, step), {**fields, "epoch": epoch, "epoch_step": step})
            if memory := number_in(line, _MEMORY, MIB_PER_GIB):
                self.records.keep_highest("peak_memory_gib", memory)


PARSER = MmcvParser
