"""Reading a history as series, and judging each of them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trainlane.analysis.history.regression import Judgement, judge
from trainlane.analysis.history.store import (
    NOT_STARTED,
    Accepted,
    Entry,
    History,
    RunEntry,
    RunFile,
    iso_time,
)
from trainlane.analysis.runs.environment import changes
from trainlane.analysis.runs.formatting import better
from trainlane.analysis.runs.series import EXPECTATION
from trainlane.configs.errors import TrainlaneError
from trainlane.configs.schema.cluster import Bucket, Cluster
from trainlane.core.records.results import Better, Trend, Verdict
from trainlane.core.storage.open import open_store

VALUES_SHOWN = 40
WORST_FIRST = ("failed", "overdue", "regressed", "suspect", "steady", "not-enough-history")


@dataclass
class Series:
    """The runs of one series since its level was last accepted, oldest first."""

    id: str
    latest: Entry
    metric: str
    better: Better
    runs: list[RunFile] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    repeats: list[Sequence[float]] = field(default_factory=list)
    """For each of `runs`, the values of its repeats, if it had several."""
    dropped: int = 0
    """How many of the latest runs in a row failed a `max_drop`."""
    environments: list[dict[str, str]] = field(default_factory=list)
    """One for each of `runs`."""
    failures: list[tuple[RunFile, str]] = field(default_factory=list)
    """The runs in which it failed, with or without a value, and the cause."""

    @property
    def last_run(self) -> RunFile:
        return max([self.runs[-1], *(file for file, _ in self.failures[-1:])])

    @property
    def failure(self) -> str | None:
        """Return the cause, if the series' latest run failed."""
        return self.failures[-1][1] if self.failures and self.failures[-1][0] == self.last_run else None

    def judgement(self) -> Judgement:
        return judge(self.values, self.better, self.repeats)

    def runs_off_level(self) -> int:
        return max(self.judgement().past_limit, self.dropped)

    def trend(self, *, overdue: bool = False) -> Trend:
        judgement = self.judgement()
        level = judgement.level
        return Trend(
            series=self.id,
            job=self.latest.job,
            accelerator=self.latest.accelerator,
            nodes=self.latest.nodes,
            devices=self.latest.devices,
            params=self.latest.params,
            metric=self.metric,
            better=self.better,
            verdict=self._verdict(judgement, overdue=overdue),
            alert=judgement.alert,
            latest=self.values[-1],
            median=level.median if level else None,
            noise=level.noise if level else None,
            limit=level.limit if level else None,
            history=level.runs if level else 0,
            values=self.values[-VALUES_SHOWN:],
            first_at=iso_time(self.runs[-VALUES_SHOWN:][0].started),
            last_at=iso_time(self.runs[-1].started),
            changes=self._changes(judgement),
            found_by=judgement.found_by,
            failure=self.failure,
            failed_at=iso_time(self.last_run.started) if self.failure else None,
        )

    def _verdict(self, judgement: Judgement, *, overdue: bool) -> Verdict:
        """Return what a reader must know first. A failed or missing run is never steady."""
        measured_a_drop = judgement.past_limit and self.last_run == self.runs[-1]
        if self.failure and not measured_a_drop:
            return "failed"
        return "overdue" if overdue else judgement.verdict

    def _changes(self, judgement: Judgement) -> list[str]:
        """Return what changed with the first run past the limit, or during the runs that show a drift."""
        past_limit = judgement.past_limit
        if not 0 < past_limit < len(self.environments):
            return []
        after = self.environments[-1 if judgement.found_by == "drift" else -past_limit]
        return changes(self.environments[-past_limit - 1], after)


def read_series(
    history: History,
    *,
    until: RunFile | None = None,
    metric: str | None = None,
    each_run: Callable[[RunEntry, Mapping[str, str]], None] | None = None,
) -> list[Series]:
    """Return all series, or those of the run `until` as they stood then.

    Each is judged by its own metric, or by `metric` if that is given. `each_run` gets each run that is read,
    with the causes of its series' failures.
    """
    accepted = {key: level for key, level in history.accepted().items() if not until or level.first <= until}
    files = [file for file in history.files() if until is None or file <= until]
    found: dict[str, Series] = {}
    previous_run: dict[str, RunFile] = {}
    for run in history.runs(files):
        for key, entry in run.series.items():
            _add_value(found, key, entry, run, metric or entry.metric, accepted.get(key))
        failures = unaccepted_failures(run, accepted)
        if run.status == "failed" and not run.series and not run.failures:
            # It ended before it knew its series: they are taken to be those of the cluster's run before it.
            before = previous_run.get(run.file.cluster)
            failures = {key: NOT_STARTED for key, series in found.items() if series.last_run == before}
        for key in failures.keys() & found.keys():
            found[key].failures.append((run.file, failures[key]))
        previous_run[run.file.cluster] = run.file
        if each_run:
            each_run(run, failures)
    return [series for series in found.values() if until is None or series.runs[-1] == until]


def unaccepted_failures(run: RunEntry, accepted: Mapping[str, Accepted]) -> dict[str, str]:
    """Return the run's failures, without those of `max_drop` whose new level has since been accepted."""
    return {
        key: cause
        for key, cause in run.failures.items()
        if not (cause == EXPECTATION and key in accepted and run.file <= accepted[key].last)
        or not (key in run.series and run.series[key].dropped)
    }


def _add_value(
    found: dict[str, Series], key: str, entry: Entry, run: RunEntry, name: str | None, level: Accepted | None
) -> None:
    if name is None or name not in entry.values or (level and run.file < level.first):
        return
    series = found.get(key)
    if series is None or series.metric != name:
        series = found[key] = Series(key, entry, name, entry.better if name == entry.metric else better(name))
    series.latest = entry
    series.runs.append(run.file)
    series.values.append(entry.values[name])
    series.repeats.append(entry.repeats if name == entry.metric else ())
    series.environments.append(run.environment_of(entry))
    forgiven = level is not None and run.file <= level.last
    series.dropped = series.dropped + 1 if entry.dropped and not forgiven else 0


def accept(history: History, all_series: list[Series], named: Collection[str] = ()) -> list[Series]:
    """Restart the `named` series, or all that are off their level, from the run that left that level."""
    chosen = [each for each in all_series if (each.id in named if named else each.runs_off_level())]
    if chosen:
        history.accept(
            {each.id: Accepted(each.runs[-max(1, each.runs_off_level())], each.runs[-1]) for each in chosen}
        )
    return chosen


def worst_first(trends: list[Trend]) -> list[Trend]:
    return sorted(trends, key=lambda trend: (WORST_FIRST.index(trend.verdict), not trend.alert))


def open_history(
    location: str, buckets: Mapping[str, Bucket], pipeline: str, log: Callable[[str], None]
) -> History:
    return History(open_store(location, buckets), pipeline, log)


def share_history(volume: Path, cluster: Cluster, pipeline: str, log: Callable[[str], None]) -> History:
    """Return the volume's history, after exchanging files with the store if there is one and it answers."""
    history = open_history(str(volume), {}, pipeline, log)
    if cluster.store:
        try:
            history.exchange(open_history(cluster.store, cluster.buckets, pipeline, log), cluster.name)
        except TrainlaneError as error:
            log(f"history was not exchanged with the store, so the volume's alone counts: {error}")
    return history
