"""This machine's devices, which local jobs lease so that no two train on the same one.

A lease is a bound name in Linux's abstract namespace of sockets. So it holds among all runs and users, leaves
no file behind, and ends with the last process that has the socket.
"""

import errno
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from trainlane.configs.errors import InputError
from trainlane.configs.plan import JobSpec
from trainlane.probe.tools import Monitor
from trainlane.steps.train.backends.protocol import NotYetError

_LONGEST_NAME = 100
_leasing = threading.Lock()  # two jobs that each held a part would both give up


@dataclass(frozen=True)
class Lease:
    shares: list[dict[str, str]]
    """Each node's variables."""
    descriptors: list[int]
    """A process that inherits these keeps the devices for as long as it lives."""


class DevicePool:
    """What a job may take: the devices in its `visible_devices` variable, or all that the tool lists."""

    def __init__(self, job: JobSpec, environment: Mapping[str, str]) -> None:
        """Raises InputError if the job can never fit."""
        self._job, self._variable = job, job.visible_devices or ""
        self._devices: list[str] = []
        self._variables: dict[str, str] = {}
        self._exist = True
        if not self._variable or not job.devices:
            return
        if (given := environment.get(self._variable)) is not None:
            words = dict.fromkeys(word.strip() for word in given.split(","))
            self._devices = [word for word in words if word not in ("", "-1")]
            source = f"{self._variable}={given} has"
        else:
            monitor = job.model_dump(include={"monitor"})["monitor"]
            reading = Monitor(monitor).read() if monitor else None
            # Without the tool there is no such chip, as the finding `wrong-device` will say.
            self._exist = not (reading and reading.missing)
            # If their number is unknown, the job is taken to need them all.
            self._devices = [*map(str, range((reading and len(reading.devices)) or job.total_devices))]
            source = "this machine has"
            # CUDA numbers the fastest first, and the tool does not
            if self._variable == "CUDA_VISIBLE_DEVICES":
                self._variables["CUDA_DEVICE_ORDER"] = environment.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        if len(self._devices) < job.total_devices:
            raise InputError(
                f"the job needs {job.nodes} x {job.devices} devices, but {source} {len(self._devices)}; "
                f"lower jobs.{job.name}.nodes or .devices"
            )

    @contextmanager
    def lease(self) -> Iterator[Lease]:
        """Hold the first devices that are free. Raises NotYetError if they are too few."""
        job = self._job
        if not self._devices:
            yield Lease([{}] * job.nodes, [])
            return
        with _leasing, ExitStack() as sockets:
            taken: dict[str, int] = {}
            for device in self._devices:
                if len(taken) < job.total_devices:
                    holder = sockets.enter_context(socket.socket(socket.AF_UNIX))
                    if not self._exist or _bind(holder, f"trainlane/{self._variable}/{device}"):
                        taken[device] = holder.fileno()
            if len(taken) < job.total_devices:
                raise NotYetError(
                    f"the job needs {job.total_devices} of this machine's {len(self._devices)} devices, "
                    "and other jobs hold too many of them"
                )
            own = [[*taken][node * job.devices : (node + 1) * job.devices] for node in range(job.nodes)]
            shares = [self._variables | {self._variable: ",".join(devices)} for devices in own]
            yield Lease(shares, [*taken.values()])


def _bind(holder: socket.socket, name: str) -> bool:
    """Return whether the name was free. On a system without such names, all are."""
    try:
        holder.bind(b"\0" + name.encode(errors="replace")[:_LONGEST_NAME])
    except OSError as error:
        return error.errno != errno.EADDRINUSE
    return True
