"""PyTorch's ImageNet example, `Epoch: [0][ 1/53] Time 0.97 (6.51) Loss 26 (16)`, and its descendants.

The value in brackets is a running mean and is not read. Ascend adds `FPS@all` at the end of an epoch, and
torchvision's reference scripts write the same fields in lower case.
"""

from trainlane.analysis.log_file import lines_with_any
from trainlane.analysis.metrics.parser import LogParser, epoch_key, number_in, numbers_in, pattern

_COUNTERS = pattern(rb"Epoch: ?\[ {0,9}<count>(?:/\d+)?\] {0,2}\[ {0,9}<count>/ {0,9}\d+\]")
_FIELDS = {
    "loss": pattern(rb"\s[Ll]oss:?\s{1,12}<number>"),
    "step_time_s": pattern(rb"(?i)(?<!Data)(?<!Load)\s(?:Batch[ _]?)?Time:?\s{1,12}<number>"),
    "samples_per_s": pattern(rb"\s(?:FPS|Speed|img/s):?\s{1,12}<number>"),
}
_EPOCH_FPS = pattern(rb"FPS@all:? {0,4}<number>")


class TorchImagenetParser(LogParser):
    def feed(self, block: bytes) -> None:
        for line in lines_with_any(block, (b"Epoch: [", b"Epoch:[", b"FPS@all")):
            if found := _COUNTERS.search(line):
                self._add(int(found[1]), int(found[2]), numbers_in(line, _FIELDS))
            if (fps := number_in(line, _EPOCH_FPS)) is not None:
                if not self.records:
                    self.records.add(-1, {})
                self.records.amend({"samples_per_s": fps})

    def _add(self, epoch: int, step: int, fields: dict[str, float | None]) -> None:
        if fields["loss"] is not None or fields["step_time_s"] is not None:
            self.records.add(epoch_key(epoch, step), {**fields, "epoch": epoch, "epoch_step": step})


PARSER = TorchImagenetParser
