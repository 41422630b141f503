"""What each tuned job ran with, and the table of its trials."""

from collections.abc import Sequence
from typing import NamedTuple

from trainlane.analysis.report.tables import Cell, Table
from trainlane.analysis.runs.formatting import format_value, one_line
from trainlane.analysis.runs.rows import Row, RowLabeler, format_params
from trainlane.analysis.runs.tuned import describe_basis, describe_gain
from trainlane.core.records.results import Tuning

_MOST_SEARCHES = 24
_TONES = {"measured": "", "does-not-fit": "skipped", "skipped": "skipped", "failed": "warned"}


class TunedJob(NamedTuple):
    sentence: str
    basis: str | None
    trials: Table


def tuned_jobs(rows: Sequence[Row]) -> list[TunedJob]:
    name = RowLabeler(rows)
    tuned = [(row, tuning) for row in rows if (tuning := row.representative[1].tuning)]
    return [
        TunedJob(_sentence(name(row), row, tuning), describe_basis(tuning), _table(tuning, row.points[0]))
        for row, tuning in tuned[:_MOST_SEARCHES]
    ]


def _sentence(name: str, row: Row, tuning: Tuning) -> str:
    if not row.tuned:
        return f"{name} got no values from its trials"
    return f"{name} ran with {format_params(row.tuned, row.tuned)}: {describe_gain(tuning)}"


def _table(tuning: Tuning, point: str) -> Table:
    names = list(tuning.trials[0].params if tuning.trials else tuning.best)
    fastest = max((trial.speed or 0 for trial in tuning.trials), default=0)
    lines = [
        [
            *(Cell(one_line(trial.params[name], 40)) for name in names),
            Cell(
                format_value(trial.speed, "speed"),
                True,
                bar=trial.speed and trial.speed / fastest,
                point=point * bool(trial.speed),
            ),
            Cell("chosen", tone="succeeded")
            if trial.speed and trial.params == tuning.best
            else Cell(trial.outcome, note=one_line(trial.reason or "", 120), tone=_TONES[trial.outcome]),
        ]
        for trial in tuning.trials
    ]
    return Table([*names, (tuning.unit or "speed").capitalize(), "Outcome"], lines)
