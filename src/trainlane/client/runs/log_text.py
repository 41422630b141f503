"""A log file as text, in blocks: no line is handled by itself unless it must be, and none is held whole."""

import codecs
from collections.abc import Iterable, Iterator
from typing import IO

from trainlane.configs.text import decode

BLOCK_BYTES = 128 << 10


def chunks(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Yield the next `size` bytes, cut between lines unless a line is longer than a block."""
    while size > 0 and (chunk := file.read(min(BLOCK_BYTES, size))):
        chunk += file.readline(min(BLOCK_BYTES, size - len(chunk)))
        size -= len(chunk)
        yield chunk


def last_line_end(file: IO[bytes], start: int, stop: int) -> int | None:
    """Return the offset after the last line feed between two others."""
    for end in range(stop, start, -BLOCK_BYTES):
        first = file.seek(max(end - BLOCK_BYTES, start))
        if (at := file.read(end - first).rfind(b"\n")) >= 0:
            return first + at + 1
    return None


def tail_start(file: IO[bytes], size: int, lines: int | None) -> int:
    """Return the offset of the last `lines` lines, of which the last may lack its end. None is all."""
    if not lines:
        return 0 if lines is None else size
    for end in range(size - 1, 0, -BLOCK_BYTES):
        first = file.seek(max(end - BLOCK_BYTES, 0))
        block = file.read(end - first)
        if (found := block.count(b"\n")) >= lines:
            return first + len(block.rsplit(b"\n", lines)[0]) + 1
        lines -= found
    return 0


def texts(blocks: Iterable[bytes]) -> Iterator[str]:
    """Decode blocks of lines. Only a long line's pieces have no line feed at their end."""
    held, is_open = b"", False
    for block in filter(None, blocks):
        block, is_open = held + block, not block.endswith(b"\n")
        try:
            # A piece may end within a character, or between the two of a line's end.
            text, used = codecs.utf_8_decode(block.removesuffix(b"\r"), "strict", False)
        except UnicodeDecodeError:
            text, used = "\n".join(map(decode, block.split(b"\n"))), len(block)
        held = block[used:]
        yield text
    if is_open:
        yield decode(held) + "\n"
