"""Grouping a run's results into rows: one job of one point, with all of that point's repeats."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import filterfalse

from pydantic import Field

from trainlane.analysis.metrics.nonfinite import NAN_LOSS
from trainlane.analysis.runs.environment import differences, whole_environment
from trainlane.analysis.runs.formatting import (
    COLUMNS,
    LARGEST,
    better,
    numbers,
    one_line,
    shown_metrics,
    speed_metric,
)
from trainlane.analysis.runs.series import series_id, settings, was_measured
from trainlane.configs.schema.metrics import rests_on_tokens
from trainlane.core.records.results import JobResult, ParityVerdict, RunResult, SeriesKey, Status

_DIFFERS = "its loss differs"


class Row(SeriesKey):
    points: list[str] = Field(default_factory=list)
    results: list[JobResult] = Field(default_factory=list)
    disqualified: str | None = None
    """Why its accelerator gets no rank, for what it did at any point of any job."""

    # By identity: two runs may have rows that are alike.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def total_devices(self) -> int:
        return self.nodes * self.devices

    @property
    def status(self) -> Status:
        statuses = {result.status for result in self.results}
        return statuses.pop() if len(statuses) == 1 else "failed"

    @property
    def state(self) -> str:
        """Return the status as a table shows it, such as `2 of 3 succeeded`."""
        count = Counter(result.status for result in self.results)
        if len(count) > 1:
            return f"{count['succeeded']} of {len(self.results)} succeeded"
        return "reused" if self.status == "succeeded" and self.results[0].reused else self.status

    @property
    def currency(self) -> str | None:
        return next((result.currency for result in self.results if result.currency), None)

    @cached_property
    def measured(self) -> bool:
        return any(map(was_measured, self.results))

    @property
    def job_name(self) -> str:
        """Return the job's own name. In a report of several pipelines, `job` has the pipeline's before it."""
        return self.job.rpartition("/")[2]

    @cached_property
    def representative(self) -> tuple[str, JobResult]:
        """Return the point and result that stand for the repeats, preferring one whose loss differs."""
        repeats = zip(self.points, self.results, strict=True)
        return min(
            repeats, key=lambda each: (not _differs(each[1]), not was_measured(each[1]), not each[1].metrics)
        )

    @cached_property
    def tuned(self) -> dict[str, str]:
        """Return the values that `tune` chose. Repeats that searched side by side may have chosen several."""
        chosen = [job.tuning.best for job in self.results if job.tuning and job.tuning.best]
        return (
            {name: " or ".join(dict.fromkeys(it.get(name, "") for it in chosen)) for name in chosen[0]}
            if chosen
            else {}
        )

    @property
    def ran_at(self) -> dict[str, str]:
        """`params` keeps the file's values, so that a series goes on whatever `tune` chose."""
        return self.params | self.tuned

    @cached_property
    def unranked(self) -> str | None:
        """Return why the row's speed must not win a ranking: it may be the speed of a wrong result."""
        if not math.isfinite(self.values.get("loss", 0)):
            return self.disqualified or "its loss diverged"
        own = (each.spec.unranked for job in self.results for each in job.findings)
        return next(filter(None, (self.disqualified, *own)), None)

    @property
    def parity(self) -> ParityVerdict | None:
        """Return the least favourable verdict on its loss. Only a baseline has none."""
        if self.disqualified == _DIFFERS:
            return "differs"
        measured = list(filter(was_measured, self.results))
        verdicts = {job.parity.verdict if job.parity else None for job in measured if "loss" in job.metrics}
        worst_first: tuple[ParityVerdict | None, ...] = ("unknown", "pending", "matches", None)
        return next((each for each in worst_first if each in verdicts), "unknown")

    @cached_property
    def samples(self) -> dict[str, list[float]]:
        """Return each metric's value in each repeat. Interrupted repeats count only if all were."""
        samples: dict[str, list[float]] = {}
        for result in filter(was_measured, self.results) if self.measured else self.results:
            for name, value in numbers(result.metrics).items():
                samples.setdefault(name, []).append(value)
        return samples

    @cached_property
    def values(self) -> dict[str, float]:
        """Return each metric's median over the repeats. A NaN in any repeat makes the row's value NaN."""
        return {name: _middle(values) for name, values in self.samples.items()}

    @cached_property
    def comparable(self) -> dict[str, float]:
        """Return the values that may be compared: finite, and from training that ran to its end."""
        return {name: value for name, value in self.values.items() if self.measured and abs(value) < LARGEST}

    def spread(self, metric: str) -> float | None:
        """Return the repeats' standard deviation, as a share of their median."""
        values = self.samples.get(metric, [])
        if len(values) < 2 or not self.comparable.get(metric):
            return None
        return statistics.stdev(values) / abs(self.comparable[metric])


