"""Line charts as geometry, which a template turns into inline SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

Pair = tuple[float, float]
LEFT, RIGHT, TOP, BOTTOM = 52, 14, 8, 24
FEW_POINTS = 12


@dataclass(frozen=True)
class Line:
    name: str
    points: Sequence[Pair]
    colour: str = ""
    style: str = ""
    """CSS classes, which also give the colour of a line that has none."""
    dots: bool = False

    @property
    def path(self) -> str:
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in self.points)


@dataclass(frozen=True)
class Chart:
    """A chart laid out in pixels."""

    title: str
    width: int
    height: int
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    note: str
    box: tuple[int, int, int, int]
    """Left, top, right and bottom of the plot."""


def line_chart(
    title: str,
    lines: Sequence[Line],
    *,
    size: tuple[int, int] = (520, 230),
    x_labels: Sequence[tuple[float, str]] | None = None,
    x_range: Pair | None = None,
    y_range: Pair | None = None,
    y_label: Callable[[float], str] | None = None,
    note: str = "",
) -> Chart:
    """Lay out lines and axes. Values outside `y_range` are drawn at its edge."""
    width, height = size
    xs, ys = ([point[axis] for line in lines for point in line.points] for axis in (0, 1))
    x_low, x_high = (min(xs), max(xs)) if min(xs) < max(xs) else (xs[0] - 1, xs[0] + 1)
    x_low, x_high = x_range or (x_low, x_high)
    y_low, y_high = sorted(y_range or (min(ys), max(ys)))
    y_values = ticks(y_low, y_high, max(3, height // 40))
    if x_labels is None:
        x_labels = [(x, _tick(x, 1)) for x in ticks(x_low, x_high, 6) if x_low <= x <= x_high and x % 1 == 0]

    def across(x: float) -> float:
        return round(LEFT + (x - x_low) / (x_high - x_low) * (width - LEFT - RIGHT), 1)

    def up(y: float) -> float:
        share = min(1, max(0, (y - y_values[0]) / (y_values[-1] - y_values[0])))
        return round(height - BOTTOM - share * (height - TOP - BOTTOM), 1)

    step = y_values[1] - y_values[0]
    return Chart(
        title,
        width,
        height,
        [replace(line, points=[(across(x), up(y)) for x, y in line.points]) for line in lines],
        [(across(x), text) for x, text in x_labels],
        [(up(y), y_label(y) if y_label else _tick(y, step)) for y in y_values],
        note,
        (LEFT, TOP, width - RIGHT, height - BOTTOM),
    )


def ticks(low: float, high: float, most: int) -> list[float]:
    """Return round values that span the range in about `most` steps or fewer."""
    if high - low <= max(abs(high) * 1e-6, 1e-30):
        margin = max(abs(high) * 0.05, 1e-30) if high else 1
        low, high = low - margin, high + margin
    rough = (high - low) / most
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough * (1 - 1e-9))
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [index * step for index in range(first, last + 1)]


def time_ticks(seconds: float, most: int = 6) -> list[tuple[float, str]]:
    """Return round times from 0 to `seconds`, with their labels, in the largest unit that fits."""
    units = (("d", 86400), ("h", 3600), ("m", 60))
    unit, size = next((each for each in units if seconds >= 3 * each[1]), ("s", 1))
    values = (value for value in ticks(0, seconds / size, most) if 0 <= value * size <= seconds)
    return [(value * size, f"{value:g}{unit}" if value else "0") for value in values]


def _tick(value: float, step: float) -> str:
    if value and not 1e-4 <= abs(value) < 1e9:
        return f"{value:.3g}"
    if abs(value) >= 1e5:
        return f"{value / 1e6:.4g}M" if abs(value) >= 1e6 else f"{value / 1e3:.4g}k"
    return f"{value:,.{min(6, max(0, -math.floor(math.log10(step) + 1e-9)))}f}"
