"""Identifies the process that owns a local run, by its number and its start time."""

import secrets
import socket

import psutil

from trainlane.core.records.contracts import Owner

# A start time is reckoned from the time of boot, which moves when the clock is corrected.
_CLOCK_SLACK_S = 5


def this_process() -> Owner:
    process = psutil.Process()
    return Owner(
        uid=f"{socket.gethostname()}:{process.pid}:{process.create_time():.0f}:{secrets.token_hex(4)}"
    )


def is_on_this_machine(owner: Owner) -> bool:
    return owner.uid.startswith(f"{socket.gethostname()}:")


def living_process(owner: Owner) -> int | None:
    """Return the owner's process id, if it still runs on this machine."""
    if not is_on_this_machine(owner):
        return None
    try:
        _, pid, started, _ = owner.uid.split(":")
        process = psutil.Process(int(pid))
        is_same = abs(process.create_time() - int(started)) <= _CLOCK_SLACK_S
        return process.pid if is_same and process.status() != psutil.STATUS_ZOMBIE else None
    except (ValueError, psutil.Error):
        return None
