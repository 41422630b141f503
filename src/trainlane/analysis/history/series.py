"""One series on one cluster: its runs, its baseline and its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import takewhile
from statistics import median
from typing import NamedTuple, get_args

from trainlane.analysis.history.health import Health, NextRun, State
from trainlane.analysis.history.regression import MOST_RUNS, Judgement, judge, usual_runs
from trainlane.analysis.history.repeats import Repeats
from trainlane.analysis.history.sources import measured_alike
from trainlane.analysis.history.store import Accepted, Entry, RunFile, iso_time
from trainlane.analysis.runs.environment import changes
from trainlane.analysis.runs.formatting import better, format_change, label
from trainlane.configs.schema.metrics import Better
from trainlane.core.records.results import SeriesKey, Trend, Verdict

VALUES_SHOWN = 40


class Observation(NamedTuple):
    """A series in one run."""

    file: RunFile
    entry: Entry
    environment: dict[str, str]
    failure: str | None
    """The cause, unless it was a `max_drop` whose new level has been accepted."""


@dataclass
class Series:
    id: str
    cluster: str
    accepted: Accepted | None
    chosen_metric: str | None = None
    """The metric to judge in place of the series' own."""
    runs: list[Observation] = field(default_factory=list)
    """Oldest first, with those that gave no values."""
    in_latest_run: bool = True
    retired: bool = False
    next_run: NextRun | None = None

    @property
    def key(self) -> SeriesKey:
        entry = self.runs[-1].entry
        return SeriesKey(series=self.id, **{name: getattr(entry, name) for name in Entry._fields[:5]})

    @cached_property
    def measured(self) -> list[Observation]:
        """The runs with a value to judge: since a level was accepted, or the metric or source changed."""
        runs = [run for run in self._since_accepted() if self._metric_of(run) in run.entry.values]
        alike = takewhile(lambda run: self._metric_of(run) == self._metric_of(runs[-1]), reversed(runs))
        found = list(alike)[::-1]
        return _with_latest_source(found, self._metric_of(found[-1])) if found else []

    @cached_property
    def metric(self) -> str:
        return self._metric_of(self.measured[-1]) if self.measured else ""

    @property
    def better(self) -> Better:
        own = self.measured and self.measured[-1].entry.metric == self.metric
        return self.measured[-1].entry.better if own else better(self.metric)

    def values(self, runs: Sequence[Observation]) -> list[float]:
        metric = self.metric
        return [run.entry.values[metric] for run in runs]

    def baseline_medians(self, without_run: str) -> dict[str, float]:
        """Return each metric's median over the latest baseline runs, which `max_drop` is measured from."""
        runs = [run for run in self._baseline(self._since_accepted()) if run.file.run != without_run]
        recent = [run for run in runs if run.entry.values][-MOST_RUNS:]
        medians = {}
        for name in sorted({name for run in recent for name in run.entry.values}):
            alike = _with_latest_source([run for run in recent if name in run.entry.values], name)
            medians[name] = median(run.entry.values[name] for run in alike)
        return medians

    def baseline_sources(self, without_run: str) -> dict[str, str]:
        """Return the sources of the figures that `baseline_medians` is of."""
        runs = [run for run in self._baseline(self.runs) if run.file.run != without_run and run.entry.values]
        return dict(runs[-1].entry.sources or {}) if runs else {}

    def has_accepted(self, run: str) -> bool:
        """Return whether a person has accepted the level of this run, or of a later one."""
        level = self.accepted
        return any(level and each.file.run == run and each.file <= level.last for each in self.runs)

    def baseline_repeats(self) -> list[Repeats]:
        """Return the repeats of the runs that the next run's repeats are compared with."""
        runs = self._baseline(self.measured)
        return usual_runs(self.values(runs), self.better, self._repeats(runs))

    @cached_property
    def judgement(self) -> Judgement:
        return judge(self.values(self._judged), self.better, self._repeats(self._judged))

    def runs_off_level(self) -> list[Observation]:
        """Return the latest runs that are past the limit, or that failed `max_drop`."""
        past_limit = self.judgement.past_limit
        dropped = takewhile(lambda run: run.entry.dropped and run.failure, reversed(self.measured))
        files = [run.file for run in (*dropped, *self._judged[len(self._judged) - past_limit :])]
        return [run for run in self.measured if files and run.file >= min(files)]

    def health(self) -> Health:
        state, reason = self._state()
        # An alert rests on ten runs, so it is never an experiment's.
        is_current = (self.in_latest_run or self.judgement.alert) and not self.retired
        return Health(state=state, reason=reason, is_current=is_current, next_run=self.next_run)

    def trend(self, now: datetime | None = None) -> Trend:
        """Return the verdict on a series that has values. Only with `now` can it be overdue."""
        level, latest, shown = self.judgement.level, self.runs[-1], self.measured[-VALUES_SHOWN:]
        verdict = self.judgement.verdict
        if latest.failure and not (self.judgement.past_limit and latest is shown[-1]):
            verdict = "failed"
        elif now and self.health().at(now).state == "overdue":
            verdict = "overdue"
        return Trend(
            **dict(self.key),
            cluster=self.cluster,
            metric=self.metric,
            better=self.better,
            verdict=verdict,
            alert=self.judgement.alert,
            latest=self.values(shown)[-1],
            median=level.median if level else None,
            noise=level.noise if level else None,
            limit=level.limit if level else None,
            history=level.runs if level else 0,
            values=self.values(shown),
            first_at=iso_time(shown[0].file.started),
            last_at=iso_time(shown[-1].file.started),
            changes=self._changes(),
            found_by=self.judgement.found_by,
            failure=latest.failure,
            failed_at=iso_time(latest.file.started) if latest.failure else None,
        )

    def _state(self) -> tuple[State, str | None]:
        latest, judgement = self.runs[-1], self.judgement
        if latest.failure:
            return "failed", latest.failure
        if judgement.level and judgement.past_limit:
            change = format_change(self.values(self.measured)[-1], judgement.level.median)
            how = (
                ", a slow drift"
                if judgement.found_by == "drift"
                else ", not yet sure" * (not judgement.alert)
            )
            after = f" after {', '.join(changed)}" if (changed := self._changes()) else ""
            return "regressed" if judgement.alert else "warned", f"{label(self.metric)} {change}{how}{after}"
        remarks = [*latest.entry.findings, *["parity is pending"] * (latest.entry.parity == "pending")]
        return ("warned", ", ".join(remarks)) if remarks else ("ok", None)

    def _changes(self) -> list[str]:
        """Return what changed with the first run past the limit, or during the runs that show a drift."""
        runs, past_limit = self._judged, self.judgement.past_limit
        if not 0 < past_limit < len(runs):
            return []
        after = runs[-1 if self.judgement.found_by == "drift" else -past_limit]
        return changes(runs[-past_limit - 1].environment, after.environment)

    @cached_property
    def _judged(self) -> list[Observation]:
        """The baseline runs, and the latest two even if they failed: those are judged, and set no limit."""
        return [*self._baseline(self.measured[:-2]), *self.measured[-2:]]

    def _baseline(self, runs: Sequence[Observation]) -> list[Observation]:
        """Leave out the runs that failed, unless a person has accepted them. They would lower the bar."""
        level = self.accepted
        return [run for run in runs if not run.failure or (level and run.file <= level.last)]

    def _since_accepted(self) -> list[Observation]:
        return [run for run in self.runs if run.file >= self.accepted.first] if self.accepted else self.runs

    def _metric_of(self, run: Observation) -> str:
        return self.chosen_metric or run.entry.metric or ""

    def _repeats(self, runs: Sequence[Observation]) -> list[Repeats]:
        return [run.entry.repeats if run.entry.metric == self.metric else () for run in runs]


def _with_latest_source(runs: Sequence[Observation], metric: str) -> list[Observation]:
    latest = runs[-1].entry.sources or {}
    alike = takewhile(lambda run: measured_alike(metric, run.entry.sources or {}, latest), reversed(runs))
    return list(alike)[::-1]


def worst_first(trends: Sequence[Trend]) -> list[Trend]:
    return sorted(trends, key=lambda trend: (get_args(Verdict).index(trend.verdict), not trend.alert))
