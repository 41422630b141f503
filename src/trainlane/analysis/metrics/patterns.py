"""A user's own regular expressions, for a log that no format reads or metrics that its format omits."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

from trainlane.analysis.log_file import LINE_BYTES, plain, text_lines
from trainlane.analysis.metrics.parser import LogParser
from trainlane.analysis.metrics.records import Records
from trainlane.analysis.timed_pattern import TimedPattern
from trainlane.configs.errors import InputError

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

    def __init__(self, patterns: Mapping[str, str]) -> None:
        super().__init__()
        self._patterns = {name: _compiled(name, source) for name, source in patterns.items()}
        self._in_record: set[str] = set()

    def feed(self, block: bytes) -> None:
        lines = [line for line in text_lines(plain(block)) if len(line) <= LINE_BYTES]
        fields: defaultdict[int, dict[str, float]] = defaultdict(dict)
        for name, pattern in self._patterns.items():
            for index, text in pattern.first_groups(lines):
                if (number := _number(text)) is not None:
                    fields[index][name] = number
        for index in sorted(fields):
            self._add(fields[index])

    def finish(self) -> Records:
        for name, pattern in self._patterns.items():
            if pattern.timed_out:  # what it found before that is stale
                self.records.columns.pop(name, None)
                self.records.facts.pop(name, None)
                self.records.notes.append(
                    f"the pattern for {name}, {pattern.source!r}, passed its time limit and was not used: "
                    "it backtracks, as a repeat inside a repeat does"
                )
        if not self.records.columns:
            del self.records.keys[:]
        return super().finish()

    def _add(self, fields: dict[str, float]) -> None:
        step = fields.get("step")
        if step is not None and abs(step) < 2**53:
            self.records.add(int(step), fields)
        elif not self.records or ("step" not in self.records.columns and self._in_record & fields.keys()):
            self.records.add(self.records.next_key - 2**62, fields)
            self._in_record.clear()
        else:
            self.records.amend(fields)
        self._in_record.update(fields)
        self.records.keep_peaks(fields)


def has_timed_out(name: str, source: str) -> bool:
    return _compiled(name, source).timed_out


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
