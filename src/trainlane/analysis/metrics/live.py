"""Parsing a log of any format while it grows, with the parsers that `collect` uses."""

import re
from typing import NamedTuple

from trainlane.analysis.log_file import LINE_BYTES, normalised
from trainlane.analysis.metrics.detect import parser_for
from trainlane.analysis.metrics.nonfinite import NonfiniteStreak
from trainlane.analysis.metrics.parser import LogParser, whole_number
from trainlane.analysis.metrics.patterns import PatternParser
from trainlane.analysis.metrics.records import Records
from trainlane.analysis.metrics.replays import ReplayFilter
from trainlane.analysis.metrics.rules import Patterns
from trainlane.configs.schema.metrics import FRAMEWORK_FORMATS, LIBRARY_FORMATS

_BAR_END = re.compile(rb"(?:it/s|s/it)[^\]]*\] *$")
_BAR_END_BYTES = 1024
_REMEMBERED_KEYS = 512  # another rank's line for a step comes soon after the first


class StepRecord(NamedTuple):
    """One step that a log shows. What the log does not print is None."""

    step: int | None
    loss: float | None
    grad_norm: float | None
    step_time_s: float | None


class LineBuffer:
    """Turns bytes that are cut anywhere into blocks of whole lines."""

    def __init__(self) -> None:
        self._unfinished, self._without_replays = b"", ReplayFilter()

    def feed(self, data: bytes) -> bytes:
        """Return the lines that are now whole. A progress bar is whole before its line ends."""
        text = self._unfinished + data.replace(b"\r", b"\n")
        end = text.rfind(b"\n") + 1
        if _BAR_END.search(text[end:][-_BAR_END_BYTES:]):
            text, end = text + b"\n", len(text) + 1
        self._unfinished = text[end:][-LINE_BYTES:]
        return self._without_replays(normalised(text[:end]))


class LiveLog:
    """One node's log. Its memory does not grow with the log.

    `log_format` and `patterns` are those of the job's `metrics`. With `auto`, the format may give way to one
    that comes earlier in detection, as when a trainer's first line follows its progress bar.
    """

    def __init__(self, log_format: str = "auto", patterns: Patterns | None = None) -> None:
        names = [name for name in FRAMEWORK_FORMATS if log_format in ("auto", name)]
        self._parsers: dict[str, LogParser] = {name: parser_for(name) for name in names}
        if patterns and (not names or patterns.keys() & {"step", "loss"}):
            self._parsers = {"patterns": PatternParser(patterns), **self._parsers}
        self._lines = LineBuffer()
        self._seen: dict[int, bool] = {}  # key: whether its loss has been counted
        self._records: Records | None = None
        self._rollbacks = 0
        self.format: str | None = None
        self.latest: StepRecord | None = None
        """The newest step, with the last loss and step time that the log showed."""
        self.total_steps: int | None = None
        """How many steps the log announced."""
        self.nonfinite = NonfiniteStreak()

    def feed(self, data: bytes) -> list[StepRecord]:
        """Read the log's next bytes, cut anywhere. Returns the records and steps that are new."""
        lines = self._lines.feed(data)
        return self._parse(lines) if lines else []

    def finish(self) -> list[StepRecord]:
        """Read a last line that has no line feed."""
        return self.feed(b"\n")

    def skip(self) -> None:
        """Drop the unfinished line, because the next bytes do not follow it."""
        self._lines = LineBuffer()

    def _parse(self, block: bytes) -> list[StepRecord]:
        found: dict[str, LogParser] = {}
        lives = sum(parser.signs_of_life for parser in self._parsers.values())
        for name, parser in list(self._parsers.items()):
            if name not in self._parsers:
                continue
            parser.feed(block)
            if len(self._parsers) == 1 or parser.recognised():
                found[name] = parser
                names = list(self._parsers)
                # A script may print its own loss beside a library's lines.
                waits_for_loss = name in LIBRARY_FORMATS and "loss" not in parser.current().columns
                for later in names[names.index(name) + 1 :]:
                    if not (waits_for_loss and later == "generic"):
                        del self._parsers[later]
        # A step and its total show progress, but are too little to rule another format out.
        if not found and (own := self._parsers.get("trainlane")) and own.current().total_steps:
            found["trainlane"] = own
        name = "generic" if "generic" in found else next(iter(found), "")
        is_alive = lives < sum(parser.signs_of_life for parser in self._parsers.values())
        is_alive |= any(
            len(set(parser.current().keys)) > 1 for other, parser in found.items() if other != name
        )
        new = self._take(name, found[name]) if name and found[name].current() else []
        for parser in self._parsers.values():
            for records in parser.all_records():
                records.discard_all_but_last()
        return new or [StepRecord(None, None, None, None)] * (is_alive and self.latest is not None)

    def _take(self, name: str, parser: LogParser) -> list[StepRecord]:
        records, before = parser.current(), self.latest.step if self.latest and name == self.format else None
        if name != self.format or records is not self._records:
            self.format, self.latest, self.nonfinite = name, None, NonfiniteStreak()
            self._seen.clear()
        elif records.rollbacks != self._rollbacks:  # the steps after a checkpoint are new again
            self._seen = {key: counted for key, counted in self._seen.items() if key < min(records.keys)}
            self._seen.setdefault(records.keys[0], True)
        self._records, self._rollbacks = records, records.rollbacks
        self.total_steps = records.total_steps
        steps, losses, norms, times = (
            records.columns[field].as_dict() if field in records.columns else {}
            for field in StepRecord._fields
        )
        steps = steps or (records.columns["bar_step"].as_dict() if "bar_step" in records.columns else {})
        new = []
        for key in dict.fromkeys(records.keys):
            record = StepRecord(whole_number(steps.get(key)), losses.get(key), norms.get(key), times.get(key))
            if key not in self._seen:
                new.append(record)
            if not self._seen.get(key):  # a loss may come on a later line than its step
                self.nonfinite.add(record.step, record.loss, record.grad_norm)
                self._seen[key] = record.loss is not None
                self._show(record)
        # A Trainer's progress bar counts the steps between its records.
        if (reached := parser.step_reached()) is not None and "bar_step" in records.columns:
            self._show(StepRecord(reached, None, None, None))
            if reached != before and all(record.step != reached for record in new):
                new.append(StepRecord(reached, None, None, None))
        if len(self._seen) > 2 * _REMEMBERED_KEYS:
            self._seen = dict(list(self._seen.items())[-_REMEMBERED_KEYS:])
        return new

    def _show(self, record: StepRecord) -> None:
        known = {name: value for name, value in record._asdict().items() if value is not None}
        self.latest = (self.latest or record)._replace(**known)
