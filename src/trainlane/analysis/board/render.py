"""The board as HTML, Markdown, CSV or JSON."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from trainlane.analysis.board.board import Board, rank
from trainlane.analysis.board.summary import BoardRow, Event
from trainlane.analysis.csv_text import csv_text
from trainlane.analysis.history.health import FAILING, WORST_FIRST
from trainlane.analysis.report.markup import from_template
from trainlane.analysis.runs.formatting import counted, format_money, format_value, label_with_unit
from trainlane.analysis.runs.parity import format_error
from trainlane.analysis.runs.rows import RowLabeler
from trainlane.core.atomic import to_json

_INNER_FIELDS = {"is_current", "next_run"}
_FIRST_COLUMNS = ("pipeline", "accelerator", "cluster", "state", "reason", "last_run_at", "run")
_SPARK_WIDTH, _SPARK_HEIGHT = 84, 24
# A trend is drawn on a scale of at least this share of its values, so that noise looks flat.
_SMALLEST_SPAN = 0.15


class Card(NamedTuple):
    """A row in words."""

    row: BoardRow
    name: str
    """What tells it from the other rows of its cell."""
    speed: str
    unit: str
    facts: list[str]
    spark: list[tuple[float, float]]


def render(board: Board, form: str) -> str:
    return FORMS[form](board)


def _page(board: Board) -> dict[str, Any]:
    cells: dict[str, dict[str, list[BoardRow]]] = {}
    for row in board.rows:
        cells.setdefault(row.pipeline, {}).setdefault(row.accelerator, []).append(row)
    states = Counter(row.state for row in board.rows)
    worst = {name: min(rank(rows[0]) for rows in line.values()) for name, line in cells.items()}
    return {
        "board": board,
        "headline": _headline(board),
        "tone": "failed"
        if board.failing or board.unreadable
        else "warned"
        if states["warned"]
        else "succeeded",
        "states": [(state, states[state]) for state in WORST_FIRST if states[state]],
        "clusters": sorted({row.cluster for row in board.rows}),
        "accelerators": sorted({row.accelerator for row in board.rows}),
        "lines": {
            name: {chip: [_card(row, rows) for row in rows] for chip, rows in cells[name].items()}
            for name in sorted(cells, key=worst.__getitem__)
        },
        "changes": _grouped(board.events),
    }


def _headline(board: Board) -> str:
    failing, total = len(board.failing), counted(len(board.rows), "series")
    if failing:
        return f"{failing:,} of {total} need{'s' * (failing == 1)} attention"
    if board.unreadable:
        return f"{counted(len(board.unreadable), 'history file')} cannot be read"
    is_clean = not any(row.state in FAILING for row in board.rows)
    return (
        f"Nothing has failed or regressed in {total}" if is_clean else f"Nothing needs attention in {total}"
    )


def _card(row: BoardRow, cell: Sequence[BoardRow]) -> Card:
    error = "" if row.parity_error is None else f" ({format_error(row.parity_error)})"
    price = format_money(row.cost_per_million_tokens, row.currency)
    facts = [
        f"{'loss' if row.parity in ('matches', 'differs') else 'parity'} {row.parity}{error}"
        if row.parity
        else "",
        "" if row.is_current else "replaced by later runs",
        f"{price} per M tokens" if row.cost_per_million_tokens is not None else "",
        f"{format_value(row.tokens_per_joule)} tokens/J" if row.tokens_per_joule is not None else "",
    ]
    has_speed = row.speed is not None and row.metric
    return Card(
        row,
        RowLabeler(cell, with_scale=True)(row),
        format_value(row.speed, row.metric or "") if has_speed else "",
        label_with_unit(row.metric or "") if has_speed else "",
        list(filter(None, facts)),
        _spark(row.trend),
    )


def _spark(values: Sequence[float]) -> list[tuple[float, float]]:
    if len(values) < 2:
        return []
    middle = (max(values) + min(values)) / 2
    span = max(max(values) - min(values), _SMALLEST_SPAN * abs(middle)) or 1
    return [
        (
            round(3 + index * (_SPARK_WIDTH - 6) / (len(values) - 1), 1),
            round(_SPARK_HEIGHT / 2 - (value - middle) / span * (_SPARK_HEIGHT - 6), 1),
        )
        for index, value in enumerate(values)
    ]


def _grouped(events: Sequence[Event]) -> list[tuple[Event, str, str, int]]:
    """Return each kind of event of a pipeline once, worst first: its latest, where, and on how many days."""
    groups: dict[tuple[str, str], list[Event]] = {}
    for event in events:
        groups.setdefault((event.pipeline, event.what), []).append(event)
    lines = [
        (
            group[0],
            ", ".join(sorted({each.accelerator for each in group})),
            ", ".join(sorted({each.cluster for each in group})),
            len({each.at[:10] for each in group}),
        )
        for group in groups.values()
    ]
    return sorted(lines, key=lambda line: [*WORST_FIRST, "info"].index(line[0].tone))


def _csv(board: Board) -> str:
    hidden = (*_INNER_FIELDS, "trend_at")
    names = [name for name in dict.fromkeys([*_FIRST_COLUMNS, *BoardRow.model_fields]) if name not in hidden]
    lines = (
        row.model_dump()
        | {
            "params": " ".join(f"{name}={value}" for name, value in row.params.items()),
            "trend": " ".join(f"{value:g}" for value in row.trend),
        }
        for row in board.rows
    )
    return csv_text(names, lines)


def _json(board: Board) -> str:
    document = {
        "made_at": board.now.isoformat(),
        "since": board.since.isoformat(),
        "rows": [row.model_dump(exclude=_INNER_FIELDS) for row in board.rows],
        "changes": [event.model_dump() for event in board.events],
        "unreadable": board.unreadable,
    }
    return to_json(document) + "\n"


FORMS: dict[str, Callable[[Board], str]] = {
    "html": lambda board: from_template("board.html.j2", _page(board)),
    "md": lambda board: from_template("board.md.j2", _page(board)),
    "csv": _csv,
    "json": _json,
}
