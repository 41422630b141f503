"""Finding out which format a job's logs have."""

import importlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from trainlane.analysis import log_file
from trainlane.analysis.metrics.parser import LogParser
from trainlane.configs.schema.metrics import FRAMEWORK_FORMATS

_HEAD_BYTES = 2 * log_file.MIB
_WINDOWS = 8


def parser_for(name: str) -> LogParser:
    """A new parser of the named format."""
    module = importlib.import_module(f"trainlane.analysis.metrics.formats.{name.replace('-', '_')}")
    parser: LogParser = module.PARSER()
    return parser


def detect(paths: Sequence[Path]) -> str | None:
    """Return the format of the logs, or None if they hold no metrics.

    Large logs are sampled, and searched in full only if the samples show no step record.
    """
    return _best(block for path in paths for block in _samples(path)) or _first(paths)


def _best(blocks: Iterable[bytes]) -> str | None:
    candidates, best = list(FRAMEWORK_FORMATS), None
    for block in blocks:
        if found := next((name for name in candidates if _recognises(name, block)), None):
            candidates, best = candidates[: candidates.index(found)], found
    return best


def _first(paths: Sequence[Path]) -> str | None:
    unread = (path for path in paths if path.stat().st_size > _HEAD_BYTES or not log_file.is_seekable(path))
    return next(filter(None, (_best([block]) for path in unread for block in log_file.blocks(path))), None)


def _recognises(name: str, block: bytes) -> bool:
    parser = parser_for(name)
    parser.feed(block)
    return parser.recognised()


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
