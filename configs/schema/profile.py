"""The accelerator profile: how one kind of chip is scheduled."""

import re
from typing import Annotated, Any

from pydantic import Field, field_validator

from trainlane.configs.problems import suggest
from trainlane.configs.schema.fields import (
    Annotations,
    Currency,
    Environment,
    Labels,
    MetadataKey,
    ObjectName,
    Positive,
    Price,
    Regex,
    Resources,
    Strict,
    Text,
    Variable,
)
from trainlane.configs.schema.job import KindName
from trainlane.configs.schema.pod_patch import Patch
from trainlane.probe.layout import DEVICE_KEYS, MONITORS


class PodSettings(Strict):
    """What a chip's pods need."""

    labels: Labels = Field(default_factory=dict)
    """Labels of the job and its pods."""
    annotations: Annotations = Field(default_factory=dict)
    """Annotations of the job and its pods."""
    node_selector: Labels = Field(default_factory=dict)
    """Labels that a node must have."""
    env: Environment = Field(default_factory=dict)
    """Environment variables."""
    patch: Patch = Field(default_factory=dict)
    """Merged into the pod template. The training container is called `main` here, whatever the kind."""


class KnownIssue(Strict):
    """A warning that `validate` gives about a job's command."""

    match: Regex
    """Searched for in `run`."""
    advice: str
    """What goes wrong, and what to do."""


class OwnMonitor(Strict):
    """A device tool that the probe does not know."""

    command: Text
    """Bash that prints the devices' state."""
    pattern: Regex
    """Matches once for each device. Its named groups are among `index`, `name`, `utilization_percent`,
    `memory_used_mib`, `memory_total_mib`, `power_w` and `temperature_c`."""

    @field_validator("pattern")
    @classmethod
    def _check_groups(cls, pattern: str) -> str:
        groups = re.compile(pattern).groupindex
        for name in groups.keys() - set(DEVICE_KEYS):
            raise ValueError(
                f"the group {name} is nothing that is known of a device; {suggest(name, DEVICE_KEYS)}"
            )
        if not groups:
            raise ValueError("has no named group; mark each value, as in (?P<power_w>[0-9.]+)")
        return pattern


class Detection(Strict):
    """How `init --cluster` and `doctor` recognise a chip's nodes that lack the labels of `node_selector`."""

    labels: dict[MetadataKey, Regex] = Field(default_factory=dict)
    """A label that the device plugin sets: a regular expression for all of its value. One match is enough."""
    annotations: Annotations = Field(default_factory=dict)
    """What a job on such nodes must say instead, for a scheduler that would have read the selector."""


class Profile(PodSettings):
    """How one kind of chip is scheduled."""

    name: ObjectName
    """What `accelerator:` calls it."""
    extend: str | None = None
    """The profile to start from. Mappings are merged; `null` removes a key."""
    description: Text | None = None
    """One line for `trainlane accelerators`."""
    resource: MetadataKey | None = None
    """The device plugin's resource, such as `alibabacloud.com/ppu`."""
    devices_per_node: Positive = 1
    """Devices of a whole node."""
    valid_devices: list[Positive] = Field(default_factory=list)
    """The counts that can be asked for; any up to a whole node, if empty."""
    device_type: str = "cpu"
    """`DEVICE_TYPE`: PyTorch's name for the device."""
    backend: str = "gloo"
    """`DIST_BACKEND`: PyTorch's name for the collective library."""
    visible_devices: Variable | None = None
    """The variable by which `trainlane run` gives each local job and node its own devices."""
    monitor: str | OwnMonitor | None = None
    """The vendor's tool that the probe reads, such as `nvidia-smi`, or your own command and pattern."""
    device_name: Regex | None = None
    """Searched for in the tool's name for each device. Another name is the finding `wrong-device`."""
    kind: KindName = "job"
    """The job kind for several nodes."""
    single_node_kind: KindName = "pod"
    """The job kind for one node."""
    image: Text | None = None
    """The default container image."""
    resources: Resources = Field(default_factory=dict)
    """`cpu`, `memory`, `ephemeral-storage` and `shm` of a whole node."""
    multi_node: PodSettings = Field(default_factory=PodSettings)
    """Added for jobs of several nodes."""
    detect: Detection = Field(default_factory=Detection)
    """How to recognise its nodes where they lack the labels of `node_selector`."""
    peak_tflops: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)
    """Precision: the dense peak of one device. Empty where the vendor publishes none."""
    measured_tflops: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)
    """Precision: what one device reached in a matrix product. The recipe `qualify` prints this line."""
    price_per_hour: Price | None = None
    """What one device costs for an hour. Without it there is no `cost`."""
    currency: Currency | None = None
    """The unit of `price_per_hour`, such as `USD`; by default the cluster's `currency`."""
    known_issues: list[KnownIssue] = Field(default_factory=list)
    """Commands that `validate` warns about."""

    @field_validator("monitor", mode="before")
    @classmethod
    def _check_monitor(cls, monitor: Any) -> Any:
        """Choose the union's side here, so that a mistake is reported once."""
        if isinstance(monitor, dict):
            return OwnMonitor.model_validate(monitor)
        if monitor is not None and not isinstance(monitor, OwnMonitor) and monitor not in MONITORS:
            advice = suggest(str(monitor), MONITORS)
            raise ValueError(
                f"{monitor!r} is no tool that the probe knows; {advice}; or give {{command, pattern}}"
            )
        return monitor
