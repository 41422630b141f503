"""Deletes old runs and inputs from the volume. `history/` is never touched, so trends outlive their runs."""

import os
import shutil
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trainlane.client.admin.kept_runs import KeptRuns, Policy
from trainlane.client.admin.volume_usage import (
    RunsStartedSince,
    VolumeRun,
    bytes_in,
    changed_at,
    read_runs,
    real_folders,
)
from trainlane.configs.errors import InputError, WorkError
from trainlane.core import clock
from trainlane.core.records import contracts, once_output
from trainlane.steps.staging import api as staging
from trainlane.steps.staging.strays import STRAYS

What = Literal["run", "checkpoints", "input", "partial download", "once output", "stray files"]
_TRASH = ".trainlane-trash"


@dataclass(frozen=True)
class Removal:
    path: str
    what: What
    bytes: int
    new_runs: RunsStartedSince
    staged: staging.StagedEntry | None = None


@dataclass(frozen=True)
class Survey:
    removals: list[Removal]
    kept: dict[str, str]
    """Why each run stays, and each folder of checkpoints that is old enough to go. By path."""
    warnings: list[str]


def survey(volume: Path, policy: Policy, *, is_known: bool = False) -> Survey:
    """List what can be deleted from the volume.

    A run that cannot be read stays, with all that it may use, and a warning says how to repair it.
    `is_known` says that it is a cluster's volume, which may still be empty.
    """
    if not is_known and not any((volume / name).is_dir() for name in ("runs", "models", "datasets", "code")):
        raise InputError(f"{volume} is not a trainlane volume; give the one to free with --volume")
    now, new_runs = clock.now(), RunsStartedSince(volume)

    def folder_removal(path: str, what: What) -> Removal:
        return Removal(path, what, bytes_in(volume / path), new_runs)

    runs = read_runs(volume)
    kept = KeptRuns(volume, runs, policy)
    reasons = dict(kept.why)
    found = [folder_removal(run.path, "run") for run in runs if run.path not in kept.why]
    for run in (run for run in runs if run.path in kept.why and run.state == "ended"):
        is_old = now - run.last_active >= policy.checkpoints_older_than
        for path in _checkpoints(run, volume) if is_old else ():
            if why := kept.why_checkpoints_stay(run, path):
                reasons[path] = why
            else:
                found.append(folder_removal(path, "checkpoints"))
    for folder in real_folders(volume, "once/*"):
        is_ours = (volume / folder / contracts.RESULT_FILE).exists() or once_output.is_set_aside(folder)
        if is_ours and now - changed_at(volume / folder) >= policy.older_than and not kept.readers_of(folder):
            found.append(folder_removal(folder, "once output"))
    for folder in real_folders(volume, f"{STRAYS}/*"):
        if now - changed_at(volume / folder) >= policy.older_than:
            found.append(folder_removal(folder, "stray files"))
    for held in staging.inventory(volume):
        is_old = now - held.last_used >= policy.older_than
        if (is_old or not held.complete) and not kept.readers_of(held.path):
            what: What = "input" if held.complete else "partial download"
            found.append(Removal(held.path, what, held.bytes, new_runs, held))
    return Survey(found, dict(sorted(reasons.items())), [run.damage for run in runs if run.damage])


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


def _checkpoints(run: VolumeRun, volume: Path) -> list[str]:
    """Find a run's checkpoint folders, except a `once` job's, which other runs share."""
    folders = real_folders(volume / run.path, "*/*/checkpoints")
    return [f"{run.path}/{folder}" for folder in folders if any((volume / run.path / folder).iterdir())]
