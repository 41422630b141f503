"""The tables of a job's rankings."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

from trainlane.analysis.report.tables import Cell, Table
from trainlane.analysis.runs.formatting import better, counted, format_money, format_value, heading
from trainlane.analysis.runs.ranking import COST, ENERGY, having
from trainlane.analysis.runs.rows import (
    Row,
    best_first,
    by_accelerator,
    count_tokens_alike,
    format_params,
    scale,
    telling_params,
)
from trainlane.core.records.results import Ranking, RankingRow

TOO_CLOSE, NOT_VERIFIED = "too close to call", "loss not verified"
_EXTRAS = ("tflops_per_device", "mfu", "measured_peak_share")


class RankingTable(NamedTuple):
    title: str
    table: Table


def ranking_table(ranking: Ranking, rows: Sequence[Row]) -> RankingTable:
    """Return a ranking with each chip's settings. `rows` are those of its job."""
    metric, params, is_speed = ranking.metric, telling_params(rows), ranking.metric not in (COST, ENERGY)
    by_point = {row.points[0]: row for row in rows}
    chips = by_accelerator(best_first(having(rows, metric), metric))
    top, widest = ranking.rows[0], max(each.value for each in ranking.rows)
    extras = [name for name in _EXTRAS if is_speed and name != metric and having(rows, name)]

    def shown(value: float) -> str:
        return format_money(value) if metric == COST else format_value(value, metric)

    def line(each: RankingRow) -> list[Cell]:
        row = by_point[each.point]
        interval = "" if each.low is None else f"({shown(each.low)} to {shown(each.high or 0)})"
        return [
            Cell(each.accelerator),
            Cell(shown(each.value), True, interval, bar=each.value / widest, point=each.point),
            Cell(f"{_ratio(each.value, top.value, metric):.0%}" if each.rank else "-", numeric=True),
            _rank(each, ranking),
            Cell(f"{scale(row)} {format_params(row.ran_at, params)}".strip()),
            *(Cell(format_value(row.comparable.get(name), name), numeric=True) for name in extras),
            *[_ratio_on_equal_settings(chips[each.accelerator], chips[top.accelerator], metric)] * is_speed,
        ]

    lines = [line(each) for each in ranking.rows]
    if is_speed:
        title, header = "By speed", [heading(metric), "Of the best"]
        title += "" if count_tokens_alike(rows) else " (not by tokens: only some chips count padding)"
    elif metric == COST:
        title, header = "By cost", [f"{ranking.currency or 'Cost'} per million tokens", "Of the best"]
    else:
        title, header = "By energy", ["Tokens per joule", "Of the best"]
    header = ["Accelerator", *header, "Rank", "Reached at", *map(heading, extras)]
    header += ["On equal settings"] * is_speed
    absent = {COST: "no price, or no tokens/s", ENERGY: "no power, or no tokens/s"}.get(
        metric, "not measured"
    )
    for chip in dict.fromkeys(row.accelerator for row in rows if row.comparable):
        if chip not in chips:
            cells = [Cell(chip), Cell("-", True), Cell("-", True), Cell(absent, tone="unknown")]
            lines.append(cells + [Cell("-")] * (len(header) - len(cells)))
    return RankingTable(title, Table(header, lines))


def remarks_on(each: RankingRow, ranking: Ranking) -> list[str]:
    """Return what must be said wherever a chip's rank shows."""
    is_shared = sum(other.rank == each.rank for other in ranking.rows) > 1
    return [TOO_CLOSE] * is_shared + [NOT_VERIFIED] * (each.parity in ("unknown", "pending"))


def _rank(each: RankingRow, ranking: Ranking) -> Cell:
    if each.rank is None:
        return Cell(f"not ranked: {each.unranked}", tone="warned")
    remarks = remarks_on(each, ranking)
    note = f"({', '.join(remarks)})" if remarks else ""
    return Cell(str(each.rank), note=note, tone="warned" if NOT_VERIFIED in remarks else "")


def _ratio(value: float, best: float, metric: str) -> float:
    """Return a value as a share of the best, so that less is worse: a time or a cost is inverted."""
    return best / value if better(metric) == "lower" else value / best


def _ratio_on_equal_settings(group: list[Row], leaders: list[Row], metric: str) -> Cell:
    """Return the mean speed ratio to the fastest accelerator, over the params that both ran.

    Rows are paired by number of devices or, where nodes differ in size, by number of nodes.
    """
    for size in ("total_devices", "nodes"):
        ours, theirs = (
            {(getattr(row, size), *sorted(row.ran_at.items())): row for row in rows[::-1] if not row.unranked}
            for rows in (group, leaders)
        )
        ratios = [
            _ratio(row.comparable[metric], theirs[key].comparable[metric], metric)
            for key, row in ours.items()
            if key in theirs
        ]
        if ratios:
            note = "" if group is leaders else f"({counted(len(ratios), 'pair')})"
            return Cell(f"{geometric_mean(ratios):.0%}", numeric=True, note=note)
    return Cell("-", numeric=True)
