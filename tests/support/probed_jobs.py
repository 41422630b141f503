"""Jobs in the real wrapper with the probe beside them, and stand-ins for the vendors' tools."""

import os
import shlex
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

from tests.support.training import job_request, wait_until
from trainlane.core.records.contracts import Owner
from trainlane.steps.train import probe
from trainlane.steps.train.attempt_spec import attempt_spec
from trainlane.steps.train.wrapper import Rendezvous, command

PYTHON = shlex.quote(sys.executable)
NVIDIA_HEADER = (
    "index, name, utilization.gpu [%], memory.used [MiB], memory.total [MiB], power.draw [W], "
    "temperature.gpu, clocks_throttle_reasons.active, ecc.errors.uncorrected.volatile.total, driver_version"
)


def nvidia_csv(*devices):
    """Each device is a dict of what differs from a busy, healthy H100."""
    usual = {"name": "NVIDIA H100 80GB HBM3", "busy": 90, "used": 40960, "power": 500, "reasons": 4, "ecc": 0}
    row = "{index}, {name}, {busy} %, {used} MiB, 81559 MiB, {power} W, 60, {reasons:#018x}, {ecc}, 550.54.15"
    return "\n".join(
        [NVIDIA_HEADER, *(row.format(index=at, **usual | own) for at, own in enumerate(devices))]
    )


def stand_in(folder, name, script):
    """Write a program, and return a PATH that finds it first."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


def printing(text):
    return f"cat <<'END'\n{text}\nEND"


class ProbedJob:
    """One attempt. With `in_image`, the wrapper finds Python on PATH, as it does on a cluster."""

    def __init__(self, volume, run, script=None, in_image=False, **job):
        owner = Owner(uid="u", workflow="demo-1" if in_image else None)
        self.spec = attempt_spec(job_request(run, **job), owner, 1, str(volume))
        self.attempt = Path(self.spec.log_folder)
        self.attempt.mkdir(parents=True)
        self.work = self.attempt.parent
        if script:
            (self.work / "train.py").write_text(textwrap.dedent(script))
        probe.install(self.attempt, self.spec)
        self.nodes = []

    def start(self, port="29500", **env):
        for node in range(self.spec.job.nodes):
            wrapper = command(self.spec, Rendezvous(str(node), master_port=port))
            self.nodes.append(
                subprocess.Popen(wrapper, env=os.environ | env, cwd=self.work, stdout=subprocess.DEVNULL)
            )
        return self

    def run(self, **env):
        """Return the first node's exit status and log."""
        with self.start(**env):
            statuses = [node.wait(300) for node in self.nodes]
        return statuses[0], self.log()

    def log(self, node=0):
        path = self.attempt / f"node-{node}.log"
        return path.read_text() if path.exists() else ""

    def wait_for(self, text, count=1):
        nodes = range(len(self.nodes))
        wait_until(lambda: sum(self.log(node).count(text) for node in nodes) >= count, timeout_s=300)

    def stacks(self):
        wait_until(lambda: len(list(self.attempt.glob("probe/*/node.json"))) == len(self.nodes))
        return probe.take_stacks(self.attempt, timeout_s=60)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for node in self.nodes:
            node.send_signal(signal.SIGTERM)
        for node in self.nodes:
            node.wait(60)
