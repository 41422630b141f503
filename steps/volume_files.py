"""Lists and reads a job's files where the volume is mounted: on this machine, or in the pod of a `cp`."""

import hashlib
import os
import stat
import struct
from collections.abc import Callable, Iterator
from enum import IntEnum
from pathlib import Path, PurePosixPath

from pydantic import Field

from trainlane.configs.errors import InputError
from trainlane.configs.problems import suggest
from trainlane.core.checksums import BLOCK_BYTES
from trainlane.core.nfs import fresh
from trainlane.core.records.contracts import JOB_FOLDERS, TRACES_FOLDER, Record
from trainlane.core.records.job_folders import find_job_folder

_HEADER = struct.Struct(">BI")


class JobPath(Record):
    """What `cp` is to copy."""

    run: str
    point: str | None = None
    path: str
    """JOB/output/PATH, or the same under checkpoints or traces."""

    def checked(self) -> PurePosixPath:
        """Return `path`, or raise InputError."""
        path = PurePosixPath(self.path)
        if (
            path.is_absolute()
            or ".." in path.parts
            or "".join(path.parts[1:2]) not in (*JOB_FOLDERS, TRACES_FOLDER)
        ):
            raise InputError(
                f"{self.path!r} is not among a job's files; give JOB/output, JOB/checkpoints or JOB/traces, "
                "or a path in one of them, such as train/output/model. `trainlane logs` prints the logs"
            )
        return path


class RemoteFile(Record):
    name: str
    """Relative to the listing's `parent`."""
    size: int
    executable: bool = False
    private: bool = False
    """Whether only its owner can read it."""


class Listing(Record):
    parent: str
    """The folder that holds what was asked for, relative to the volume."""
    folders: list[str] = Field(default_factory=list)
    files: list[RemoteFile] = Field(default_factory=list)
    problems: list[str] = Field(default_factory=list)
    """What cannot be copied, each with its reason."""


class Wanted(Record):
    name: str
    held_bytes: int = 0
    held_sha256: str = ""
    """Of the bytes that the receiver has. They are not sent again if the file still starts with them."""


class ReadRequest(Record):
    parent: str
    files: list[Wanted]


class Frame(IntEnum):
    """Each file is sent as RESTART or CONTINUE, any number of DATA, and then SHA256. FAILED ends it early."""

    RESTART = 1
    CONTINUE = 2
    DATA = 3
    SHA256 = 4
    FAILED = 5


Take = Callable[[Frame, bytes], None]


def list_files(volume: Path, source: JobPath) -> Listing:
    """List a file or folder of a job. Links are followed as long as they stay on the volume."""
    volume = volume.resolve()
    job, *parts = source.checked().parts
    top = find_job_folder(volume, source.run, source.point, job, "--point {}")
    for part in parts:
        if not os.path.lexists(fresh(top / part)):
            names = sorted(each.name for each in top.iterdir()) if top.is_dir() else []
            raise InputError(
                f"{source.run} has no {source.path}" + (f"; {suggest(part, names)}" if names else "")
            )
        top /= part
    listing = Listing(parent=top.parent.relative_to(volume).as_posix())
    _add(listing, top, top.name, volume, ())
    return listing


def read_files(volume: Path, request: ReadRequest) -> Iterator[tuple[Frame, bytes]]:
    """Yield the frames of each wanted file, in order."""
    for wanted in request.files:
        try:
            yield from _read(volume / request.parent / wanted.name, wanted)
        except OSError as error:
            yield Frame.FAILED, str(error.strerror).encode()


def encode(frame: Frame, payload: bytes) -> bytes:
    return _HEADER.pack(frame, len(payload)) + payload


class Decoder:
    """Passes on the frames of a stream that arrives in pieces of any size."""

    def __init__(self, take: Take) -> None:
        self._take, self._buffer = take, bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data
        while len(self._buffer) >= _HEADER.size:
            frame, size = _HEADER.unpack_from(self._buffer)
            end = _HEADER.size + size
            if len(self._buffer) < end:
                return
            payload = bytes(self._buffer[_HEADER.size : end])
            del self._buffer[:end]
            self._take(Frame(frame), payload)


def _add(listing: Listing, path: Path, name: str, volume: Path, above: tuple[Path, ...]) -> None:
    try:
        name.encode()
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(volume):
            listing.problems.append(f"{name}: it is a link that leads off the volume")
        elif real in above or (above and above[0].is_relative_to(real)):
            listing.problems.append(f"{name}: it is a link to a folder that holds it")
        elif stat.S_ISDIR((status := real.stat()).st_mode):
            listing.folders.append(name)
            for child in sorted(real.iterdir()):
                _add(listing, child, f"{name}/{child.name}", volume, (*above, real))
        elif stat.S_ISREG(status.st_mode):
            executable, private = bool(status.st_mode & stat.S_IXUSR), not status.st_mode & 0o044
            listing.files.append(
                RemoteFile(name=name, size=status.st_size, executable=executable, private=private)
            )
        else:
            listing.problems.append(f"{name}: it is neither a file nor a folder")
    except UnicodeEncodeError:
        listing.problems.append(f"{name!a}: its name is not UTF-8")
    except OSError as error:
        listing.problems.append(f"{name}: {error.strerror}")


def _read(path: Path, wanted: Wanted) -> Iterator[tuple[Frame, bytes]]:
    with path.open("rb") as file:
        before, hasher = os.fstat(file.fileno()), hashlib.sha256()
        while block := file.read(min(BLOCK_BYTES, wanted.held_bytes - file.tell())):
            hasher.update(block)
        if hasher.hexdigest() == wanted.held_sha256:
            yield Frame.CONTINUE, b""
        else:
            file.seek(0)
            hasher = hashlib.sha256()
            yield Frame.RESTART, b""
        while block := file.read(max(min(BLOCK_BYTES, before.st_size - file.tell()), 0)):
            hasher.update(block)
            yield Frame.DATA, block
        after = os.fstat(file.fileno())
    if (after.st_size, after.st_mtime_ns) == (before.st_size, before.st_mtime_ns):
        yield Frame.SHA256, hasher.hexdigest().encode()
    else:
        yield Frame.FAILED, b"it changed while it was read"
