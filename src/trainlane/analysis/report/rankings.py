"""Ranking one job's accelerators by what a token costs, in money and in energy."""

from collections.abc import Sequence
from typing import NamedTuple

from trainlane.analysis.report.tables import Cell, Table
from trainlane.analysis.runs.formatting import better, format_money, format_value
from trainlane.analysis.runs.rows import Row, format_params, scale, varying_params

_COST, _ENERGY = "cost_per_million_tokens", "tokens_per_joule"


class Ranking(NamedTuple):
    title: str
    table: Table


def rankings(rows: Sequence[Row]) -> list[Ranking]:
    """Return a ranking by cost for each currency, and one by energy. Each needs a figure and two chips."""
    rows = [row for row in rows if row.comparable]
    if len({row.accelerator for row in rows}) < 2:
        return []
    priced = [row for row in rows if _COST in row.comparable]
    found = [
        _ranking(
            [row for row in rows if row.currency == currency or row not in priced],
            _COST,
            "By cost",
            f"{currency or 'Cost'} per million tokens",
            "no price, or no tokens/s",
        )
        for currency in dict.fromkeys(row.currency for row in priced)
    ]
    if any(_ENERGY in row.comparable for row in rows):
        found.append(_ranking(rows, _ENERGY, "By energy", "Tokens per joule", "no power, or no tokens/s"))
    return found


def _ranking(rows: Sequence[Row], metric: str, title: str, heading: str, why_absent: str) -> Ranking:
    sign = 1 if better(metric) == "lower" else -1
    having = [row for row in rows if metric in row.comparable]
    best: dict[str, Row] = {}
    for row in sorted(having, key=lambda row: (bool(row.unranked), sign * row.comparable[metric])):
        best.setdefault(row.accelerator, row)
    values = [row.comparable[metric] for row in best.values()]
    params = varying_params(rows)
    lines = [
        [
            Cell(row.accelerator),
            Cell(
                format_money(value) if metric == _COST else format_value(value, metric),
                numeric=True,
                bar=value / max(values) if value > 0 else 0,
                point=row.points[0],
            ),
            Cell(f"not ranked: {row.unranked}", numeric=True, tone="warned")
            if row.unranked
            else Cell(f"{value / values[0]:.0%}" if values[0] > 0 else "-", numeric=True),
            Cell(f"{scale(row)} {format_params(row.params, params)}".strip()),
        ]
        for row, value in zip(best.values(), values, strict=True)
    ]
    lines += [
        [
            Cell(accelerator),
            Cell("-", numeric=True),
            Cell(why_absent, numeric=True, tone="unknown"),
            Cell("-"),
        ]
        for accelerator in dict.fromkeys(row.accelerator for row in rows)
        if accelerator not in best
    ]
    return Ranking(title, Table(["Accelerator", heading, "Of the best", "Reached at"], lines))
