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
from trainlane.core.records.contracts import REQUEST_FILE, RUN_FILE, Record, RunRecord, run_folder
from trainlane.steps.staging.checksums import BLOCK_BYTES

FOLDERS = ("output", "checkpoints")
_HEADER = struct.Struct(">BI")


class RemoteFile(Record):
    name: str
    """Relative to the listing's `parent`."""
    size: int
    executable: bool = False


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


def check_path(path: str) -> PurePosixPath:
    """Return JOB/output/PATH or JOB/checkpoints/PATH as a path, or raise InputError."""
    parsed = PurePosixPath(path)
    if (
        parsed.is_absolute()
        or ".." in parsed.parts
        or len(parsed.parts) < 2
        or parsed.parts[1] not in FOLDERS
    ):
        raise InputError(
            f"{path!r} is not among a job's files; give JOB/output or JOB/checkpoints, or a path in one of "
            "them, such as train/output/model. `trainlane logs` prints the logs"
        )
    return parsed


def list_files(volume: Path, run: str, point: str | None, path: str) -> Listing:
    """List a file or folder of a job. Links are followed as long as they stay on the volume."""
    volume = volume.resolve()
    job, *parts = check_path(path).parts
    top = _job_folder(volume, run, point, job)
    for part in parts:
        if not os.path.lexists(top / part):
            names = sorted(each.name for each in top.iterdir()) if top.is_dir() else []
            raise InputError(f"{run} has no {path}" + (f"; {suggest(part, names)}" if names else ""))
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


def _job_folder(volume: Path, run: str, point: str | None, job: str) -> Path:
    root = volume / run_folder(run)
    if not root.is_dir():
        raise InputError(
            f"the volume has no run {run}; it may have been pruned. `trainlane list` shows the runs"
        )
    record = RunRecord.load(root / RUN_FILE)
    if record:
        points = {each.id: each.jobs for each in record.points if each.jobs}
    else:
        points = {}
        for request in sorted(root.glob(f"*/*/{REQUEST_FILE}")):
            points.setdefault(request.parts[-3], {})[request.parts[-2]] = str(request.parent)
    if point is not None and point not in points:
        raise InputError(f"{run} has no point {point}; {suggest(point, points)}")
    folders = {name: jobs[job] for name, jobs in points.items() if job in jobs and point in (None, name)}
    if not folders:
        names = {name: None for jobs in points.values() for name in jobs}
        raise InputError(f"{run} has no job {job}; {suggest(job, names)}")
    if len(set(folders.values())) > 1:
        shown = ", ".join(list(folders)[:10]) + (", ..." if len(folders) > 10 else "")
        raise InputError(f"{len(folders)} points of {run} have the job {job}; choose with --point: {shown}")
    return volume / next(iter(folders.values()))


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
            executable = bool(status.st_mode & stat.S_IXUSR)
            listing.files.append(RemoteFile(name=name, size=status.st_size, executable=executable))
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
