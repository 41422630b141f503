"""Checking that a job has what it needs, and making the folders that it writes."""

import os
import shutil
import stat
import uuid
from contextlib import suppress
from pathlib import Path

from trainlane.analysis.runs.verdict import lets_later_jobs_run
from trainlane.core.nfs import fresh
from trainlane.core.records import contracts
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.checkpoints import can_continue
from trainlane.core.records.contracts import JobRequest, StageResult
from trainlane.core.records.results import Failure, Finding, JobResult
from trainlane.steps.train import causes, job_output
from trainlane.steps.train.attempt_spec import input_path

SOURCE_CHANGED_ADVICE = (
    "Start a new run, which takes the source as it is now and keeps the files that have arrived. "
    "This run is pinned to what the source no longer holds."
)


def unmet_need(request: JobRequest, volume: Path) -> Failure | None:
    """Return a failure if one of the jobs that this one needs has not succeeded."""
    for folder in request.after:
        result = JobResult.load_intact(volume / folder / contracts.RESULT_FILE)
        if not result or not lets_later_jobs_run(result):
            became = (
                {"failed": "failed", "skipped": "was skipped"}[result.status] if result else "has no result"
            )
            return Failure(message=f"it needs the job {Path(folder).name}, which {became}")
    return None


def absent_input(request: JobRequest, volume: Path) -> Failure | None:
    """Return a failure if one of the job's inputs is not on the volume."""
    for variable, given in request.inputs.items():
        if staged := StageResult.failure_of(volume, request.run, given.path):
            why = staged.error or f"{given.path} is not on the volume"
            message = " ".join(f"the input {variable} ({given.source}) is missing: {why}".split())
            advice = {"advice": SOURCE_CHANGED_ADVICE} if staged.source_changed else {}
            return causes.failure("missing-input", why).model_copy(update={"message": message, **advice})
    return None


def make_folders(request: JobRequest, volume: Path, attempt: int, *, shared: bool) -> None:
    """Make the job's folders, and copy its writable inputs. `shared`: it may run under another uid."""
    folder = volume / request.folder
    for path in (
        folder,
        *(folder / name for name in contracts.JOB_FOLDERS),
        AttemptDir.of(folder, attempt).path,
    ):
        path.mkdir(parents=True, exist_ok=True)
        if shared and not path.is_symlink():
            with suppress(PermissionError):  # the job made it anew, and its wrapper has opened it
                path.chmod(0o777)
    for variable, given in request.inputs.items():
        private = volume / input_path(request, variable, given)
        if given.writable and not fresh(private).exists():
            _copy(volume / given.path, private, 0o666 if shared else 0o600)


def clear_for_attempt(
    request: JobRequest, volume: Path, number: int, afresh: str | None = None
) -> str | None:
    """Move what must not reach a job's next attempt. Return a note if it has no checkpoint to go on from.

    `afresh` says why it must not go on from any.
    """
    folder, earlier = volume / request.folder, AttemptDir.of(volume / request.folder, number - 1)
    if afresh:
        _set_aside(folder / "checkpoints", earlier.path / "checkpoints")
    elif can_continue(folder, once=bool(request.reuse)):
        _set_aside_metric_files(request, volume, number - 1)
        return None
    why = afresh or "no checkpoint is in $CHECKPOINT_DIR or $OUTPUT_DIR"
    note = f"attempt {number} starts from nothing: {why}"
    kept = _set_aside(folder / "output", earlier.metric_files_folder)
    return f"{note}. The earlier output is now in {kept.relative_to(folder)}" if kept else note


def _set_aside(folder: Path, kept: Path) -> Path | None:
    """Move a folder's content, and return where it is now; None if there was none."""
    if not folder.is_dir() or not any(folder.iterdir()):
        return None
    if os.path.lexists(kept):
        kept = kept.with_name(f"{kept.name}-{uuid.uuid4().hex[:6]}")
    kept.parent.mkdir(exist_ok=True)
    _move_content(folder, kept)
    return kept


def _move_content(folder: Path, target: Path) -> None:
    """Leave the folder itself if we can: for a minute, an NFS client would mount it under its old name."""
    if not folder.is_symlink():
        with suppress(PermissionError):  # a job that was killed may have left folders that are only its own
            target.mkdir()
            for path in list(folder.iterdir()):
                path.rename(target / path.name)
            return
        target /= "rest"
    folder.rename(target)


def lost_checkpoints(request: JobRequest, volume: Path) -> Finding | None:
    """Return a finding if a job that has run has no folder of checkpoints, which every attempt gets."""
    if (volume / request.folder / "checkpoints").exists():
        return None
    message = "its checkpoints were removed, as `prune` of release 0.1.0 did, so it cannot continue from them"
    return Finding(kind="checkpoints-lost", message=message)


def _set_aside_metric_files(request: JobRequest, volume: Path, attempt: int) -> None:
    """Move `metrics.files` to the attempt that wrote them, or the next one would append its steps."""
    output = (volume / request.folder).resolve() / "output"
    kept = AttemptDir.of(output.parent, attempt).metric_files_folder
    for path in job_output.metric_files(output, request.job.metrics.files):
        target = kept / path.relative_to(output)
        # The job's links must not lead us to move what is not its own.
        if path.parent.resolve() == path.parent and target.resolve() == target:
            with suppress(OSError):
                target.parent.mkdir(parents=True, exist_ok=True)
                path.rename(target)


def _copy(source: Path, target: Path, rights: int) -> None:
    """Copy a file or folder so that it appears whole. It shares no inode with what other runs read."""
    target.parent.mkdir(exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        if source.is_dir():
            shutil.copytree(source, draft, symlinks=True)
        else:
            shutil.copy2(source, draft)
        for path in (target.parent, draft, *draft.rglob("*")):
            if not path.is_symlink():
                searchable = (rights & 0o444) >> 2 if path.is_dir() else 0
                path.chmod(stat.S_IMODE(path.stat().st_mode) | rights | searchable)
        draft.rename(target)
    except OSError:
        if not fresh(target).exists():  # else a second copy of this step was quicker
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
