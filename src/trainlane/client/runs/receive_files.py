"""Writes the files of a `cp` into a folder. A file gets its name only once its checksum is right."""

import hashlib
import os
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from trainlane.configs.errors import WorkError
from trainlane.core.atomic import replacing_mode
from trainlane.core.checksums import BLOCK_BYTES, Hasher, digest_of
from trainlane.steps.staging.context import Progress
from trainlane.steps.volume_files import Frame, Listing, ReadRequest, RemoteFile, Wanted


@dataclass
class Copied:
    files: int = 0
    bytes: int = 0
    fetched_bytes: int = 0
    """Less than `bytes` if some were there already."""
    problems: list[str] = field(default_factory=list)


class _Target:
    """One file to receive, with what an earlier copy left of it."""

    def __init__(self, file: RemoteFile, folder: Path) -> None:
        self.file, self.path = file, _inside(folder, file.name)
        self.part = self.path.with_name(f".{digest_of(self.path.name)}.part")
        self.hasher: Hasher = hashlib.sha256()
        self.size = 0
        self.may_be_whole = (
            not self.part.exists() and self.path.is_file() and self.path.stat().st_size == file.size
        )
        if self.may_be_whole or self.part.exists():
            with (self.path if self.may_be_whole else self.part).open("rb") as held:
                while block := held.read(BLOCK_BYTES):
                    self.add(block)

    def add(self, block: bytes) -> None:
        self.hasher.update(block)
        self.size += len(block)

    def restart(self) -> None:
        self.hasher, self.size, self.may_be_whole = hashlib.sha256(), 0, False
        self.part.unlink(missing_ok=True)

    def append(self, block: bytes) -> None:
        if self.may_be_whole:  # the source has grown since it was listed
            with self.path.open("rb") as held, self._open_part() as file:
                shutil.copyfileobj(held, file)
            self.may_be_whole = False
        with self._open_part() as file:
            file.write(block)
        self.add(block)

    def publish(self) -> None:
        if self.may_be_whole:
            return
        with self._open_part() as file:
            os.fsync(file.fileno())
        if self.file.executable:
            mode = self.part.stat().st_mode
            self.part.chmod(mode | (mode & 0o444) >> 2)
        self.part.replace(self.path)

    def _open_part(self) -> BinaryIO:
        mode = 0o600 if self.file.private else replacing_mode(self.path)
        return open(self.part, "ab", opener=partial(os.open, mode=mode))


class Receiver:
    """Takes the frames that answer `request()`. After a lost connection, that asks for what is left."""

    def __init__(self, listing: Listing, folder: Path, progress: Progress) -> None:
        self._parent, self._folder, self._progress = listing.parent, folder, progress
        self.copied = Copied(problems=list(listing.problems))
        with self._writing():
            for path in (folder, *(_inside(folder, name) for name in listing.folders)):
                path.mkdir(parents=True, exist_ok=True)
            self._left = deque(_Target(file, folder) for file in listing.files)
        self._total = sum(file.size for file in listing.files)
        self._done = sum(target.size for target in self._left)
        progress(self._done, self._total)

    @property
    def finished(self) -> bool:
        return not self._left

    def request(self) -> ReadRequest:
        files = [
            Wanted(name=each.file.name, held_bytes=each.size, held_sha256=each.hasher.hexdigest())
            for each in self._left
        ]
        return ReadRequest(parent=self._parent, files=files)

    def take(self, frame: Frame, payload: bytes) -> None:
        target = self._left[0]
        before = target.size
        with self._writing():
            if frame is Frame.RESTART:
                target.restart()
            elif frame is Frame.DATA:
                target.append(payload)
                self.copied.fetched_bytes += len(payload)
            elif frame is Frame.FAILED:
                self._fail(payload.decode())
            elif frame is Frame.SHA256:
                self._verify(payload.decode())
        self._done += target.size - before
        self._progress(self._done, self._total)

    def _verify(self, sha256: str) -> None:
        target = self._left[0]
        if target.hasher.hexdigest() != sha256:
            self._fail("its checksum differs from the volume's")
            return
        target.publish()
        self.copied.files += 1
        self.copied.bytes += self._left.popleft().size

    def _fail(self, reason: str) -> None:
        target = self._left.popleft()
        target.part.unlink(missing_ok=True)
        self.copied.problems.append(f"{target.file.name}: {reason}")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise WorkError(
                f"cannot write {error.filename or self._folder}: {error.strerror}; "
                "what has arrived is kept, and the same command goes on from there"
            ) from None


def _inside(folder: Path, name: str) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise WorkError(f"the volume's listing names {name!r}, which is outside {folder}")
    return folder / name
