"""What the board needs of one pipeline's history. It does not depend on the time, so it can be kept."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from trainlane.analysis.history.latest_runs import RETIRED_AFTER, next_run, recent_runs
from trainlane.analysis.history.store import NOT_STARTED, Entry, History, RunEntry, RunFile, iso_time
from trainlane.analysis.history.trends import VALUES_SHOWN, Series, read_series
from trainlane.analysis.runs.environment import changes
from trainlane.analysis.runs.formatting import format_change, label
from trainlane.configs.version import VERSION
from trainlane.core.records.contracts import Record, Stored
from trainlane.core.records.results import Better, Trend

State = Literal["failed", "overdue", "regressed", "warned", "ok"]
MOST_CHANGES = 400
_VALUES = ("cost", "cost_per_million_tokens", "energy_kwh", "tokens_per_joule")
# It stands for a run that failed before any run of its pipeline had a job.
_NO_SERIES = Entry(job="", accelerator="-", nodes=0, devices=0, params={}, values={})


class BoardRow(Record):
    """One series on one cluster, at its latest run there."""

    pipeline: str
    accelerator: str
    cluster: str
    state: State
    reason: str | None = None
    last_run_at: str
    run: str
    series: str
    job: str
    nodes: int
    devices: int
    params: dict[str, str]
    metric: str | None = None
    """The one that `speed` and `trend` are of."""
    better: Better = "higher"
    speed: float | None = None
    parity: str | None = None
    parity_error: float | None = None
    cost: float | None = None
    cost_per_million_tokens: float | None = None
    currency: str | None = None
    energy_kwh: float | None = None
    tokens_per_joule: float | None = None
    trend: list[float] = Field(default_factory=list)
    trend_at: list[str] = Field(default_factory=list)
    """When each run of `trend` started."""
    is_current: bool = True
    """It was in the cluster's latest run on its accelerator."""
    due: tuple[str, str] | None = None
    """When its schedule's next run is to start, and when that becomes overdue."""


class Change(Record):
    at: str
    pipeline: str
    accelerator: str
    cluster: str
    what: str
    tone: State | Literal["info"] = "info"


class PipelineSummary(Stored):
    fingerprint: str
    """Of the history that it was made from."""
    version: str = VERSION
    rows: list[BoardRow]
    changes: list[Change]


@dataclass
class _Seen:
    """A series on one cluster, as of the runs read so far."""

    file: RunFile
    entry: Entry
    cause: str | None
    environment: dict[str, str]


@dataclass
class _Reader:
    seen: dict[tuple[str, str], _Seen] = field(default_factory=dict)
    """By cluster and series."""
    last_keys: dict[str, list[str]] = field(default_factory=dict)
    """Cluster: the series of its latest run."""
    events: list[tuple[RunFile, str, str, State | Literal["info"]]] = field(default_factory=list)

    def add(self, run: RunEntry, failures: Mapping[str, str]) -> None:
        cluster, entries = run.file.cluster, run.unmeasured | run.series
        if run.status == "failed" and not entries:
            before = {key: self.seen[cluster, key].entry for key in self.last_keys.get(cluster, [])}
            entries = {key: _bare(entry) for key, entry in before.items()} or {"": _NO_SERIES}
            failures = dict.fromkeys(entries, run.error or NOT_STARTED)
        elif entries:
            self.seen.pop((cluster, ""), None)
        self.last_keys[cluster] = list(entries)
        for key, entry in entries.items():
            old = self.seen.get((cluster, key))
            environment = run.environment_of(entry) or (old.environment if old else {})
            new = self.seen[cluster, key] = _Seen(run.file, entry, failures.get(key), environment)
            self.events += [(run.file, entry.accelerator, *event) for event in _events(old, new)]


