"""Reads runs from their files: on a local volume, or in the store once Argo has deleted the Workflow."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from trainlane.analysis.runs.main_result import main_result
from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.client.runs.states import RunState, RunStatus
from trainlane.configs.errors import InputError, WorkError
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.contracts import RUN_FILE, RunRecord, run_folder
from trainlane.core.records.results import RunResult
from trainlane.core.storage.store import Store

READS_AT_ONCE = 8


def check_name(name: str) -> str:
    """Return a run's or a pipeline's name if it is safe in paths and label selectors, or raise InputError."""
    if not re.fullmatch(r"[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?", name):
        raise InputError(f"{name!r} is not the name of a run or a pipeline; `trainlane list` shows them")
    return name


@dataclass(frozen=True, order=True)
class LogFile:
    point: str
    job: str
    attempt: int
    node: int
    key: str

    @property
    def title(self) -> str:
        return str(AttemptDir.of(f"{self.point}/{self.job}", self.attempt).log(self.node))


class StoredRuns:
    def __init__(self, store: Store) -> None:
        self.store = store

    def record(self, run: str) -> RunRecord | None:
        return RunRecord.get(self.store, f"{run_folder(run)}/{RUN_FILE}")

    def result(self, run: str) -> RunResult | None:
        stored = StoredRun.open(self.store, run)
        return stored.result if stored else None

    def state(self, run: str) -> RunState | None:
        if result := self.result(run):
            status: RunStatus = "succeeded" if result.status == "succeeded" else "failed"
            state = RunState(run, result.pipeline, status, result.started_at, result.finished_at)
            return replace(state, origin=result.origin or state.origin, main_result=main_result(result))
        if record := self.record(run):
            return RunState(
                run, record.pipeline, "unfinished", record.started_at, origin=record.bundle.origin
            )
        return None

    def states(self, runs: list[str]) -> list[RunState]:
        """Return the states of these runs. One with a damaged file is unfinished, with the reason."""

        def read(run: str) -> RunState | None:
            try:
                return self.state(run)
            except WorkError as error:
                return RunState(run, None, "unfinished", message=str(error))

        with ThreadPoolExecutor(READS_AT_ONCE) as pool:
            return [state for state in pool.map(read, runs) if state]

    def names(self) -> list[str]:
        return self.store.children(run_folder(""))

    def log_files(self, folder: str) -> list[LogFile]:
        """Return the logs in one job's folder, without listing `output/`, which may be huge."""
        point, job = folder.split("/")[-2:]
        return sorted(
            LogFile(point, job, number, node, f"{folder}/{attempt}/{name}")
            for attempt in self.store.children(folder)
            if (number := AttemptDir.number_in(attempt)) is not None
            for name in self.store.children(f"{folder}/{attempt}")
            if (node := AttemptDir.rank_in(name, ".log")) is not None
        )