def rows_of(result: RunResult) -> list[Row]:
    """Return the run's rows in plan order. A `once` job that points share is one row with one result.

    Joined runs that ran a series in different ways are no repeats: each way is a row, named by its `run`.
    """
    rows: list[Row] = []
    by_series: dict[str, list[Row]] = {}
    out = _disqualified(result)
    for point in result.points:
        for own_name, job in point.jobs.items():
            name = f"{point.pipeline}/{own_name}" if point.pipeline else own_name
            key = series_id(name, job)
            ways = by_series.setdefault(key, [])
            row = next((each for each in ways if _is_repeat(each, point.id, job)), None)
            if row is None:
                row = Row(
                    series=key,
                    job=name,
                    accelerator=job.accelerator,
                    nodes=job.nodes,
                    devices=job.devices,
                    params=settings(own_name, job.params),
                    disqualified=out.get((point.pipeline, job.accelerator)),
                )
                ways.append(row)
                rows.append(row)
            if not (job.once and job in row.results):
                row.points.append(point.id)
                row.results.append(job)
    for row in (row for row in rows if len(by_series[row.series]) > 1):
        row.params["run"] = _run_of(row.points[0])
    return rows


def _is_repeat(row: Row, point: str, job: JobResult) -> bool:
    def way(result: JobResult) -> dict[str, str]:
        tuned = result.tuning.best if result.tuning else {}
        return whole_environment(result, None) | {"tuned to": format_params(tuned, sorted(tuned))}

    return _run_of(row.points[-1]) == _run_of(point) or not differences(way(row.results[0]), way(job))


def _run_of(point: str) -> str:
    """Only where runs are joined does a point have its run's name before it."""
    return point.rpartition("/")[0]


def by_job(rows: Iterable[Row]) -> dict[str, list[Row]]:
    jobs: dict[str, list[Row]] = {}
    for row in rows:
        jobs.setdefault(row.job, []).append(row)
    return jobs


def metric_columns(rows: Iterable[Row]) -> list[str]:
    """Return the metrics to show as columns, leaving out those that only repeat another column."""
    rows = list(rows)
    shown = dict.fromkeys(name for row in rows for result in row.results for name in shown_metrics(result))
    names = [name for name in dict.fromkeys([*COLUMNS, *shown]) if name in shown]
    repeated = set()
    if all(row.total_devices <= 1 for row in rows):
        repeated |= {f"{total}_per_device" for total in names}
    if all("tokens_per_s" in row.values for row in rows if "samples_per_s" in row.values):
        repeated |= {"samples_per_s", "samples_per_s_per_device"}
    return [name for name in names if name not in repeated]


def common_speed(rows: Iterable[Row]) -> str | None:
    rows = list(rows)
    names = {name for row in rows for name in row.comparable}
    return speed_metric(names if count_tokens_alike(rows) else {*filterfalse(rests_on_tokens, names)})


def count_tokens_alike(rows: Iterable[Row]) -> bool:
    """Return False if some rows' tokens include padding and others' do not. Those cannot be ranked."""
    return len({result.metrics.get("token_count") for row in rows for result in row.results} - {None}) < 2


