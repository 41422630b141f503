"""Undoing what a job writes over its own records, where it can reach them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from trainlane.core.atomic import write_atomic
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.contracts import TRAINING_FILE
from trainlane.core.records.once_output import DRAFT
from trainlane.core.records.progress import PROGRESS_FILE

# The train step writes these from its memory while the job runs.
_LIVE = (TRAINING_FILE, PROGRESS_FILE)


@contextmanager
def guarding_records(attempt: AttemptDir, log: Callable[[str], None]) -> Iterator[None]:
    """Restore the records in the job's folder when the block ends. The job's versions go to the attempt."""
    folder = attempt.job_folder
    before = _records(folder)
    try:
        yield
    finally:
        after = _records(folder)
        for name in sorted(after.keys() | before.keys()):
            if name in after and (name not in before or after[name] != before[name]):
                stray = attempt.path / f"stray-{name}"
                attempt.path.mkdir(exist_ok=True)
                (folder / name).rename(stray)
                log(f"{name} is not the job's to write; its version is now {stray.relative_to(folder)}")
            if (content := before.get(name)) is not None and after.get(name) != content:
                write_atomic(folder / name, content)


def _records(folder: Path) -> dict[str, bytes | None]:
    """Return the content of each record by its name, and None for what is no plain file."""
    return {
        path.name: path.read_bytes() if path.is_file() and not path.is_symlink() else None
        for pattern in ("*.json", "*.csv", DRAFT)
        for path in folder.glob(pattern)
        if path.name not in _LIVE
    }
