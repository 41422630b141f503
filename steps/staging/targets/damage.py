"""Finds the files of a staged folder that were changed or deleted, and sets aside those that were added."""

import stat
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from trainlane.core.storage.paths import some_of
from trainlane.core.threads import for_each
from trainlane.steps.staging.manifest import ManifestEntry, is_whole, read_head, read_records, write_manifest
from trainlane.steps.staging.stamps import confirm_on_volume, revalidate_files
from trainlane.steps.staging.strays import set_aside_strays

BATCH = 20_000  # bounds the memory
CHECKS_AT_ONCE = 8  # on a NAS, each is a round trip


def damaged_files(folder: Path) -> list[str]:
    """Return the paths that differ from the manifest."""
    return _check(folder)[0]


def prepare_for_reuse(volume: Path, path: str, log: Callable[[str], None]) -> list[str]:
    """Set aside what was added to a staged folder, and return the paths that must be fetched again."""
    folder, manifest = volume / path, volume / f"{path}.json"
    head = read_head(manifest) if manifest.is_file() else None
    if not head or head.pin.path != path:  # somebody's own folder, which `volume://` names
        return []
    damaged, listed = _check(folder)
    if is_whole(manifest) and set_aside_strays(volume, folder, listed, log):
        return damaged_files(folder)  # a link may have stood in for a folder
    return damaged


def describe_damage(paths: list[str]) -> str:
    return f"its copy on the volume has files that are missing or changed: {some_of(paths)}"


def restamp(folder: Path, stamps: dict[str, str]) -> None:
    """Record these files' stamps, so that the next check need not read them."""
    manifest = Path(f"{folder}.json")
    if stamps and (head := read_head(manifest)) and is_whole(manifest):
        records = (each._replace(stamp=stamps.get(each.path, each.stamp)) for each in read_records(manifest))
        with suppress(OSError):  # the volume may be read-only here
            write_manifest(manifest, head, records, stat.S_IMODE(manifest.stat().st_mode))


def _check(folder: Path) -> tuple[list[str], set[str]]:
    """Return the damaged paths, and all that the manifest lists."""
    damaged: list[str] = []
    listed: set[str] = set()
    stamps: dict[str, str] = {}

    def check(record: ManifestEntry) -> None:
        listed.add(record.path)
        if not (confirmed := confirm_on_volume(folder, record)):
            damaged.append(record.path)
        elif confirmed.stamp != record.stamp:
            stamps[record.path] = confirmed.stamp

    records = read_records(Path(f"{folder}.json"))
    while batch := list(islice(records, BATCH)):
        revalidate_files(folder, [record.path for record in batch])
        for_each(batch, check, CHECKS_AT_ONCE)
    restamp(folder, stamps)
    return sorted(damaged), listed
