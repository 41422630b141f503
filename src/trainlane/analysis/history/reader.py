"""The one reader of a history. `history`, the board, trends, `max_drop` and repeats are views of it."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone
from statistics import median
from typing import NamedTuple

from trainlane.analysis.history.health import NextRun
from trainlane.analysis.history.series import Observation, Series
from trainlane.analysis.history.store import Accepted, Entry, History, RunEntry, RunFile, stamp
from trainlane.analysis.runs.series import EXPECTATION, id_of, settings
from trainlane.configs.schema.cron import next_two_times
from trainlane.core.records.contracts import scheduled_time
from trainlane.core.records.results import NOT_STARTED

# A series or a cluster whose last run is this much older than the pipeline's is no longer checked.
RETIRED_AFTER = timedelta(days=45)
_RUNS_FOR_DURATION = 10
# It stands for the whole of a run that has no job: one that only stages, or a first one that failed early.
_WHOLE_RUN = {"": Entry(job="", accelerator="-", nodes=0, devices=0, params={}, values={})}


class HistoryState(NamedTuple):
    series: list[Series]
    latest_runs: list[RunEntry]
    """One for each cluster that still runs the pipeline."""
    unreadable: list[str]
    """A sentence for each file that was left out. It may have held a failure, so no check passes."""


def read_history(
    history: History, *, cluster: str | None = None, until: RunFile | None = None, metric: str | None = None
) -> HistoryState:
    """Return each series on each cluster, or on `cluster`; with `until`, as it stood after that run.

    Each is judged by its own metric, or by `metric` if that is given.
    """
    unreadable: list[str] = []
    levels = {
        key: level for key, level in history.accepted(unreadable).items() if not until or level.first <= until
    }
    files = [file for file in history.files(cluster) if not until or file <= until]
    clusters: dict[str, list[RunEntry]] = {}
    for run in history.runs(files, unreadable):
        clusters.setdefault(run.file.cluster, []).append(run)
    found = [series for runs in clusters.values() for series in _cluster_series(runs, levels, metric)]
    latest = [runs[-1] for runs in clusters.values()]
    removed = history.retired()
    for series in found:
        series.retired = _is_retired(series.runs[-1].file, latest, removed)
        series.next_run = None if series.retired else series.next_run
    current = [run for run in latest if not _is_retired(run.file, latest, removed)]
    return HistoryState(found, current, unreadable)


def accept(history: History, chosen: Sequence[Series]) -> None:
    """Restart each series' baseline, at the run that left the old level or else at its latest."""
    for cluster in {series.cluster for series in chosen}:
        runs = {
            each.id: each.runs_off_level() or each.measured[-1:] for each in chosen if each.cluster == cluster
        }
        history.accept(cluster, {key: Accepted(own[0].file, own[-1].file) for key, own in runs.items()})


def _cluster_series(
    runs: Sequence[RunEntry], levels: Mapping[tuple[str | None, str], Accepted], metric: str | None
) -> list[Series]:
    cluster, found, entries = runs[0].file.cluster, dict[str, Series](), _WHOLE_RUN
    # By accelerator, and by whether the schedule started it: an experiment must not hide a failed night.
    newest: dict[tuple[str, bool], RunFile] = {}
    for run in runs:
        entries, failures = _outcome(run, entries)
        is_scheduled = bool(run.schedule and scheduled_time(run.file.run))
        if "" not in entries:
            found.pop("", None)
        for stored_key, entry in entries.items():
            key = stored_key if stored_key in found else _current_id(stored_key, entry)
            if key not in found:
                own = (levels.get((where, name)) for name in (key, stored_key) for where in (cluster, None))
                found[key] = Series(key, cluster, next(filter(None, own), None), metric)
            series, failure = found[key], failures.get(stored_key)
            if (
                failure == EXPECTATION
                and entry.dropped
                and series.accepted
                and run.file <= series.accepted.last
            ):
                failure = None
            known = run.environment_of(entry) or (series.runs[-1].environment if series.runs else {})
            series.runs.append(Observation(run.file, entry, known, failure))
            newest[entry.accelerator, False] = newest[entry.accelerator, is_scheduled] = run.file
    awaited = _next_run(runs[-_RUNS_FOR_DURATION:])
    for series in found.values():
        file, entry = series.runs[-1][:2]
        series.in_latest_run = file in (
            newest[entry.accelerator, False],
            newest.get((entry.accelerator, True)),
        )
        series.next_run = awaited if file == runs[-1].file else None
    return list(found.values())


def _current_id(stored_id: str, entry: Entry) -> str:
    """Return an entry's series by today's rule. An earlier release may have counted more keys as settings."""
    return stored_id if settings(entry.job, entry.params) == entry.params else id_of(*entry[:5])


def _outcome(run: RunEntry, previous: dict[str, Entry]) -> tuple[dict[str, Entry], dict[str, str]]:
    """Return a run's series, and the cause of each that failed.

    A run that failed before it knew its series is taken to have those of the run before it.
    """
    entries = run.unmeasured | run.series
    if run.status != "failed" or (run.failures and run.failures.keys() <= entries.keys()):
        return entries or _WHOLE_RUN, run.failures
    bare = {key: Entry(*entry[:5], values={}) for key, entry in previous.items()}
    entries = entries or bare
    return entries, dict.fromkeys(entries, run.error or next(iter(run.failures.values()), NOT_STARTED))


def _is_retired(file: RunFile, latest: Sequence[RunEntry], removed: Mapping[str, str]) -> bool:
    # A night that was only just starting when its pipeline was removed has a later start.
    due = scheduled_time(file.run)
    began = stamp(datetime.fromtimestamp(due, timezone.utc).isoformat()) if due else file.started
    if min(began, file.started) <= removed.get(file.cluster, ""):
        return True
    return max(run.file for run in latest).start_time - file.start_time >= RETIRED_AFTER


def _next_run(runs: Sequence[RunEntry]) -> NextRun | None:
    last = runs[-1]
    if last.schedule is None:
        return None
    usual = timedelta(seconds=median([run.duration_s for run in runs if run.duration_s is not None] or [0]))
    # Argo starts no run while one lasts. A run that was resumed days later did not last that long.
    ended = last.file.start_time + min(timedelta(seconds=last.duration_s or 0), 2 * usual)
    if not (times := next_two_times(*last.schedule, ended)):
        return None
    due, following = times
    return NextRun(due=due, deadline=due + max((following - due) / 2, usual))
