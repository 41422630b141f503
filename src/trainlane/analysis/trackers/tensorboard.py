"""Exporting a run as TensorBoard's event files."""

import tempfile
from pathlib import Path

from trainlane.analysis.load_results import StoredRun
from trainlane.analysis.trackers.scalars import TrackedJob, tracked_jobs
from trainlane.configs.errors import WorkError
from trainlane.configs.extras import needing_extra
from trainlane.core.atomic import write_atomic
from trainlane.core.storage.store import clean_key

# Always the same, so that a second export replaces the first.
_FILE = "events.out.tfevents.0.trainlane"


def export_to_tensorboard(run: StoredRun, root: Path) -> list[str]:
    """Write each job's events to ROOT/RUN/POINT/JOB, and return those folders."""
    folders = []
    for job in tracked_jobs(run):
        folder = root / clean_key(job.name)
        try:
            write_atomic(folder / _FILE, _events(job))
        except OSError as error:
            raise WorkError(f"cannot write in {folder}: {error.strerror}") from None
        folders.append(str(folder))
    return folders


def _events(job: TrackedJob) -> bytes:
    with needing_extra("trackers", "exporting to TensorBoard"):
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.proto.summary_pb2 import Summary
        from tensorboardX.record_writer import RecordWriter

    steps: dict[int, list[Summary.Value]] = {}
    for name, values in job.scalars.items():
        for step, value in values:
            steps.setdefault(step, []).append(Summary.Value(tag=name, simple_value=value))
    with tempfile.TemporaryDirectory() as scratch:
        writer = RecordWriter(f"{scratch}/events")
        writer.write(Event(wall_time=job.started_s, file_version="brain.Event:2").SerializeToString())
        for step in sorted(steps):
            event = Event(wall_time=job.started_s, step=step, summary=Summary(value=steps[step]))
            writer.write(event.SerializeToString())
        writer.close()
        return Path(scratch, "events").read_bytes()