def summarise(pipeline: str, history: History, fingerprint: str) -> PipelineSummary:
    reader = _Reader()
    all_series = {series.id: series for series in read_series(history, each_run=reader.add)}
    trends = {key: series.trend() for key, series in all_series.items()}
    awaited = {runs[-1].file: next_run(runs) for runs in recent_runs(history)}
    newest: dict[tuple[str, str], RunFile] = {}
    for (cluster, _), seen in reader.seen.items():
        place = cluster, seen.entry.accelerator
        newest[place] = max(newest.get(place, seen.file), seen.file)
    rows = []
    for (cluster, key), seen in reader.seen.items():
        is_retired = max(newest.values()).start_time - seen.file.start_time >= RETIRED_AFTER
        due = awaited.get(seen.file)
        facts = {
            "is_current": seen.file == newest[cluster, seen.entry.accelerator] and not is_retired,
            "due": due and (due.due.isoformat(), due.deadline.isoformat()),
        }
        rows.append(_row(pipeline, key, seen, all_series.get(key), trends.get(key)).model_copy(update=facts))
    events = [
        Change(
            at=iso_time(file.started),
            pipeline=pipeline,
            accelerator=chip,
            cluster=file.cluster,
            what=what,
            tone=tone,
        )
        for file, chip, what, tone in reader.events[-MOST_CHANGES:]
    ]
    return PipelineSummary(fingerprint=fingerprint, rows=rows, changes=events)


def _bare(entry: Entry) -> Entry:
    return Entry(entry.job, entry.accelerator, entry.nodes, entry.devices, entry.params, {})


def _events(old: _Seen | None, new: _Seen) -> Iterator[tuple[str, State | Literal["info"]]]:
    if new.cause:
        yield f"failed: {new.cause}", "failed"
    elif old is None:
        yield "ran for the first time", "info"
    elif old.cause:
        yield "succeeded again", "ok"
    if new.entry.findings:
        yield f"findings: {', '.join(new.entry.findings)}", "warned"
    if old and old.environment != new.environment and (found := changes(old.environment, new.environment)):
        yield ", ".join(found), "info"
    if old and old.entry.parity and new.entry.parity and old.entry.parity != new.entry.parity:
        yield f"parity: {old.entry.parity} → {new.entry.parity}", "info"


def _row(pipeline: str, key: str, seen: _Seen, series: Series | None, trend: Trend | None) -> BoardRow:
    entry, cluster = seen.entry, seen.file.cluster
    measured = zip(series.runs, series.values, strict=True) if series else ()
    own = [(file, value) for file, value in measured if file.cluster == cluster][-VALUES_SHOWN:]
    state, reason = _state(seen, trend)
    return BoardRow(
        pipeline=pipeline,
        accelerator=entry.accelerator,
        cluster=cluster,
        state=state,
        reason=reason,
        last_run_at=iso_time(seen.file.started),
        run=seen.file.run,
        series=key,
        job=entry.job,
        nodes=entry.nodes,
        devices=entry.devices,
        params=entry.params,
        metric=series.metric if series else None,
        better=series.better if series else "higher",
        speed=entry.values.get(series.metric) if series else None,
        parity=entry.parity,
        parity_error=entry.parity_error,
        currency=entry.currency,
        trend=[value for _, value in own],
        trend_at=[iso_time(file.started) for file, _ in own],
    ).model_copy(update={name: entry.values.get(name) for name in _VALUES})


def _state(seen: _Seen, trend: Trend | None) -> tuple[State, str | None]:
    if seen.cause:
        return "failed", seen.cause
    if trend and (trend.alert or trend.verdict in ("regressed", "suspect")):
        change = f"{label(trend.metric)} {format_change(trend.latest, trend.median)}"
        how = ", a slow drift" if trend.found_by == "drift" else "" if trend.alert else ", not yet sure"
        after = f" after {', '.join(trend.changes)}" if trend.changes else ""
        return "regressed" if trend.alert else "warned", change + how + after
    return ("warned", ", ".join(seen.entry.findings)) if seen.entry.findings else ("ok", None)
