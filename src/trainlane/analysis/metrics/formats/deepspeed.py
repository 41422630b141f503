"""DeepSpeed's throughput timer (`global_step=10, ..., CurrSamplesPerSec=171.9`) and its pipeline engine."""

from trainlane.analysis.log_file import lines_with
from trainlane.analysis.metrics.formats.megatron import read_memory
from trainlane.analysis.metrics.parser import LogParser, number_in, pattern
from trainlane.analysis.metrics.records import Records

_PIPELINE = pattern(rb"steps: <count> loss: <number> .{0,80}?iter time \(s\): <number> samples/sec: <number>")
_GLOBAL_STEP = pattern(rb"global_step=<count>,")
_OLD_COUNTERS = pattern(
    rb"(?<![\d/])<count>/<count>, (?:RunningAvg)?SamplesPerSec="
)  # before 0.8: epoch/step
_CURRENT_RATE = pattern(rb"(?:Curr| )SamplesPerSec=<number>")
_MEMORY = pattern(rb"MaxMemAllocated=<number>GB")


class DeepSpeedParser(LogParser):
    def __init__(self) -> None:
        super().__init__()
        self._pipeline = Records()

    def feed(self, block: bytes) -> None:
        for line in lines_with(block, b"SamplesPerSec="):
            self._read_timer(line)
        for line in lines_with(block, b"iter time (s): "):
            if found := _PIPELINE.search(line):
                names = ("loss", "step_time_s", "samples_per_s")
                self._pipeline.add_step(
                    int(found[1]), dict(zip(names, map(float, found.groups()[1:]), strict=True))
                )
        read_memory(block, self.records)

    def current(self) -> Records:
        self._pipeline.facts = self.records.facts
        return self._pipeline or self.records  # the pipeline's line has the loss, and times the whole step

    def _read_timer(self, line: bytes) -> None:
        fields = {"samples_per_s": number_in(line, _CURRENT_RATE)}
        if found := _GLOBAL_STEP.search(line):
            self.records.add_step(int(found[1]), fields)
        elif found := _OLD_COUNTERS.search(line):
            self.records.add_step(int(found[2]), fields, epoch=int(found[1]))
        if memory := number_in(line, _MEMORY):
            self.records.keep_highest("peak_memory_gib", memory)


PARSER = DeepSpeedParser
