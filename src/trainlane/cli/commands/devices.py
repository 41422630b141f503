from pathlib import Path

import click

from trainlane.cli.options import cluster_option
from trainlane.cli.output import json_option, log, print_json, print_table
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.loading.profile_files import load_profiles
from trainlane.configs.problems import suggest
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.user_dirs import is_yaml
from trainlane.probe.layout import DEVICE_KEYS
from trainlane.probe.tool_output import Device
from trainlane.probe.tools import TOOLS, Monitor, Reading


@click.command()
@click.option(
    "--accelerator",
    "-a",
    help="The profile whose tool to read. By default, the first tool that shows a device.",
)
@cluster_option
@json_option
def command(accelerator: str | None, cluster: Cluster | None, as_json: bool) -> None:
    """Show one reading of this machine's devices, as the probe would take it.

    Exits with 1 if the tool is missing or shows no device.
    """
    reading = _read_profile(accelerator, cluster) if accelerator else _read_any()
    if as_json:
        devices = [{key: getattr(device, key) for key in DEVICE_KEYS} for device in reading.devices]
        print_json({"devices": devices, "driver": reading.driver})
    elif reading.devices:
        print_table(
            ["device", "name", "busy", "memory, MiB", "power", "temperature"], map(_row, reading.devices)
        )
        if reading.driver:
            click.echo(f"\nDriver {reading.driver}")
    for device in reading.devices:
        for problem in filter(None, (device.error, device.throttle and f"throttled ({device.throttle})")):
            log(f"warning: device {device.index}: {problem}")
    if reading.problem:
        raise WorkError(reading.problem)


def _read_profile(accelerator: str, cluster: Cluster | None) -> Reading:
    profiles = load_profiles(cluster, {accelerator: Path(accelerator)} if is_yaml(accelerator) else None)
    if accelerator not in profiles:
        raise InputError(f"there is no profile {accelerator!r}; {suggest(accelerator, profiles)}")
    if not (monitor := profiles[accelerator].model_dump()["monitor"]):
        log(f"The profile {accelerator} names no `monitor`, so it has no devices to read.")
        return Reading()
    return Monitor(monitor).read()


def _read_any() -> Reading:
    failure = Reading(
        problem=f"this machine has none of {', '.join(TOOLS)}; for a tool of your own, give --accelerator"
    )
    for name in TOOLS:
        reading = Monitor(name).read()
        if reading.devices:
            return reading
        if not reading.missing:
            failure = reading
    return failure


def _row(device: Device) -> list[str]:
    def shown(value: float | None, unit: str = "") -> str:
        return "-" if value is None else f"{value:,.0f}{unit}"

    return [
        str(device.index),
        device.name or "-",
        shown(device.utilization_percent, "%"),
        f"{shown(device.memory_used_mib)} / {shown(device.memory_total_mib)}",
        shown(device.power_w, " W"),
        shown(device.temperature_c, " C"),
    ]
