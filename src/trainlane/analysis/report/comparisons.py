"""Comparing one job's rows across accelerators and across scales, by speed per device."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from trainlane.analysis.report.tables import Cell, Table
from trainlane.analysis.runs.formatting import LARGEST, counted, format_value, heading
from trainlane.analysis.runs.rows import Row, format_params, scale, varying_params
from trainlane.configs.schema.metrics import METRICS

_PER_DEVICE = [name for name, spec in METRICS.items() if spec.per_device]
_EXTRAS = ("tflops_per_device", "mfu", "measured_peak_share")


@dataclass(frozen=True)
class Scaling:
    """Rows that differ only in their number of devices."""

    name: str
    accelerator: str
    point: str
    """The one with the most devices."""
    efficiency: dict[int, float]
    """Devices: speed per device, as a share of that on the fewest."""


def per_device_metric(rows: Sequence[Row]) -> str | None:
    """Return the per-device speed metric that most rows have."""
    counts = {name: len(_having(rows, name)) for name in _PER_DEVICE}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def accelerators_table(rows: Sequence[Row]) -> Table | None:
    metric = per_device_metric(rows)
    if metric is None:
        return None
    groups: defaultdict[str, list[Row]] = defaultdict(list)
    for row in sorted(_having(rows, metric), key=lambda row: (bool(row.unranked), -row.comparable[metric])):
        groups[row.accelerator].append(row)
    if len(groups) < 2:
        return None
    leaders, params = next(iter(groups.values())), varying_params(rows)
    top = leaders[0].comparable[metric]
    widest = max(group[0].comparable[metric] for group in groups.values())
    extras = [name for name in _EXTRAS if name != metric and _having(rows, name)]
    lines = []
    for accelerator, group in groups.items():
        best = group[0]
        value = best.comparable[metric]
        lines.append(
            [
                Cell(accelerator),
                Cell(format_value(value, metric), numeric=True, bar=value / widest, point=best.points[0]),
                Cell(f"not ranked: {best.unranked}", numeric=True, tone="warned")
                if best.unranked
                else Cell(f"{value / top:.0%}", numeric=True),
                Cell(f"{scale(best)} {format_params(best.params, params)}".strip()),
                *(Cell(format_value(best.comparable.get(name), name), numeric=True) for name in extras),
                _ratio_on_equal_settings(group, leaders, metric),
            ]
        )
    header = ["Accelerator", f"Best {_lowered(heading(metric))}", "Of the fastest", "Reached at"]
    return Table([*header, *map(heading, extras), "On equal settings"], lines)


def scalings(rows: Sequence[Row]) -> list[Scaling]:
    metric = per_device_metric(rows)
    if metric is None:
        return []
    rows = [row for row in _having(rows, metric) if row.total_devices]
    params = _free_params(rows)
    groups: defaultdict[tuple[str, str, Hashable], dict[int, Row]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: row.comparable[metric]):  # of 1x8 and 2x4, the faster stays
        key = row.accelerator, format_params(row.params, params), tuple(map(row.params.get, params))
        groups[key][row.total_devices] = row
    in_plan_order = sorted(groups.items(), key=lambda item: min(map(rows.index, item[1].values())))
    return [
        Scaling(
            f"{accelerator} {text}".strip(),
            accelerator,
            line[max(line)].points[0],
            {
                count: line[count].comparable[metric] / line[min(line)].comparable[metric]
                for count in sorted(line)
            },
        )
        for (accelerator, text, _), line in in_plan_order
        if len(line) > 1
    ]


def scaling_table(all_scalings: Sequence[Scaling]) -> Table:
    counts = sorted({devices for each in all_scalings for devices in each.efficiency})
    lines = [
        [Cell(each.name)]
        + [
            Cell(f"{each.efficiency[count]:.0%}" if count in each.efficiency else "-", True)
            for count in counts
        ]
        for each in all_scalings
    ]
    return Table(["Devices", *(f"{count:,}" for count in counts)], lines)


def _having(rows: Sequence[Row], metric: str) -> list[Row]:
    return [row for row in rows if row.comparable.get(metric, 0) > 1 / LARGEST]


def _free_params(rows: Sequence[Row]) -> list[str]:
    """Return the params that split a scaling line.

    A number that only follows the scale, as a global batch size does, is not one of them.
    """
    seen: defaultdict[tuple[str, str, int | None], set[str | None]] = defaultdict(set)
    for name in varying_params(rows):
        is_number = all(re.fullmatch(r"[-+.\deE]+", row.params.get(name, "0")) for row in rows)
        for row in rows:
            seen[name, row.accelerator, row.total_devices if is_number else None].add(row.params.get(name))
    return list(dict.fromkeys(name for (name, *_), values in seen.items() if len(values) > 1))


def _ratio_on_equal_settings(group: list[Row], leaders: list[Row], metric: str) -> Cell:
    """Return the mean speed ratio to the fastest accelerator, over the params that both ran.

    Rows are paired by number of devices or, where nodes differ in size, by number of nodes.
    """
    for size in ("total_devices", "nodes"):
        theirs = {
            (getattr(row, size), *sorted(row.params.items())): row
            for row in reversed(leaders)
            if not row.unranked
        }
        ours = {
            (getattr(row, size), *sorted(row.params.items())): row
            for row in reversed(group)
            if not row.unranked
        }
        ratios = [
            row.comparable[metric] / theirs[key].comparable[metric]
            for key, row in ours.items()
            if key in theirs
        ]
        if ratios:
            note = "" if group is leaders else f"({counted(len(ratios), 'pair')})"
            return Cell(f"{geometric_mean(ratios):.0%}", numeric=True, note=note)
    return Cell("-", numeric=True)


def _lowered(text: str) -> str:
    return text if text[:2].isupper() else text[0].lower() + text[1:]
