"""The store: where results are kept for machines that do not mount the volume."""

from __future__ import annotations

import builtins
import io
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from trainlane.configs.errors import InputError, WorkError
from trainlane.core.atomic import is_draft, replacing, write_atomic
from trainlane.core.checksums import hash_file
from trainlane.core.nfs import fresh, read_fresh
from trainlane.core.storage.local_files import walk

COPY_BYTES = 1 << 20


class Sent(NamedTuple):
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> Sent:
        return cls(path.stat().st_size, hash_file(path, "sha256"))


class Store(Protocol):
    """Files by key. Keys are `/`-separated and relative to the root; a prefix names a folder, or is ""."""

    def put(self, key: str, data: bytes) -> None: ...

    def put_file(self, key: str, path: Path) -> None: ...

    def put_files(self, files: Mapping[str, Path]) -> dict[str, Sent]:
        """Return each key's size and digest, so that the caller need not open the files again."""

    def delete(self, keys: Sequence[str]) -> None: ...

    def get(self, key: str) -> bytes | None:
        """Return the content, or None when there is no such key."""

    def open(self, key: str) -> AbstractContextManager[IO[bytes]]:
        """Open content that may not fit in memory, as a seekable file. With no such key it is empty."""

    def list(self, prefix: str) -> builtins.list[str]:
        """Return the sorted keys at any depth below `prefix`, relative to the store's root."""

    def children(self, prefix: str) -> builtins.list[str]:
        """Return the sorted names, without prefix or slash, of the files and folders directly in `prefix`."""

    def url(self, key: str) -> str: ...


def clean_key(key: str) -> str:
    parts = [part for part in key.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise InputError(f"the key {key!r} would lie outside the store")
    return "/".join(parts)


def files_below(folder: Path) -> list[str]:
    """Return the sorted relative paths, following links. What cannot be read is an error, never a gap."""
    try:
        depth = len(folder.parts)
        return sorted("/".join(path.parts[depth:]) for path in walk(folder, None))
    except InputError as error:
        raise WorkError(str(error)) from None


def _mode(path: Path) -> int:
    """Return 0 only if the path is absent. `Path.is_dir` would take an unreadable history for none."""
    try:
        return fresh(path).stat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, key: str, data: bytes) -> None:
        with self._using(key) as target:
            write_atomic(target, data)

    def put_file(self, key: str, path: Path) -> None:
        with self._using(key) as target:
            target.parent.mkdir(parents=True, exist_ok=True)
            with path.open("rb") as source, replacing(target, sync=False) as copy:
                shutil.copyfileobj(source, copy, COPY_BYTES)

    def put_files(self, files: Mapping[str, Path]) -> dict[str, Sent]:
        for key, path in files.items():
            self.put_file(key, path)
        return {key: Sent.of(path) for key, path in files.items()}

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            with self._using(key) as path:
                fresh(path).unlink(missing_ok=True)

    def get(self, key: str) -> bytes | None:
        with self._using(key) as path:
            return read_fresh(path) if stat.S_ISREG(_mode(path)) else None

    def open(self, key: str) -> IO[bytes]:
        with self._using(key) as path:
            return path.open("rb") if stat.S_ISREG(_mode(path)) else io.BytesIO()

    def list(self, prefix: str) -> builtins.list[str]:
        with self._using(prefix) as folder:
            names = files_below(folder) if stat.S_ISDIR(_mode(folder)) else []
        return [clean_key(f"{prefix}/{name}") for name in names if not is_draft(name.rpartition("/")[2])]

    def children(self, prefix: str) -> builtins.list[str]:
        with self._using(prefix) as folder:
            names = [path.name for path in folder.iterdir()] if stat.S_ISDIR(_mode(folder)) else []
        return sorted(name for name in names if not is_draft(name))

    def url(self, key: str) -> str:
        return str(self._root / clean_key(key))

    @contextmanager
    def _using(self, key: str) -> Iterator[Path]:
        try:
            yield self._root / clean_key(key)
        except OSError as error:
            raise WorkError(f"cannot use {self.url(key)}: {error}; check its rights and free space") from None
