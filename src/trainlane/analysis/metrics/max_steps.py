"""Counting a log's steps for `max_steps`, and leaving out those that a job made while it was being ended."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace

from trainlane.analysis.metrics.attempt_logs import AttemptLogs, Cut
from trainlane.analysis.metrics.curve import ParsedLog
from trainlane.analysis.metrics.records import Records


def steps_before(first_steps: Sequence[float]) -> float:
    """Return the step that a log began after, from its first two. A resumed one begins at a high number."""
    first, second = first_steps[:2]
    return -1 if first == 0 else max(first - max(second - first, 1), 0)


def cut_at(logs: AttemptLogs, most_steps: int, made: int, read_before: Callable[[Cut], AttemptLogs]) -> None:
    """Keep what the first steps gave, so that jobs which were ended at one limit can be compared.

    Records with no number, such as one for each epoch, are spread over the steps that the hook saw `made`.
    What is no record, such as an evaluation's result, has only its place in the log, which is read again.
    """
    counts = {name: _kept(log.records, most_steps, made) for name, log in logs.parsed.items()}
    before, keys = logs, logs.main.records.keys
    if logs.format and counts[logs.format] < len(keys):
        before = read_before(Cut(logs.format, keys[counts[logs.format]]))
        logs.results, logs.nonfinite = before.results, before.nonfinite
    for name, log in logs.parsed.items():
        head = log.records.part(0, counts[name]) if counts[name] < len(log.records) else log.records
        head.facts = before.parsed.get(name, ParsedLog()).records.facts
        head.tokens_are_unpadded = log.records.tokens_are_unpadded
        logs.parsed[name] = replace(log, records=head)


def _kept(records: Records, most_steps: int, made: int) -> int:
    steps = [step for step in records.step_numbers() if step is not None]
    if len(steps) == len(records) > 1:
        return max(bisect_right(steps, steps_before(steps) + most_steps), 1)
    unnumbered = 0 if steps else len(records.values("loss"))
    return most_steps // (max(round(made / unnumbered), 1) if unnumbered else 1)
