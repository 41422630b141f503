"""MindSpore's LossMonitor and TimeMonitor, MindFormers, and the callbacks of MindSpore's model zoo.

A record's step time or throughput may be on a later line.
"""

from trainlane.analysis.log_file import lines_with_any
from trainlane.analysis.metrics.parser import LogParser, number_in, numbers_in, pattern, scaled
from trainlane.analysis.metrics.records import epoch_key

_MARKERS = (b"loss is ", b"step:[", b"step: [", b", iter[", b"step time", b"samples/s/p")
_COUNTER = rb":? ?\[? {0,9}<count>(?: ?/ {0,9}\d+)?\]?"
_EPOCH = pattern(rb"[Ee]poch" + _COUNTER)
_STEP = pattern(rb"(?<!total )\b(?:[Ss]tep|iter)" + _COUNTER)
_TIME_MONITOR = pattern(rb"[Ee]poch time: ?[\d.]+ ?(?:ms)?, per step time")
_MINDSPORE_ONLY = pattern(
    rb"loss is |per_step_time"
)  # without an epoch, any script could have printed a step and a loss
_LOSS = pattern(
    rb"[ ,]loss(?: is (?:loss:)?|: ?|=)(?:\(?Tensor\(shape=\[\d?\], dtype=\w+, value= ?)?[\[( ]{0,3}<number>"
)
_STEP_TIME = pattern(rb"(?:per|avg)[ _]step[ _]time: ?<number> ?(s\b)?")
_RATES = {
    "samples_per_s_per_device": pattern(rb" <number> samples/s/p"),
    "samples_per_s": pattern(rb"[ :]<number> imgs?/sec"),
    "reported_tflops_per_device": pattern(rb"train_throughput_per_npu: <number>T"),
}


class MindSporeParser(LogParser):
    throughput = ("samples_per_s_per_device", "samples_per_s")

    def __init__(self) -> None:
        super().__init__()
        self._counts_steps = False
        self._is_timed = False

    def feed(self, block: bytes) -> None:
        for line in lines_with_any(block, _MARKERS):
            if b"Eval" not in line:
                self._start_record(line)
                self._read_time(line)
                self.records.amend(numbers_in(line, _RATES))

    def _start_record(self, line: bytes) -> None:
        epoch, step, loss = number_in(line, _EPOCH), number_in(line, _STEP), number_in(line, _LOSS)
        if loss is not None and step is not None and (epoch is not None or _MINDSPORE_ONLY.search(line)):
            if epoch is None:
                self.records.add_step(int(step), {"loss": loss})
            else:
                self.records.add_in_epoch(int(epoch), int(step), {"loss": loss})
            self._counts_steps, self._is_timed = True, False
        # A line for a whole epoch is a record only in a log that has none for steps.
        elif not self._counts_steps and b"per step time" in line:
            if epoch is not None and loss is not None:
                self.records.add(epoch_key(int(epoch), 0), {"loss": loss, "epoch": epoch})
                self._is_timed = False
            elif _TIME_MONITOR.search(line):  # its lines have no counter
                self.fallback.add(self.fallback.next_key, {"loss": loss, "step_time_s": _step_time(line)})

    def _read_time(self, line: bytes) -> None:
        if not self._is_timed and (seconds := _step_time(line)) is not None:
            self.records.amend({"step_time_s": seconds})
            self._is_timed = True


def _step_time(line: bytes) -> float | None:
    """Return the step time in seconds. A line gives milliseconds, unless it says seconds."""
    found = _STEP_TIME.search(line)
    return scaled(float(found[1]), 1 if found[2] else 1000) if found else None


PARSER = MindSporeParser
