"""Reading the probe's files. A file that is absent, cut short or damaged gives less, and never an error.

The job can write where they lie, so links are not followed, and what is read of each file is bounded.
"""

import json
import math
import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, NamedTuple

from pydantic import Field, ValidationError

from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.contracts import Record
from trainlane.probe import layout

_MAX_FILE_BYTES = 64 << 20
_MAX_LINE_BYTES = 1 << 16
_MAX_SAMPLES = 4000
_TIMINGS_BYTES = 256 << 10
_TICKS_PER_S = 10_000
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


class NodeInfo(Record):
    """node.json: what a node's sampler knows beside its samples."""

    host: str = ""
    local: bool = False
    ended: float | None = None
    """When the job's command ended here."""
    listed: int = 0
    """How many devices the tool lists, the job's and others."""
    names: list[str] = Field(default_factory=list)
    driver: str | None = None
    problem: str | None = None
    """Why there are no readings of the devices."""
    tool_missing: bool = False
    errors: dict[int, str] = Field(default_factory=dict)
    """Device: what the tool found wrong with it."""
    python: str | None = None
    packages: dict[str, str] = Field(default_factory=dict)
    imports: list[str] = Field(default_factory=list)
    """The frameworks and communication libraries that the job imported."""
    world_size: int = 0
    """Of PyTorch's largest process group."""
    first_rank_of: int = 0
    """The size of the largest world whose rank 0 ran here."""
    unhooked: bool = False
    """A Python process ran without the rank hook, so the three above may miss the trainer."""


class DeviceSample(NamedTuple):
    index: int  # type: ignore[assignment]  # hides tuple.index
    utilization_percent: float | None
    memory_used_mib: float | None
    power_w: float | None
    temperature_c: float | None
    throttle: str | None = None


class Sample(NamedTuple):
    """One node at one time."""

    time: float
    cpu_cores: float | None
    memory_mib: float | None
    devices: list[DeviceSample]
    peak_device_mib: float | None = None
    """The most memory that any device has shown up to here."""


class Timing(NamedTuple):
    """One collective on one rank, by the clock of its node."""

    began: float
    ended: float | None


@dataclass(frozen=True)
class RankTimings:
    node: int
    rank: int
    group: str
    collectives: dict[int, Timing]
    """By their number in the group."""


@dataclass(frozen=True)
class Arrivals:
    """When a log reached which size."""

    offsets: list[int]
    times: list[float]

    @property
    def started(self) -> float:
        """When the sampler began, which is when the job's command did."""
        return self.times[0]

    def at(self, offset: int) -> float | None:
        """Return when the log first held `offset` bytes, or None if the sampler never saw that."""
        position = bisect_left(self.offsets, offset)
        return self.times[position] if position < len(self.times) else None


def node_folders(attempt: Path) -> dict[str, Path]:
    """Return each sampler's folder by the stem of its log."""
    root = attempt / layout.FOLDER
    with suppress(OSError):
        if not root.is_symlink():
            with os.scandir(root) as entries:
                names = [e.name for e in entries if e.is_dir(follow_symlinks=False) and e.name != layout.CODE]
            return {name: root / name for name in sorted(names, key=lambda name: (len(name), name))}
    return {}


def training_nodes(attempt: Path) -> dict[int, Path]:
    """Return the folders of the nodes that train, by rank: for an MPI job, its workers."""
    folders = node_folders(attempt)
    workers = {
        int(m[1]): path for name, path in folders.items() if (m := re.fullmatch(r"worker-([0-9]+)", name))
    }
    nodes = {rank: path for name, path in folders.items() if (rank := AttemptDir.rank_in(name)) is not None}
    return workers or nodes


def read_nodes(attempt: Path) -> dict[int, NodeInfo]:
    """Return what each training node's sampler knows."""
    nodes = {}
    for node, folder in training_nodes(attempt).items():
        with suppress(ValidationError):
            nodes[node] = NodeInfo.model_validate_json(read_bytes(folder / layout.NODE))
    return nodes


