"""The reader of the formats that are described as data, in `line_formats.py`."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from trainlane.analysis.log_file import lines_with_any, plain
from trainlane.analysis.metrics.parser import LogParser, metric_name, pattern, rank_in, whole_number
from trainlane.analysis.metrics.records import CLOCK, PEAKS

_compiled = cache(pattern)


class Field:
    """Expressions whose last group is a value, of which the first that matches counts."""

    def __init__(self, *sources: bytes, convert: Callable[[bytes], float | None] = float) -> None:
        self._sources, self._convert = sources, convert

    def read(self, text: bytes) -> float | None:
        for source in self._sources:
            if found := _compiled(source).search(text):
                with suppress(ValueError, ArithmeticError):
                    return self._convert(found[found.re.groups])
        return None


@dataclass(frozen=True)
class LineFormat:
    """A format with one line for each record.

    Fields have the names of our own lines. With an `epoch`, `step` and `total_steps` are of that epoch, and
    `elapsed_s` is its time so far.
    """

    markers: tuple[bytes, ...]
    """Every line that is read holds one of these."""
    line: bytes
    """Finds a record's line. Its named groups are fields."""
    fields: Mapping[str, Field]
    throughput: tuple[str, ...] = ("samples_per_s",)
    later: Mapping[str, Field] = field(default_factory=dict)
    """Fields that other lines add to the latest record."""
    settings: Mapping[str, Field] = field(default_factory=dict)
    """What the log says before its first record."""
    epoch: Field | None = None
    """The epoch, where it has a line of its own before its records."""
    results: bytes | None = None
    """Finds an evaluation's results in a record's line, each as its name and its value."""
    divisible: bool = False


class LineParser(LogParser):
    def __init__(self, described: LineFormat) -> None:
        super().__init__()
        self._format = described
        self.throughput, self.divisible = described.throughput, described.divisible
        self._epoch: float | None = None
        self._epoch_steps: float | None = None
        self._timed: tuple[int, int, float] | None = None

    def feed(self, block: bytes) -> None:
        described = self._format
        if not self.records and described.settings:
            settings = _read(described.settings, plain(block))
            self.records.total_steps = whole_number(settings.pop("total_steps", self.records.total_steps))
            self.records.facts |= settings
        for line in lines_with_any(block, described.markers):
            if found := _compiled(described.line).search(line):
                named = {name: float(text) for name, text in found.groupdict().items() if text}
                self._add(named, _read(described.fields, line), line)
            elif described.epoch and (epoch := described.epoch.read(line)) is not None:
                self._epoch, self._epoch_steps = epoch, None
            if later := _read(described.later, line):
                if not self.records:
                    self.records.add(-1, {})
                self.records.amend(later)

    def _add(self, counters: dict[str, float], fields: dict[str, float], line: bytes) -> None:
        fields = counters | fields
        step, total = (whole_number(fields.pop(name, None)) for name in ("step", "total_steps"))
        epoch = whole_number(fields.pop("epoch", self._epoch))
        if self._format.epoch:  # an evaluation prints the same lines, for its own number of batches
            self._epoch_steps = self._epoch_steps or total
            if epoch is None or total != self._epoch_steps:
                return
        self.records.keep_peaks({name: fields.pop(name, None) for name in PEAKS})
        elapsed_s = fields.pop("elapsed_s", None)
        if fields and step is not None and epoch is not None:
            fields |= {} if elapsed_s is None else self._by_clock(epoch, step, elapsed_s)
            self.records.add_in_epoch(epoch, step, fields, rank=rank_in(line))
        elif fields and step is not None:
            self.records.add_step(step, fields, rank=rank_in(line), total=total)
        if self._format.results:
            results = _compiled(self._format.results).findall(line)
            self.add_result({metric_name(name): float(value) for name, value in results})

    def _by_clock(self, epoch: int, step: int, elapsed_s: float) -> dict[str, float]:
        """Return the time of a step since the line before. A step's first line counts."""
        before = self._timed and (self._timed[1:] if self._timed[0] == epoch else (0, 0))
        if before and step <= before[0]:
            return {}
        self._timed = (epoch, step, elapsed_s)
        return {CLOCK: (elapsed_s - before[1]) / (step - before[0])} if before else {}


def _read(fields: Mapping[str, Field], text: bytes) -> dict[str, float]:
    return {name: value for name, each in fields.items() if (value := each.read(text)) is not None}


def numbers(text: bytes) -> list[float]:
    """Return all the numbers in a text, for a field that is their sum or product."""
    return [float(each) for each in re.findall(_compiled(b"<number>"), text)]
