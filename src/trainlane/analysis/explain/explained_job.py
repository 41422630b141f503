"""One side of a comparison."""

from dataclasses import dataclass

from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.core.records.explanation import EXPLAIN_FOLDER
from trainlane.core.records.results import JobResult, PointResult


@dataclass(frozen=True)
class ExplainedJob:
    """A job of a stored run. A baseline may be of an ordinary run, and then has no summaries."""

    run: StoredRun
    point: PointResult
    name: str

    @property
    def result(self) -> JobResult:
        return self.point.jobs[self.name]

    def summary(self, file: str) -> bytes | None:
        """Return a file that `collect` wrote to the job's folder `explain`, if it can be read."""
        return self.run.job_file(self.point.id, self.name, f"{EXPLAIN_FOLDER}/{file}")
