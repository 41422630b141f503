"""The report's charts: curves, parity, scaling and trends."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from trainlane.analysis.report.palette import Palette
from trainlane.analysis.report.scaling import Scaling
from trainlane.analysis.report.svg import FEW_POINTS, Chart, Line, line_chart
from trainlane.core.records.results import Curve, Trend

MAX_SCALING_LINES = 8


class NamedCurve(NamedTuple):
    name: str
    colour: str
    curve: Curve


def curve_charts(named: Sequence[NamedCurve], tolerance: float | None) -> list[Chart]:
    def lines(metric: str) -> list[Line]:
        return [
            Line(name, points, colour, dots=len(points) <= FEW_POINTS)
            for name, colour, curve in named
            if (points := getattr(curve, metric))
        ]

    charts = [line_chart("Loss by step", losses)] if (losses := lines("loss")) else []
    if evaluations := lines("eval_loss"):
        charts.append(line_chart("Evaluation loss by step", evaluations))
    if tolerance and (errors := lines("parity_error")):
        charts.append(_error_chart(errors, tolerance))
    if times := lines("step_time_s"):
        # A first step can take a hundred times as long as the rest, and would flatten them.
        usual = max(sorted(y for _, y in line.points)[(len(line.points) - 1) * 3 // 4] for line in times)
        longest = max(y for line in times for _, y in line.points)
        cut = longest > 2 * usual > 0
        note = "Longer steps are cut off at the top." if cut else ""
        y_range = (0, 1.25 * usual if cut else longest)
        charts.append(line_chart("Step time (s) by step", times, y_range=y_range, note=note))
    return charts


def _error_chart(errors: list[Line], tolerance: float) -> Chart:
    """Draw the relative errors up to ten times the tolerance, so that the tolerance stays visible."""
    steps, values = zip(*(point for line in errors for point in line.points), strict=True)
    limit = Line("tolerance", [(min(steps), tolerance), (max(steps), tolerance)], style="limit")
    top = min(max(*values, 1.25 * tolerance), 10 * tolerance)
    return line_chart(
        "Loss error against the baseline",
        [limit, *errors],
        y_range=(0, top),
        y_label=lambda error: f"{error * 100:.4g}%",
        note="Dashed: the tolerance of its mean." + (" Cut off at the top." if max(values) > top else ""),
    )


def scaling_keys(scalings: Sequence[Scaling], palette: Palette) -> list[tuple[str, str]]:
    """Return the colour and name of each scaling line: its largest point's or, of many, its accelerator's."""
    if len(scalings) <= MAX_SCALING_LINES:
        return [(palette.points[each.point], each.name) for each in scalings]
    return [(palette.accelerators.get(each.accelerator, ""), each.accelerator) for each in scalings]


def scaling_chart(scalings: Sequence[Scaling], colours: Sequence[str]) -> Chart:
    """Draw efficiency by number of devices. Many lines are drawn thin, so that they read as a band."""
    style = "thin" if len(scalings) > MAX_SCALING_LINES else ""
    lines = [
        Line(
            each.name,
            [(math.log2(devices), share) for devices, share in each.efficiency.items()],
            colour,
            style,
            dots=not style,
        )
        for each, colour in zip(scalings, colours, strict=True)
    ]
    counts = sorted({devices for each in scalings for devices in each.efficiency})
    shares = [share for each in scalings for share in each.efficiency.values()]
    return line_chart(
        "Efficiency by number of devices",
        lines,
        x_labels=[(math.log2(count), f"{count:,}") for count in counts[:: math.ceil(len(counts) / 10)]],
        y_range=(min(0.8, *shares), max(shares)),
        y_label="{:.0%}".format,
    )


def trend_chart(trend: Trend, name: str, colour: str, *, alone: bool) -> Chart:
    last = len(trend.values) - 1
    lines = [
        Line(kind, [(0, level), (last, level)], style=kind)
        for kind, level in (("median", trend.median), ("limit", trend.limit))
        if level is not None
    ]
    lines.append(Line(name, list(enumerate(trend.values)), colour, dots=alone))
    is_flagged = trend.verdict in ("regressed", "suspect", "failed")
    lines.append(
        Line(
            "this run",
            [(last, trend.latest)],
            "" if is_flagged else colour,
            f"latest {trend.verdict}",
            dots=True,
        )
    )
    dates = [(0.0, (trend.first_at or "")[5:10]), (float(last), (trend.last_at or "")[5:10])]
    return line_chart(name, lines, size=(520, 200) if alone else (340, 140), x_labels=dates)
