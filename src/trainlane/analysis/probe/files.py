"""Reading the probe's files. A file that is absent, cut short or damaged gives less, and never an error.

The job can write where they lie, so links are not followed, and what is kept of each file is bounded.
"""

import heapq
import json
import math
import operator
import os
import re
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from itertools import accumulate, chain
from pathlib import Path
from typing import IO, Any, NamedTuple

from pydantic import Field, ValidationError

from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.contracts import Record
from trainlane.probe import layout
from trainlane.probe.collectives import TIMED

_MAX_FILE_BYTES = 64 << 20
_MAX_LINE_BYTES = 1 << 16
MOST_SAMPLES = 4000
_GOLDEN_RATIO = 0.618034  # its multiples are spread evenly between whole numbers
_BLOCK_BYTES = 256 << 10
_ARRIVAL = re.compile(rb"(?m)^(\d{1,18}) (\d{1,12}\.\d+)\n")
_ONLY_ARRIVALS = re.compile(rb"(?:\d{1,18} \d{1,12}\.\d+\n)*")
_EVEN_ARRIVALS = 600
_SILENCES = 200
_ARRIVALS_PER_SILENCE = 500  # so that a month's saves are all among them
_TIMINGS_OF_A_JOB = 3_000_000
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
    memory_mib: float | None = None
    device_memory_mib: float | None = None
    """All that the host has, and its smallest device."""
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
    ran_s: float | None = None
    """On the device, with its wait for the other ranks. Only a job that times its collectives has it."""
    blocks: bool = False
    """The device computes nothing meanwhile."""


class _PackedTimings(Mapping[int, Timing]):
    """Timings in a seventh of a dict's memory: thousands of ranks have millions of them."""

    def __init__(self, timings: list[tuple[int, Timing]]) -> None:
        """`timings` are in the order of their numbers."""
        self._numbers = array("d", [number for number, _ in timings])
        self._began = array("d", [each.began for _, each in timings])
        self._ended = array("d", [each.ended or 0 for _, each in timings])
        timed = timings if any(each.ran_s is not None for _, each in timings) else []
        self._ran = array("f", [-1 if each.ran_s is None else each.ran_s for _, each in timed])
        self._blocks = bytes(each.blocks for _, each in timed)

    def __getitem__(self, number: int) -> Timing:
        at = bisect_left(self._numbers, float(number))
        if at == len(self._numbers) or self._numbers[at] != number:
            raise KeyError(number)
        if self._ran and self._ran[at] >= 0:
            return Timing(self._began[at], self._ended[at] or None, self._ran[at], bool(self._blocks[at]))
        return Timing(self._began[at], self._ended[at] or None)

    def __iter__(self) -> Iterator[int]:
        return map(int, self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)


@dataclass(frozen=True)
class RankTimings:
    node: int
    rank: int
    group: str
    collectives: Mapping[int, Timing]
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


def read_start(attempt: Path, stem: str) -> float | None:
    """Return when the command that writes STEM.log began, or None if the probe did not run there."""
    if folder := node_folders(attempt).get(stem):
        with opened(folder / layout.ARRIVALS) as file:
            return next((times[0] for _, times in _arrival_blocks(file)), None)
    return None


def read_arrivals(attempt: Path, stem: str) -> Arrivals | None:
    """Return when the lines of STEM.log arrived, or None if the probe did not run there.

    Of a long log these are some: at even distances, on both sides of its longest silences, and the last.
    """
    offsets: list[int] = []
    times: list[float] = []
    if folder := node_folders(attempt).get(stem):
        with opened(folder / layout.ARRIVALS) as file:
            for size, time in _thinned_arrivals(file):
                if (offset := int(size)) > (offsets[-1] if offsets else -1):
                    offsets.append(offset)
                    times.append(time)
    return Arrivals(offsets, list(accumulate(times, max))) if times else None


def read_samples(attempt: Path, most: int = MOST_SAMPLES) -> Iterator[tuple[int, list[Sample]]]:
    """Yield each node and its samples in order: of a long job about `most`, from the first to the last.

    Each node's are taken at other times, so that the means over many nodes rest on many moments.
    """
    for node, folder in training_nodes(attempt).items():
        by_time = {}
        with opened(folder / layout.SAMPLES) as file:
            lines = [*_spaced_lines(file, most, node * _GOLDEN_RATIO % 1), *_tail(file, 8192)[-2:]]
            by_time = {sample.time: sample for sample in map(_sample, lines) if sample}
        if by_time:
            yield node, sorted(by_time.values(), key=lambda sample: sample.time)


def latest_samples(attempt: Path) -> dict[int, Sample]:
    """Return each node's last sample."""
    latest = {}
    for node, folder in training_nodes(attempt).items():
        with opened(folder / layout.SAMPLES) as file:
            if sample := next(filter(None, map(_sample, reversed(_tail(file, 8192)))), None):
                latest[node] = sample
    return latest


