"""A local folder, or one file. Its digest depends on names, content and the executable bit alone."""

from __future__ import annotations

import builtins
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.user_dirs import user_path
from trainlane.core.checksums import BLOCK_BYTES, Checksum, hash_file
from trainlane.core.http.response import Enough
from trainlane.core.http.retries import SourceChanged
from trainlane.core.storage.local_files import local_files
from trainlane.steps.staging.context import StagingContext
from trainlane.steps.staging.sources.base import Body, Receiver, Source, SourceFile, Span, slug

if TYPE_CHECKING:
    from trainlane.configs.schema.inputs import Input, Section

HASHES_AT_ONCE = 8


class OnDisk(Source):
    """Any source whose files lie below `_root`."""

    _root: Path
    serves_ranges = False

    def read(self, entry: SourceFile, span: Span | None, receiver: Receiver) -> None:
        try:
            file = (self._root / entry.path).open("rb", buffering=0)
        except FileNotFoundError:
            raise SourceChanged("it was removed after it was listed") from None
        except OSError as error:
            raise WorkError(f"cannot read it: {error.strerror}") from None
        with file, suppress(Enough):
            write = receiver(Body(None, entry.checksum))
            while block := file.read(BLOCK_BYTES):
                write(memoryview(block))

    def _entries(self, files: builtins.list[Path]) -> builtins.list[SourceFile]:
        with ThreadPoolExecutor(HASHES_AT_ONCE) as pool:
            return [*pool.map(self._entry, files)]

    def _entry(self, file: Path) -> SourceFile:
        path = file.relative_to(self._root).as_posix()
        if path not in self.selection:
            return SourceFile(path, None, "")
        try:
            status, digest = file.stat(), hash_file(file, "sha256")
        except OSError as error:
            raise WorkError(f"cannot read {file}: {error.strerror}") from None
        executable = bool(status.st_mode & stat.S_IXUSR)
        version, checksum = digest + "+x" * executable, Checksum("sha256", digest)
        withheld = self._withheld_from(file, status.st_mode)
        return SourceFile(path, status.st_size, version, checksum, executable, withheld=withheld)

    def _withheld_from(self, file: Path, mode: int) -> int:
        return _without(mode, stat.S_IROTH) | self._withheld_by(file.parent)

    def _withheld_by(self, folder: Path) -> int:
        """Return the mode bits of those who cannot enter a folder of the source, or one above it."""
        if folder not in self._withheld:
            above = 0 if folder == self._root else self._withheld_by(folder.parent)
            self._withheld[folder] = above | _without(folder.stat().st_mode, stat.S_IXOTH)
        return self._withheld[folder]

    @cached_property
    def _withheld(self) -> dict[Path, int]:
        return {}


class Folder(OnDisk):
    def __init__(self, spec: Input, kind: Section, site: StagingContext) -> None:
        super().__init__(spec, kind, site)
        self._path = self._locate(str(spec.source))
        self._root = self._path.parent if self._path.is_file() else self._path
        self.label = str(self._path)

    @property
    def name(self) -> str:
        return slug(self._path.name)

    def list(self, commit: str | None) -> builtins.list[SourceFile]:
        if not self._path.exists():
            raise InputError("there is no such folder or file")
        inside = self.site.volume.resolve()
        own_copies = inside != self._root and inside.is_relative_to(self._root)
        files = local_files(self._path, self.kind)
        if self.kind != "code" and (self._path / ".gitignore").is_file():
            self.site.log(f"{self.label}: files that its .gitignore names are left out")
        return self._entries([file for file in files if not (own_copies and file.is_relative_to(inside))])

    def _locate(self, source: str) -> Path:
        path = user_path(source)
        return path.parent.resolve() / path.name if path.is_file() else path.resolve()


def _without(mode: int, right: int) -> int:
    """Return all mode bits of the group and of others, for whichever lacks `right` (given as others')."""
    return (0 if mode & right << 3 else stat.S_IRWXG) | (0 if mode & right else stat.S_IRWXO)
