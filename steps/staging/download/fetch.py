"""One file, from the source into the workspace, verified."""

import functools
import io
import os
import threading
from collections.abc import Callable
from contextlib import closing, nullcontext

from trainlane.configs.errors import TransientError
from trainlane.core.checksums import HASHERS, SIZE_ONLY, Checksum
from trainlane.core.http.response import Enough, Write
from trainlane.core.http.retries import Stopped, retry
from trainlane.steps.staging.download.ranged import (
    SMALLEST_PIECE,
    PartFile,
    RangedDownload,
    RangeIgnored,
    ledger_of,
)
from trainlane.steps.staging.download.workspace import Workspace
from trainlane.steps.staging.sources.base import Body, Source, SourceFile

IN_MEMORY_BYTES = 1 << 20
# These two bound the memory in buffers, and the connections.
LARGE_FILES_AT_ONCE = 16
SPLIT_FILES_AT_ONCE = 4


class Corrupt(TransientError):
    def __init__(self, problem: str) -> None:
        super().__init__(
            f"{problem}; the source, or a mirror or proxy on the way, has other bytes", attempts=2
        )


class _Whole:
    """Hashes a file that arrives in one answer, and passes on no more than was listed."""

    def __init__(self, entry: SourceFile, write: Write) -> None:
        self._listed, self._write = entry.size, write
        self.begun, self.size, self.expected, self.hasher = False, 0, SIZE_ONLY, HASHERS["size"](0)

    def begin(self, body: Body) -> Write:
        self.begun, self.expected = True, body.checksum or SIZE_ONLY
        self.hasher = HASHERS[self.expected.algorithm](self._listed or 0)
        return self._take

    def _take(self, block: memoryview) -> None:
        self.size += len(block)
        if self._listed is not None and self.size > self._listed:
            raise Enough
        self.hasher.update(block)
        self._write(block)


class Fetcher:
    """Fetches and verifies single files, for all workers."""

    def __init__(self, source: Source, workspace: Workspace, stop: threading.Event) -> None:
        self._source, self._workspace, self._stop = source, workspace, stop
        self._large_files = threading.Semaphore(LARGE_FILES_AT_ONCE)
        self._split_files = threading.Semaphore(SPLIT_FILES_AT_ONCE)
        self._lock = threading.Lock()
        self.downloaded = 0
        self.under_way: dict[str, int] = {}
        """The bytes so far of each large file that is not verified yet."""

    def fetch(self, entry: SourceFile) -> None:
        if entry.size is not None and entry.size <= IN_MEMORY_BYTES and self._fetch_small(entry, entry.size):
            return
        way = self._fetch_ranged if entry.size and self._source.serves_ranges else self._fetch_whole
        try:
            with self._large_files:
                retry(lambda: way(entry), self._stop)
        finally:
            self.under_way.pop(entry.path, None)

    def _fetch_small(self, entry: SourceFile, size: int) -> bool:
        """Fetch a file in memory.

        Return False after a bad answer, so that a resumable download takes over.
        """
        data = io.BytesIO()
        whole = _Whole(entry, data.write)

        def attempt() -> None:
            try:
                self._source.read(entry, None, whole.begin)
            except TransientError:
                if not whole.begun:
                    raise

        retry(attempt, self._stop)
        if whole.size != size or whole.hasher.hexdigest() != whole.expected.value:
            return False
        self._count(size)
        self._workspace.add(entry, whole.expected, data.getbuffer())
        return True

    def _fetch_ranged(self, entry: SourceFile) -> None:
        size = entry.size or 0
        try:
            with (
                self._split_files if size > 2 * SMALLEST_PIECE else nullcontext(),
                closing(PartFile(self._workspace.part_of(entry), size, self._workspace.sync)) as part,
            ):
                self._workspace.open_to_all(part.path)
                self._workspace.open_to_all(ledger_of(part.path))
                arrived = self._meter(entry, part.received())
                read = functools.partial(self._source.read, entry)
                expected, actual = RangedDownload(part, read, self._stop, arrived).run()
        except RangeIgnored:
            self._fetch_whole(entry)
        else:
            self._keep(entry, expected, actual)

    def _fetch_whole(self, entry: SourceFile) -> None:
        arrived, part = self._meter(entry, 0), self._workspace.part_of(entry)

        def write(block: memoryview) -> None:
            arrived(len(block))
            file.write(block)

        whole = _Whole(entry, write)
        self._workspace.drop_part(entry)
        with open(part, "xb", opener=_readable) as file:
            self._workspace.open_to_all(part)
            self._source.read(entry, None, whole.begin)
            file.flush()
            if self._workspace.sync:
                os.fsync(file.fileno())
        if entry.size not in (whole.size, None):
            self._workspace.drop_part(entry)
            raise TransientError(
                f"it was listed with {entry.size} bytes, but another number arrived", attempts=4
            )
        self._keep(entry, whole.expected, whole.hasher.hexdigest())

    def _keep(self, entry: SourceFile, expected: Checksum, actual: str) -> None:
        if actual != expected.value or entry.size not in (
            self._workspace.part_of(entry).stat().st_size,
            None,
        ):
            self._workspace.drop_part(entry)
            raise Corrupt(f"its {expected.algorithm} checksum is {actual}, not {expected.value}")
        self._workspace.add_part(entry, expected)

    def _meter(self, entry: SourceFile, already: int) -> Callable[[int], None]:
        def arrived(count: int) -> None:
            if self._stop.is_set():
                raise Stopped
            self._workspace.lease.check()
            with self._lock:
                self.downloaded += count
                self.under_way[entry.path] += count

        self.under_way[entry.path] = already
        arrived(0)
        return arrived

    def _count(self, size: int) -> None:
        if self._stop.is_set():
            raise Stopped
        with self._lock:
            self.downloaded += size


def _readable(path: str, flags: int) -> int:
    return os.open(path, flags, 0o644)
