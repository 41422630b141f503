"""A run's jobs as trackers take them: settings, final metrics, and values by step."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

from trainlane.analysis.runs.formatting import numbers
from trainlane.analysis.runs.step_file import DAMAGED, read_batches
from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.core import clock
from trainlane.core.records.contracts import STEPS_FILE
from trainlane.core.records.results import JobResult
from trainlane.core.redact import MASK, is_own_metric, mask_name, secret_values


class Scalars:
    """A job's values by step. They are read from its steps.csv as they are needed."""

    def __init__(self, file: IO[bytes], job: JobResult) -> None:
        self._file, self._numbered = file, True
        counts, rows, last = Counter[str](), 0, 0.0
        try:
            for batch in read_batches(file):
                for heading, cells in batch.cells.items():
                    counts[heading] += len(list(map(float, filter(None, cells))))
                rows, last, self._numbered = rows + len(batch.steps), batch.steps[-1], batch.numbered
        except DAMAGED:
            counts, rows, self._numbered = Counter(), 0, False
        self._names = {heading: _masked(heading, job) for heading in counts}
        self.counts = {self._names[heading]: count for heading, count in counts.items()}
        """How many values each curve has."""
        self.last_step = int(last) if self._numbered else rows
        self.final = {
            f"summary/{metric}" if metric in self.counts else metric: value
            for metric, value in numbers(job.metrics).items()
        }
        """The job's metrics, which belong to the last step."""

    def batches(self) -> Iterator[tuple[Sequence[int], dict[str, Sequence[str]]]]:
        """Yield some steps, and each curve's cells at them: numbers, or empty."""
        rows = 0
        for steps, cells, _ in read_batches(self._file) if self.counts else ():
            numbers = list(map(int, steps)) if self._numbered else range(rows + 1, rows + len(steps) + 1)
            rows += len(steps)
            yield numbers, {self._names[heading]: column for heading, column in cells.items()}


class TrackedJob(NamedTuple):
    name: str
    """RUN/POINT/JOB."""
    result: JobResult
    started_s: float
    """The run's start, in seconds since the epoch. steps.csv has no time for each step."""
    scalars: Scalars
    """They can be read until the next job is yielded."""

    @property
    def settings(self) -> dict[str, str]:
        job = self.result
        shape = {
            "accelerator": job.accelerator,
            "nodes": job.nodes,
            "devices": job.devices,
            "image": job.image,
        }
        return {
            name: str(value)
            for name, value in (shape | job.params | (job.tuning.best if job.tuning else {})).items()
            if value is not None
        }


def tracked_jobs(run: StoredRun) -> Iterator[TrackedJob]:
    """Yield each job that ran. A `once` job that points share is given under the first of them."""
    result, shared = run.result, []
    for point in result.points:
        for name, job in point.jobs.items():
            if not job.attempts or (job.once and job in shared):
                continue
            shared += [job] if job.once else []
            with run.open_job_file(point.id, name, STEPS_FILE) as file:
                started_s = clock.epoch(result.started_at)
                yield TrackedJob(f"{result.run}/{point.id}/{name}", job, started_s, Scalars(file, job))


def _masked(heading: str, job: JobResult) -> str:
    """Return a heading as the result masks it. A stored steps.csv may hold a secret that we do not have."""
    if heading not in job.metrics and not is_own_metric(heading):
        for name in job.metrics:
            start, hidden, rest = name.partition(MASK.decode())
            end = rest.rpartition(MASK.decode())[2]
            if hidden and heading.removeprefix("'").startswith(start) and heading.endswith(end):
                return name
    return mask_name(heading, secret_values())
