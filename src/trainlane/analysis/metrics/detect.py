"""Finding out which format a job's logs have."""

import importlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from trainlane.analysis import log_file
from trainlane.analysis.metrics.line_format import LineParser
from trainlane.analysis.metrics.line_formats import LINE_FORMATS
from trainlane.analysis.metrics.parser import LogParser
from trainlane.configs.schema.metrics import FRAMEWORK_FORMATS

_HEAD_BYTES = 2 * log_file.MIB
_WINDOWS = 8


def parser_for(name: str) -> LogParser:
    """A new parser of the named format."""
    if name in LINE_FORMATS:
        return LineParser(LINE_FORMATS[name])
    module = importlib.import_module(f"trainlane.analysis.metrics.formats.{name.replace('-', '_')}")
    parser: LogParser = module.PARSER()
    return parser


def detect(paths: Sequence[Path]) -> str | None:
    """Return the format of the logs, or None if they hold no metrics.

    Large logs are sampled, and searched in full only if the samples show no step record.
    """
    return _best(block for path in paths for block in _samples(path)) or _best(_unread(paths), at_once=True)


def has_format(paths: Sequence[Path], name: str) -> bool:
    """Return whether samples of the logs show records of this format."""
    return bool(_best((block for path in paths for block in _samples(path)), [name], at_once=True))


def _best(
    blocks: Iterable[bytes], names: Sequence[str] = FRAMEWORK_FORMATS, *, at_once: bool = False
) -> str | None:
    """Return the earliest of `names` that any block has, or with `at_once`, that the first such block has."""
    parser, best = cache(parser_for), None
    for block in blocks:
        for index, name in enumerate(names):
            parser(name).feed(block)
            if parser(name).recognised():
                names, best = names[:index], name
                break
        if best and at_once:
            break
    return best


def _unread(paths: Sequence[Path]) -> Iterator[bytes]:
    for path in paths:
        if path.stat().st_size > _HEAD_BYTES or not log_file.is_seekable(path):
            yield from log_file.blocks(path)


def _samples(path: Path) -> Iterator[bytes]:
    if not log_file.is_seekable(path):
        yield log_file.head(path, 8 * _HEAD_BYTES)
        return
    read = 0
    for block in log_file.blocks(path):
        yield block
        if (read := read + len(block)) > _HEAD_BYTES:
            break
    else:
        return
    rest = max(path.stat().st_size - _HEAD_BYTES - log_file.BLOCK_BYTES, 0)
    for number in range(1, _WINDOWS + 1):
        yield log_file.window(path, _HEAD_BYTES + rest * number // _WINDOWS, log_file.BLOCK_BYTES)
