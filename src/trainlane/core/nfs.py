"""Seeing what another node did on the volume.

An NFS client answers from its caches for up to a minute: it misses a new file, still finds a renamed one,
and gives an old size. Opening a file or a folder makes it ask the server (close-to-open consistency).
So a path that another step may have changed goes through `fresh` before each look.
"""

import errno
import os
from contextlib import suppress
from pathlib import Path

_READ_TRIES = 10


def fresh(path: Path) -> Path:
    """Return the path, once this node's caches are up to date for it and for every folder on its way."""
    _revalidate_down_to(given := path.absolute())
    if (real := Path(os.path.realpath(given))) != given:
        _revalidate_down_to(real)
    return path


def revalidate(path: Path | str) -> None:
    """Update the cached attributes of one file, or the cached names of one folder."""
    with suppress(OSError):
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW))


def read_fresh(path: Path) -> bytes:
    """Read a file that another node may replace meanwhile, which makes an open handle stale."""
    for _ in range(_READ_TRIES - 1):
        try:
            return (fresh(path.parent) / path.name).read_bytes()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
    return path.read_bytes()


def _revalidate_down_to(path: Path) -> None:
    for place in (*reversed(path.parents), path):
        revalidate(place)
