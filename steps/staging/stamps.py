"""Telling cheaply whether a file is still what a manifest lists. Only a file that was touched is read."""

import os
import stat
from collections.abc import Collection
from pathlib import Path

from trainlane.core.checksums import HASHERS, hash_file
from trainlane.core.nfs import revalidate
from trainlane.core.storage.paths import folders_of
from trainlane.core.threads import for_each
from trainlane.steps.staging.disk import file_system_of
from trainlane.steps.staging.manifest import ManifestEntry

_OPENED_AT_ONCE = 32


def revalidate_files(folder: Path, paths: Collection[str]) -> None:
    """Call this before `confirm`: NFS would give the times that these files had when it last looked."""
    if file_system_of(folder).startswith("nfs"):
        for name in ("", *sorted(folders_of(paths))):
            revalidate(f"{folder}/{name}")
        for_each([f"{folder}/{path}" for path in paths], revalidate, _OPENED_AT_ONCE)


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}:{status.st_nlink}"


def stamped(record: ManifestEntry, folder: Path) -> ManifestEntry:
    return record._replace(stamp=stamp_of(os.lstat(f"{folder}/{record.path}")))


def untouched(folder: Path, record: ManifestEntry) -> bool:
    """Return whether the file has its recorded size and times. The change time cannot be set back."""
    try:
        status = os.lstat(f"{folder}/{record.path}")
    except (FileNotFoundError, NotADirectoryError):
        return False
    return f"{record.stamp}:".startswith(f"{status.st_mtime_ns}:{status.st_ctime_ns}:") and (
        status.st_size == record.size or record.check == "link"
    )


def confirm(folder: Path, record: ManifestEntry) -> ManifestEntry | None:
    """Return the record with a fresh stamp if the file has that content."""
    if untouched(folder, record):
        return record
    path = folder / record.path
    try:
        status = path.lstat()
        if record.check == "link":
            same = path.is_symlink() and str(path.readlink()) == record.digest
        elif not stat.S_ISREG(status.st_mode) or status.st_size != record.size:
            same = False
        elif record.digest and record.check in HASHERS:
            same = _was_only_linked(record, status) or hash_file(path, record.check) == record.digest
        else:
            same = record.stamp.startswith(f"{status.st_mtime_ns}:")
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    return record._replace(stamp=stamp_of(status)) if same else None


def confirm_on_volume(folder: Path, record: ManifestEntry) -> ManifestEntry | None:
    """Confirm a file that we wrote. If its record has neither a digest nor a stamp, its size decides."""
    try:
        return confirm(folder, record if record.digest or record.stamp else stamped(record, folder))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def _was_only_linked(record: ManifestEntry, status: os.stat_result) -> bool:
    """Return whether another version, which shares the file, explains its new change time.

    Otherwise a dataset would be read whole each time that a version of it is staged or pruned.
    """
    same_file = record.stamp.split(":")[::2] == [str(status.st_mtime_ns), str(status.st_ino)]
    return same_file and not record.stamp.endswith(f":{status.st_nlink}")
