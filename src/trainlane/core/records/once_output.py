"""What a `once/DIGEST` folder holds, and what becomes of one that cannot be reused."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from trainlane.core.records.contracts import Stored

FILES_FILE = "files.json"
DRAFT = ".publishing"  # in the job's folder
_SET_ASIDE = ".damaged-"


class PublishedFiles(Stored):
    """`files.json`: what a `once` job's output held when it was published."""

    sizes: dict[str, int]
    """By path within `output`, as the others are. Names that are not printable are left out."""
    sha256: dict[str, str] = Field(default_factory=dict)
    stamps: dict[str, str] = Field(default_factory=dict)
    """As in a staged input's manifest."""
    links: dict[str, str] = Field(default_factory=dict)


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
