"""The record of a staged folder: its pin, and for each file the check that it passed.

It is one JSON document, laid out with the head on the first line and then a file per line. So the head
can be read alone, and a million files without holding the text.
"""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from trainlane.configs.errors import WorkError
from trainlane.core.atomic import replacing
from trainlane.core.nfs import fresh
from trainlane.core.records.pin import Pin

FORMAT_VERSION = 1
SHARD_MANIFEST = "files.json"
_OPENING = ', "files": [\n'
_CLOSING = b"\n]}\n"


class ManifestEntry(NamedTuple):
    path: str
    size: int
    version: str
    check: str
    """A key of `HASHERS`; or `link`; or `archive:` and the check that its archive passed."""
    digest: str
    stamp: str = ""
    """The file's times, inode and count of links when we last knew its content."""
    adopted: bool = False
    """In a user's folder: it was there already, so it is not ours to remove."""

    def to_line(self) -> str:
        fields = self._asdict()
        for optional in ("stamp", "adopted"):
            if not fields[optional]:
                del fields[optional]
        return json.dumps(fields)


_FIELDS = frozenset(ManifestEntry._fields)


class Head(NamedTuple):
    pin: Pin
    request: str
    """A digest of what was asked for, apart from the revision."""


def write_manifest(path: Path, head: Head, records: Iterable[ManifestEntry], mode: int | None = None) -> None:
    opening = {"format_version": FORMAT_VERSION, "pin": head.pin.model_dump(), "request": head.request}
    with replacing(path, mode) as file:
        file.write((json.dumps(opening).removesuffix("}") + _OPENING).encode())
        for number, record in enumerate(records):
            file.write((",\n" * bool(number) + record.to_line()).encode())
        file.write(_CLOSING)


def read_head(path: Path) -> Head | None:
    """Return the manifest's first line, or None when it is absent or damaged."""
    try:
        with path.open(encoding="ascii") as file:
            head = json.loads(file.readline() + "]}")
        if head["format_version"] > FORMAT_VERSION:
            raise WorkError(f"{path} was written by a later trainlane; upgrade this one")
        return Head(Pin.model_validate(head["pin"]), head["request"])
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None


def is_whole(path: Path) -> bool:
    """Return whether a manifest that has its head also has its end."""
    with path.open("rb") as file:
        file.seek(-len(_CLOSING), os.SEEK_END)
        return file.read() == _CLOSING


def read_records(path: Path) -> Iterator[ManifestEntry]:
    """Yield the files of a manifest or a journal. Other lines, such as one cut short, are skipped."""
    try:
        file = path.open(encoding="ascii", errors="replace")
    except FileNotFoundError:
        return
    with file:
        for line in file:
            try:
                fields = json.loads(line.rstrip(",\n"))
                if not fields.keys() <= _FIELDS:  # a later version may add some
                    fields = {name: fields[name] for name in _FIELDS & fields.keys()}
                yield ManifestEntry(**fields)
            except (ValueError, TypeError, AttributeError):
                continue


def manifests_in(folder: Path) -> list[Path]:
    """Return the manifests of one source's complete versions, the most recently used first."""
    found = []
    for path in fresh(folder).glob("[!.]*.json"):
        try:
            if path.with_suffix("").is_dir():
                found.append((path.stat().st_mtime, path))
        except FileNotFoundError:
            continue
    return [path for _, path in sorted(found, reverse=True)]
