"""The tables that the terminal, Markdown and HTML share. Cells hold plain text; each form escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from trainlane.analysis.report.headlines import trend_verdict
from trainlane.analysis.runs.formatting import (
    SPEED_LIKE,
    finite,
    format_change,
    format_money,
    format_value,
    heading,
    label,
    one_line,
)
from trainlane.analysis.runs.parity import format_error
from trainlane.analysis.runs.rows import (
    Row,
    RowLabeler,
    common_speed,
    format_params,
    metric_columns,
    scale,
    varying_params,
)
from trainlane.core.records.results import SeriesKey, Trend


@dataclass(frozen=True)
class Cell:
    text: str
    numeric: bool = False
    note: str = ""
    tone: str = ""
    """A status or a verdict, for its colour."""
    bar: float | None = None
    """A share of the column's largest value."""
    point: str = ""
    """Whose colour the bar has or, in a cell with no bar, a mark before the text."""

    def __str__(self) -> str:
        return f"{self.text} {self.note}" if self.note else self.text


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Cell]]

    @property
    def numeric(self) -> list[bool]:
        return [any(row[column].numeric for row in self.rows) for column in range(len(self.header))]

    def plain(self) -> tuple[list[str], list[list[str]]]:
        return self.header, [[str(cell) for cell in row] for row in self.rows]


def identities(items: Sequence[SeriesKey], *, job: bool) -> Table:
    """Return the columns that identify each item: job, accelerator, scale and varying params."""
    params = varying_params(items)
    header = [*(["Job"] if job else []), "Accelerator", "Nodes×devices", *map(one_line, params)]
    rows = [
        [
            *([Cell(item.job)] if job else []),
            Cell(item.accelerator),
            Cell(scale(item) if item.nodes else "-"),
            *(Cell(one_line(item.ran_at.get(name, "-"), 40)) for name in params),
        ]
        for item in items
    ]
    return Table(header, rows)


def points_table(rows: Sequence[Row], *, job: bool) -> Table:
    names = identities(rows, job=job)
    metrics, speed = metric_columns(rows), common_speed(rows) or ""
    speed = speed if speed in metrics else speed.removesuffix("_per_device")
    largest = max(row.comparable.get(speed, 0) for row in rows) if len(rows) > 1 else 0

    def cell(row: Row, name: str) -> Cell:
        # The other speeds follow from the first, and would only repeat its spread.
        spread = row.spread(name) if name == speed or name not in SPEED_LIKE else None
        has_bar = name == speed and largest > 0 and name in row.comparable
        return Cell(
            format_value(row.values.get(name), name),
            numeric=True,
            note="" if spread is None else f"±{spread:.1%}",
            tone="partial" if name in row.values and name not in row.comparable else "",
            bar=max(0, row.comparable[name]) / largest if has_bar else None,
            point=row.points[0] if has_bar else "",
        )

    for row, cells in zip(rows, names.rows, strict=True) if len(rows) > 1 else ():
        cells[0] = replace(cells[0], point=row.points[0])
    tuned = any(row.tuned for row in rows)
    judged = any(row.representative[1].parity for row in rows)
    priced = "cost" not in metrics and any({"cost", "device_hours"} <= row.values.keys() for row in rows)
    lines = [
        [
            *cells,
            *([Cell(format_params(row.tuned, row.tuned) or "-")] if tuned else []),
            _status(row),
            *([_parity(row)] if judged else []),
            *(cell(row, name) for name in metrics),
            *([_cost(row)] if priced else []),
        ]
        for row, cells in zip(rows, names.rows, strict=True)
    ]
    header = [
        *names.header,
        *["Tuned to"] * tuned,
        "Status",
        *(["Parity"] if judged else []),
        *map(heading, metrics),
    ]
    return Table([*header, *(["Cost"] if priced else [])], lines)


def parity_table(rows: Sequence[Row]) -> Table | None:
    """Return the parity of each row that was compared with a baseline, the largest error first."""
    name = RowLabeler(rows)
    names = {point: name(row) for row in rows for point in row.points}
    judged = [(row, parity) for row in rows if (parity := row.representative[1].parity)]
    lines = [
        [
            Cell(name(row), point=row.points[0]),
            Cell(names.get(parity.baseline or "", parity.baseline or "-")),
            Cell(parity.verdict, tone=parity.verdict, note=one_line(parity.reason or "", 120)),
            Cell(format_error(parity.mean_error), numeric=True),
            Cell(format_error(parity.end_error), numeric=True),
            Cell(format_error(parity.max_error), numeric=True),
            Cell("-" if parity.first_step_over is None else f"{parity.first_step_over:,}", numeric=True),
            Cell(f"{parity.steps:,}", numeric=True),
        ]
        for row, parity in sorted(judged, key=lambda each: -(each[1].mean_error or 0))
    ]
    header = [
        "Point",
        "Baseline",
        "Verdict",
        "Mean error",
        "At the end",
        "Largest",
        "First step over",
        "Steps",
    ]
    return Table(header, lines) if lines else None


def trends_table(trends: Sequence[Trend], *, ids: bool = False) -> Table:
    names = identities(trends, job=ids or len({trend.job for trend in trends}) > 1)
    several = len({trend.cluster for trend in trends}) > 1
    lines = [
        [
            *([Cell(trend.series)] if ids else []),
            *([Cell(trend.cluster or "-")] if several else []),
            *cells,
            Cell((trend.failed_at or trend.last_at or "-")[:10]),
            Cell(label(trend.metric)),
            Cell(format_value(trend.latest, trend.metric), numeric=True),
            Cell(format_value(trend.median, trend.metric), numeric=True),
            Cell(format_change(trend.latest, trend.median), numeric=True),
            Cell(format_value(trend.limit, trend.metric), numeric=True),
            Cell(trend_verdict(trend), tone=trend.verdict),
        ]
        for trend, cells in zip(trends, names.rows, strict=True)
    ]
    metrics = ["Last run", "Metric", "Latest", "Median", "Change", "Limit", "Verdict"]
    return Table([*["Series"] * ids, *["Cluster"] * several, *names.header, *metrics], lines)


def _parity(row: Row) -> Cell:
    parity = row.representative[1].parity
    if parity is None:
        return Cell("-")
    note = "" if parity.verdict in ("unknown", "pending") else f"({format_error(parity.deciding_error)})"
    return Cell(parity.verdict, tone=parity.verdict, note=note)


def _cost(row: Row) -> Cell:
    """Return what all of a row's repeats cost, the failed ones too: their devices were paid for."""
    costs = [cost for result in row.results if (cost := finite(result.metrics.get("cost"))) is not None]
    return Cell(format_money(sum(costs) if costs else None), numeric=True, note=row.currency or "")


def _status(row: Row) -> Cell:
    causes = dict.fromkeys(
        result.cause for result in row.results if result.cause and result.status == "failed"
    )
    attempts = max(result.attempts for result in row.results)
    notes = [*causes, *([f"{attempts} attempts"] if attempts > 1 else [])]
    if len(row.results) > 1 and row.status == "succeeded":
        notes.insert(0, f"×{len(row.results)}")
    kinds = dict.fromkeys(finding.kind for result in row.results for finding in result.findings)
    if warned := row.status == "succeeded" and bool(kinds):
        notes += kinds
    return Cell(
        row.state, tone="warned" if warned else row.status, note=f"({', '.join(notes)})" if notes else ""
    )
