"""What /proc says about the job's processes. Where there is no /proc, nothing."""

from __future__ import annotations

import os


def stat(pid: int) -> list[str]:
    """Return the fields of /proc/PID/stat from the state on."""
    return _read(pid, "stat").rpartition(b")")[2].decode().split()


def is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return stat(pid)[:1] != ["Z"]


def descendants(root: int, strangers: set[int]) -> dict[int, list[str]]:
    """Return the `stat` of a process and of all below it, other than this process and those below that.

    `strangers` remembers the other processes from call to call, since a pod may see all of its host's.
    """
    names = os.listdir("/proc") if os.path.isdir("/proc") else []
    pids = {int(name) for name in names if name.isdecimal()}
    strangers &= pids
    stats = {pid: stat(pid) for pid in pids - strangers}
    children: dict[int, list[int]] = {}
    for pid, fields in stats.items():
        if fields and pid != os.getpid():
            children.setdefault(int(fields[1]), []).append(pid)
    family = [root] if stats.get(root) else []
    for pid in family:
        family += children.get(pid, [])
    strangers |= pids - set(family)
    return {pid: stats[pid] for pid in family}


def usage(family: dict[int, list[str]]) -> tuple[float, float]:
    """Return the processes' CPU seconds, with those of their ended children, and their resident MiB.

    Mapped files do not count: a data set fills memory as it is read, and gives way when that runs short.
    """
    ticks = sum(int(field) for fields in family.values() for field in fields[11:15])
    mapped = sum(int(count) for pid in family for count in _read(pid, "statm").split()[2:3])
    pages = max(sum(int(fields[21]) for fields in family.values()) - mapped, 0)
    return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / (1 << 20)


def interpreters(family: dict[int, list[str]]) -> set[int]:
    """Return the processes that were started as a Python, without their forks."""
    commands = {pid: _read(pid, "cmdline") for pid in family}
    return {
        pid
        for pid, command in commands.items()
        if os.path.basename(command.partition(b"\0")[0]).startswith(b"python")
        and command != commands.get(int(family[pid][1]))
    }


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read(4096)
    except OSError:
        return b""
