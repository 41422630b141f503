"""What a `once/DIGEST` folder must hold to be reused, and what becomes of one that does not."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from trainlane.configs.errors import DamagedError
from trainlane.core.records.contracts import RESULT_FILE, Stored
from trainlane.core.records.results import JobResult

FILES_FILE = "files.json"
_SET_ASIDE = ".damaged-"


class PublishedFiles(Stored):
    """`files.json`: what a `once` job's output held when it was published. Older outputs have none."""

    sizes: dict[str, int]
    """By path within `output`. Links, and names that are not UTF-8, are left out."""

    @classmethod
    def of(cls, output: Path) -> "PublishedFiles":
        paths = (Path(parent, name) for parent, _, names in os.walk(output) for name in names)
        sizes = {
            str(path.relative_to(output)): path.lstat().st_size for path in paths if not path.is_symlink()
        }
        return cls(sizes={name: size for name, size in sizes.items() if name.isprintable()})


def damage(folder: Path) -> str | None:
    """Return why a published output cannot be reused, or None if it can."""
    if not (folder / "output").is_dir():
        return "its output folder is missing"
    try:
        if JobResult.load(folder / RESULT_FILE) is None:
            return f"its {RESULT_FILE} is missing"
        files = PublishedFiles.load(folder / FILES_FILE)
    except DamagedError:
        return f"its {RESULT_FILE} or {FILES_FILE} is damaged"
    for name, size in files.sizes.items() if files else ():
        try:
            if (found := (folder / "output" / name).stat().st_size) != size:
                return f"output/{name} has {found} bytes, and had {size}"
        except (FileNotFoundError, NotADirectoryError):
            return f"output/{name} is missing"
        except PermissionError:
            continue  # the job that reads it may run under another uid than this step
    return None


def set_aside(folder: Path) -> Path:
    """Rename a damaged output, so that a new one can take its place, and return its new path."""
    aside = folder.with_name(f"{folder.name}{_SET_ASIDE}{uuid.uuid4().hex[:6]}")
    with suppress(FileNotFoundError):  # another run was quicker
        folder.rename(aside)
    return aside


def is_set_aside(folder: str) -> bool:
    return _SET_ASIDE in folder


def count_files(job_folder: Path) -> int:
    return sum(len(names) for _, _, names in os.walk(job_folder / "output"))


def leftovers_note(count: int, folder: str) -> str:
    return (
        f"this `once` job began on leftovers: its output held {count} file{'s' * (count != 1)} of an attempt "
        f"that did not finish. To discard that output, delete {folder} on the volume and run again"
    )
