"""A run's jobs as trackers take them: settings, final metrics, and values by step."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from trainlane.analysis.load_results import StoredRun
from trainlane.analysis.runs.formatting import numbers
from trainlane.core import clock
from trainlane.core.records.contracts import STEPS_FILE
from trainlane.core.records.results import JobResult

_LAST_STEP = 2**53


class TrackedJob(NamedTuple):
    name: str
    """RUN/POINT/JOB."""
    result: JobResult
    started_s: float
    """The run's start, in seconds since the epoch. steps.csv has no time for each step."""
    scalars: dict[str, list[tuple[int, float]]]
    """Name: steps and values. A final metric has one value, and is `summary/NAME` if a curve has its name."""

    @property
    def settings(self) -> dict[str, str]:
        job = self.result
        shape = {
            "accelerator": job.accelerator,
            "nodes": job.nodes,
            "devices": job.devices,
            "image": job.image,
        }
        return {name: str(value) for name, value in (shape | job.params).items() if value is not None}


def tracked_jobs(run: StoredRun) -> Iterator[TrackedJob]:
    """Yield each job that ran. A `once` job that points share is given under the first of them."""
    result, shared = run.result, []
    for point in result.points:
        for name, job in point.jobs.items():
            if not job.attempts or (job.once and job in shared):
                continue
            shared += [job] if job.once else []
            scalars = _curves(run.job_file(point.id, name, STEPS_FILE) or b"")
            last = max((values[-1][0] for values in scalars.values()), default=0)
            final = {
                f"summary/{metric}" if metric in scalars else metric: [(last, value)]
                for metric, value in numbers(job.metrics).items()
            }
            yield TrackedJob(
                f"{result.run}/{point.id}/{name}", job, clock.epoch(result.started_at), scalars | final
            )


def _curves(content: bytes) -> dict[str, list[tuple[int, float]]]:
    curves: dict[str, list[tuple[int, float]]] = {}
    with suppress(ValueError, csv.Error):  # a damaged file gives the rows before the damage
        for number, row in enumerate(csv.DictReader(io.StringIO(content.decode(errors="replace"))), 1):
            step = float(row.pop("step", None) or number)
            for name, cell in row.items():
                if name and cell:
                    curves.setdefault(name, []).append(
                        (int(step) if abs(step) < _LAST_STEP else number, float(cell))
                    )
    return curves
