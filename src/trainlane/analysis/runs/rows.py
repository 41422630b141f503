"""Grouping a run's results into rows: one job of one point, with all of that point's repeats."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from pydantic import Field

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
from trainlane.core.records.results import JobResult, RunResult, SeriesKey, Status


class Row(SeriesKey):
    points: list[str] = Field(default_factory=list)
    results: list[JobResult] = Field(default_factory=list)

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
    def unranked(self) -> str | None:
        """Return why the row's speed must not win a ranking: it was the speed of a wrong result."""
        if any(map(_differs, self.results)):
            return "its loss differs"
        diverged = any(finding.kind == "diverged" for result in self.results for finding in result.findings)
        return "its loss diverged" if diverged or not math.isfinite(self.values.get("loss", 0)) else None

    @cached_property
    def samples(self) -> dict[str, list[float]]:
        """Return each metric's value in each repeat. Repeats that broke off count only if all of them did."""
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
    """Return the run's rows in plan order. A `once` job that points share is one row with one result."""
    rows: dict[str, Row] = {}
    for point in result.points:
        for own_name, job in point.jobs.items():
            name = f"{point.pipeline}/{own_name}" if point.pipeline else own_name
            key = series_id(name, job)
            if key not in rows:
                rows[key] = Row(
                    series=key,
                    job=name,
                    accelerator=job.accelerator,
                    nodes=job.nodes,
                    devices=job.devices,
                    params=settings(own_name, job.params),
                )
            if not (job.once and job in rows[key].results):
                rows[key].points.append(point.id)
                rows[key].results.append(job)
    return list(rows.values())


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
    return speed_metric({name for row in rows for name in row.comparable})


def fastest_first(rows: Sequence[Row]) -> list[Row]:
    """Sort rows by speed. Those with a wrong loss follow the others, and those with no speed come last."""
    metric = common_speed(rows)
    if metric is None:
        return list(rows)
    sign = 1 if better(metric) == "lower" else -1
    timed = [row for row in rows if metric in row.comparable]
    timed.sort(key=lambda row: (bool(row.unranked), sign * row.comparable[metric]))
    return [*timed, *(row for row in rows if metric not in row.comparable)]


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


def format_params(params: Mapping[str, str], names: Iterable[str]) -> str:
    return " ".join(f"{name}={one_line(params[name])}" for name in names if name in params)


class RowLabeler:
    """Names a row by the fields in which it differs from the other rows of its group."""

    def __init__(self, items: Sequence[SeriesKey]) -> None:
        self._jobs = len({item.job for item in items}) > 1
        self._accelerators = len({item.accelerator for item in items}) > 1
        self._scales = len({(item.job, scale(item)) for item in items}) > len({item.job for item in items})
        self._params = varying_params(items)

    def __call__(self, item: SeriesKey) -> str:
        parts = (
            item.job if self._jobs else "",
            item.accelerator if self._accelerators else "",
            scale(item) if self._scales else "",
            format_params(item.params, self._params),
        )
        return " ".join(filter(None, parts)) or item.job


def _differs(result: JobResult) -> bool:
    return result.parity is not None and result.parity.verdict == "differs"


def _middle(values: list[float]) -> float:
    return next((value for value in values if not abs(value) < LARGEST), statistics.median(values))
