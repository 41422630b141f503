"""Finding a run's result in a run's folder, on a volume or in the store."""

import difflib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from trainlane.analysis.history.store import ROOT, History, latest_start, stamp
from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.configs.errors import DamagedError, InputError, WorkError
from trainlane.configs.schema.cluster import Bucket
from trainlane.core.records.contracts import RESULTS_FILE, RUN_FILE, RunRecord, run_folder
from trainlane.core.records.results import RunResult
from trainlane.core.storage.open import open_store
from trainlane.core.storage.store import Store

LOCAL_VOLUME = ".trainlane"
LATEST = "latest"


class NoSuchRunError(InputError):
    """This location does not hold the run. Another location may."""


def read_result(
    run: str, location: str | Path | None = None, buckets: Mapping[str, Bucket] | None = None
) -> RunResult:
    """Load the result of `run`: a name in `location`, `latest`, or a run's folder or results.json."""
    return find_run(run, [str(location or LOCAL_VOLUME)], buckets or {}).result


def find_run(run: str, places: Sequence[str], buckets: Mapping[str, Bucket]) -> StoredRun:
    """Open a run in the first of these volumes and stores that has it.

    `latest` is the run that started last in any of them, as for `status`, also if it has no result yet.
    """
    if run == LATEST:
        found = [(*it, place) for place in places for it in _start_times(open_store(place, buckets))]
        if not found:
            raise NoSuchRunError(f"there are no runs in {' or '.join(places)}, so none is the latest")
        _, run, place = max(found)
        places = [place]
    absent = []
    for place in places:
        try:
            return _open_run(run, place, buckets)
        except NoSuchRunError as error:
            absent.append(str(error))
    raise NoSuchRunError("; ".join(absent))


def _open_run(run: str, location: str, buckets: Mapping[str, Bucket]) -> StoredRun:
    if "/" not in run and run not in (".", "..") and not Path(run).is_file():
        store = open_store(location, buckets)
        for folder in (run_folder(run), run):
            if result := RunResult.get(store, f"{folder}/{RESULTS_FILE}"):
                return StoredRun(result, store, folder)
        if not Path(run, RESULTS_FILE).is_file():
            return StoredRun(_only_run(store, run), store, "")
    folder, _, file = run.rpartition("/") if run.endswith(".json") else (run, "", RESULTS_FILE)
    store = open_store(folder or ".", buckets)
    if result := RunResult.get(store, file):
        return StoredRun(result, store)
    raise InputError(f"there is no {store.url(file)}; give a run's name, or its folder under runs/")


def pipelines_in(store: Store) -> list[str]:
    return [name for name in store.children(ROOT) if not name.startswith(".")]


def _start_times(store: Store) -> list[tuple[str, str]]:
    """Return each run's start time and name. The history's file names spare reading the finished runs."""
    files = (file for name in pipelines_in(store) for file in History(store, name, lambda _: None).files())
    known = {file.run: file.started for file in files}
    runs = store.children(run_folder(""))
    for run in set(runs) - known.keys():
        with suppress(DamagedError):
            folder = run_folder(run)  # one that failed to start has only a result
            record = RunRecord.get(store, f"{folder}/{RUN_FILE}")
            if dated := record or RunResult.get(store, f"{folder}/{RESULTS_FILE}"):
                known[run] = stamp(dated.started_at)
    return [(known[run], run) for run in runs if run in known and known[run] <= latest_start()]


def _only_run(store: Store, name: str) -> RunResult:
    """Load the result if the location is the run's own folder; otherwise raise, naming similar runs."""
    if (result := RunResult.get(store, RESULTS_FILE)) and result.run == name:
        return result
    if store.children(run_folder(name)):
        raise WorkError(f"{name} has no results yet; see: trainlane status {name}")
    runs = store.children("runs")
    close = difflib.get_close_matches(name, runs, 3) or runs[-3:]
    hint = f" (it has {', '.join(close)}{', ...' if len(runs) > len(close) else ''})" if close else ""
    raise NoSuchRunError(f"there is no run {name} in {store.url('')}{hint}")
