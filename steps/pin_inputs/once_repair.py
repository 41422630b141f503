"""Has a `once` job run again when its published output is damaged or gone."""

import uuid
from collections.abc import Callable
from pathlib import Path

from trainlane.core.nfs import fresh
from trainlane.core.records import once_output
from trainlane.core.records.contracts import REQUEST_FILE, RESULT_FILE, JobRequest, RunRecord
from trainlane.core.records.results import JobResult
from trainlane.steps.staging.once_files import once_damage


def repair_once_outputs(record: RunRecord, volume: Path, log: Callable[[str], None]) -> None:
    """Set damaged outputs aside, and make a resumed run forget that it had made or reused them."""
    for name in record.once:
        set_aside_if_damaged(volume, name, log)
    points = {point.id for point in record.points}
    for folder in {volume / job for point in record.points for job in point.jobs.values()}:
        result = None if folder.parent.name in points else JobResult.load_intact(folder / RESULT_FILE)
        if result and (result.status == "succeeded" or (folder / "output").is_symlink()):
            reuse = str(JobRequest.require(folder / REQUEST_FILE).reuse)
            if not fresh(volume / reuse).is_dir():
                log(f"the job {folder.name} runs again, since {reuse} is gone")
                _start_afresh(folder)


def set_aside_if_damaged(volume: Path, name: str, log: Callable[[str], None]) -> None:
    if fresh(volume / name).is_dir() and (why := once_damage(volume, name, log)):
        aside = once_output.set_aside(volume / name)
        log(f"{name} is made anew, since {why}; what was left of it is in once/{aside.name}")


def _start_afresh(folder: Path) -> None:
    """Move a job's files, apart from its request, to a hidden folder within its own."""
    earlier = [path for path in folder.iterdir() if path.name != REQUEST_FILE]
    aside = folder / f".earlier-{uuid.uuid4().hex[:6]}"
    aside.mkdir()
    # The result goes last, so that a step that dies here is finished by the next.
    for path in sorted(earlier, key=lambda path: path.name == RESULT_FILE):
        path.rename(aside / path.name)
