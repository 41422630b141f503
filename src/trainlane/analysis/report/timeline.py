"""Laying out where a job's time went, its attempts along a time axis, and its nodes' devices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import median

from trainlane.analysis.report.svg import FEW_POINTS, Chart, Line, line_chart, time_ticks
from trainlane.analysis.report.tables import Cell, Table
from trainlane.analysis.runs.formatting import format_value
from trainlane.core import clock
from trainlane.core.records.results import Activity, JobResult, NodeUsage, SpanKind, TimeBreakdown

KINDS: dict[SpanKind, str] = {
    "queue": "Queued",
    "startup": "Start-up",
    "productive": "Training",
    "repeated": "Steps done again",
    "paused": "Paused",
    "shutdown": "Finishing",
    "lost": "Lost",
}
_STANDS_OUT_BY = 0.15  # of the median node's value
_INK = "#1c2330"


@dataclass(frozen=True)
class Segment:
    """A stretch of a bar. `left` and `width` are percentages of the bar's length."""

    kind: SpanKind
    left: float
    width: float
    title: str


@dataclass(frozen=True)
class AttemptBar:
    number: int
    segments: list[Segment]
    ending: str
    failed: bool


@dataclass(frozen=True)
class JobTime:
    """One point's job."""

    name: str
    colour: str
    shares: list[Segment]
    """Of the wall time, by kind. Empty if the times of its steps are not known."""
    summary: str
    attempts: list[AttemptBar]
    ticks: list[tuple[float, str]]
    advice: str | None
    charts: list[Chart]
    nodes: Table | None


def job_time(name: str, colour: str, job: JobResult, activity: Activity) -> JobTime:
    times = [time for attempt in job.timeline for span in attempt.spans for time in (span.start, span.end)]
    times += [sample[1] for node in activity.nodes for sample in node.samples]
    start = min(times, default=0)
    length = max(max(times, default=0) - start, 1e-3)
    goodput = job.metrics.get("goodput")
    took = _duration(sum(job.time.model_dump().values())) if job.time else ""
    return JobTime(
        name=name,
        colour=colour,
        shares=_shares(job.time) if job.time else [],
        summary=f"{took}, goodput {goodput:.0%}" if took and isinstance(goodput, float) else took,
        attempts=_attempt_bars(job, activity, start, length),
        ticks=[(round(100 * at / length, 2), text) for at, text in time_ticks(length)],
        advice=job.checkpoint_advice,
        charts=_usage_charts(activity.nodes, colour, start, length),
        nodes=_nodes_table(activity.nodes, job.hosts) if len(activity.nodes) > 1 else None,
    )


def _shares(time: TimeBreakdown) -> list[Segment]:
    seconds = {kind: getattr(time, f"{kind}_s") for kind in KINDS}
    total, left, segments = sum(seconds.values()), 0.0, []
    for kind, part in seconds.items():
        if part > 0:
            width = 100 * part / total
            share = f"{width:.0f}%" if width >= 1 else "<1%"
            segments.append(
                Segment(kind, round(left, 2), round(width, 2), f"{KINDS[kind]} {_duration(part)} ({share})")
            )
            left += width
    return segments


def _attempt_bars(job: JobResult, activity: Activity, start: float, length: float) -> list[AttemptBar]:
    return [
        AttemptBar(
            attempt.attempt,
            [
                Segment(
                    span.kind,
                    round(100 * (span.start - start) / length, 2),
                    round(100 * (span.end - span.start) / length, 2),
                    f"{KINDS[span.kind]} {_duration(span.end - span.start)}",
                )
                for span in attempt.spans
                if span.end > span.start
            ],
            activity.endings.get(
                attempt.attempt, "interrupted" if job.cause == "interrupted" else "finished"
            ),
            attempt.attempt in activity.endings,
        )
        for attempt in job.timeline
    ]


def _usage_charts(nodes: Sequence[NodeUsage], colour: str, start: float, length: float) -> list[Chart]:
    """Draw a line for each node. An outlier is dark and labelled."""
    readings: list[tuple[str, Callable[[NodeUsage], float | None]]] = [
        ("Utilization", lambda node: node.utilization),
        ("Memory (GiB)", lambda node: node.peak_memory_gib),
        ("Power per device (W)", lambda node: node.power_w),
    ]
    charts = []
    for column, (title, summary) in enumerate(readings):
        odd = _standing_out({node.node: value for node in nodes if (value := summary(node)) is not None})
        lines = [
            Line(
                f"node {node.node}",
                points,
                _INK if node.node == odd else colour,
                "thin" if len(nodes) > 4 and node.node != odd else "",
                dots=len(points) <= FEW_POINTS // 4,
            )
            for node in sorted(nodes, key=lambda node: node.node == odd)
            for points in _by_attempt(node, column, start)
        ]
        if lines:
            highest = max(y for line in lines for _, y in line.points)
            charts.append(
                line_chart(
                    title,
                    lines,
                    size=(360, 170),
                    x_range=(0, length),
                    x_labels=time_ticks(length, 4),
                    y_range=(0, 1 if column == 0 else highest or 1),
                    y_label="{:.0%}".format if column == 0 else None,
                    note="" if odd is None else f"dark: node {odd}",
                )
            )
    return charts


def _by_attempt(node: NodeUsage, column: int, start: float) -> list[list[tuple[float, float]]]:
    """Return one reading's points for each attempt, so that no line crosses the gap between two."""
    attempts = (
        [(time - start, value) for _, time, *values in samples if (value := values[column]) is not None]
        for _, samples in groupby(node.samples, key=lambda sample: sample[0])
    )
    return [points for points in attempts if points]


def _standing_out(values: dict[int, float]) -> int | None:
    if len(values) < 2:
        return None
    usual = median(values.values())
    # Two nodes are equally far from their median, so only the lower one counts as an outlier.
    node = max(values, key=lambda node: (round(abs(values[node] - usual), 6), -values[node]))
    return node if abs(values[node] - usual) > _STANDS_OUT_BY * abs(usual) else None


def _nodes_table(nodes: Sequence[NodeUsage], hosts: Sequence[str]) -> Table:
    named = len(hosts) == len(nodes) and all(node.node < len(hosts) for node in nodes)
    rows = [
        [
            Cell(str(node.node)),
            *([Cell(hosts[node.node])] if named else []),
            Cell(format_value(node.utilization, "device_utilization"), numeric=True),
            Cell(format_value(node.peak_memory_gib), numeric=True),
            Cell(format_value(node.power_w), numeric=True),
        ]
        for node in nodes
    ]
    return Table(["Node", *(["Host"] if named else []), "Utilization", "Memory (GiB)", "Power (W)"], rows)


def _duration(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 10 else clock.format_elapsed(seconds)
