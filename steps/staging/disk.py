"""The file system under a download: free space, renames, and folders that several uids share."""

import errno
import os
import shutil
import stat
import uuid
from contextlib import suppress
from pathlib import Path

from trainlane.configs.errors import WorkError
from trainlane.core.nfs import fresh

LOCAL_FILE_SYSTEMS = frozenset({"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay"})
MOUNTED_BUCKETS = ("ossfs", "s3fs", "obsfs", "cosfs", "gcsfuse", "goofys", "geesefs", "rclone", "blobfuse")
MOUNTS = Path("/proc/self/mounts")
SHARED_FOLDER_MODE = (
    0o777  # any uid may take over a download, or prune it; NAS has no setgid bit to do better
)
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


def make_folder(path: Path, shared: bool) -> None:
    """Make one folder and never its parents, so that a run that lost its lease cannot bring them back."""
    try:
        path.mkdir()
    except FileExistsError:
        if not path.is_dir():
            raise
    else:
        if shared:
            with suppress(PermissionError):  # some mounts have fixed modes
                path.chmod(SHARED_FOLDER_MODE)


def make_folders(path: Path, shared: bool) -> None:
    for folder in reversed([place for place in (fresh(path), *path.parents) if not place.is_dir()]):
        make_folder(folder, shared)


def withhold(path: Path, rights: int) -> None:
    """Take these rights from a file, if it has any of them."""
    mode = stat.S_IMODE(path.stat().st_mode)
    if mode & rights:
        path.chmod(mode & ~rights)


def moved(old: Path, new: Path) -> bool:
    """Rename; False if another run got there first. NFS may report failure for a rename that worked."""
    try:
        old.rename(new)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EEXIST, errno.ENOTEMPTY, errno.ESTALE):
            raise
        return fresh(new).exists() and not fresh(old).exists()
    return True


def discard(folder: Path, beside: Path) -> None:
    """Make the folder vanish at once, and then free its space."""
    trash = beside.with_name(f".tmp-{uuid.uuid4().hex}")
    if moved(folder, trash):
        shutil.rmtree(trash, ignore_errors=True)


def link_or_copy(old: Path, new: Path) -> None:
    """Hard-link a file, or copy it: linking fails for another uid's, and past NAS's 511 links."""
    try:
        os.link(old, new)
    except (FileExistsError, FileNotFoundError):
        raise
    except OSError:
        shutil.copy(old, new)


def reports_errors_late(folder: Path) -> bool:
    """Return whether a full disk may show only at fsync, as on a network file system."""
    return file_system_of(folder) not in LOCAL_FILE_SYSTEMS


def mount_warning(volume: Path) -> str | None:
    """Return why this mount cannot serve as the volume, if it is a bucket."""
    if (kind := file_system_of(volume)).removeprefix("fuse.").startswith(MOUNTED_BUCKETS):
        return (
            f"the volume is a mounted bucket ({kind}), which has no appends and no atomic renames, so logs "
            "and downloads can be lost; use a NAS or another shared file system"
        )
    return None


def file_system_of(folder: Path) -> str:
    """Return the type of the mount that holds the folder; empty if that is unknown."""
    try:
        mounts = [line.split() for line in MOUNTS.read_text(errors="replace").splitlines()]
    except OSError:
        return ""
    real = folder.resolve()
    above = [
        (place, kind) for _, place, kind, *_ in mounts if real.is_relative_to(place.replace("\\040", " "))
    ]
    return max(reversed(above), key=lambda mount: len(mount[0]), default=("", ""))[1]


def check_space(folder: Path, size: int, files: int) -> None:
    disk = os.statvfs(folder)
    free = disk.f_bavail * disk.f_frsize
    if disk.f_blocks and size > free:  # mounted buckets report no size at all
        raise WorkError(
            f"it needs {size_text(size)} more, but only {size_text(free)} of space is free; "
            "free some space (`trainlane prune`), or narrow it with `include`"
        )
    if disk.f_files and files > disk.f_favail:
        raise WorkError(f"it has {files} more files, but the disk has space for {disk.f_favail} (inodes)")


def describe_os_error(error: OSError) -> str:
    if error.errno in NO_SPACE:
        return (
            f"the disk is full ({error.strerror}); free some space and run it again, and it goes on from here"
        )
    if error.errno == errno.EEXIST:
        return f"{error.filename} is in the way (does this file system ignore upper and lower case?)"
    return f"cannot use {error.filename or 'the disk'}: {error.strerror or error}"


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
