"""Which of a source's paths are wanted, and which can be written safely."""

import fnmatch
import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from trainlane.configs.errors import WorkError

SYNC_FOLDER = ".trainlane-sync"
UPLOAD_MANIFEST = "trainlane-upload.json"
MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 3000  # leaves a quarter of Linux's 4096 for the folder that it lands in
NAMES_SHOWN = 10


class Selection:
    """Globs as the hubs' own clients read them: `*` crosses folders. A folder's name takes all below it."""

    def __init__(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        self._include, self._exclude = _compile(include), _compile(exclude)

    def __contains__(self, path: str) -> bool:
        if path.startswith(f"{SYNC_FOLDER}/") or (self._exclude and self._exclude.match(path)):
            return False
        return not self._include or bool(self._include.match(path))


def _compile(globs: Sequence[str]) -> re.Pattern[str] | None:
    patterns = []
    for glob in globs:
        glob = glob.removeprefix("./").rstrip("/")
        # The name itself, for those with brackets; and `**/` stands for no folder too.
        for form in {glob, glob.replace("[", "[[]"), glob.replace("**/", "")}:
            patterns += [fnmatch.translate(form), fnmatch.translate(f"{form}/*")]
    return re.compile("|".join(patterns)) if patterns else None


def problem_with(path: str) -> str | None:
    parts = path.split("/")
    if path.startswith("/") or ".." in parts:
        return "would land outside the target"
    if "" in parts or "." in parts or "\0" in path:
        return "has an empty part, a `.` part or a NUL"
    try:
        encoded = path.encode()
    except UnicodeError:
        return "is not valid UTF-8"
    if len(encoded) > MAX_NAME_BYTES and max(map(len, encoded.split(b"/"))) > MAX_NAME_BYTES:
        return f"has a part longer than the {MAX_NAME_BYTES} bytes that a file system allows"
    return f"is longer than {MAX_PATH_BYTES} bytes" if len(encoded) > MAX_PATH_BYTES else None


def check_paths(paths: Sequence[str]) -> None:
    problems = [f"{path!r} {problem}" for path in paths if (problem := problem_with(path))]
    folders, seen = folders_of(paths), set()
    for path in paths:
        if path in folders:
            problems.append(f"{path!r} is both a file and a folder")
        elif path in seen:
            problems.append(f"{path!r} is listed twice (in a bucket, a//b counts as a/b)")
        seen.add(path)
    if problems:
        raise WorkError(f"{some_of(problems, '; ')}. Rename or exclude it")


def check_links(root: Path, paths: Iterable[str]) -> None:
    """Raise if a link leads outside `root`.

    Call it once all links exist: one link can change where another leads.
    """
    real_root = os.path.realpath(root)
    for path in paths:
        target = (root / path).readlink()
        # Leaving and coming back by the folder's present name would break once it is renamed.
        steps = (
            root.joinpath(path).parent.joinpath(*target.parts[: n + 1]) for n in range(len(target.parts))
        )
        if target.is_absolute() or not all(
            Path(os.path.realpath(s)).is_relative_to(real_root) for s in steps
        ):
            raise WorkError(f"the link {path!r} leads outside the target, to {target}")


def folders_of(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders


def some_of(names: Collection[str], separator: str = ", ") -> str:
    shown = separator.join(sorted(names)[:NAMES_SHOWN])
    return shown + (f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else "")
