"""`volume://a/b`: files that are on the volume already. They are copied only to be filtered or unpacked."""

from __future__ import annotations

import builtins
import stat
from pathlib import Path
from typing import TYPE_CHECKING

from trainlane.configs.errors import InputError, WorkError
from trainlane.core.nfs import fresh
from trainlane.core.storage.local_files import walk
from trainlane.core.storage.paths import problem_with
from trainlane.steps.staging.context import StagingContext
from trainlane.steps.staging.sources.base import SourceFile
from trainlane.steps.staging.sources.folder import OnDisk

if TYPE_CHECKING:
    from trainlane.configs.schema.inputs import Input, Section


class VolumeFolder(OnDisk):
    def __init__(self, spec: Input, kind: Section, site: StagingContext) -> None:
        super().__init__(spec, kind, site)
        path = str(spec.source).removeprefix("volume://").strip("/")
        if problem_with(path):
            raise InputError(
                f"{spec.source} must name a place inside the volume, such as volume://data/corpus"
            )
        self.label = f"volume://{path}"
        self._path = fresh(site.volume / path)
        self._root = self._path.parent if self._path.is_file() else self._path
        if not (spec.include or spec.exclude or spec.extract):
            self.in_place = path

    def list(self, commit: str | None) -> builtins.list[SourceFile]:
        if not self._path.exists():
            raise WorkError(f"there is no {self._path} on the volume")
        return [
            self._entry(file) for file in ([self._path] if self._path.is_file() else walk(self._path, None))
        ]

    def _entry(self, file: Path) -> SourceFile:
        """Describe a file by size and time, since hashing terabytes at the start of each run is too slow."""
        status = file.stat()
        path, executable = file.relative_to(self._root).as_posix(), bool(status.st_mode & stat.S_IXUSR)
        withheld = self._withheld_from(file, status.st_mode)
        return SourceFile(path, status.st_size, str(status.st_mtime_ns), None, executable, withheld=withheld)
