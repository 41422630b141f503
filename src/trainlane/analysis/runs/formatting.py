"""Choosing the metrics that a table shows, and formatting values and text for people."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from trainlane.configs.schema.metrics import METRICS, SPEEDS, Better, direction
from trainlane.configs.text import printable
from trainlane.core.records.results import JobResult

COLUMNS = tuple(name for name, spec in METRICS.items() if spec.heading)
"""The built-in metrics that result tables show, in order."""
SPEED_LIKE = (*SPEEDS, "tflops_per_device", "mfu")
"""The speeds, and the metrics that are proportional to them."""
MAX_OTHER_METRICS = 6
# A value beyond this is treated like an infinity, since sums and ratios of such metrics overflow.
LARGEST = 1e100
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # as `to_json` spells them


def finite(value: Any) -> float | None:
    """Return the value as a float if it is a finite number, else None."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return float(value) if is_number and math.isfinite(value) else None


def as_number(value: Any) -> float | None:
    """Return the value as a float if it is a number, including a NaN or infinity that JSON holds as text."""
    return float(value) if isinstance(value, float) or value in _NOT_FINITE else finite(value)


def numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {name: number for name, value in metrics.items() if (number := as_number(value)) is not None}


def speed_metric(names: Collection[str]) -> str | None:
    return next((name for name in SPEEDS if name in names), None)


def better(metric: str, otherwise: Better = "higher") -> Better:
    return direction(metric) or otherwise


def shown_metrics(result: JobResult) -> list[str]:
    """Return the names of the job's metrics that belong in a table.

    If it has no built-in or named metric, as with an evaluation, the log's other fields are shown.
    """
    present = numbers(result.metrics)
    shown = [name for name in dict.fromkeys([*COLUMNS, *result.named_metrics]) if name in present]
    others = (name for name in present if name not in METRICS)
    return shown or [name for name in others if not name.endswith("_mean")][:MAX_OTHER_METRICS]


def label(metric: str) -> str:
    return METRICS[metric].label if metric in METRICS else metric


def heading(metric: str) -> str:
    """Return a column's heading: short, and with the unit."""
    return (METRICS[metric].heading if metric in METRICS else None) or label_with_unit(metric)


def label_with_unit(metric: str) -> str:
    """Return the metric's label, followed by its unit unless the label already says it."""
    unit = METRICS[metric].unit if metric in METRICS else ""
    words = re.split(r"[ /]", label(metric).lower())
    is_said = unit in ("", "ratio") or unit.lower().partition("/")[0] in words
    return label(metric) if is_said else f"{label(metric)} ({unit})"


def format_value(value: float | None, metric: str = "") -> str:
    """Format a metric's value to about four significant digits, or as a dash if it is unknown."""
    if value is None:
        return "-"
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    if metric in METRICS and METRICS[metric].unit == "ratio":
        return f"{value:.1%}"
    if 999.95 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:#.4g}" if metric and value else f"{value:.4g}"


def format_money(value: float | None, currency: str | None = None) -> str:
    """Format an amount with two decimals, or with three significant digits if it is below 1."""
    if value is None or not math.isfinite(value):
        return format_value(value)
    amount = f"{value:#.3g}" if 0 < abs(value) < 1 else f"{value:,.2f}"
    return f"{amount} {currency}" if currency else amount


def format_change(value: float, base: float | None) -> str:
    """Format the relative change from `base` to `value` as a signed percentage."""
    return f"{(value - base) / abs(base):+.1%}".replace("-0.0%", "+0.0%") if base else "-"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 or noun == 'series' else 's'}"


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def backquoted(text: str, limit: int = 200) -> str:
    """Return a name as one piece of code in a sentence."""
    return "`" + one_line(text, limit).replace("`", "'") + "`"


def one_line(text: str, limit: int = 60) -> str:
    """Return the text clipped to one printable line.

    Newlines and control characters in a value would break a table or a terminal.
    """
    return clip(
        "".join(letter if letter.isprintable() else " " for letter in printable(text)[: limit + 1]), limit
    )
