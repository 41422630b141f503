"""One colour for each point, which it keeps in every table and chart of a report."""

import colorsys
from collections.abc import Collection, Iterable

from trainlane.core.records.results import PointResult

HUES = (
    *("#2563eb", "#e5700b", "#0d9488", "#9333ea", "#db2777", "#65a30d"),
    *("#0ea5e9", "#92400e", "#334155", "#ca9a04", "#be123c", "#4338ca"),
)
_LIGHTER_BY = (0.0, 0.22, -0.2, 0.33, -0.11, 0.11)
_PALE = 0.84
_GREY = "#c3c9d4"


class Palette:
    """Where accelerators are compared, each has a hue and its points are shades of it.

    With one accelerator, each point has a hue. Points that no chart draws are pale.
    """

    def __init__(self, points: Iterable[PointResult], drawn: Collection[str]) -> None:
        groups: dict[str, list[str]] = {}
        for point in points:
            groups.setdefault(point.accelerator, []).append(point.id)
        self.accelerators = {name: HUES[index % len(HUES)] for index, name in enumerate(groups)}
        self.points: dict[str, str] = {}
        for accelerator, ids in groups.items():
            hue = self.accelerators[accelerator]
            self.points |= dict.fromkeys(ids, _with_lightness(hue, _PALE) if len(groups) > 1 else _GREY)
            for index, point_id in enumerate(each for each in ids if each in drawn):
                own_hue, shade = (
                    (hue, index) if len(groups) > 1 else (HUES[index % len(HUES)], index // len(HUES))
                )
                self.points[point_id] = _shade(own_hue, shade)


def _shade(hue: str, index: int) -> str:
    lightness = _hls(hue)[1] + _LIGHTER_BY[index % len(_LIGHTER_BY)]
    return _with_lightness(hue, min(max(lightness, 0.12), _PALE - 0.06)) if index else hue


def _hls(colour: str) -> tuple[float, float, float]:
    return colorsys.rgb_to_hls(*(part / 255 for part in bytes.fromhex(colour[1:])))


def _with_lightness(colour: str, lightness: float) -> str:
    hue, _, saturation = _hls(colour)
    return "#" + bytes(round(part * 255) for part in colorsys.hls_to_rgb(hue, lightness, saturation)).hex()
