"""PaddleNLP's and PaddleFormers' Trainer: `loss: 1.2, global_step: 3, interval_runtime: 0.4, ...`.

The lines of one run nearly always have the same fields in the same order. So one line is read by name, and an
expression made for its layout reads whole blocks in one pass. A block with any other layout is read by name.
"""

import operator
import re
from collections.abc import Mapping, Sequence

from trainlane.analysis.log_file import lines_with, lines_with_any
from trainlane.analysis.metrics.parser import MIB_PER_GIB, LogParser, announced_steps, numbers_in, pattern

_MARKER = b"interval_samples_per_second"
_EVALUATION = b"eval_runtime: "
_AS_PRINTED = {
    b"loss": "loss",
    b"grad_norm": "grad_norm",
    b"interval_samples_per_second": "samples_per_s",
    b"interval_tokens_per_second_per_device": "tokens_per_s_per_device",
    b"interval_hardware_tflops_per_device": "reported_tflops_per_device",
}
_MEMORY = {b"max_memory_allocated": "peak_memory_gib", b"max_memory_reserved": "peak_reserved_memory_gib"}
_WANTED = {b"global_step", b"interval_runtime", b"interval_steps_per_second", *_AS_PRINTED, *_MEMORY}
_NAMED = pattern(rb"(?<![\w.])([a-z_]\w{0,80}): <number>")
_MAX_FIELDS = 64
_LARGEST_DEVICE_GIB = 1024  # some versions print MiB under the same names

# Example scripts from before the Trainer: `global step 10, epoch: 0, batch: 9, loss: 1.2, speed: 3 step/s`.
_SCRIPT_STEP = pattern(rb"global step:? <count>(?: ?/ ?\d+)?,.{0,80}? loss: <number>")
_SCRIPT_FIELDS = {
    "step_time_s": pattern(rb"avg_batch_cost: <number>"),
    "tokens_per_s_per_device": pattern(rb"\bips: <number> tokens/s"),
    "samples_per_s_per_device": pattern(rb"\bips: <number> (?:sequences|samples)/s"),
    "steps_per_s": pattern(rb"speed: <number> steps?/s"),
}

Texts = Mapping[bytes, Sequence[bytes]]  # for each printed name, its value in each line


class Layout:
    def __init__(self, line: bytes) -> None:
        names = [name for name, _ in _NAMED.findall(line)[:_MAX_FIELDS]]
        names = names[names.index(b"loss") :] if b"loss" in names else [b"loss", b"global_step"]
        self._wanted = [name for name in names if name in _WANTED]
        values = [b"([^,]{1,40})" if name in _WANTED else b"[^,]{1,40}" for name in names[:-1]]
        values.append(rb"([^,\s\x1b]{1,40})" if names[-1] in _WANTED else rb"[^,\n]{1,40}")
        cells = b", ".join(b"%s: %s" % cell for cell in zip(names, values, strict=True)).removeprefix(
            b"loss: "
        )
        # Any other line with a loss goes to the last group.
        self._regex = re.compile(
            rb"loss: (?:(?<= loss: )|(?<=eval_loss: ))(?:%s(?:\x1b\[0m)?\n|(.+))" % cells
        )

    def read(self, block: bytes) -> Texts | None:
        if len(set(self._wanted)) != len(self._wanted) or not (rows := self._regex.findall(block)):
            return None
        *columns, others = zip(*rows, strict=True)
        if any(others):
            if any(_MARKER in other or _EVALUATION in other for other in others):
                return None
            columns = [tuple(filter(None, column)) for column in columns]
        return dict(zip(self._wanted, columns, strict=True)) if columns[0] else None


class PaddleNlpParser(LogParser):
    throughput = ("tokens_per_s_per_device", "samples_per_s", "samples_per_s_per_device")
    divisible = True

    def __init__(self) -> None:
        super().__init__()
        self._last_step = 0
        self._layout: Layout | None = None

    def feed(self, block: bytes) -> None:
        if not self.records:
            self.records.total_steps = announced_steps(block) or self.records.total_steps
        texts = self._layout and self._layout.read(block)
        if texts and self._add(texts):
            return
        lines = []
        for line in lines_with_any(block, (_MARKER, _EVALUATION)):
            named = dict(reversed(_NAMED.findall(line)))
            if _MARKER in line:
                lines.append(line)
                self.records.unreadable += not self._add({name: [value] for name, value in named.items()})
            elif self.records:  # the next line's interval includes it
                self.records.before_evaluation.add(self.records.keys[-1])
                self.records.amend(
                    {"eval_loss": float(named[b"eval_loss"]) if b"eval_loss" in named else None}
                )
        if lines:
            self._layout = Layout(lines[-1])
        elif self._layout is None:
            for line in lines_with(block, b"global step"):
                self._add_script_line(line)

    def _add(self, texts: Texts) -> bool:
        """Add the records and return True, or add nothing if a value is no number."""
        try:
            steps = list(map(int, texts[b"global_step"]))
            columns = {
                ours: list(map(float, texts[name])) for name, ours in _AS_PRINTED.items() if name in texts
            }
            peaks = {
                ours: max(map(float, set(texts[name]))) for name, ours in _MEMORY.items() if name in texts
            }
            if b"interval_runtime" in texts:
                columns["step_time_s"] = _step_times(texts, steps, self._last_step)
            self.records.extend(steps, columns)
        except (KeyError, ValueError, OverflowError):
            return False
        for name, peak in peaks.items():
            self.records.keep_highest(name, peak / MIB_PER_GIB if peak > _LARGEST_DEVICE_GIB else peak)
        self._last_step = steps[-1]
        return True

    def _add_script_line(self, line: bytes) -> None:
        if found := _SCRIPT_STEP.search(line):
            fields = numbers_in(line, _SCRIPT_FIELDS)
            if rate := fields.pop("steps_per_s"):
                fields["step_time_s"] = fields["step_time_s"] or 1 / rate
            self.records.add_step(int(found[1]), {"loss": float(found[2]), **fields})


def _step_times(texts: Texts, steps: Sequence[int], last_step: int) -> list[float]:
    """Return each line's step time. `interval_runtime` covers all the steps since the previous line."""
    runtimes = list(map(float, texts[b"interval_runtime"]))
    rates = texts.get(b"interval_steps_per_second", [b"0"] * len(steps))
    gaps = list(map(operator.sub, steps, [last_step, *steps]))
    if len(set(gaps)) == 1 and gaps[0] == _interval(gaps[0], runtimes[0], rates[0]):
        return [runtime / gaps[0] for runtime in runtimes]
    return list(map(operator.truediv, runtimes, map(_interval, gaps, runtimes, rates)))


def _interval(gap: int, runtime: float, steps_per_s: bytes) -> int:
    """Return how many steps a line covers.

    The gap between step numbers is exact, but wrong after a resume or another rank's line.
    """
    by_rate = runtime * float(steps_per_s)
    if 0.5 < by_rate < 1e9 and not 0.9 * gap < by_rate < 1.1 * gap:
        return round(by_rate)
    return max(gap, 1)


PARSER = PaddleNlpParser