def read_arrivals(attempt: Path, stem: str) -> Arrivals | None:
    """Return when the lines of STEM.log arrived, or None if the probe did not run there."""
    offsets: list[int] = []
    times: list[float] = []
    if folder := node_folders(attempt).get(stem):
        for size, time in re.findall(
            rb"(?m)^(\d{1,18}) (\d{1,12}\.\d+)\n", read_bytes(folder / layout.ARRIVALS)
        ):
            if (offset := int(size)) > (offsets[-1] if offsets else -1):
                offsets.append(offset)
                times.append(float(time))
    return Arrivals(offsets, list(accumulate(times, max))) if times else None


def read_samples(attempt: Path) -> dict[int, list[Sample]]:
    """Return each node's samples in order: of a long job some thousands, evenly spaced, with the last."""
    found = {}
    for node, folder in training_nodes(attempt).items():
        with _opened(folder / layout.SAMPLES) as file:
            lines = _evenly_spaced_lines(file)
            samples = filter(None, map(_sample, [*lines, *_tail(file, 8192)[-2:]]))
            found[node] = sorted({sample.time: sample for sample in samples}.values(), key=lambda s: s.time)
    return {node: samples for node, samples in found.items() if samples}


def latest_samples(attempt: Path) -> dict[int, Sample]:
    """Return each node's last sample."""
    latest = {}
    for node, folder in training_nodes(attempt).items():
        with _opened(folder / layout.SAMPLES) as file:
            if sample := next(filter(None, map(_sample, reversed(_tail(file, 8192)))), None):
                latest[node] = sample
    return latest


def read_timings(attempt: Path) -> list[RankTimings]:
    """Return when each rank entered and left its latest recorded collectives."""
    found: dict[tuple[int, str], RankTimings] = {}
    for node, folder in training_nodes(attempt).items():
        with _opened(folder / layout.COLLECTIVES) as file:
            for line in _tail(file, _TIMINGS_BYTES):
                with suppress(*_MALFORMED):
                    record = json.loads(line)
                    rank, group = int(record["rank"]), str(record["group"])
                    rows = zip(
                        accumulate(record["numbers"]),
                        accumulate(record["began"]),
                        record["took"],
                        strict=True,
                    )
                    timings = {
                        int(number): Timing(
                            int(began) / _TICKS_PER_S,
                            None if took is None else int(began + took) / _TICKS_PER_S,
                        )
                        for number, began, took in rows
                    }
                    found.setdefault((rank, group), RankTimings(node, rank, group, {})).collectives.update(
                        timings
                    )
    return list(found.values())


def read_bytes(path: Path) -> bytes:
    """Return a probe file's content, or nothing."""
    with _opened(path) as file:
        return file.read(_MAX_FILE_BYTES)
    return b""


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    """Open a plain file, or else an empty one. An error in reading it ends the block in silence."""
    try:
        # Not blocking, since the job could have put a pipe there.
        file: IO[bytes] = os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")
    except OSError:
        file = BytesIO()
    with file, suppress(OSError):
        yield file if file.seekable() else BytesIO()


def _evenly_spaced_lines(file: IO[bytes]) -> list[bytes]:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    lines = []
    while (start := file.tell()) < size and (line := file.readline(_MAX_LINE_BYTES)):
        lines.append(line)
        if (following := start + size // _MAX_SAMPLES) > file.tell():
            file.seek(following)
            file.readline(_MAX_LINE_BYTES)  # the rest of a line
    return lines


def _tail(file: IO[bytes], size: int) -> list[bytes]:
    file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
    return file.read(size).splitlines()


def _sample(line: bytes) -> Sample | None:
    with suppress(*_MALFORMED):
        record = json.loads(line)
        throttled = record.get("throttled", {})
        devices = [
            DeviceSample(
                int(at),
                _value(busy),
                _value(memory),
                _value(power),
                _value(heat),
                _text(throttled.get(str(at))),
            )
            for at, busy, memory, power, heat in record.get("devices", [])
        ]
        cores, memory, peak = (_value(record.get(key)) for key in ("cpu_cores", "memory_mib", "peak_mib"))
        if (time := _value(record["time"])) is not None:
            return Sample(time, cores, memory, devices, peak)
    return None


def _value(given: Any) -> float | None:
    return float(given) if isinstance(given, int | float) and math.isfinite(given) else None


def _text(given: Any) -> str | None:
    return given if isinstance(given, str) else None
