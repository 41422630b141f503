"""All that a report says, for the HTML and Markdown templates to lay out."""

from collections.abc import Iterable
from dataclasses import dataclass

from trainlane.analysis.report import charts, scaling
from trainlane.analysis.report.activity import is_eventful
from trainlane.analysis.report.answer import Answer, answer_of
from trainlane.analysis.report.charts import NamedCurve
from trainlane.analysis.report.curves import rows_to_draw
from trainlane.analysis.report.explain_hint import explain_hint
from trainlane.analysis.report.headlines import (
    FailureGroup,
    FindingGroup,
    failure_groups,
    finding_groups,
    flagged_trends,
    skips,
    status_line,
    tone,
    trend_verdict,
    warnings,
)
from trainlane.analysis.report.own_pages import OwnPage, own_pages
from trainlane.analysis.report.palette import HUES, Palette
from trainlane.analysis.report.rankings import NOT_VERIFIED, TOO_CLOSE, RankingTable, ranking_table
from trainlane.analysis.report.svg import Chart
from trainlane.analysis.report.tables import Table, parity_table, points_table, trends_table
from trainlane.analysis.report.timeline import JobTime, job_time
from trainlane.analysis.report.trials import TunedJob, tuned_jobs
from trainlane.analysis.report.why import Why, whys
from trainlane.analysis.runs.environment import describe_environment
from trainlane.analysis.runs.formatting import (
    counted,
    finite,
    format_change,
    format_money,
    format_value,
    label,
    label_with_unit,
)
from trainlane.analysis.runs.ranking import COST, ENERGY, rankings_of
from trainlane.analysis.runs.rows import (
    Row,
    RowLabeler,
    by_job,
    common_speed,
    fastest_first,
    metric_columns,
    rows_of,
    telling_params,
)
from trainlane.core import clock
from trainlane.core.records.results import Activity, Ranking, RunResult, Trend

ROWS_IN_PLAN_ORDER = 24
MAX_TREND_CHARTS = 6
MAX_TILES = 6


@dataclass(frozen=True)
class JobSection:
    name: str
    points: Table
    ranked: bool
    tiles: list[tuple[str, str]]
    fastest: str | None
    rankings: list[RankingTable]
    tuned: list[TunedJob]
    scaling: Table | None
    scaling_chart: Chart | None
    scaling_legend: list[tuple[str, str]]
    curves: list[Chart]
    legend: list[tuple[str, str]]
    parity: Table | None
    times: list[JobTime]
    notes: list[str]
    partial: bool
    repeated: bool


@dataclass(frozen=True)
class TrendFigure:
    chart: Chart
    trend: Trend
    metric: str
    judgement: str


@dataclass(frozen=True)
class Page:
    result: RunResult
    answer: Answer
    status_line: str
    tone: str
    when: str
    findings: list[FindingGroup]
    flagged: list[str]
    """A sentence for each regressed or suspect series."""
    remarks: list[str]
    problems: list[FailureGroup]
    whys: list[Why]
    own_pages: list[OwnPage]
    jobs: list[JobSection]
    colours: dict[str, str]
    trends: Table | None
    trend_figures: list[TrendFigure]
    facts: dict[str, list[str]]


def page(result: RunResult) -> Page:
    rows = rows_of(result)
    # Jobs with metrics come before those with none, such as data preparation.
    jobs = sorted(by_job(rows).items(), key=lambda item: not any(row.values for row in item[1]))
    palette = _palette(result, [group for _, group in jobs])
    rankings = rankings_of(result)
    trend_figures = _trend_figures(result.trends, {row.series: palette.points[row.points[0]] for row in rows})
    return Page(
        result=result,
        answer=answer_of(result),
        status_line=status_line(result),
        tone=tone(result),
        when=_when(result),
        findings=finding_groups(result),
        flagged=[sentence for _, sentence in flagged_trends(result)],
        remarks=[*warnings(result), *skips(result), *filter(None, [explain_hint(result)])],
        problems=failure_groups(result),
        whys=whys(result),
        own_pages=own_pages(rows),
        jobs=[
            _section(job, group, result, palette, [it for it in rankings if it.job == job])
            for job, group in jobs
        ],
        colours=palette.points,
        trends=trends_table(result.trends) if trend_figures else None,
        trend_figures=trend_figures,
        facts=_facts(result, rows),
    )


