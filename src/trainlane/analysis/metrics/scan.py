"""Feeding one log to a parser, with several processes where the log is large enough to pay for them."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from trainlane.analysis import log_file
from trainlane.analysis.metrics.parser import LogParser
from trainlane.analysis.metrics.records import Records
from trainlane.analysis.metrics.replays import ReplayFilter

BYTES_PER_PROCESS = 32 * log_file.MIB
_MAX_PROCESSES = 4
_PART_BYTES = 32 * log_file.MIB  # at most, since a part's records are held several times on their way


def read_log(path: Path, new_parser: Callable[[], LogParser], size: int | None = None) -> LogParser:
    """Return a parser that has been fed the log. For a `divisible` format, `new_parser` must be picklable."""
    parser = new_parser()
    count = _processes(path) if parser.divisible and size is None else 1
    if count > 1 and _read_in_parallel(path, parser, new_parser, count):
        return parser
    parser = new_parser()
    _feed(parser, text_of(path, size))
    return parser


def read_log_with_gaps(path: Path, parser: LogParser, gap_line: bytes, size: int | None = None) -> bool:
    """Read a log that has `gap_line` where lines were lost, and drop the cut line before each gap.

    Returns whether the last record came before a gap, so that later ones may be lost.
    """
    held, count_at_gap = b"", 0
    for block in text_of(path, size):
        *before_gaps, text = (held + block).split(gap_line)
        for part in before_gaps:
            parser.feed(_split_last_line(part)[0])
            count_at_gap = len(parser.current())
        whole, held = _split_last_line(text)
        parser.feed(whole)
    parser.feed(held)
    return 0 < count_at_gap == len(parser.current())


def text_of(path: Path, size: int | None = None) -> Iterator[bytes]:
    """Yield the blocks that parsers get of a log: all, or the first `size` bytes of them."""
    left = sys.maxsize if size is None else size
    for block in map(ReplayFilter(), log_file.blocks(path)):
        yield block[:left]
        if (left := left - len(block)) <= 0:
            return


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


def _feed(parser: LogParser, blocks: Iterable[bytes]) -> None:
    for block in blocks:
        parser.feed(block)
