"""Deletes old runs and inputs from the volume. `history/` is never touched, so trends outlive their runs."""

import os
import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Literal

from trainlane.client.admin.volume_usage import (
    RunsStartedSince,
    UsageIndex,
    VolumeRun,
    changed_at,
    read_runs,
    real_folders,
)
from trainlane.configs.errors import InputError, WorkError
from trainlane.core import clock
from trainlane.core.records import contracts, once_output
from trainlane.steps.staging import api as staging

What = Literal["run", "checkpoints", "input", "partial download", "once output"]
_TRASH = ".trainlane-trash"


@dataclass(frozen=True)
class Policy:
    older_than: timedelta
    """For inputs too: a run that is being prepared, or somebody's own DAG, has no record of what it uses."""
    keep: int
    """The newest runs of each pipeline that stay, however old."""
    checkpoints_older_than: timedelta
    unfinished: bool = False
    """Also remove old runs that never reported, as after `argo terminate`. They may still be running."""


@dataclass(frozen=True)
class Removal:
    path: str
    what: What
    bytes: int
    new_runs: RunsStartedSince
    staged: staging.StagedEntry | None = None


def removals(volume: Path, policy: Policy, warn: Callable[[str], None] = lambda _: None) -> list[Removal]:
    """List what can be deleted from the volume.

    A run that cannot be read stays, with all that it may use, and `warn` says how to repair it.
    """
    if not any((volume / name).is_dir() for name in ("runs", "models", "datasets", "code")):
        raise InputError(f"{volume} is not a trainlane volume; give the one to free with --volume")
    now, new_runs = clock.now(), RunsStartedSince(volume)

    def folder_removal(path: str, what: What) -> Removal:
        files = (Path(parent, name) for parent, _, names in os.walk(volume / path) for name in names)
        return Removal(path, what, sum(file.lstat().st_size for file in files), new_runs)

    runs = read_runs(volume)
    for damaged in (run for run in runs if run.damage):
        warn(str(damaged.damage))
    readers = UsageIndex(runs)
    gone = {
        run.path
        for run in _beyond_the_newest([run for run in runs if not run.damage], policy.keep)
        if now - run.last_active >= policy.older_than
        and (run.state == "ended" or (run.state == "unknown" and policy.unfinished))
    }
    while needed := {path for path in gone if readers.of(path) - gone}:
        gone -= needed
    found = [folder_removal(path, "run") for path in sorted(gone)]
    for run in runs:
        stale = run.state == "ended" and now - run.last_active >= policy.checkpoints_older_than
        if stale and run.path not in gone and not run.damage:
            unread = (path for path in _checkpoints(run, volume) if readers.of(path) - gone <= {run.path})
            found += [folder_removal(path, "checkpoints") for path in unread]
    for folder in real_folders(volume, "once/*"):
        is_ours = (volume / folder / contracts.RESULT_FILE).exists() or once_output.is_set_aside(folder)
        if is_ours and now - changed_at(volume / folder) >= policy.older_than and readers.of(folder) <= gone:
            found.append(folder_removal(folder, "once output"))
    for held in staging.inventory(volume):
        if (now - held.last_used >= policy.older_than or not held.complete) and readers.of(held.path) <= gone:
            what: What = "input" if held.complete else "partial download"
            found.append(Removal(held.path, what, held.bytes, new_runs, held))
    return found


def remove(volume: Path, removal: Removal) -> bool:
    """Delete one entry, and return False instead if a run has begun to use it since it was listed."""
    if removal.new_runs.need(removal.path):
        return False
    if removal.staged:
        return staging.remove(volume, removal.staged)
    # Renamed first, so that a half-removed folder is never taken for a whole one.
    trash = volume / _TRASH
    try:
        shutil.rmtree(trash, ignore_errors=True)
        trash.mkdir(exist_ok=True)
        doomed = (volume / removal.path).rename(trash / uuid.uuid4().hex)
        _delete(doomed)
    except OSError as error:
        raise WorkError(
            f"cannot remove {removal.path}: {error.strerror}; prune as the volume's owner"
        ) from None
    with suppress(OSError):  # another uid's files may be left from an earlier try
        trash.rmdir()
    return True


def _delete(folder: Path) -> None:
    """Delete a path, read-only folders included, as a job's copy of a read-only input has."""
    try:
        shutil.rmtree(folder)
    except PermissionError:
        for parent, _, _ in os.walk(folder):
            with suppress(PermissionError):
                Path(parent).chmod(0o700)
        shutil.rmtree(folder)


def _beyond_the_newest(runs: list[VolumeRun], keep: int) -> Iterator[VolumeRun]:
    seen: Counter[str] = Counter()
    for run in sorted(runs, key=lambda run: run.last_active, reverse=True):
        seen[run.pipeline] += 1
        if seen[run.pipeline] > keep:
            yield run


def _checkpoints(run: VolumeRun, volume: Path) -> list[str]:
    """Find a run's checkpoint folders, except a `once` job's, which other runs share."""
    folders = real_folders(volume / run.path, "*/*/checkpoints")
    return [f"{run.path}/{folder}" for folder in folders if any((volume / run.path / folder).iterdir())]