def _trend_figures(trends: list[Trend], colours: dict[str, str]) -> list[TrendFigure]:
    name = RowLabeler(trends)
    drawn = [trend for trend in trends if len(trend.values) > 1][:MAX_TREND_CHARTS]
    return [
        TrendFigure(
            charts.trend_chart(trend, name(trend), colours.get(trend.series, HUES[0]), alone=len(drawn) == 1),
            trend,
            label(trend.metric),
            trend_verdict(trend) + (f", {format_change(trend.latest, trend.median)}" if trend.median else ""),
        )
        for trend in drawn
    ]


def _palette(result: RunResult, jobs: list[list[Row]]) -> Palette:
    """Give a colour to the first point of each row, which stands for its repeats, in all jobs alike."""
    rows = [row for group in jobs for row in group]
    charted = {each.point for each in result.curves} | {each.point for each in result.activities}
    for group in jobs:
        if len(scalings := scaling.scalings(group)) <= charts.MAX_SCALING_LINES:
            charted |= {each.point for each in scalings}
    firsts = {row.points[0] for row in rows}
    drawn = {row.points[0] for row in rows if len(firsts) <= len(HUES) or charted.intersection(row.points)}
    return Palette((point for point in result.points if point.id in firsts), drawn)


def _times(rows: list[Row], activities: list[Activity], palette: Palette) -> list[JobTime]:
    """Return the jobs' times, those with retries or findings first."""
    name = RowLabeler(rows)
    by_point = {each.point: each for each in activities if each.job == rows[0].job_name}
    shown = [
        (row, job, by_point[point], f" (repeat {number})" if len(row.results) > 1 else "")
        for row in rows
        for number, (point, job) in enumerate(zip(row.points, row.results, strict=True), 1)
        if point in by_point
    ]
    return [
        job_time(name(row) + repeat, palette.points[row.points[0]], job, activity)
        for row, job, activity, repeat in sorted(shown, key=lambda each: not is_eventful(each[1]))
    ]


def _section(
    job: str, rows: list[Row], run: RunResult, palette: Palette, rankings: list[Ranking]
) -> JobSection:
    name, speed = RowLabeler(rows), None if run.explain_steps else common_speed(rows)
    ranked = speed is not None and len(rows) > ROWS_IN_PLAN_ORDER
    by_point = {curve.point: curve for curve in run.curves if curve.job == rows[0].job_name}
    named = [
        NamedCurve(
            name(row),
            palette.points[row.points[0]],
            next(by_point[each] for each in row.points if each in by_point),
        )
        for row in rows_to_draw([row for row in rows if by_point.keys() & row.points])
    ]
    parities = [each.parity for row in rows for each in row.results if each.parity]
    scalings = scaling.scalings(rows)
    keys = charts.scaling_keys(scalings, palette)
    best = fastest_first(rows)[0]
    results = [result for row in rows for result in row.results if result.devices or result.metrics]
    return JobSection(
        name=job,
        points=points_table(fastest_first(rows) if ranked else rows, job=False),
        ranked=ranked,
        tiles=_tiles(best) if best.measured and (len(rows) == 1 or (speed and not best.unranked)) else [],
        fastest=_fastest(name(best), best, speed, rankings) if speed and len(rows) > 1 else None,
        rankings=[ranking_table(each, rows) for each in rankings],
        tuned=tuned_jobs(rows),
        scaling=scaling.scaling_table(scalings) if scalings else None,
        scaling_chart=charts.scaling_chart(scalings, [colour for colour, _ in keys]) if scalings else None,
        scaling_legend=list(dict.fromkeys(keys)),
        curves=charts.curve_charts(named, parities[0].tolerance if parities else None),
        legend=[(each.colour, each.name) for each in named],
        parity=parity_table(rows),
        times=_times(rows, run.activities, palette),
        notes=_distinct(note for result in results if result.status == "succeeded" for note in result.notes)[
            :5
        ],
        partial=any(row.values and not row.measured for row in rows),
        repeated=any(len(row.results) > 1 for row in rows),
    )