def fastest_first(rows: Sequence[Row]) -> list[Row]:
    """Sort rows by speed. Those with a wrong loss follow the others, and those with no speed come last."""
    metric = common_speed(rows) or ""
    return [*best_first(rows, metric), *(row for row in rows if metric not in row.comparable)]


def best_first(rows: Iterable[Row], metric: str) -> list[Row]:
    """Sort the rows that have a metric by it. Those with a wrong loss follow the others."""
    sign = 1 if better(metric) == "lower" else -1
    having = (row for row in rows if metric in row.comparable)
    return sorted(having, key=lambda row: (bool(row.unranked), sign * row.comparable[metric]))


def by_accelerator(rows: Iterable[Row]) -> dict[str, list[Row]]:
    chips: dict[str, list[Row]] = {}
    for row in rows:
        chips.setdefault(row.accelerator, []).append(row)
    return chips


def scale(item: SeriesKey) -> str:
    return f"{item.nodes}×{item.devices}" if item.devices else f"{item.nodes}×CPU"


def varying_params(items: Iterable[SeriesKey]) -> list[str]:
    """Return the names of the params that have several values within one job."""
    jobs: dict[str, list[Mapping[str, str]]] = {}
    for item in items:
        jobs.setdefault(item.job, []).append(item.params)
    names = dict.fromkeys(name for group in jobs.values() for params in group for name in params)
    return [
        name for name in names if any(len({each.get(name) for each in group}) > 1 for group in jobs.values())
    ]


def telling_params(rows: Sequence[Row]) -> list[str]:
    """Return the params that say what each row ran at: those that vary, and those that were tuned."""
    return list(dict.fromkeys([*varying_params(rows), *(name for row in rows for name in row.tuned)]))


def format_params(params: Mapping[str, str], names: Iterable[str]) -> str:
    return " ".join(f"{name}={one_line(params[name])}" for name in names if name in params)


class RowLabeler:
    """Names a row by the fields in which it differs from the other rows of its group."""

    def __init__(self, items: Sequence[SeriesKey], *, with_scale: bool = False) -> None:
        self._jobs = len({item.job for item in items}) > 1
        self._accelerators = len({item.accelerator for item in items}) > 1
        scales = {(item.job, scale(item)) for item in items}
        self._scales = with_scale or len(scales) > len({item.job for item in items})
        self._params = varying_params(items)

    def __call__(self, item: SeriesKey) -> str:
        parts = (
            item.job if self._jobs else "",
            item.accelerator if self._accelerators else "",
            scale(item) if self._scales and item.nodes else "",
            format_params(item.ran_at, self._params),
        )
        return " ".join(filter(None, parts)) or item.job


def _disqualified(result: RunResult) -> dict[tuple[str | None, str], str]:
    """Return why an accelerator gets no rank, by pipeline. A NaN counts where another one had none."""
    jobs = [
        (point.pipeline, (name, *sorted(settings(name, job.params).items())), job)
        for point in result.points
        for name, job in point.jobs.items()
    ]
    finite = {
        (pipeline, work)
        for pipeline, work, job in jobs
        if was_measured(job) and math.isfinite(numbers(job.metrics).get("loss", math.nan))
    }
    return {
        (pipeline, job.accelerator): why
        for pipeline, work, job in jobs
        if (why := _disqualification(job, can_be_finite=(pipeline, work) in finite))
    }


def _disqualification(job: JobResult, *, can_be_finite: bool) -> str | None:
    return (
        _DIFFERS
        if _differs(job) or (can_be_finite and job.cause == NAN_LOSS)
        else next((it.spec.unranked for it in job.findings if it.spec.disqualifies), None)
    )


def _differs(result: JobResult) -> bool:
    return result.parity is not None and result.parity.verdict == "differs"


def _middle(values: list[float]) -> float:
    return next((value for value in values if not abs(value) < LARGEST), statistics.median(values))
