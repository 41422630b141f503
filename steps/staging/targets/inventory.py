"""What staging has put on the volume, for `prune`."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.schema.inputs import SECTIONS
from trainlane.core.nfs import fresh
from trainlane.steps.staging.disk import describe_os_error, discard
from trainlane.steps.staging.download.lease import BEAT_FILE, has_left, owner_of, read_beat
from trainlane.steps.staging.manifest import manifests_in, read_head, read_records

ABANDONED_AFTER_S = 3600  # far more than the volume's clock and ours can differ


@dataclass(frozen=True)
class StagedEntry:
    path: str
    """Relative to the volume. For a staged folder it equals the `path` of its pin."""
    source: str | None
    complete: bool
    """False for a download that nobody is working on."""
    bytes: int
    """Files that versions share by hard link count in each."""
    last_used: datetime


def inventory(volume: Path) -> list[StagedEntry]:
    """Return what staging made. Folders that people put beside it have no manifest, and are left out."""
    homes = (home for kind in SECTIONS for home in (volume / kind).glob("*/") if not home.is_symlink())
    return sorted((held for home in homes for held in _entries_in(volume, home)), key=lambda held: held.path)


def remove(volume: Path, entry: StagedEntry) -> bool:
    """Remove an entry. Return False, and keep it, if it was used again after the inventory."""
    path = volume / entry.path
    if len(Path(entry.path).parts) != 3 or ".." in Path(entry.path).parts:
        raise InputError(f"{entry.path} is not a staged folder")
    try:
        if _last_used(path, entry.complete) != entry.last_used:
            return False
        if path.is_dir():
            discard(path, beside=path)
        else:
            path.unlink()
        if entry.complete:
            path.with_suffix(".json").unlink(missing_ok=True)
    except FileNotFoundError:
        return False
    except OSError as error:
        raise WorkError(describe_os_error(error)) from None
    return True


def _entries_in(volume: Path, home: Path) -> Iterator[StagedEntry]:
    for manifest in manifests_in(home):
        with suppress(FileNotFoundError):
            if head := read_head(manifest):
                folder, size = manifest.with_suffix(""), sum(record.size for record in read_records(manifest))
                yield StagedEntry(
                    str(folder.relative_to(volume)), head.pin.source, True, size, _last_used(folder, True)
                )
    for path in (*home.glob(".partial-*"), *home.glob(".tmp-*"), *home.glob(".*.tmp")):
        with suppress(FileNotFoundError):
            used, owner = _last_used(path, False), path.name.startswith(".partial-") and owner_of(path)
            if time.time() - used.timestamp() > ABANDONED_AFTER_S or (owner and has_left(read_beat(owner))):
                yield StagedEntry(str(path.relative_to(volume)), None, False, _bytes_below(path), used)


def _last_used(path: Path, complete: bool) -> datetime:
    witnesses = [path.with_suffix(".json")] if complete else [path, *path.glob(f"*/{BEAT_FILE}")]
    return datetime.fromtimestamp(max(fresh(each).stat().st_mtime for each in witnesses), timezone.utc)


def _bytes_below(path: Path) -> int:
    files = [Path(parent, name) for parent, _, names in os.walk(path) for name in names] or [path]
    return sum(min(status.st_size, status.st_blocks * 512) for status in map(Path.lstat, files))
