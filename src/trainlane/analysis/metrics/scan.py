"""Feeding one log to a parser, with several processes where the log is large enough to pay for them."""

import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

from trainlane.analysis import log_file
from trainlane.analysis.metrics.parser import LogParser
from trainlane.analysis.metrics.records import Records
from trainlane.analysis.metrics.replays import ReplayFilter

BYTES_PER_PROCESS = 32 * log_file.MIB
_MAX_PROCESSES = 4
_PART_BYTES = 32 * log_file.MIB  # at most, since a part's records are held several times on their way


def read_log(path: Path, new_parser: Callable[[], LogParser]) -> LogParser:
    """Return a parser that has been fed the log. For a `divisible` format, `new_parser` must be picklable."""
    parser = new_parser()
    count = _processes(path) if parser.divisible else 1
    if count > 1 and _read_in_parallel(path, parser, new_parser, count):
        return parser
    parser = new_parser()
    _feed(parser, _blocks(path))
    return parser


def read_log_with_gaps(path: Path, parser: LogParser, gap_line: bytes) -> bool:
    """Read a log that has `gap_line` where lines were lost, and drop the cut line before each gap.

    Returns whether the last record came before a gap, so that later ones may be lost.
    """
    held, count_at_gap = b"", 0
    for block in _blocks(path):
        *before_gaps, text = (held + block).split(gap_line)
        for part in before_gaps:
            parser.feed(_split_last_line(part)[0])
            count_at_gap = len(parser.current())
        whole, held = _split_last_line(text)
        parser.feed(whole)
    parser.feed(held)
    return 0 < count_at_gap == len(parser.current())


@contextmanager
def logs_before(paths: Sequence[Path], new_parser: Callable[[], LogParser], key: int) -> Iterator[list[Path]]:
    """Yield `paths`, with each log that reaches the record `key` replaced by a copy that ends before it."""
    with tempfile.TemporaryDirectory() as scratch:
        logs = list(paths)
        for index, path in enumerate(paths):
            if (count := _pieces_before(_blocks(path), new_parser(), key)) is None:
                continue
            parser, blocks = new_parser(), _blocks(path)
            logs[index] = Path(scratch, str(index), path.name)
            logs[index].parent.mkdir()
            with logs[index].open("wb") as copy:
                for block in islice(blocks, count):
                    parser.feed(block)
                    copy.write(block)
                lines = next(blocks).splitlines(keepends=True)
                copy.writelines(lines[: _pieces_before(lines, parser, key)])
        yield logs


def _pieces_before(pieces: Iterable[bytes], parser: LogParser, key: int) -> int | None:
    """Return how many pieces come before the one that brings the record `key`, or None if none does.

    Records that give way to others, as those of a bar for the data do, may have had that key too.
    """
    count, is_reached = 0, False
    for number, piece in enumerate(pieces, 1):
        earlier, known = parser.current(), len(parser.current())
        parser.feed(piece)
        records = parser.current()
        is_reached = (
            (is_reached or key in records.keys[known:]) if records is earlier else key in records.keys
        )
        count = count if is_reached else number
    return count if is_reached else None


def _split_last_line(text: bytes) -> tuple[bytes, bytes]:
    start = text.rfind(b"\n", 0, -1) + 1
    return text[:start], text[start:]


def _processes(path: Path) -> int:
    # Only a fork starts quickly enough, and it is safe only on Linux and without threads.
    if sys.platform != "linux" or threading.active_count() > 1 or not log_file.is_seekable(path):
        return 1
    return min(path.stat().st_size // BYTES_PER_PROCESS, len(os.sched_getaffinity(0)), _MAX_PROCESSES)


def _read_in_parallel(
    path: Path, parser: LogParser, new_parser: Callable[[], LogParser], processes: int
) -> bool:
    """Return whether it worked. Where a counter starts again, a part depends on those before it."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    try:
        pool = ProcessPoolExecutor(processes, get_context("fork"))
    except (OSError, NotImplementedError):  # a container without /dev/shm has no semaphores
        return False
    parts = log_file.parts(path, processes * -(-path.stat().st_size // (processes * _PART_BYTES)))
    with pool:
        for records in pool.map(partial(_read_part, new_parser, path), parts):
            if not parser.records.goes_on_in(records):
                pool.shutdown(cancel_futures=True)
                return False
            parser.records.append(records)
    return True


def _read_part(new_parser: Callable[[], LogParser], path: Path, part: range) -> Records:
    parser = new_parser()
    _feed(parser, map(ReplayFilter(), log_file.blocks_of(path, part)))
    return parser.records


def _blocks(path: Path) -> Iterator[bytes]:
    return map(ReplayFilter(), log_file.blocks(path))


def _feed(parser: LogParser, blocks: Iterable[bytes]) -> None:
    for block in blocks:
        parser.feed(block)