def read_timings(attempt: Path) -> list[RankTimings]:
    """Return when each rank entered and left its latest recorded collectives."""
    found, nodes = [], training_nodes(attempt)
    for node, folder in nodes.items():
        own: dict[tuple[int, str], dict[int, Timing]] = {}
        with opened(folder / layout.COLLECTIVES) as file:
            for line in _tail(file, _TIMINGS_BYTES):
                with suppress(*_MALFORMED):
                    record = json.loads(line)
                    rows = zip(
                        accumulate(record["numbers"]),
                        accumulate(record["began"]),
                        record["took"],
                        record.get("ran", [None] * len(record["took"])),
                        record.get("blocks", [0] * len(record["took"])),
                        strict=True,
                    )
                    timings = {
                        int(float(number)): Timing(
                            int(began) / _TICKS_PER_S,
                            None if took is None else int(began + took) / _TICKS_PER_S,
                            None if ran is None else int(ran) / _TICKS_PER_S,
                            bool(blocks),
                        )
                        for number, began, took, ran, blocks in rows
                    }
                    own.setdefault((int(record["rank"]), str(record["group"])), {}).update(timings)
        for (rank, group), timings in own.items():
            latest = sorted(timings.items())[-max(_TIMINGS_OF_A_JOB // (len(nodes) * len(own)), TIMED) :]
            found.append(RankTimings(node, rank, group, _PackedTimings(latest)))
    return found


def read_bytes(path: Path) -> bytes:
    """Return a probe file's content, or nothing."""
    with opened(path) as file:
        return file.read(_MAX_FILE_BYTES)
    return b""


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Open a regular file, or else an empty stream. Read errors in the block are suppressed."""
    try:
        # Not blocking, since the job could have put a pipe there.
        file: IO[bytes] = os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")
    except OSError:
        file = BytesIO()
    with file, suppress(OSError):
        yield file if file.seekable() else BytesIO()


def _arrival_blocks(file: IO[bytes]) -> Iterator[tuple[list[bytes], list[float]]]:
    """Yield the sizes and the times, some thousands at once."""
    while block := file.read(_BLOCK_BYTES) + file.readline(_MAX_LINE_BYTES):
        is_intact = _ONLY_ARRIVALS.fullmatch(block)
        if words := block.split() if is_intact else [*chain.from_iterable(_ARRIVAL.findall(block))]:
            yield words[::2], list(map(float, words[1::2]))


def _thinned_arrivals(file: IO[bytes]) -> list[tuple[bytes, float]]:
    count = sum(block.count(b"\n") for block in iter(partial(file.read, _BLOCK_BYTES), b""))
    file.seek(0)
    stride, wanted = max(count // _EVEN_ARRIVALS, 1), max(count // _ARRIVALS_PER_SILENCE, _SILENCES)
    kept: dict[int, tuple[bytes, float]] = {}
    silences: list[tuple[float, int, tuple[bytes, float], tuple[bytes, float]]] = []
    first, last = 0, None
    for sizes, times in _arrival_blocks(file):
        if last:  # a silence may lie between two blocks
            sizes, times = [last[0], *sizes], [last[1], *times]
        kept |= {first + at: (sizes[at], times[at]) for at in range(-first % stride, len(times), stride)}
        gaps = list(map(operator.sub, times[1:], times))
        shortest = silences[0][0] if len(silences) == wanted else 0
        for at in [at for at, gap in enumerate(gaps) if gap > shortest]:
            silence = (gaps[at], first + at, (sizes[at], times[at]), (sizes[at + 1], times[at + 1]))
            (heapq.heappushpop if len(silences) == wanted else heapq.heappush)(silences, silence)
        first, last = first + len(gaps), (sizes[-1], times[-1])
    for gap, at, before, after in silences:
        if gap > silences[0][0]:
            kept |= {at: before, at + 1: after}
    return [arrival for _, arrival in sorted((kept | {first: last}).items())] if last else []


def _spaced_lines(file: IO[bytes], most: int, phase: float) -> Iterator[bytes]:
    """Yield lines at even distances, and some more near both ends, where a job starts up and stops."""
    distance = file.seek(0, os.SEEK_END) / most
    file.seek(0)
    for place in sorted([0, 1 / 16, 1 / 4, *(at + phase for at in range(most)), most - 1 / 8]):
        if (offset := int(place * distance)) > file.tell():
            file.seek(offset)
            file.readline(_MAX_LINE_BYTES)  # the rest of a line
        if not (line := file.readline(_MAX_LINE_BYTES)):
            return
        yield line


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
    return float(given) if type(given) in (float, int) and math.isfinite(given) else None


def _text(given: Any) -> str | None:
    return given if isinstance(given, str) else None
