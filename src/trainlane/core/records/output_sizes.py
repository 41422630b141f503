"""What a job's output held when the job ended, so that a file lost since then is not passed on unnoticed."""

import os
from pathlib import Path, PurePosixPath

from trainlane.configs.errors import WorkError
from trainlane.core.records.contracts import Stored

SIZES_FILE = "output-sizes.json"


class OutputSizes(Stored):
    sizes: dict[str, int]
    """By path within `output`. Links, and names that are not printable, are left out."""


def record_sizes(job_folder: Path) -> None:
    output = job_folder / "output"
    paths = (Path(parent, name) for parent, _, names in os.walk(output) for name in names)
    files = (path for path in paths if str(path).isprintable() and not path.is_symlink())
    if sizes := {path.relative_to(output).as_posix(): path.stat().st_size for path in files}:
        OutputSizes(sizes=sizes).save(job_folder / SIZES_FILE)


def require_whole(job_folder: Path, part: str) -> None:
    """Raise WorkError if a file in this part of the output is gone, or shorter than it was."""
    recorded = OutputSizes.load(job_folder / SIZES_FILE)
    for name, size in recorded.sizes.items() if recorded else ():
        path = job_folder / "output" / name
        if PurePosixPath(name).is_relative_to(part) and (not path.exists() or path.stat().st_size < size):
            raise WorkError(
                f"{name} has been removed or cut short since the job ended. To take the output as it is now, "
                f"delete {job_folder / SIZES_FILE}"
            )
