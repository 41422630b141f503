"""One downloader at a time, on a volume whose locks exclude nobody.

A download lives in `PLACE/OWNER/`. Only one rename can create PLACE, and only one can change OWNER, so
renaming is both how a run takes the work over and how the former owner is shut out: its paths are gone.
An owner shows that it lives by rewriting a counter; no clocks are compared.
"""

import errno
import json
import os
import shutil
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainlane.core.nfs import fresh
from trainlane.steps.staging.disk import discard, make_folder, moved

BEAT_S = 1.0
EXPIRY_S = 30.0
POLL_S = 0.1
BEAT_FILE = "beat"
BEAT_BYTES = 256  # overwritten in place, which works on a full disk


class LeaseLost(Exception):
    """This run paused for so long that another took the download over."""


class DownloadLease:
    def __init__(self, folder: Path, contested: bool = False) -> None:
        self.folder = folder
        self.contested = contested
        """The former owner fell silent, but may still wake up and write to files that it has open."""
        self.progress = (0, 0)
        self._beats, self._beat_at = 0, time.monotonic()
        self._ended = threading.Event()
        self._heartbeat = threading.Thread(target=self._keep_beating, daemon=True)
        self.beat()
        self._heartbeat.start()

    def check(self) -> None:
        """Raise LeaseLost if the lease is gone.

        It reads the disk only after a pause, so every write may call it.
        """
        if time.monotonic() - self._beat_at > EXPIRY_S / 2:
            self.beat()

    def beat(self, released: bool = False) -> None:
        self._beats += 1
        now = time.monotonic()
        state = {"beat": self._beats, "machine": _machine(), "pid": os.getpid(), "progress": self.progress}
        try:
            with fresh(self.folder / BEAT_FILE).open("r+") as file:
                file.write(json.dumps({**state, "released": released}).ljust(BEAT_BYTES))
        except FileNotFoundError:
            raise LeaseLost from None
        self._beat_at = now

    def release(self) -> None:
        """Leave the work for the next run to continue at once."""
        self._stop()
        with suppress(LeaseLost, OSError):
            self.beat(released=True)

    def finish(self) -> None:
        self._stop()
        discard(self.folder, beside=self.folder.parent)
        with suppress(OSError):  # the next run may have moved in already
            self.folder.parent.rmdir()

    def _stop(self) -> None:
        self._ended.set()
        self._heartbeat.join()

    def _keep_beating(self) -> None:
        while not self._ended.wait(BEAT_S):
            with suppress(LeaseLost, OSError):
                self.beat()


def acquire(place: Path, shared: bool, waiting: Callable[[int, int], None]) -> DownloadLease:
    """Wait until the work is ours. `waiting` gets the owner's progress meanwhile."""
    mine = place / uuid.uuid4().hex
    seen: tuple[Path, dict[str, Any]] | None = None
    unchanged_since = time.monotonic()
    while True:
        owner = owner_of(place)
        if owner is None:
            if _found(mine, shared):
                return DownloadLease(mine)
            owner = place
        state = read_beat(owner)
        if (owner, state) != seen:
            seen, unchanged_since = (owner, state), time.monotonic()
        gone = has_left(state)
        if owner != place and (gone or time.monotonic() - unchanged_since > EXPIRY_S) and moved(owner, mine):
            with suppress(LeaseLost, FileNotFoundError):  # until we beat, others also see an owner that left
                if not (mine / BEAT_FILE).exists():
                    _create_beat(mine, shared)
                return DownloadLease(mine, contested=not gone)
        waiting(*state.get("progress", (0, 0)))
        time.sleep(POLL_S)


def owner_of(place: Path) -> Path | None:
    try:
        return next((path for path in fresh(place).iterdir() if path.is_dir()), None)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):  # its owner has just finished
            raise
        return None


def read_beat(owner: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((owner / BEAT_FILE).read_bytes()))  # opening gets past NFS's cache
    except (OSError, ValueError):
        return {}


def has_left(state: dict[str, Any]) -> bool:
    """Return whether the owner released the lease, or was a process on this machine that has ended."""
    if state.get("released"):
        return True
    if not _machine() or state.get("machine") != _machine():
        return False
    try:
        os.kill(state["pid"], 0)
        return Path(f"/proc/{state['pid']}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
    except OSError as error:
        return isinstance(error, ProcessLookupError)


def _found(mine: Path, shared: bool) -> bool:
    draft = mine.parent.with_name(f".tmp-{mine.name}")
    try:
        make_folder(draft, shared)
        make_folder(draft / mine.name, shared)
        _create_beat(draft / mine.name, shared)
        if mine.parent.is_dir():
            for stray in filter(Path.is_file, mine.parent.iterdir()):  # such as a file manager's
                stray.unlink()
        return moved(draft, mine.parent)
    except FileNotFoundError:
        if not mine.parent.parent.is_dir():
            raise
        return False
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _create_beat(folder: Path, shared: bool) -> None:
    (folder / BEAT_FILE).write_text(json.dumps({"machine": _machine(), "pid": os.getpid()}).ljust(BEAT_BYTES))
    if shared:
        with suppress(PermissionError):
            (folder / BEAT_FILE).chmod(0o666)


def _machine() -> str:
    """Return an id that is equal only where process ids mean the same; empty if that is unknown."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}:{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        return ""
