"""The findings from a vendor's tool: devices that are faulty, throttled, idle or of another kind."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from trainlane.analysis.probe.files import NodeInfo, Sample, read_nodes
from trainlane.analysis.probe.stacks import node_label, spans
from trainlane.analysis.probe.usage import Window, within
from trainlane.configs.plan import JobSpec
from trainlane.core.records.results import Finding

_THROTTLED_SHARE = 0.1
_IDLE_PERCENT = 1
_BUSY_PERCENT = 10
_MIN_SAMPLES = 3
_NO_DEVICE = re.compile(
    r"no devices were found|couldn't communicate with the .* driver|driver not (?:loaded|initialized)", re.I
)


class Work(NamedTuple):
    """What one device's readings of its utilization come to."""

    readings: int
    busy_readings: int
    highest_percent: float


def device_errors(attempt: Path) -> list[Finding]:
    """Return a finding for each node on which the tool has shown a faulty device."""
    return [
        Finding(
            kind="device-errors",
            message="; ".join(
                f"{_devices([at for at, own in info.errors.items() if own == error], node, info)}: {error}"
                for error in dict.fromkeys(info.errors.values())
            ),
            node=node,
        )
        for node, info in read_nodes(attempt).items()
        if info.errors
    ]


def wrong_devices(nodes: Mapping[int, NodeInfo], job: JobSpec) -> list[Finding]:
    """Return a finding for each other kind of chip than the profile's, or for a machine with no such chip."""
    others: dict[str, list[int]] = {}
    for node, info in nodes.items():
        if info.local and not info.listed and (info.tool_missing or _NO_DEVICE.search(info.problem or "")):
            message = (
                f"the profile is {job.accelerator}, but this machine shows no such device: {info.problem}"
            )
            return [Finding(kind="wrong-device", message=message)]
        for name in info.names:
            if job.device_name and not re.search(job.device_name, name):
                others.setdefault(name, []).append(node)
    return [
        Finding(
            kind="wrong-device",
            message=f"the profile is {job.accelerator}, but "
            f"{'node' if len(where) == 1 else 'nodes'} {spans(where)} ran on {name}",
            node=where[0] if len(where) == 1 else None,
        )
        for name, where in others.items()
    ]


def throttled(
    node: int, samples: Sequence[Sample], info: NodeInfo | None, steady: Window | None
) -> list[Finding]:
    """Return a finding if the node has a device whose clocks were held down for more than a moment."""
    readings = within(samples, steady) or within(samples, None)
    slowed = [device for sample in readings for device in sample.devices if device.throttle]
    needed = max(_THROTTLED_SHARE * len(readings), min(2, len(readings)))
    counts = {index: count for index, count in Counter(d.index for d in slowed).items() if count >= needed}
    if not counts:
        return []
    reason = Counter(device.throttle for device in slowed).most_common(1)[0][0]
    message = (
        f"{_devices(list(counts), node, info)}: throttled in "
        f"{max(counts.values()) / len(readings):.0%} of the readings ({reason}); "
        "check its cooling and power supply"
    )
    return [Finding(kind="throttled", message=message, node=node)]


def device_work(node: int, samples: Sequence[Sample], steady: Window | None) -> dict[tuple[int, int], Work]:
    """Return the work of those of a node's devices that have enough readings, by node and device."""
    percents: dict[int, list[float]] = {}
    for device in (device for sample in within(samples, steady) for device in sample.devices):
        if device.utilization_percent is not None:
            percents.setdefault(device.index, []).append(device.utilization_percent)
    return {
        (node, index): Work(len(values), sum(value > _BUSY_PERCENT for value in values), max(values))
        for index, values in percents.items()
        if len(values) >= _MIN_SAMPLES
    }


def idle_devices(
    work: Mapping[tuple[int, int], Work], nodes: Mapping[int, NodeInfo], steady: Window | None
) -> list[Finding]:
    """Return a finding for each node with a device that never worked, while others did or steps came."""
    if any(each.busy_readings >= _MIN_SAMPLES for each in work.values()):
        idle = [device for device, each in work.items() if each.highest_percent <= _IDLE_PERCENT]
        why = "idle while others worked; start one process for each device, or ask for fewer"
    elif (
        steady
        and work
        and all(each.readings >= 2 * _MIN_SAMPLES and not each.highest_percent for each in work.values())
    ):
        message = "no device did any work while the job's steps ran; it may be training on the CPU"
        return [Finding(kind="idle-device", message=message)]
    else:
        return []
    return [
        Finding(
            kind="idle-device",
            message=f"{_devices([i for at, i in idle if at == node], node, nodes.get(node))}: {why}",
            node=node,
        )
        for node in dict.fromkeys(node for node, _ in idle)
    ]


def _devices(indexes: Sequence[int], node: int, info: NodeInfo | None) -> str:
    where = node_label(node, info.host if info else None)
    return f"{'device' if len(indexes) == 1 else 'devices'} {spans(indexes)} ({where})"
