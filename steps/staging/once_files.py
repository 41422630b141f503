"""The list of a `once` output's files, and the check that they are still as it lists them."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from trainlane.configs.errors import DamagedError
from trainlane.core.checksums import hash_file
from trainlane.core.records.contracts import RESULT_FILE
from trainlane.core.records.once_output import FILES_FILE, PublishedFiles
from trainlane.core.records.results import JobResult
from trainlane.core.storage.paths import some_of
from trainlane.core.threads import for_each
from trainlane.steps.staging.manifest import ManifestEntry
from trainlane.steps.staging.stamps import confirm_on_volume, revalidate_files, stamp_of
from trainlane.steps.staging.strays import set_aside_strays

_AT_ONCE = 8


def list_files(output: Path) -> PublishedFiles:
    """Read an output whole. With digests it is still reused after a copy of the volume, or a chmod."""
    files = PublishedFiles(sizes={})

    def add(name: str) -> None:
        path = output / name
        if not path.is_symlink():
            status = path.lstat()
            files.sizes[name], files.stamps[name] = status.st_size, stamp_of(status)
            with suppress(PermissionError):  # the job that reads it may run under another uid than this step
                files.sha256[name] = hash_file(path, "sha256")
        else:
            files.links[name] = str(path.readlink())

    for_each([name for name in _names(output) if _is_listable(output, name)], add, _AT_ONCE)
    return files


def once_damage(volume: Path, name: str, log: Callable[[str], None]) -> str | None:
    """Return why `once/DIGEST` cannot be reused, or None if it can. Added files are set aside first."""
    folder, output = volume / name, volume / name / "output"
    if not output.is_dir():
        return "its output folder is missing"
    try:
        if JobResult.load(folder / RESULT_FILE) is None:
            return f"its {RESULT_FILE} is missing"
        files = PublishedFiles.load(folder / FILES_FILE)
    except DamagedError:
        return f"its {RESULT_FILE} or {FILES_FILE} is damaged"
    stamps: dict[str, str] = {}
    if files:
        listed = {*files.sizes, *files.links}
        others = (each for each in _names(output) if each not in listed)
        # The first lists had no stamps, and no links.
        listed |= {
            each
            for each in others
            if not _is_listable(output, each) or (not files.stamps and (output / each).is_symlink())
        }
        set_aside_strays(volume, output, listed, log)
        if changed := _changed(output, files, stamps):
            return f"its output has files that are missing or changed: {some_of(changed)}"
    with suppress(OSError):  # the list can wait for a volume with space
        if not files or files.stamps.keys() != files.sizes.keys():
            list_files(output).save(folder / FILES_FILE)
        elif stamps != files.stamps:
            files.model_copy(update={"stamps": stamps}).save(folder / FILES_FILE)
    return None


def _changed(output: Path, files: PublishedFiles, stamps: dict[str, str]) -> list[str]:
    """Return the names of the files that differ from the list, and put the others' stamps in `stamps`."""
    changed = []

    def check(name: str) -> None:
        if name in files.links:
            record = ManifestEntry(name, 0, "", "link", files.links[name])
        else:
            known = files.sha256.get(name, ""), files.stamps.get(name, "")
            record = ManifestEntry(name, files.sizes[name], "", "sha256", *known)
        if not (confirmed := confirm_on_volume(output, record)):
            changed.append(name)
        elif name in files.sizes:
            stamps[name] = confirmed.stamp

    revalidate_files(output, files.sizes)
    for_each([*files.sizes, *files.links], check, _AT_ONCE)
    return changed


def _names(output: Path) -> list[str]:
    """Return the paths of all within a folder but its folders."""
    return [
        f"{parent}/{name}"[len(str(output)) + 1 :]
        for parent, folders, names in os.walk(output)
        for name in (*names, *(each for each in folders if Path(parent, each).is_symlink()))
    ]


def _is_listable(output: Path, name: str) -> bool:
    """Return whether JSON can hold the name, and it is no pipe or socket."""
    path = output / name
    return name.isprintable() and (
        str(path.readlink()).isprintable() if path.is_symlink() else path.is_file()
    )
