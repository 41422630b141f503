"""The image that the steps' image is built on, and what its layers hold: Python, glibc and git."""

import re
import sys
import tarfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from trainlane.configs.errors import InputError

# Docker's official images with git and ssh. They have the distribution's Python too, with its bytecode, at
# a third of the size of `python:3`; the slim Python images have no git.
_RELEASES = {10: "jammy", 11: "bookworm", 12: "noble", 13: "trixie", 14: "resolute"}
_OLDEST_PYTHON = min(_RELEASES)
USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def default_base() -> str:
    """Return the base whose Python is this one's version, since only then can bytecode be written here."""
    release = _RELEASES[min(sys.version_info.minor, max(_RELEASES))]
    return f"docker.io/library/buildpack-deps:{release}-scm"


@dataclass(frozen=True)
class Runtime:
    """What a base offers to the steps."""

    python: str
    """The interpreter's path, which ends with its version."""
    glibc: int
    """Its minor version."""
    has_git: bool

    @property
    def version(self) -> str:
        return self.python.rpartition("python")[2]


def read_runtime(name: str, layers: Iterable[Path], search_path: str) -> Runtime:
    """Find the first Python on an image's PATH by reading its layers, oldest first."""
    programs, glibc = set[PurePosixPath](), 0
    try:
        for layer in layers:
            added, glibc = _read_layer(layer, programs, glibc)
            programs |= added
    except (tarfile.TarError, zlib.error, EOFError) as error:
        raise InputError(f"{name} has a layer that cannot be read: {error}") from None
    folders = [PurePosixPath(folder) for folder in search_path.split(":")]
    on_path = [program for program in programs if program.parent in folders]
    pythons = [
        (folders.index(program.parent), -minor, str(program))
        for program in on_path
        if program.name != "git" and (minor := int(program.suffix[1:])) >= _OLDEST_PYTHON
    ]
    if not (pythons and glibc):
        lacks = "glibc" if pythons else f"Python 3.{_OLDEST_PYTHON} or later on its PATH"
        raise InputError(f"{name} has no {lacks}; give a base that has, such as {default_base()}")
    return Runtime(min(pythons)[2], glibc, any(program.name == "git" for program in on_path))


def _read_layer(layer: Path, programs: set[PurePosixPath], glibc: int) -> tuple[set[PurePosixPath], int]:
    """Return the programs that a layer adds and the newest glibc, and drop the programs that it deletes."""
    added = set()
    with tarfile.open(layer, "r|gz") as archive:
        for member in archive:
            path = PurePosixPath("/", member.name)
            if path.name.startswith(".wh."):
                gone = path.parent if path.name == ".wh..wh..opq" else path.with_name(path.name[4:])
                programs -= {program for program in programs if program.is_relative_to(gone)}
            elif re.fullmatch(r"git|python3\.\d+", path.name) and not member.isdir():
                added.add(path)
            elif re.fullmatch(r"libc\.so\.6|libc-2\.\d+\.so", path.name) and member.isfile():
                library = archive.extractfile(member)
                glibc = max(
                    [glibc, *map(int, re.findall(rb"GLIBC_2\.(\d+)", library.read() if library else b""))]
                )
    return added, glibc
