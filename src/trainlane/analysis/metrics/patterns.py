"""A user's own regular expressions, for a log that no format reads or metrics that its format omits."""

import re
from collections import defaultdict
from functools import lru_cache
from typing import TYPE_CHECKING

from trainlane.analysis.log_file import LINE_BYTES, decoded, plain
from trainlane.analysis.metrics.parser import LogParser, rank_in, scaled
from trainlane.analysis.metrics.records import PER_STEP, Records
from trainlane.analysis.metrics.rules import Patterns
from trainlane.analysis.timed_pattern import TimedPattern
from trainlane.configs.errors import InputError

if TYPE_CHECKING:
    from trainlane.configs.schema.job import ScaledPattern

_FIELDS = {metric: field for field, metric in PER_STEP.items()}
_GROUPED_DIGITS = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")


class PatternParser(LogParser):
    """Reads records by a user's patterns.

    A record ends where the `step` pattern finds another step or, without one, where a name comes again.
    """

    throughput = (
        "throughput",
        "tokens_per_s",
        "tokens_per_s_per_device",
        "samples_per_s",
        "samples_per_s_per_device",
        "busbw_gbs",
    )

    def __init__(self, patterns: Patterns) -> None:
        super().__init__()
        self._patterns = {name: _compiled(name, _source(given)) for name, given in patterns.items()}
        self._scales = {name: given.scale for name, given in patterns.items() if not isinstance(given, str)}
        self._in_record: set[str] = set()

    def feed(self, block: bytes) -> None:
        # Only a pattern with other characters than ASCII depends on each line's encoding.
        is_ascii = all(pattern.source.isascii() for pattern in self._patterns.values())
        text = plain(block).decode(errors="replace") if is_ascii else decoded(block)
        lines = [line for line in text.split("\n") if len(line) <= LINE_BYTES]
        fields: defaultdict[int, dict[str, float]] = defaultdict(dict)
        for name, pattern in self._patterns.items():
            for index, text in pattern.first_groups(lines):
                if (number := _number(text)) is not None:
                    fields[index][field_of(name)] = scaled(number, 1 / self._scales.get(name, 1))
        for index in sorted(fields):
            self._add(fields[index], lines[index])

    def finish(self) -> Records:
        self.fallback.facts, self.fallback.notes = self.records.facts, self.records.notes
        self.records = self.current()
        for name, pattern in self._patterns.items():
            if pattern.timed_out:  # what it found before that is stale
                self.records.columns.pop(field_of(name), None)
                self.records.facts.pop(name, None)
                self.records.notes.append(
                    f"the pattern for {name}, {pattern.source!r}, passed its time limit and was not used: "
                    "it backtracks, as a repeat inside a repeat does"
                )
        if not self.records.columns:
            del self.records.keys[:]
        return super().finish()

    def _add(self, fields: dict[str, float], line: str) -> None:
        step = fields.get("step")
        self.records.keep_peaks(fields)
        if step is not None and abs(step) < 2**53:
            # What came before the first step, such as a setting or a first evaluation, is no record.
            before = (
                {} if self.records else {name: self.fallback.last(name) for name in self.fallback.columns}
            )
            rank = rank_in(line.encode())
            self.records.add_step(int(step), before | fields, epoch=fields.get("epoch"), rank=rank)
        elif self.records:
            self.records.amend(fields)
        else:
            if not self.fallback or self._in_record & fields.keys():
                self.fallback.add(self.fallback.next_key, {})
                self._in_record.clear()
            self.fallback.amend(fields)
            self._in_record.update(fields)


def field_of(name: str) -> str:
    """Return the field of a record that a pattern of this name fills."""
    return _FIELDS.get(name, name)


def has_timed_out(name: str, given: "str | ScaledPattern") -> bool:
    return _compiled(name, _source(given)).timed_out


def _source(given: "str | ScaledPattern") -> str:
    return given if isinstance(given, str) else given.pattern


@lru_cache(maxsize=256)
def _compiled(name: str, source: str) -> TimedPattern:
    """Return the pattern, which all nodes' parsers share so that one that hangs costs its time once."""
    try:
        regex = re.compile(source)
    except (re.error, OverflowError) as error:
        raise InputError(f"the pattern for {name}, {source!r}, is no regular expression: {error}") from error
    if not regex.groups:
        raise InputError(
            rf"the pattern for {name}, {source!r}, has no group; put one around the number: 'loss=(\S+)'"
        )
    return TimedPattern(source)


def _number(text: str) -> float | None:
    text = text.strip().rstrip(",;.")
    try:
        return float(text.replace(",", "") if _GROUPED_DIGITS.fullmatch(text) else text)
    except ValueError:
        return None