def _fastest(name: str, best: Row, speed: str, rankings: list[Ranking]) -> str | None:
    if best.unranked:
        return None
    first = [
        row for each in rankings if each.metric not in (COST, ENERGY) for row in each.rows if row.rank == 1
    ]
    if len(first) > 1:
        name = f"{TOO_CLOSE} between {' and '.join(row.accelerator for row in first)}"
    unverified = [row.accelerator for row in first if row.parity in ("unknown", "pending")]
    remark = f" ({', '.join(unverified)}: {NOT_VERIFIED})" if unverified else ""
    return f"fastest{' per device' * speed.endswith('_per_device')}: {name}{remark}"


def _tiles(row: Row) -> list[tuple[str, str]]:
    speed = common_speed([row])
    names = sorted(metric_columns([row]), key=lambda name: (name != speed, name == "loss"))
    tiles = [
        (format_value(row.values[name], name), label_with_unit(name))
        for name in names[:MAX_TILES]
        if name in row.values
    ]
    if (cost := row.values.get("cost_per_million_tokens")) is not None:
        tiles.append((format_money(cost), f"{row.currency or 'Cost'} per million tokens"))
    extras = (name for name in ("tokens_per_joule", "measured_peak_share") if name not in names)
    return tiles + [
        (format_value(row.values[each], each), label(each)) for each in extras if each in row.values
    ]


def _facts(result: RunResult, rows: list[Row]) -> dict[str, list[str]]:
    """Return what a reader needs to trust the metrics and to reproduce them, by heading."""
    jobs = [job for row in rows for job in row.results]
    varying = telling_params(rows)
    few = len(jobs) == len(by_job(rows))  # of a sweep, results.json has these details
    facts = {
        "Fixed params": [f"{k}={v}" for row in rows for k, v in row.params.items() if k not in varying],
        "Inputs": [
            f"{used.source} @ {used.revision}" if used.revision else used.source for used in result.inputs
        ],
        "Images": [
            " ".join(filter(None, (f"{job.accelerator}:", job.image, job.image_digest)))
            for job in jobs
            if job.image_digest
        ],
        "Environment": [f"{job.accelerator}: {text}" for job in jobs if (text := describe_environment(job))],
        "Measured over": [_sample(row) for row in rows if "warmup_skipped" in row.values] if few else [],
        "Expectations": [check.message for job in jobs for check in job.checks] if few else [],
        "Uploads": [url for job in jobs for url in job.uploaded],
        "Log format": [job.log_format for job in jobs if job.log_format],
        "FLOP count": [
            f"{job.metrics['flops_convention']} attention, no recomputation"
            for job in jobs
            if "flops_convention" in job.metrics
        ],
        "MFU against": [
            f"{job.accelerator}: {format_value(finite(job.metrics['peak_tflops']))} TFLOP/s "
            f"({job.metrics.get('peak_precision')})"
            for job in jobs
            if "peak_tflops" in job.metrics
        ],
        "Logs and results": [result.store] if result.store else [],
        "trainlane": [job.version for job in jobs],
    }
    return {name: _distinct(values) for name, values in facts.items() if values}


def _sample(row: Row) -> str:
    steps, skipped = (round(row.values.get(name, 0)) for name in ("steps", "warmup_skipped"))
    spread = row.values.get("step_time_cv", row.values.get("throughput_cv"))
    text = f"{row.job}: {counted(steps - skipped, 'step record')} after {skipped:,} of warm-up"
    return text if spread is None else f"{text}, spread ±{spread:.1%}"


def _when(result: RunResult) -> str:
    took = clock.format_elapsed(clock.seconds_between(result.started_at, result.finished_at))
    return f"started {clock.parse(result.started_at):%Y-%m-%d %H:%M} UTC, took {took}"


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
