"""The board at one moment: which series are on it, which are overdue, and what changed in its period."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from trainlane.analysis.board.summary import BoardRow, Event, PipelineSummary
from trainlane.analysis.history.health import WORST_FIRST
from trainlane.analysis.history.regression import MIN_RUNS, MOST_RUNS, usual_level
from trainlane.analysis.runs.formatting import format_change, format_value, label
from trainlane.core import clock

PERIOD = timedelta(days=7)


class Board(NamedTuple):
    now: datetime
    since: datetime
    rows: list[BoardRow]
    events: list[Event]
    """Newest first."""
    unreadable: list[str]

    @property
    def failing(self) -> list[BoardRow]:
        return [row for row in self.rows if row.needs_attention]


def make_board(summaries: Sequence[PipelineSummary], now: datetime, period: timedelta = PERIOD) -> Board:
    """Join summaries. Of two that have one pipeline on one cluster, the one with the later run counts."""
    since, chosen = now - period, dict[tuple[str, str], PipelineSummary]()
    every = ((row, summary) for summary in summaries for row in summary.rows)
    for row, summary in sorted(every, key=lambda each: each[0].last_run_at):
        chosen[row.pipeline, row.cluster] = summary
    rows = [
        row.at(now)
        for summary in summaries
        for row in summary.rows
        if chosen[row.pipeline, row.cluster] is summary
        and (row.is_current or clock.parse(row.last_run_at) >= since)
    ]
    rows.sort(key=lambda row: (row.pipeline, row.accelerator, rank(row), _slowness(row)))
    events = [
        event
        for summary in summaries
        for event in summary.events
        if chosen.get((event.pipeline, event.cluster)) is summary and clock.parse(event.at) >= since
    ]
    events += [event for row in rows for event in _events_of(row, since)]
    events.sort(key=lambda event: clock.parse(event.at), reverse=True)
    return Board(now, since, rows, events, [line for summary in summaries for line in summary.unreadable])


def rank(row: BoardRow) -> tuple[bool, int]:
    """Order rows: the current series first, and of those the worst."""
    return not row.is_current, WORST_FIRST.index(row.state)


def _slowness(row: BoardRow) -> tuple[bool, float]:
    return row.speed is None, (row.speed or 0) * (-1 if row.better == "higher" else 1)


def _events_of(row: BoardRow, since: datetime) -> Iterator[Event]:
    """Yield the row's alert, or else a change of speed during the period that is past history's limit."""
    place = {"pipeline": row.pipeline, "accelerator": row.accelerator, "cluster": row.cluster}
    if row.state in ("overdue", "regressed"):
        at = row.next_run.due.isoformat() if row.next_run and row.state == "overdue" else row.last_run_at
        yield Event(at=at, what=f"{row.state}: {row.reason}", tone=row.state, **place)
        return
    before = [value for at, value in zip(row.trend_at, row.trend, strict=True) if clock.parse(at) < since]
    if row.speed is None or not row.metric or not MIN_RUNS <= len(before) < len(row.trend):
        return
    for sign in (1, -1):
        if (level := usual_level(before[-MOST_RUNS:], sign)).is_passed_by(row.speed, sign):
            old, new = (format_value(value, row.metric) for value in (level.median, row.speed))
            what = f"{label(row.metric)} {old} → {new} ({format_change(row.speed, level.median)})"
            is_worse = (sign == 1) == (row.better == "higher")
            yield Event(at=row.last_run_at, what=what, tone="warned" if is_worse else "ok", **place)
