"""A run's files on a volume or in the store."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from io import BytesIO
from typing import IO

from trainlane.analysis.runs.step_table import StepTable, read_step_table
from trainlane.configs.errors import WorkError
from trainlane.core.records.contracts import RESULTS_FILE, RUN_FILE, STEPS_FILE, RunRecord, run_folder
from trainlane.core.records.results import PointResult, RunResult, combined_status
from trainlane.core.storage.store import Store


@dataclass
class StoredRun:
    """A run's result, and where its other files are. With no store, there is only the result."""

    result: RunResult
    store: Store | None = None
    folder: str = ""

    @classmethod
    def open(cls, store: Store, run: str) -> "StoredRun | None":
        """Return the run of this name, if it has a result."""
        result = RunResult.get(store, f"{run_folder(run)}/{RESULTS_FILE}")
        return cls(result, store, run_folder(run)) if result else None

    @cached_property
    def record(self) -> RunRecord | None:
        with suppress(WorkError):
            return RunRecord.get(self.store, f"{self.folder}/{RUN_FILE}") if self.store else None
        return None

    def updated(self, **fields: object) -> "StoredRun":
        """Return the run with these fields of its result changed."""
        return replace(self, result=self.result.model_copy(update=fields))

    def with_points(self, points: list[PointResult]) -> "StoredRun":
        """Return the run with these verdicts on its points, and the status that follows from them."""
        if points == self.result.points:
            return self
        return self.updated(points=points, status=combined_status(point.status for point in points))

    def steps(self, point: str, job: str, names: Collection[str] = ("loss",)) -> StepTable:
        with self.open_job_file(point, job, STEPS_FILE) as file:
            return read_step_table(file, names)

    def job_file(self, point: str, job: str, name: str) -> bytes | None:
        """Return a file of a job's folder, or None if it is absent or cannot be read."""
        with suppress(WorkError):
            return self.store.get(self._key(point, job, name)) if self.store else None
        return None

    @contextmanager
    def open_job_file(self, point: str, job: str, name: str) -> Iterator[IO[bytes]]:
        """Open a file that may be large. It is empty if it is absent or cannot be read."""
        file: IO[bytes] = BytesIO()
        with ExitStack() as stack:
            with suppress(WorkError):
                file = (
                    stack.enter_context(self.store.open(self._key(point, job, name))) if self.store else file
                )
            yield file

    def _key(self, point: str, job: str, name: str) -> str:
        return f"{self.folder}/{self._homes.get((point, job), point)}/{job}/{name}"

    @cached_property
    def _homes(self) -> dict[tuple[str, str], str]:
        """Return the folder that holds each job of each point, which for a `once` job is not the point's."""
        points = self.record.points if self.record else []
        return {(each.id, job): folder.split("/")[-2] for each in points for job, folder in each.jobs.items()}
