"""The board at one moment: which series are on it, which are overdue, and what changed in its period."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from statistics import median
from typing import NamedTuple, get_args

from trainlane.analysis.board.summary import BoardRow, Change, PipelineSummary, State
from trainlane.analysis.history.level import robust_deviation
from trainlane.analysis.runs.formatting import format_change, format_value, label
from trainlane.core import clock

PERIOD = timedelta(days=7)
WORST_FIRST: tuple[State, ...] = get_args(State)
FAILING = WORST_FIRST[:3]
# A speed has changed when it is this far from its runs before the period, and well outside their noise.
_SMALLEST_CHANGE, _DEVIATIONS, _FEWEST_RUNS, _MOST_RUNS = 0.03, 4, 3, 15


class Board(NamedTuple):
    now: datetime
    since: datetime
    rows: list[BoardRow]
    changes: list[Change]
    """Newest first."""

    @property
    def failing(self) -> list[BoardRow]:
        return [row for row in self.rows if row.state in FAILING]


def make_board(summaries: Sequence[PipelineSummary], now: datetime, period: timedelta = PERIOD) -> Board:
    """Join summaries. Of two that have one pipeline on one cluster, the one with the later run counts."""
    since, chosen = now - period, dict[tuple[str, str], PipelineSummary]()
    every = ((row, summary) for summary in summaries for row in summary.rows)
    for row, summary in sorted(every, key=lambda each: each[0].last_run_at):
        chosen[row.pipeline, row.cluster] = summary
    rows = [
        _at(row, now)
        for summary in summaries
        for row in summary.rows
        if chosen[row.pipeline, row.cluster] is summary
        and (row.is_current or clock.parse(row.last_run_at) >= since)
    ]
    rows.sort(key=lambda row: (row.pipeline, row.accelerator, WORST_FIRST.index(row.state), _slowness(row)))
    changes = [
        change
        for summary in summaries
        for change in summary.changes
        if chosen.get((change.pipeline, change.cluster)) is summary and clock.parse(change.at) >= since
    ]
    changes += [change for row in rows for change in _changes_of(row, since)]
    return Board(now, since, rows, sorted(changes, key=lambda change: clock.parse(change.at), reverse=True))


def _at(row: BoardRow, now: datetime) -> BoardRow:
    if row.state == "failed" or not row.due or now <= clock.parse(row.due[1]):
        return row
    reason = f"no result of the run due at {clock.parse(row.due[0]):%Y-%m-%d %H:%M %Z}"
    return row.model_copy(update={"state": "overdue", "reason": reason})


def _slowness(row: BoardRow) -> tuple[bool, float]:
    return row.speed is None, (row.speed or 0) * (-1 if row.better == "higher" else 1)


def _changes_of(row: BoardRow, since: datetime) -> Iterator[Change]:
    place = {"pipeline": row.pipeline, "accelerator": row.accelerator, "cluster": row.cluster}
    if row.state in ("overdue", "regressed"):
        at = row.due[0] if row.due and row.state == "overdue" else row.last_run_at
        yield Change(at=at, what=f"{row.state}: {row.reason}", tone=row.state, **place)
        return
    values = zip(row.trend_at, row.trend, strict=True)
    before = [value for at, value in values if clock.parse(at) < since][-_MOST_RUNS:]
    if (
        row.speed is None
        or not row.metric
        or len(before) < _FEWEST_RUNS
        or clock.parse(row.last_run_at) < since
    ):
        return
    usual = median(before)
    margin = max(_SMALLEST_CHANGE * abs(usual), _DEVIATIONS * robust_deviation(before, usual))
    if abs(row.speed - usual) > margin:
        old, new = (format_value(value, row.metric) for value in (usual, row.speed))
        what = f"{label(row.metric)} {old} → {new} ({format_change(row.speed, usual)})"
        is_better = (row.speed > usual) == (row.better == "higher")
        yield Change(at=row.last_run_at, what=what, tone="ok" if is_better else "warned", **place)
