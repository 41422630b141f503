"""Comparing one job's rows across scales, by speed per device."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from trainlane.analysis.report.tables import Cell, Table
from trainlane.analysis.runs.ranking import having, per_device_metric
from trainlane.analysis.runs.rows import Row, format_params, varying_params


@dataclass(frozen=True)
class Scaling:
    """Rows that differ only in their number of devices."""

    name: str
    accelerator: str
    point: str
    """The one with the most devices."""
    efficiency: dict[int, float]
    """Devices: speed per device, as a share of that on the fewest."""


def scalings(rows: Sequence[Row]) -> list[Scaling]:
    metric = per_device_metric(rows)
    if metric is None:
        return []
    rows = [row for row in having(rows, metric) if row.total_devices]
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
