"""What a job's devices did: utilization, memory, power and energy, from the samples of its nodes."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from trainlane.analysis.probe.files import Sample

Window = tuple[float, float]
TimeSeries = list[tuple[float, float]]

USAGE_FILE = "devices.csv"
_MIB_PER_GIB = 1024
_JOULES_PER_KWH = 3.6e6
MOST_ROWS = 240  # of one node and attempt
# Power is extrapolated as constant for this long before the first reading and after the last.
_MAX_UNSEEN_S = 30
_MAX_UNSEEN_SHARE = 0.1


class Usage(NamedTuple):
    """A row of devices.csv: the mean of one node's devices, over a short time."""

    attempt: int
    node: int
    time_s: float
    """Since the epoch."""
    utilization: float | None
    memory_gib: float | None
    power_w: float | None


def utilization(sample: Sample) -> float | None:
    """Return the mean share of time for which the node's devices were busy."""
    percent = _mean(device.utilization_percent for device in sample.devices)
    return None if percent is None else percent / 100


def memory_gib(sample: Sample) -> float | None:
    """Return the memory in use on the node's fullest device."""
    used = [device.memory_used_mib for device in sample.devices if device.memory_used_mib is not None]
    return max(used) / _MIB_PER_GIB if used else None


def node_power_w(sample: Sample) -> float | None:
    """Return the power of all the node's devices. A board of two chips shows its power on one of them."""
    powers = [device.power_w for device in sample.devices if device.power_w is not None]
    return sum(powers) if powers else None


def power_w(sample: Sample) -> float | None:
    """Return the mean power of one device."""
    total = node_power_w(sample)
    return None if total is None else total / len(sample.devices)


def within(samples: Sequence[Sample], window: Window | None) -> list[Sample]:
    """Return the readings of devices in a window; all of them without one."""
    return [s for s in samples if s.devices and (window is None or window[0] <= s.time <= window[1])]


def node_mean(
    samples: Sequence[Sample], value: Callable[[Sample], float | None], window: Window | None
) -> float | None:
    """Return a node's mean over time, or its nearest reading if the window holds none."""
    readings = within(samples, window)
    if window and not readings:
        readings = sorted(within(samples, None), key=lambda sample: abs(sample.time - fmean(window)))[:1]
    if not (series := _series(readings, value)):
        return None
    span = series[-1][0] - series[0][0]
    return _integral(series) / span if span else series[0][1]


def peak_memory_gib(samples: Sequence[Sample]) -> float | None:
    peaks = [sample.peak_device_mib for sample in samples if sample.peak_device_mib is not None]
    return max(peaks) / _MIB_PER_GIB if peaks else None


def energy_kwh(samples: Sequence[Sample], ended: float | None) -> float | None:
    """Return the energy of one node's devices, or None if its power is unknown for much of the time."""
    series = _series(samples, node_power_w)
    if not series:
        return None
    start, end = samples[0].time, max(ended or 0, samples[-1].time)
    series = [(start, series[0][1]), *series, (end, series[-1][1])]
    # Of a long job only some samples are read, so their usual gap grows with it.
    allowed_s = max(_MAX_UNSEEN_S, (end - start) * _MAX_UNSEEN_SHARE)
    if any(after - before > allowed_s for (before, _), (after, _) in pairwise(series)):
        return None
    return _integral(series) / _JOULES_PER_KWH


def usage_rows(attempt: int, node: int, samples: Sequence[Sample], most: int = MOST_ROWS) -> list[Usage]:
    """Return a node's rows, few enough to draw."""
    rows, readings = [], within(samples, None)
    size = -(-len(readings) // most) or 1
    for part in (readings[start : start + size] for start in range(0, len(readings), size)):
        busy, memory, power = (_mean(map(value, part), 3) for value in (utilization, memory_gib, power_w))
        rows.append(
            Usage(attempt, node, round(fmean(sample.time for sample in part), 2), busy, memory, power)
        )
    return rows


def usage_csv(rows: Iterable[Usage]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([Usage._fields, *rows])
    return text.getvalue()


def read_usage_csv(text: str) -> list[Usage]:
    """Return the rows of a devices.csv, without those that are damaged."""
    rows = []
    for line in text.splitlines()[1:]:
        with suppress(ValueError):
            attempt, node, time_s, *values = line.split(",")
            busy, memory, power = (float(value) if value else None for value in values)
            rows.append(Usage(int(attempt), int(node), float(time_s), busy, memory, power))
    return rows


def _series(samples: Iterable[Sample], value: Callable[[Sample], float | None]) -> TimeSeries:
    return [(sample.time, found) for sample in samples if (found := value(sample)) is not None]


def _integral(series: TimeSeries) -> float:
    return sum((end - start) * (first + last) / 2 for (start, first), (end, last) in pairwise(series))


def _mean(values: Iterable[float | None], digits: int = 9) -> float | None:
    known = [value for value in values if value is not None]
    return round(fmean(known), digits) if known else None
