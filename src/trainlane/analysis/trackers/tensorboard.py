"""Exporting a run as TensorBoard's event files."""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import anycrc

from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.analysis.trackers.scalars import TrackedJob, tracked_jobs
from trainlane.configs.errors import WorkError
from trainlane.configs.extras import needing_extra
from trainlane.core.atomic import replacing
from trainlane.core.storage.store import clean_key

# Always the same, so that a second export replaces the first.
_FILE = "events.out.tfevents.0.trainlane"
_CRC = anycrc.Model("CRC32C").calc


def export_to_tensorboard(run: StoredRun, root: Path) -> list[str]:
    """Write each job's events to ROOT/RUN/POINT/JOB, and return those folders."""
    folders = []
    for job in tracked_jobs(run):
        folder = root / clean_key(job.name)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(folder / _FILE) as file:
                file.writelines(map(_record, _events(job)))
        except OSError as error:
            raise WorkError(f"cannot write in {folder}: {error.strerror}") from None
        folders.append(str(folder))
    return folders


def _events(job: TrackedJob) -> Iterator[bytes]:
    with needing_extra("trackers", "exporting to TensorBoard"):
        from tensorboardX.proto.event_pb2 import Event

    @lru_cache(maxsize=64)
    def blank(names: tuple[str, ...]) -> tuple[Any, list[Any]]:
        """Return an event to fill in again and again, which is many times quicker than making each."""
        event = Event(wall_time=job.started_s)
        return event, [event.summary.value.add(tag=name) for name in names]

    def encoded(step: int, names: tuple[str, ...], numbers: Iterable[float]) -> bytes:
        event, values = blank(names)
        event.step = step
        for value, number in zip(values, numbers, strict=True):
            value.simple_value = number
        return bytes(event.SerializeToString())

    yield Event(wall_time=job.started_s, file_version="brain.Event:2").SerializeToString()
    for steps, columns in job.scalars.batches():
        for step, cells in zip(steps, zip(*columns.values(), strict=True), strict=True):
            yield encoded(step, tuple(compress(columns, cells)), map(float, filter(None, cells)))
    if final := job.scalars.final:
        yield encoded(job.scalars.last_step, tuple(final), final.values())


def _record(event: bytes) -> bytes:
    """Frame an event. tensorboardX's own writer computes the checksums in Python."""
    return _header(len(event)) + event + _checksum(event)


@cache
def _header(size: int) -> bytes:
    length = size.to_bytes(8, "little")
    return length + _checksum(length)


def _checksum(data: bytes) -> bytes:
    crc: int = _CRC(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")
