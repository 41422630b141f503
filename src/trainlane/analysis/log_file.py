"""Reads a log of any size and encoding in blocks of whole lines, without looking at every line."""

import codecs
import gzip
import re
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from itertools import chain, pairwise
from json import detect_encoding
from pathlib import Path

from trainlane.configs.errors import InputError
from trainlane.configs.text import decode

MIB = 1 << 20
BLOCK_BYTES = 256 << 10  # stays in the processor's cache while it is searched several times
LINE_BYTES = 16 << 10  # of a longer line, only this much around a marker is read

# As PowerShell and Notepad save a log. Any other is searched as bytes, and only its matches are decoded.
_RECODED = ("utf-16", "utf-8-sig")
_ESCAPES = re.compile(rb"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_MOST_PACKED_NULS = 16 * MIB
_GZIP = b"\x1f\x8b"
_OTHER_ARCHIVES = {b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ": "xz", b"BZh91AY": "bzip2"}


def blocks(path: Path) -> Iterator[bytes]:
    """Yield the whole log. Carriage returns become line feeds, and a block ends where a line does."""
    with _opened(path) as file:
        yield from _whole_lines(_as_utf8(_without_holes(file, path)))


def parts(path: Path, count: int) -> list[range]:
    """Return up to `count` stretches of a seekable log, of about equal size, that each begin with a line."""
    size, starts = path.stat().st_size, {0}
    with _opened(path) as file:
        for number in range(1, count):
            file.seek(size * number // count)
            if file.readline(BLOCK_BYTES).endswith(b"\n"):
                starts.add(file.tell())
    return [range(*ends) for ends in pairwise(sorted({*starts, size}))]


def blocks_of(path: Path, part: range) -> Iterator[bytes]:
    with _opened(path) as file:
        file.seek(part.start)
        offsets = range(part.start, part.stop, BLOCK_BYTES)
        yield from _whole_lines(file.read(min(BLOCK_BYTES, part.stop - offset)) for offset in offsets)


def head(path: Path, size: int) -> bytes:
    """Return about the first `size` bytes."""
    text = bytearray()
    for block in blocks(path):
        text += block
        if len(text) >= size:
            break
    return bytes(text)


def tail(path: Path, size: int) -> tuple[bytes, bool]:
    """Return about the last `size` bytes, and whether they are the whole log."""
    if is_seekable(path) and path.stat().st_size > size:
        return window(path, path.stat().st_size - size, size), False
    kept: deque[bytes] = deque()
    length, whole = 0, True
    for block in blocks(path):
        kept.append(block)
        length += len(block)
        while length - len(kept[0]) >= size:
            length, whole = length - len(kept.popleft()), False
    return b"".join(kept), whole


def is_seekable(path: Path) -> bool:
    """Return whether `window` can read the log: it is neither compressed nor recoded."""
    with _opened(path) as file:
        return not isinstance(file, gzip.GzipFile) and not _is_recoded(file.read(4))


def is_truncated(path: Path) -> bool:
    """Return whether the log is a gzip file that stops short."""
    with _opened(path) as file:
        try:
            while isinstance(file, gzip.GzipFile) and file.read(MIB):
                pass
        except EOFError:
            return True
    return False


def window(path: Path, offset: int, size: int) -> bytes:
    """Return the lines that start within `size` bytes after `offset`. The last may be cut short."""
    with _opened(path) as file:
        file.seek(offset)
        text = normalised(file.read(size))
    return text[text.find(b"\n") + 1 :]


def lines_with(block: bytes, marker: bytes) -> list[bytes]:
    """Return the lines that hold `marker`, without colour codes."""
    return _lines(block, spans_with(block, marker))


def lines_with_any(block: bytes, markers: Iterable[bytes]) -> list[bytes]:
    """Return the lines that hold one of `markers`, in order and without colour codes."""
    return _lines(block, sorted({span for marker in markers for span in spans_with(block, marker)}))


def spans_with(block: bytes, marker: bytes) -> list[tuple[int, int]]:
    """Return where each line that holds `marker` starts and ends."""
    spans = []
    find, find_back = block.find, block.rfind
    at = find(marker)
    while at >= 0:
        start, end = find_back(b"\n", 0, at) + 1, find(b"\n", at)
        if end < 0:
            end = len(block)
        if end - start > LINE_BYTES:
            start = max(start, at - LINE_BYTES // 2)
            spans.append((start, min(end, start + LINE_BYTES)))
        else:
            spans.append((start, end))
        at = find(marker, end)
    return spans


def plain(text: bytes) -> bytes:
    """Return the text without colour and cursor codes."""
    return _ESCAPES.sub(b"", text) if b"\x1b" in text else text


def decoded(text: bytes) -> str:
    """Return lines as text, without colour codes."""
    return "\n".join(map(decode, plain(text).split(b"\n")))


def normalised(text: bytes) -> bytes:
    """Return the text with line feeds for all line ends, and spaces for a web console's no-break spaces."""
    if b"\xa0" in text:  # the search for one byte is many times faster than `replace`
        text = text.replace(b"\xc2\xa0", b" ")
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


@contextmanager
def _opened(path: Path) -> Iterator[BufferedIOBase]:
    try:
        with path.open("rb") as file:
            magic = file.peek(8)
            for start, kind in _OTHER_ARCHIVES.items():
                if magic.startswith(start):
                    raise InputError(f"{path} is compressed with {kind}: unpack it, or use gzip")
            yield gzip.GzipFile(fileobj=file) if magic.startswith(_GZIP) else file
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read the log {path}: {error.strerror or error}") from error


def _chunks(file: BufferedIOBase) -> Iterator[bytes]:
    """Yield blocks of about BLOCK_BYTES. `read1` loses nothing of a gzip stream that stops short."""
    chunk = b""
    with suppress(EOFError):
        while more := file.read1(BLOCK_BYTES):
            chunk += more
            if len(chunk) >= BLOCK_BYTES:
                yield chunk
                chunk = b""
    yield chunk


def _without_holes(file: BufferedIOBase, path: Path) -> Iterator[bytes]:
    """Leave out the blocks of NUL bytes that a crash or a truncation leaves. In gzip they cost every pass."""
    skipped = 0
    for chunk in _chunks(file):
        if chunk[:1] != b"\0" or chunk != bytes(len(chunk)):
            yield chunk
        elif (skipped := skipped + len(chunk)) > _MOST_PACKED_NULS and isinstance(file, gzip.GzipFile):
            raise InputError(
                f"{path} holds over {_MOST_PACKED_NULS // MIB} MiB of NUL bytes; "
                "if it is a log, unpack it without them: gzip -dc FILE | tr -d '\\0'"
            )


def _is_recoded(start: bytes) -> bool:
    return detect_encoding(start).startswith(_RECODED)


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    chunks = chain([first], chunks)
    if _is_recoded(first):
        return map(str.encode, codecs.iterdecode(chunks, detect_encoding(first), "replace"))
    return chunks


def _whole_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        end = chunk.rfind(b"\n") + 1
        end = chunk.rfind(b"\r", end, -1) + 1 or end  # a final \r may be the first half of \r\n
        if end:
            yield normalised(b"".join((rest, memoryview(chunk)[:end])))
            rest = chunk[end:]
        elif len(rest) > LINE_BYTES:  # an endless line is passed on in pieces, never gathered
            yield normalised(rest)
            rest = chunk
        else:
            rest += chunk
    if rest:
        yield normalised(rest)


def _lines(block: bytes, spans: Iterable[tuple[int, int]]) -> list[bytes]:
    lines = [block[start:end] for start, end in spans]
    return plain(b"\n".join(lines)).split(b"\n") if lines and b"\x1b" in block else lines
