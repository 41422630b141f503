"""Parsing the logs of all nodes of one attempt, by their format and by the user's patterns."""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from trainlane.analysis import log_file
from trainlane.analysis.metrics.curve import ParsedLog
from trainlane.analysis.metrics.detect import detect, has_format, parser_for
from trainlane.analysis.metrics.event_files import as_logs, is_event_file
from trainlane.analysis.metrics.loss_checks import Nonfinite, check_nonfinite, reveal_hidden_nan
from trainlane.analysis.metrics.parser import LogParser
from trainlane.analysis.metrics.patterns import PatternParser
from trainlane.analysis.metrics.printed_results import PrintedResultsParser
from trainlane.analysis.metrics.records import Records
from trainlane.analysis.metrics.rules import Patterns
from trainlane.analysis.metrics.scan import read_log, read_log_with_gaps, text_of
from trainlane.configs.errors import InputError
from trainlane.configs.schema.metrics import LIBRARY_FORMATS, LOG_FORMATS, RESULT_FORMATS, SPEEDS
from trainlane.core.records.attempt_dir import AttemptDir

_OF_A_STEP = frozenset({"loss", "grad_norm", "samples", "tokens", "busbw_gbs", "algbw_gbs", *SPEEDS})
_END_BYTES = log_file.MIB  # of each log, searched for the results of an evaluation or a benchmark

Sizes = dict[Path, int | None]


@dataclass
class AttemptLogs:
    parsed: dict[str, ParsedLog] = field(default_factory=dict)
    """By format, those that found something. The first gives the step records."""
    results: dict[str, float] = field(default_factory=dict)
    """What the logs' ends hold in other formats, as when an evaluation follows the training."""
    nonfinite: list[tuple[Path, Nonfinite]] = field(default_factory=list)
    """Of each log by itself, since merging would hide one node's NaN behind another's number."""
    stale: list[Path] = field(default_factory=list)
    """Logs with no record after their last gap."""
    cut: list[Path] = field(default_factory=list)
    """Event files that stop within a record."""
    step_reached: int | None = None
    went_on: bool = False
    """They go on after `max_steps`, and were read only that far."""
    notes: list[str] = field(default_factory=list)

    @property
    def format(self) -> str | None:
        return next(iter(self.parsed), None)

    @property
    def main(self) -> ParsedLog:
        return next(iter(self.parsed.values()), ParsedLog())

    @property
    def has_steps(self) -> bool:
        """Whether the attempt trained. One that resumes at its last step may still print an evaluation."""
        return any(not _OF_A_STEP.isdisjoint(log.records.columns) for log in self.parsed.values())


def read_attempt(
    paths: Sequence[Path],
    log_format: str,
    patterns: Patterns,
    wanted: Collection[str],
    size_of: Callable[[Path], int | None] = lambda _: None,
) -> AttemptLogs:
    """`size_of` gives how much of a log's text lies within `max_steps`, or None if it has no such place."""
    if log_format not in ("auto", *LOG_FORMATS):
        raise InputError(f"{log_format!r} is no log format; use auto or one of {', '.join(LOG_FORMATS)}")
    if log_format == "patterns" and not patterns:
        raise InputError(r"the format 'patterns' needs at least one pattern, such as loss: 'loss=(\S+)'")
    with as_logs(paths) as (readable, cut):
        is_ours = log_format == "auto" and paths and all(map(is_event_file, paths))
        sizes = {path: size_of(path) for path in readable}
        logs = _read_logs(sizes, "trainlane" if is_ours else log_format, patterns, wanted)
    logs.cut = cut
    if paths and not logs.parsed:  # it may have had steps, which an earlier attempt's must not stand for
        logs.stale = AttemptDir(paths[0].parent).logs_with_gaps()
    return logs


def parser_of(log_format: str, patterns: Patterns) -> LogParser:
    return PatternParser(patterns) if log_format == "patterns" else parser_for(log_format)


