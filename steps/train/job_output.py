"""Reading what a job writes: its metric files, and its logs as they grow."""

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trainlane.configs.text import decode
from trainlane.core.nfs import fresh

# A job that writes more between two polls is read with gaps, so that watching it never falls behind.
MOST_BYTES_AT_ONCE = 4 * 1024 * 1024
_END_BYTES = 256 * 1024


@dataclass
class GrowingFile:
    path: Path
    offset: int = 0

    def read_new(self, most: int = MOST_BYTES_AT_ONCE) -> tuple[int, bytes]:
        """Return how many new bytes were skipped, and the last `most` of them from the start of a line."""
        with self.path.open("rb") as file:  # NFS shows another host's writes only to a fresh open
            size = file.seek(0, os.SEEK_END)
            start = max(self.offset, size - most)
            file.seek(start)
            data = file.read(max(size - start, 0))
        skipped, self.offset = start - self.offset, start + len(data)
        if skipped:
            data = data.partition(b"\n" if b"\n" in data else b"\r")[2]
        return skipped, data


def metric_files(output: Path, globs: Sequence[str]) -> list[Path]:
    """Return the files in `output` that match. Path.glob would raise for patterns that a shell takes."""
    for pattern in globs:  # glob lists only the folders that have a wildcard
        fresh(output / pattern)
    matches = (glob.glob(pattern, root_dir=output, recursive=True) for pattern in globs)  # noqa: PTH207
    return sorted({output / name for names in matches for name in names if (output / name).is_file()})


def log_end(log: Path) -> bytes:
    """Return the last part of a log, or nothing if it cannot be read."""
    try:
        with log.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _END_BYTES, 0))
            return file.read(_END_BYTES)
    except OSError:
        return b""


def displayed(line: bytes) -> str:
    """Return a line as text. Of one that a progress bar rewrote, it is the last state."""
    return decode(line.rstrip(b"\r").rpartition(b"\r")[2])
