"""How a pipeline's latest run on each cluster ended, and whether the next one is overdue."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from statistics import median
from typing import NamedTuple
from zoneinfo import ZoneInfo

from trainlane.analysis.history.store import Accepted, History, RunEntry, RunFile, iso_time, stamp
from trainlane.analysis.history.trends import unaccepted_failures
from trainlane.core.records.results import Status

# A cluster whose last run is this much older than another's no longer runs the pipeline.
RETIRED_AFTER = timedelta(days=45)
_RUNS_FOR_DURATION = 10
_CRON_OF_WORD = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_UNIT_S = {"s": 1, "m": 60, "h": 3600}


class LatestRun(NamedTuple):
    run: str
    cluster: str
    started_at: str
    status: Status | None
    """None for a run that an earlier release recorded."""
    causes: list[str]
    """Why it failed. Empty if all that failed was a drop that has since been accepted."""
    overdue_since: str | None
    """When the schedule should have started a later run, if that has given no result."""


class NextRun(NamedTuple):
    due: datetime
    """The scheduled time after the last run."""
    deadline: datetime
    """When half a period and a usual run have both gone by since then."""


def latest_runs(history: History, now: datetime) -> list[LatestRun]:
    """Return the pipeline's latest run on each cluster that still runs it."""
    accepted = history.accepted()
    return [_latest(runs, accepted, now) for runs in recent_runs(history)]


def recent_runs(history: History) -> list[list[RunEntry]]:
    """Return the last few runs of each cluster that still runs the pipeline."""
    files = history.files()
    clusters: dict[str, list[RunFile]] = {}
    for file in files:
        clusters.setdefault(file.cluster, []).append(file)
    active = (own for own in clusters.values() if files[-1].start_time - own[-1].start_time < RETIRED_AFTER)
    recent = (list(history.runs(own[-_RUNS_FOR_DURATION:])) for own in active)
    return [runs for runs in recent if runs]


def _latest(runs: Sequence[RunEntry], accepted: Mapping[str, Accepted], now: datetime) -> LatestRun:
    last = runs[-1]
    failures = unaccepted_failures(last, accepted)
    awaited = next_run(runs)
    return LatestRun(
        run=last.file.run,
        cluster=last.file.cluster,
        started_at=iso_time(last.file.started),
        status=last.status,
        causes=list(dict.fromkeys([*filter(None, [last.error]), *failures.values()])),
        overdue_since=iso_time(stamp(awaited.due.isoformat()))
        if awaited and now > awaited.deadline
        else None,
    )


def next_run(runs: Sequence[RunEntry]) -> NextRun | None:
    """Return when the run after these, of one cluster, is due. None if they have no schedule."""
    last = runs[-1]
    if last.schedule is None:
        return None
    durations = [run.duration_s for run in runs if run.duration_s is not None]
    usual = timedelta(seconds=median(durations or [0]))
    # Argo starts no run while one lasts. A run that was resumed days later did not last that long.
    ended = last.file.start_time + min(timedelta(seconds=last.duration_s or 0), 2 * usual)
    times = _next_two_times(*last.schedule, ended)
    if len(times) < 2:
        return None
    due, following = times
    return NextRun(due, due + max((following - due) / 2, usual))


def _next_two_times(cron: str, timezone: str, after: datetime) -> list[datetime]:
    from cronsim import CronSim, CronSimError

    if cron.startswith("@every"):
        period = timedelta(
            seconds=sum(int(n) * _UNIT_S[unit] for n, unit in re.findall(r"(\d+)([smh])", cron))
        )
        return [after + period, after + 2 * period]
    try:
        times = CronSim(_CRON_OF_WORD.get(cron, cron).replace("?", "*"), after.astimezone(ZoneInfo(timezone)))
        return [next(times), next(times)]
    except (CronSimError, StopIteration):  # such as 30 February, on which Argo starts nothing either
        return []
