"""What an explained run has found, as the report's section "Why" and `trainlane explain` say it."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainlane.analysis.explain.rank_files import UNWATCHED
from trainlane.analysis.explain.speed import NOT_TRACED
from trainlane.analysis.report.svg import Chart
from trainlane.analysis.report.tables import Table
from trainlane.analysis.report.why_numbers import (
    layers_chart,
    layers_table,
    nonfinite_sentence,
    numbers_sentence,
    setup_sentence,
)
from trainlane.analysis.report.why_slower import Gap, gap_of, speed_sentence, speed_table
from trainlane.analysis.runs.rows import RowLabeler, rows_of
from trainlane.core.records.explanation import Explanation
from trainlane.core.records.results import JobResult, RunResult


@dataclass(frozen=True)
class Why:
    title: str
    sentences: list[str]
    """Names of operators and modules are in backquotes."""
    tables: list[tuple[str, Table]]
    gap: Gap | None = None
    """In HTML, it takes the place of the first table."""
    chart: Chart | None = None


def whys(result: RunResult) -> list[Why]:
    """Return what is known of each row. A baseline shows only in the sentences of the others."""
    rows = [row for row in rows_of(result) if any(job.explanation for job in row.results)]
    label_of = RowLabeler([row for row in rows if row.values])
    names = {(point, row.job): label_of(row) for row in rows for point in row.points}
    found = [(row, *row.representative) for row in rows]
    baselines = {(job.explanation.baseline, row.job) for row, _, job in found if job.explanation}
    sections = []
    for row, point, job in found:
        if explanation := job.explanation:
            # In a report of several runs, a point's id is after its run's name.
            own = f"{point.rpartition('/')[0]}/{explanation.baseline}"
            baseline = names.get((own, row.job)) or names.get((explanation.baseline or "", row.job))
            is_baseline = bool(baselines & {(point, row.job), (point.rpartition("/")[2], row.job)})
            why = _why(
                label_of(row),
                baseline or explanation.baseline,
                job,
                explanation,
                is_baseline,
                result.explain_steps or 0,
            )
            sections += [why] if why.sentences else []
    return sections


def _why(
    name: str, baseline: str | None, job: JobResult, explanation: Explanation, is_baseline: bool, steps: int
) -> Why:
    sentences: list[str] = []
    tables: list[tuple[str, Table]] = []
    speed = explanation.speed if baseline or not is_baseline else None
    if speed:
        sentences.append(speed_sentence(speed, name, baseline))
        tables.append(speed_table(speed))
    elif not explanation.speed:
        sentences += _noted(name, job.notes, NOT_TRACED)
    numbers, chart = explanation.numbers, layers_chart(explanation.numbers)
    if explanation.first_nonfinite:
        sentences.append(nonfinite_sentence(explanation.first_nonfinite, name, steps))
    sentences += _noted(name, job.notes, UNWATCHED)
    is_beside_the_point = numbers.verdict == "same" and explanation.first_nonfinite
    if baseline and (numbers.layers or "loss" in job.metrics) and not is_beside_the_point:
        sentences.append(numbers_sentence(numbers, name, baseline))
    if explanation.setup:
        sentences.append(setup_sentence(explanation.setup))
    if chart:
        tables.append(layers_table(numbers))
    title = f"{name} against {baseline}" if baseline else name
    return Why(title, sentences, tables, gap_of(speed) if speed else None, chart)


def _noted(name: str, notes: Sequence[str], start: str) -> list[str]:
    return [f"Of {name}, {note}." for note in notes if note.startswith(start)]