def _read_logs(sizes: Sizes, log_format: str, patterns: Patterns, wanted: Collection[str]) -> AttemptLogs:
    paths = list(sizes)
    own = _read(sizes, "patterns", lambda: PatternParser(patterns)) if patterns else AttemptLogs()
    name = detect(paths) if log_format == "auto" else log_format
    known = _read(sizes, name, partial(parser_for, name)) if name and name != "patterns" else AttemptLogs()
    may_have_own_loss = (
        log_format == "auto" and name in LIBRARY_FORMATS and "loss" not in known.main.records.columns
    )
    if may_have_own_loss and has_format(paths, "generic"):
        known = _joined(_read(sizes, "generic", partial(parser_for, "generic")), known)
    has_own_steps = own.main.records.columns.keys() & {"step", "loss"}
    logs = _joined(own, known) if has_own_steps or not known.parsed else _joined(known, own)
    if log_format != "patterns":
        _read_results(logs, sizes, wanted, name, may_stand_alone=log_format in ("auto", "trainlane"))
    return logs


def _joined(logs: AttemptLogs, other: AttemptLogs) -> AttemptLogs:
    """Return `logs`, with what another parser found in the same files."""
    logs.parsed |= other.parsed
    logs.notes += other.notes
    logs.stale += other.stale
    if "loss" not in logs.main.records.columns:
        logs.nonfinite += other.nonfinite
    return logs


def _read(sizes: Sizes, name: str, new_parser: Callable[[], LogParser]) -> AttemptLogs:
    logs, merged = AttemptLogs(), Records()
    with_gaps = AttemptDir(next(iter(sizes)).parent).logs_with_gaps() if sizes else []
    for path, size in sizes.items():
        if path in with_gaps:
            parser = new_parser()
            logs.stale += [path] * read_log_with_gaps(path, parser, AttemptDir.GAP_LINE.encode(), size)
        else:
            parser = read_log(path, new_parser, size)
        records = parser.finish()
        reveal_hidden_nan(records)
        logs.nonfinite.append((path, check_nonfinite(records)))
        logs.step_reached = max(logs.step_reached or 0, parser.step_reached() or 0) or None
        logs.notes += [_unreadable(records.unreadable, path)] if records.unreadable else []
        merged.absorb(records)
        del parser, records  # before the next log is read
    logs.notes[1:] = []  # every node prints the same
    logs.notes += merged.notes
    if merged:
        throughput = next((each for each in new_parser().throughput if each in merged.columns), None)
        logs.parsed[name] = ParsedLog(merged, throughput)
    return logs


def _read_results(
    logs: AttemptLogs,
    sizes: Sizes,
    wanted: Collection[str],
    read: str | None,
    *,
    may_stand_alone: bool,
) -> None:
    """Add the results at the logs' ends. `read` is the format in which the whole logs were read."""
    printed = PrintedResultsParser(wanted, steps_are_read=read == "trainlane")
    unplaced = PrintedResultsParser(wanted, steps_are_read=read == "trainlane")
    parsers = [printed, *(parser_for(name) for name in RESULT_FORMATS if name != read)]
    for path, size in reversed(sizes.items()):  # the first log's values are read last, and so count
        if size is None:
            end = log_file.tail(path, _END_BYTES)[0]
        else:
            end = b"".join(deque(text_of(path, size), _END_BYTES // log_file.BLOCK_BYTES + 1))
        is_placed = size is not None or all(each is None for each in sizes.values())
        for parser in parsers if is_placed else [unplaced]:
            parser.feed(end)
    if names := list(unplaced.finish().facts):
        logs.notes.append(
            f"{', '.join(names[:3])} is left out: a log with no steps cannot show "
            'that it came within max_steps; print it with its "step"'
        )
    for parser in parsers:
        logs.results |= parser.finish().facts
    has_losses = "loss" in logs.main.records.columns
    if printed.records.unreadable and not has_losses:
        logs.notes.append(_unreadable(printed.records.unreadable))
    if printed.losses_without_step > 1 and read in (None, "trainlane"):
        logs.notes.append(
            f'{printed.losses_without_step} JSON lines have a loss and no "step", so are no records'
        )
    if not logs.parsed and printed.records and may_stand_alone:
        logs.parsed["trainlane"] = ParsedLog(printed.records)


def _unreadable(count: int, path: Path | None = None) -> str:
    lines = f"{count} line{'s' if count > 1 else ''}{f' of {path.name}' if path else ''}"
    return (
        f"{lines} looked like a record and could not be read: a line may be cut short or mixed with another, "
        "or not be valid JSON with plain numbers"
    )
