"""Counting a log's steps for `max_steps`, and leaving out those that a job made while it was being ended."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace

from trainlane.analysis.metrics.attempt_logs import AttemptLogs


def steps_before(first_steps: Sequence[float]) -> float:
    """Return the step that a log began after, from its first two. A resumed one begins at a high number."""
    first, second = first_steps[:2]
    return -1 if first == 0 else max(first - max(second - first, 1), 0)


def cut_at(logs: AttemptLogs, most_steps: int, made: int) -> None:
    """Keep the records of the first steps, so that jobs which were ended at one limit can be compared.

    Records with no number, such as one for each epoch, are spread over the steps that the hook saw `made`.
    """
    for name, log in logs.parsed.items():
        steps = [step for step in log.records.step_numbers() if step is not None]
        unnumbered = 0 if steps else len(log.records.values("loss"))
        count = most_steps // (max(round(made / unnumbered), 1) if unnumbered else 1)
        if len(steps) == len(log.records) > 1:
            count = max(bisect_right(steps, steps_before(steps) + most_steps), 1)
        head = log.records.part(0, count)
        head.facts, head.tokens_are_unpadded = log.records.facts, log.records.tokens_are_unpadded
        logs.parsed[name] = replace(log, records=head)
