"""Files that a job has added to a folder which later jobs share, as one can where nothing is mounted."""

import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from pathlib import Path

from trainlane.core.storage.paths import folders_of, some_of

STRAYS = "trainlane-strays"


def set_aside_strays(volume: Path, folder: Path, listed: Set[str], log: Callable[[str], None]) -> bool:
    """Move out all that is not `listed`, and return whether there was any. It may be somebody's result."""
    folders, strays = folders_of(listed), []

    def added(prefix: str) -> Iterator[str]:
        with suppress(FileNotFoundError, PermissionError), os.scandir(f"{folder}/{prefix}") as entries:
            for entry in entries:
                path = prefix + entry.name
                if not entry.is_dir(follow_symlinks=False):
                    if path not in listed:
                        yield path
                elif path in folders:
                    yield from added(f"{path}/")
                elif path in listed or any(added(f"{path}/")):  # no list has the empty folders
                    yield path

    for path in list(added("")):
        if "__pycache__" in path.split("/"):
            _discard(folder / path)
        else:
            strays.append(path)
    aside = volume / STRAYS / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
    for path in strays:
        (aside / path).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # another run was quicker
            shutil.move(folder / path, aside / path)
    if strays:
        log(
            f"{os.path.relpath(folder, volume)} had gained {some_of(strays)}, now moved to "
            f"{aside.relative_to(volume)}; a job should write to $OUTPUT_DIR, or to a `writable` input"
        )
    return bool(strays)


def _discard(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
