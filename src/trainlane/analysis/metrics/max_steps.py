"""Counting a log's steps for `max_steps`, and leaving out those that a job made while it was being ended."""

import sys
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from trainlane.analysis.metrics.attempt_logs import AttemptLogs, parser_of, read_attempt
from trainlane.analysis.metrics.parser import LogParser
from trainlane.analysis.metrics.records import Records
from trainlane.analysis.metrics.rules import Rules
from trainlane.analysis.metrics.scan import text_of


class _Limit(NamedTuple):
    kept: int
    """How many records lie within it."""
    last_step: float | None
    """If they are numbered."""
    next_key: int | None
    """Of the record after them, if there is one."""


def steps_before(first_steps: Sequence[float]) -> float:
    """Return the step that a log began after, from its first two. A resumed one begins at a high number."""
    first, second = first_steps[:2]
    return -1 if first == 0 else max(first - max(second - first, 1), 0)


def read_first_steps(
    paths: Sequence[Path], rules: Rules, wanted: Collection[str], most_steps: int, made: int
) -> AttemptLogs:
    """Read logs as they stood before the step after the limit, so that jobs ended there can be compared.

    Dropping records would not do: an evaluation's result has only its place in the log.
    """
    read = partial(read_attempt, paths, rules.format, rules.patterns, wanted)
    logs = read()
    limits = {name: _limit(log.records, most_steps, made) for name, log in logs.parsed.items()}
    if logs.format and (
        (limit := limits[logs.format]).next_key is not None or _is_past(logs.step_reached, limit)
    ):
        new_parser = partial(parser_of, logs.format, rules.patterns)
        # Unless the last step has a record, a later record's NaN may have begun within the limit.
        is_open = limit.last_step is not None and limit.last_step not in logs.main.records.step_numbers()
        nonfinite = logs.nonfinite if is_open else []
        del logs  # before they are read again
        logs = replace(read(partial(_size_within, limit, new_parser)), went_on=True)
        logs.nonfinite += nonfinite
        if not limit.kept:
            logs.notes.append(f"the log shows none of the first {most_steps} steps: print them more often")
    for name, log in logs.parsed.items():  # of a node that shows neither that step nor that record
        if name in limits and limits[name].kept < len(log.records):
            head = log.records.part(0, limits[name].kept)
            head.facts, head.tokens_are_unpadded = log.records.facts, log.records.tokens_are_unpadded
            logs.parsed[name] = replace(log, records=head)
    return logs


def _limit(records: Records, most_steps: int, made: int) -> _Limit:
    """Records with no number, such as an epoch's, are spread over the steps that the hook saw `made`."""
    steps, last_step = [step for step in records.step_numbers() if step is not None], None
    unnumbered = 0 if steps else len(records.values("loss"))
    count = most_steps // (max(round(made / unnumbered), 1) if unnumbered else 1)
    if len(steps) == len(records) > 1:
        count = bisect_right(steps, last_step := steps_before(steps) + most_steps)
    return _Limit(count, last_step, records.keys[count] if count < len(records) else None)


def _is_past(step: int | None, limit: _Limit) -> bool:
    return step is not None and limit.last_step is not None and step > limit.last_step


def _size_within(limit: _Limit, new_parser: Callable[[], LogParser], path: Path) -> int | None:
    """Return how much of a log's text comes before the line that passes the limit. With no steps, None."""
    if (start := _bytes_within(limit, whole := new_parser(), text_of(path))) is None:
        return sys.maxsize if whole.current().columns else None
    parser, fed = new_parser(), 0
    for block in text_of(path):
        if (fed := fed + len(block)) > start:
            return start + (_bytes_within(limit, parser, block.splitlines(keepends=True)) or 0)
        parser.feed(block)
    return None


def _bytes_within(limit: _Limit, parser: LogParser, pieces: Iterable[bytes]) -> int | None:
    """Records with no loss, as of a bar for the data, may pass the limit and then give way to others."""
    within, fed, has_next, is_past = 0, 0, False, False
    for piece in pieces:
        earlier, known = parser.current(), len(parser.current())
        parser.feed(piece)
        records, fed = parser.current(), fed + len(piece)
        is_same = records is earlier
        has_next = (has_next and is_same) or limit.next_key in records.keys[known * is_same :]
        is_past = has_next or (len(records) >= limit.kept and _is_past(parser.step_reached(), limit))
        if not is_past:
            within = fed
        elif "loss" in records.columns:
            break
    return within if is_past else None
