"""Downloads one large file over several connections, resumably, and hashes it while it arrives."""

import os
import shutil
import struct
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path

from trainlane.configs.errors import TransientError
from trainlane.core.checksums import BLOCK_BYTES, HASHERS, SIZE_ONLY, Checksum
from trainlane.core.http.response import Enough, Write
from trainlane.core.http.retries import Stopped, retry
from trainlane.steps.staging.sources.base import Body, Receiver, Span

CONNECTIONS_PER_FILE = 8
SMALLEST_PIECE = 4 << 20
LARGEST_PIECE = 64 << 20
PIECES_WANTED = 8
COUNTER = struct.Struct("<Q")


class PartFile:
    """A partly downloaded file. Each piece fills from its start, by one thread at a time."""

    def __init__(self, path: Path, size: int, sync: bool) -> None:
        self.path, self.size, self._sync = path, size, sync
        self._piece_bytes = min(max(-(-size // PIECES_WANTED), SMALLEST_PIECE), LARGEST_PIECE)
        ledger = ledger_of(path)
        if not path.exists():
            ledger.unlink(missing_ok=True)
        self._data = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
        self._ledger = os.open(ledger, os.O_RDWR | os.O_CREAT, 0o644)
        count = -(-size // self._piece_bytes)
        saved = os.pread(self._ledger, count * COUNTER.size, 0).ljust(count * COUNTER.size, b"\0")
        self._filled = [filled for (filled,) in COUNTER.iter_unpack(saved)]
        self._first_open_piece = 0

    def received(self) -> int:
        return sum(self._filled)

    def open_pieces(self) -> list[int]:
        return [piece for piece in range(len(self._filled)) if self.gap(piece)]

    def gap(self, piece: int) -> Span | None:
        start = piece * self._piece_bytes
        end = min(start + self._piece_bytes, self.size)
        return (start + self._filled[piece], end) if start + self._filled[piece] < end else None

    def unbroken(self) -> int:
        """Return how many bytes have arrived with no gap from the start."""
        while self._first_open_piece < len(self._filled):
            if gap := self.gap(self._first_open_piece):
                return gap[0]
            self._first_open_piece += 1
        return self.size

    def append(self, piece: int, data: memoryview) -> None:
        offset = piece * self._piece_bytes + self._filled[piece]
        written = 0
        while written < len(data):
            written += os.pwrite(self._data, data[written:], offset + written)
        self._filled[piece] += written
        if not self._sync:
            self.save(piece)

    def save(self, piece: int) -> None:
        """Record how far a piece has come. On a network file system its bytes must reach the server first."""
        if self._sync:
            os.fsync(self._data)
        os.pwrite(self._ledger, COUNTER.pack(self._filled[piece]), piece * COUNTER.size)

    def read(self, offset: int, count: int) -> bytes:
        return os.pread(self._data, count, offset)

    def close(self) -> None:
        try:
            os.close(self._data)
        finally:
            os.close(self._ledger)


def ledger_of(part: Path) -> Path:
    return part.with_suffix(".ledger")


def detach(part: Path) -> None:
    """Continue in copies, out of reach of a former owner that still has these files open."""
    for path in (ledger_of(part), part):  # the ledger first, so that it claims no more than the copy holds
        if path.exists():
            copy = path.with_suffix(".copy")
            shutil.copy(path, copy)
            copy.replace(path)


class RangeIgnored(Exception):
    """The server sent the whole file when asked for a part."""


class RangedDownload:
    def __init__(
        self,
        part: PartFile,
        read: Callable[[Span | None, Receiver], None],
        stop: threading.Event,
        arrived: Callable[[int], None],
    ) -> None:
        """`arrived` gets each block's size before it is written, and may raise to end the download."""
        self._part, self._read, self._stop, self._arrived = part, read, stop, arrived
        self._pieces = deque(part.open_pieces())
        self._expected = SIZE_ONLY
        self._answered, self._changed = threading.Event(), threading.Event()
        self._failures: list[BaseException] = []

    def run(self) -> tuple[Checksum, str]:
        """Download the file, and return the checksum that the source states and the one that it has."""
        count = min(len(self._pieces), CONNECTIONS_PER_FILE)
        lanes = [threading.Thread(target=self._lane, daemon=True) for _ in range(count)]
        if not lanes:  # nothing is missing, but only an answer brings the checksum
            retry(lambda: self._request((self._part.size - 1, self._part.size), len), self._stop)
        for lane in lanes:
            lane.start()
            self._answered.wait()  # the first answer shows whether ranges work
        try:
            actual = self._hash(self._expected.algorithm)
        except BaseException as error:
            self._failures.append(error)
        for lane in lanes:
            lane.join()
        if self._failures:
            raise self._failures[0]
        return self._expected, actual

    def _hash(self, algorithm: str) -> str:
        hasher, position = HASHERS[algorithm](self._part.size), 0
        while position < self._part.size and not self._failures:
            if self._stop.is_set():
                raise Stopped
            self._changed.clear()
            ready = self._part.unbroken() - position
            if not ready:
                self._changed.wait(1)
            elif algorithm == SIZE_ONLY.algorithm:
                position += ready
            elif block := self._part.read(position, min(ready, BLOCK_BYTES)):
                hasher.update(block)
                position += len(block)
            else:
                break  # the part is shorter than its ledger says, so the digest comes out wrong
        return hasher.hexdigest()

    def _lane(self) -> None:
        try:
            while not self._failures:
                try:
                    piece = self._pieces.popleft()
                except IndexError:
                    return
                self._fill(piece)
        except BaseException as error:
            self._failures.append(error)
        finally:
            self._answered.set()
            self._changed.set()

    def _fill(self, piece: int) -> None:
        def append(block: memoryview) -> None:
            if self._failures:
                raise Stopped
            self._arrived(len(block))
            self._part.append(piece, block)
            self._changed.set()

        def attempt() -> None:
            while gap := self._part.gap(piece):
                self._request(gap, append)

        def position() -> int:
            return (self._part.gap(piece) or (self._part.size,))[0]

        try:
            retry(attempt, self._stop, position)
        finally:
            self._part.save(piece)

    def _request(self, span: Span, take: Write) -> None:
        """Ask for a span, and pass on as much of it as the server says that it sends, never more."""
        whole, left = (0, self._part.size), 0

        def receiver(body: Body) -> Write:
            nonlocal left
            start, end = body.span or whole
            if not (start == span[0] and end > start and (body.span or span == whole)):
                if (start, end) == whole:
                    raise RangeIgnored
                raise TransientError(
                    f"the server sent bytes from {start} when asked for those from {span[0]}", attempts=3
                )
            if not self._answered.is_set():
                self._expected = body.checksum or SIZE_ONLY
                self._answered.set()
            left = min(end, span[1]) - start
            return write

        def write(block: memoryview) -> None:
            nonlocal left
            take(block[:left])
            left -= len(block)
            if left < 0:
                raise Enough

        self._read(None if span == whole else span, receiver)
        if left > 0:
            raise TransientError("the answer stopped short")
