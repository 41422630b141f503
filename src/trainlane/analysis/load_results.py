"""Finding a run's result in a run's folder, on a volume or in the store."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trainlane.analysis.history.store import ROOT, History
from trainlane.analysis.runs.step_table import StepTable, read_step_table
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.schema.cluster import Bucket
from trainlane.core.records.contracts import RESULTS_FILE, RUN_FILE, STEPS_FILE, RunRecord, run_folder
from trainlane.core.records.results import RunResult
from trainlane.core.storage.open import open_store
from trainlane.core.storage.store import Store

LOCAL_VOLUME = ".trainlane"
LATEST = "latest"


class NoSuchRunError(InputError):
    """This location does not hold the run. Another location may."""


@dataclass
class StoredRun:
    """A run's result, and where its other files are."""

    result: RunResult
    store: Store
    folder: str

    def steps(self, point: str, job: str) -> StepTable:
        return read_step_table(self.job_file(point, job, STEPS_FILE))

    def job_file(self, point: str, job: str, name: str) -> bytes | None:
        """Return a file of a job's folder, or None if it is absent or cannot be read."""
        try:
            return self.store.get(f"{self.folder}/{self._homes.get((point, job), point)}/{job}/{name}")
        except WorkError:
            return None

    @cached_property
    def _homes(self) -> dict[tuple[str, str], str]:
        """Return the folder that holds each job of each point, which for a `once` job is not the point's."""
        content = self.store.get(f"{self.folder}/{RUN_FILE}")
        points = RunRecord.parse(content, self.store.url(self.folder)).points if content else []
        return {(each.id, job): folder.split("/")[-2] for each in points for job, folder in each.jobs.items()}


def read_result(
    run: str, location: str | Path | None = None, buckets: Mapping[str, Bucket] | None = None
) -> RunResult:
    """Load a run's result.

    `run` is a name in `location` (a volume or a store), `latest`, or a run's folder or results.json.
    """
    return _open_run(run, location, buckets).result


def find_run(run: str, places: Sequence[str], buckets: Mapping[str, Bucket]) -> StoredRun:
    """Open a run in the first of these volumes and stores that has it."""
    absent = []
    for place in places:
        try:
            return _open_run(run, place, buckets)
        except NoSuchRunError as error:
            absent.append(str(error))
    raise NoSuchRunError("; ".join(absent))


def _open_run(run: str, location: str | Path | None, buckets: Mapping[str, Bucket] | None) -> StoredRun:
    if "/" not in run and run not in (".", "..") and not Path(run).is_file():
        store = open_store(str(location or LOCAL_VOLUME), buckets)
        name = _latest(store) if run == LATEST else run
        for folder in (run_folder(name), name):
            if content := store.get(f"{folder}/{RESULTS_FILE}"):
                return StoredRun(
                    RunResult.parse(content, store.url(f"{folder}/{RESULTS_FILE}")), store, folder
                )
        if not Path(run, RESULTS_FILE).is_file():
            return StoredRun(_only_run(store, name), store, "")
    folder, _, file = run.rpartition("/") if run.endswith(".json") else (run, "", RESULTS_FILE)
    store = open_store(folder or ".", buckets)
    if content := store.get(file):
        return StoredRun(RunResult.parse(content, store.url(file)), store, "")
    raise InputError(f"there is no {store.url(file)}; give a run's name, or its folder under runs/")


def pipelines_in(store: Store) -> list[str]:
    return [name for name in store.children(ROOT) if not name.startswith(".")]


def merged(results: Sequence[RunResult]) -> RunResult:
    """Combine several runs into one result, such as those of two clusters with different accelerators."""
    if len(results) == 1:
        return results[0]
    ran = {point.accelerator for each in results for point in each.points if point.status != "skipped"}
    # Two pipelines may both call their job `train`, and chips are ranked only on the same work.
    several = len({each.pipeline for each in results}) > 1
    points = [
        point.model_copy(
            update={"id": f"{each.run}/{point.id}", "pipeline": each.pipeline if several else None}
        )
        for each in results
        for point in each.points
        if point.status != "skipped" or point.accelerator not in ran
    ]
    statuses = {each.status for each in results}
    by_start = sorted(results, key=lambda each: each.started_at)
    return RunResult(
        run=", ".join(each.run for each in results),
        pipeline=", ".join(dict.fromkeys(each.pipeline for each in results)),
        cluster=", ".join(dict.fromkeys(each.cluster for each in results)),
        status="failed" if "failed" in statuses else "succeeded" if "succeeded" in statuses else "skipped",
        started_at=by_start[0].started_at,
        finished_at=max(each.finished_at for each in results),
        points=points,
        errors=[error for each in results for error in each.errors],
        inputs=[used for each in results for used in each.inputs],
        trends=list({trend.series: trend for each in by_start for trend in each.trends}.values()),
        curves=[
            curve.model_copy(update={"point": f"{each.run}/{curve.point}"})
            for each in results
            for curve in each.curves
        ],
        activities=[
            activity.model_copy(update={"point": f"{each.run}/{activity.point}"})
            for each in results
            for activity in each.activities
        ],
    )


def _latest(store: Store) -> str:
    files = [file for name in pipelines_in(store) for file in History(store, name, lambda _: None).files()]
    for file in sorted(files, reverse=True):
        # A Workflow that failed before it had a folder is in the history alone.
        if store.children(run_folder(file.run)):
            return file.run
    raise NoSuchRunError(f"{store.url('')} holds no finished run")


def _only_run(store: Store, name: str) -> RunResult:
    """Load the result if the location is the run's own folder; otherwise raise, naming similar runs."""
    if (content := store.get(RESULTS_FILE)) and (
        result := RunResult.parse(content, store.url(""))
    ).run == name:
        return result
    if store.get(f"{run_folder(name)}/{RUN_FILE}"):
        raise WorkError(f"{name} has no results yet; see: trainlane status {name}")
    runs = store.children("runs")
    close = difflib.get_close_matches(name, runs, 3) or runs[-3:]
    hint = f" (it has {', '.join(close)}{', ...' if len(runs) > len(close) else ''})" if close else ""
    raise NoSuchRunError(f"there is no run {name} in {store.url('')}{hint}")
