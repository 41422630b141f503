"""Finding and ending every local process of a job, even after trainlane itself was killed.

torchrun and mpirun give their workers sessions or groups of their own, so no one signal reaches them all.
They are known by a variable that they inherit.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass

import psutil

MARK = "TRAINLANE_JOB_NAME"
_STRAY_GRACE_S = 2
# The kernel counts a process's birth from a boot time that it rounds, and the wall clock may be set.
_CLOCK_SLACK_S = 5


@dataclass(frozen=True)
class ProcessTree:
    name: str
    born: float
    """No older process is looked at."""
    grace_s: float

    @classmethod
    def new(cls, name: str, grace_s: float) -> "ProcessTree":
        return cls(name, time.time() - _CLOCK_SLACK_S, grace_s)

    def guard(self, holding: Sequence[int] = ()) -> "subprocess.Popen[bytes]":
        """Start a shell that ends these processes if its input closes before it has been sent a line.

        It outlives them, and keeps the descriptors of `holding` open until then.
        """
        ender = [sys.executable, "-m", __name__, *map(str, astuple(self))]
        return subprocess.Popen(
            ["/bin/sh", "-c", 'read -r line || exec "$@"', "trainlane-guard", *ender],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=holding,
            start_new_session=True,
        )

    def end(self) -> None:
        """End the processes: SIGTERM, the grace period, then SIGKILL.

        Only the topmost get SIGTERM at first: they pass it on, and a second one can cut a checkpoint short.
        """
        members = self._members()
        if not members:
            return
        pids = {process.pid for process in members}
        _end([process for process, parent in members.items() if parent not in pids], self.grace_s)
        _end({*members, *self._members()}, _STRAY_GRACE_S)
        for _ in range(10):  # one may fork while the others die
            if not (left := [*filter(_alive, members), *self._members()]):
                return
            _end(left, 1, kill=True)

    def await_guard(self) -> None:
        """Wait while the guard of a killed trainlane ends its processes, within their grace period."""
        deadline = time.monotonic() + self.grace_s
        while self._members() and time.monotonic() < deadline:
            time.sleep(0.2)
        self.end()

    def _members(self) -> dict[psutil.Process, int]:
        """Return the job's processes, each with its parent.

        Relatives of a marked process count too, since `env -i` drops the mark.
        """
        young, marked = {}, set()
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.create_time() >= self.born and _alive(process):
                    young[process] = (process.ppid(), os.getsid(pid))
                    if process.environ().get(MARK) == self.name:
                        marked.add(process)
        while True:
            pids, sessions = {p.pid for p in marked}, {young[p][1] for p in marked}
            kin = {p for p, (parent, session) in young.items() if parent in pids or session in sessions}
            if kin <= marked:
                return {process: young[process][0] for process in marked}
            marked |= kin


def _end(processes: Iterable[psutil.Process], wait_s: float, *, kill: bool = False) -> None:
    living = list(processes)
    for process in living:
        with suppress(psutil.Error):  # psutil refuses if the pid has gone to another process
            process.kill() if kill else process.terminate()
    deadline = time.monotonic() + wait_s
    while any(map(_alive, living)) and time.monotonic() < deadline:
        time.sleep(0.05)


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


if __name__ == "__main__":
    ProcessTree(sys.argv[1], float(sys.argv[2]), float(sys.argv[3])).end()
