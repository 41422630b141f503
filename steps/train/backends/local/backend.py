"""Jobs as processes on this machine: each node is a session of its own, and they meet on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from trainlane.configs.errors import InputError, WorkError
from trainlane.core.redact import secret_value
from trainlane.steps.train import causes, wrapper
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.backends.local import mpi
from trainlane.steps.train.backends.local.devices import DevicePool
from trainlane.steps.train.backends.local.processes import MARK, ProcessTree
from trainlane.steps.train.backends.protocol import Observation

_MOST_NODES = 64


@dataclass
class _Running:
    processes: ProcessTree
    guard: "subprocess.Popen[bytes]"
    nodes: list["subprocess.Popen[bytes]"] = field(default_factory=list)


class LocalBackend:
    poll_s = 0.1

    def __init__(self) -> None:
        self._jobs: dict[str, _Running] = {}
        self._pools: dict[str, DevicePool] = {}
        """By attempt, so that one that waits asks the vendor's tool only once."""
        self._lock = threading.Lock()

    def submit(self, attempt: AttemptSpec) -> None:
        with self._lock:
            if attempt.name not in self._jobs:
                try:
                    self._start(attempt)
                except OSError as error:
                    raise WorkError(f"cannot start the job on this machine: {error}") from None

    def observe(self, attempt: AttemptSpec) -> Observation:
        if attempt.name not in self._jobs:
            return Observation("failed", failure=causes.failure("killed", "the job's processes are gone"))
        statuses = [node.poll() for node in self._jobs[attempt.name].nodes]
        for rank, status in enumerate(statuses):
            if status:
                return Observation(
                    "failed", failure=causes.exited(rank, 128 - status if status < 0 else status)
                )
        return Observation("running" if None in statuses else "succeeded")

    def delete(self, attempt: AttemptSpec) -> None:
        if running := self._jobs.pop(attempt.name, None):
            running.processes.end()
            for node in running.nodes:
                node.poll()
            running.guard.communicate(b"\n")
            _birth_file(attempt).unlink(missing_ok=True)
            return
        with suppress(OSError, ValueError):
            born = float(_birth_file(attempt).read_text())
            ProcessTree(attempt.name, born, attempt.job.grace_period_s).await_guard()
            _birth_file(attempt).unlink()

    def last_output(self, attempt: AttemptSpec) -> dict[int, str]:
        return {}

    def run_is_over(self, signalled: bool) -> bool:
        return signalled

    def _start(self, attempt: AttemptSpec) -> None:
        job, environment = attempt.job, _environment(attempt)
        if job.nodes > _MOST_NODES:
            raise InputError(f"one machine plays at most {_MOST_NODES} nodes; lower jobs.{job.name}.nodes")
        # Not the job's folder itself, where a script's own result.json would replace ours.
        work = Path(attempt.log_folder).with_name("work")
        work.mkdir(exist_ok=True)
        if attempt.name not in self._pools:
            self._pools[attempt.name] = DevicePool(job, environment)
        processes = ProcessTree.new(attempt.name, job.grace_period_s)
        with self._pools[attempt.name].lease() as lease:
            _birth_file(attempt).write_text(str(processes.born))
            running = self._jobs[attempt.name] = _Running(processes, processes.guard(lease.descriptors))
        port, shares = str(_free_port()), lease.shares
        if job.traits.runs_on_launcher:
            environment = mpi.set_up(Path(attempt.log_folder), job.devices, shares, environment)
            shares = shares[:1]
        for rank, share in enumerate(shares):
            node = subprocess.Popen(
                wrapper.command(attempt, wrapper.Rendezvous(str(rank), master_port=port)),
                executable=shutil.which("bash"),
                env=environment | share,
                cwd=work,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            running.nodes.append(node)


def _birth_file(attempt: AttemptSpec) -> Path:
    """Return the file that exists while the job's processes may.

    With it, `resume` after `kill -9` starts no second copy.
    """
    return Path(attempt.log_folder, ".born")


def _environment(attempt: AttemptSpec) -> dict[str, str]:
    secrets = {name: secret_value(name) or "" for name in attempt.job.secrets}
    if missing := [name for name, value in secrets.items() if not value]:
        raise InputError(
            f"the job's `secrets` name {', '.join(missing)}, which this shell has not set; "
            f"run `export {missing[0]}=...` first"
        )
    # Else gloo and NCCL go by the host's name, which on a laptop often resolves to nothing.
    on_loopback = {"GLOO_SOCKET_IFNAME": mpi.LOOPBACK, "NCCL_SOCKET_IFNAME": mpi.LOOPBACK}
    # Each node would start a thread for every core, and they would spin against each other.
    processes = attempt.job.nodes * max(attempt.job.devices, 1)
    threads = {"OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // processes, 1))} if processes > 1 else {}
    environment = {**on_loopback, **threads, **os.environ, **attempt.env, MARK: attempt.name}
    environment |= secrets
    environment["PATH"] = os.pathsep.join(
        [environment.get("PATH", os.defpath), str(Path(sys.executable).parent)]
    )
    return environment


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
