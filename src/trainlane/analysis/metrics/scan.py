"""Feeding one log to a parser, with several processes where the log is large enough to pay for them."""

import os
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

from trainlane.analysis import log_file
from trainlane.analysis.metrics.parser import LogParser
from trainlane.analysis.metrics.records import Records

BYTES_PER_PROCESS = 32 * log_file.MIB
_MAX_PROCESSES = 4


def read_log(path: Path, parser: LogParser) -> Records:
    count = _processes(path) if parser.divisible else 1
    if count > 1:
        _read_in_parallel(path, parser, log_file.parts(path, count))
    else:
        _feed(parser, log_file.blocks(path))
    return parser.finish()


def read_log_with_gaps(path: Path, parser: LogParser, gap_line: bytes) -> tuple[Records, bool]:
    """Read a log that has `gap_line` where lines were lost, and drop the cut line before each gap.

    Also returns whether the last record came before a gap, so that later ones may be lost.
    """
    held, count_at_gap = b"", 0
    for block in log_file.blocks(path):
        *before_gaps, text = (held + block).split(gap_line)
        for part in before_gaps:
            parser.feed(_split_last_line(part)[0])
            count_at_gap = len(parser.current())
        whole, held = _split_last_line(text)
        parser.feed(whole)
    parser.feed(held)
    is_stale = 0 < count_at_gap == len(parser.current())
    return parser.finish(), is_stale


def _split_last_line(text: bytes) -> tuple[bytes, bytes]:
    start = text.rfind(b"\n", 0, -1) + 1
    return text[:start], text[start:]


def _processes(path: Path) -> int:
    # Only a fork starts quickly enough, and it is safe only on Linux and without threads.
    if sys.platform != "linux" or threading.active_count() > 1 or not log_file.is_seekable(path):
        return 1
    return min(path.stat().st_size // BYTES_PER_PROCESS, len(os.sched_getaffinity(0)), _MAX_PROCESSES)


def _read_in_parallel(path: Path, parser: LogParser, parts: list[range]) -> None:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    try:
        pool = ProcessPoolExecutor(max(len(parts) - 1, 1), get_context("fork"))
    except (OSError, NotImplementedError):  # a container without /dev/shm has no semaphores
        _feed(parser, log_file.blocks(path))
        return
    with pool:
        later = [pool.submit(_read_part, type(parser), path, part) for part in parts[1:]]
        _feed(parser, log_file.blocks_of(path, parts[0]))
        while later:
            parser.records.append(later.pop(0).result())


def _read_part(kind: type[LogParser], path: Path, part: range) -> Records:
    parser = kind()
    _feed(parser, log_file.blocks_of(path, part))
    return parser.records


def _feed(parser: LogParser, blocks: Iterable[bytes]) -> None:
    for block in blocks:
        parser.feed(block)
