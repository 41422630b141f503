"""Comparing two runs row by row: each change against the noise, and what else differed."""

import math
from collections.abc import Callable, Hashable, Iterator
from statistics import variance
from typing import Literal, NamedTuple

from pydantic import Field

from trainlane.analysis.history.level import SMALLEST_DROP
from trainlane.analysis.runs.environment import changes, probed_environment
from trainlane.analysis.runs.formatting import SPEED_LIKE, one_line, shown_metrics
from trainlane.analysis.runs.parity import Trained, judge_parity
from trainlane.analysis.runs.rows import Row, RowLabeler, rows_of, scale
from trainlane.analysis.runs.step_table import StepTable
from trainlane.analysis.runs.student import t_95
from trainlane.configs.schema.metrics import METRICS, direction
from trainlane.core.records.contracts import Record
from trainlane.core.records.results import Better, Parity, RunResult

NoiseSource = Literal["repeats", "history", "steps"]
_TWO_DEVIATIONS = 2.0
# Step times are autocorrelated, so count at most this many as independent.
_INDEPENDENT_STEPS = 10
# Keys for pairing rows, strictest first. Each pairs the rows that the earlier ones left.
_MATCH_KEYS: tuple[Callable[[Row], Hashable], ...] = (
    lambda row: row.series,
    lambda row: (row.job, row.total_devices, *sorted(row.params.items())),
    lambda row: (row.job, row.nodes, *sorted(row.params.items())),
)
_LOOSE_MATCH_KEYS: tuple[Callable[[Row], Hashable], ...] = (
    lambda row: (row.job, row.accelerator, scale(row)),
    lambda row: (row.job, *sorted(row.params.items())),
    lambda row: (row.job, row.accelerator),
    lambda row: row.job,
)


class Losses(NamedTuple):
    """How to read each run's steps, by point and job, and the mean error up to which two curves match."""

    of_a: Callable[[str, str], StepTable]
    of_b: Callable[[str, str], StepTable]
    tolerance: float


class Change(Record):
    a: float
    b: float
    change: float | None
    """As a share of `a`."""
    noise: float | None
    """The largest change that is put down to chance."""
    noise_from: NoiseSource | None
    verdict: Literal["better", "worse", "changed", "within-noise", "noise-unknown"]


class Pair(Record):
    name: str
    job: str
    differences: list[str]
    """In accelerator, scale and params."""
    metrics: dict[str, Change]
    environment: list[str] = Field(default_factory=list)
    """What changed in the device, the driver, Python and the packages."""
    parity: Parity | None = None
    """Of B's loss curve with A's. None if either has no loss."""


class Comparison(Record):
    a: str
    b: str
    pairs: list[Pair]
    only_in_a: list[str]
    only_in_b: list[str]
    warnings: list[str]


def compare(a: RunResult, b: RunResult, losses: Losses | None = None) -> Comparison:
    """Pair the rows of two runs and judge each change. With `losses`, also compare their loss curves."""

    def parity(first: Row, second: Row) -> Parity | None:
        if losses is None or not all("loss" in row.values for row in (first, second)):
            return None
        (point_a, job_a), (point_b, job_b) = first.representative, second.representative
        baseline = Trained(f"{a.run}/{point_a}", job_a, losses.of_a(point_a, first.job))
        job = Trained(point_b, job_b, losses.of_b(point_b, second.job))
        return judge_parity(job, baseline, losses.tolerance, required=False)[0]

    all_a, all_b = rows_of(a), rows_of(b)
    rows_a, rows_b = ([row for row in rows if row.comparable] for rows in (all_a, all_b))
    name_a, name_b = RowLabeler(all_a), RowLabeler(all_b)
    partners = _partners(all_a, all_b)
    paired = [(row, partners[row]) for row in rows_a if row in partners and partners[row].comparable]
    # B's own history comes last, and wins: it is the longer one when B is the later run.
    noises = {trend.series: trend.noise for run in (a, b) for trend in run.trends if trend.noise is not None}
    taken = {row for pair in paired for row in pair}
    warnings = [warning for first, second in paired for warning in _setup_differences(first, second)]
    return Comparison(
        a=a.run,
        b=b.run,
        pairs=[
            _pair(name_a(first), first, second, noises, parity(first, second)) for first, second in paired
        ],
        only_in_a=[name_a(row) for row in rows_a if row not in taken],
        only_in_b=[name_b(row) for row in rows_b if row not in taken],
        warnings=list(dict.fromkeys(warnings)),
    )


def _partners(rows_a: list[Row], rows_b: list[Row]) -> dict[Row, Row]:
    partners: dict[Row, Row] = {}
    for key in _MATCH_KEYS:
        taken = set(partners.values())
        left = _unique([row for row in rows_a if row not in partners], key)
        partners |= _matched(left, _unique([row for row in rows_b if row not in taken], key))
    # These let anything else differ, so they must single a row out of its whole run, not of what is left.
    for key in _LOOSE_MATCH_KEYS:
        taken = set(partners.values())
        found = _matched(_unique(rows_a, key), _unique(rows_b, key))
        partners |= {a: b for a, b in found.items() if a not in partners and b not in taken}
    return partners


def _matched(left: dict[Hashable, Row], right: dict[Hashable, Row]) -> dict[Row, Row]:
    return {row: right[value] for value, row in left.items() if value in right}


def _unique(rows: list[Row], key: Callable[[Row], Hashable]) -> dict[Hashable, Row]:
    groups: dict[Hashable, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return {value: group[0] for value, group in groups.items() if len(group) == 1}


def _pair(name: str, a: Row, b: Row, noises: dict[str, float], parity: Parity | None) -> Pair:
    first, second = ({"accelerator": row.accelerator, "scale": scale(row), **row.params} for row in (a, b))
    differences = [
        f"{key} {one_line(first.get(key, '-'))} → {one_line(second.get(key, '-'))}"
        for key in first | second
        if first.get(key) != second.get(key)
    ]
    shared = [
        metric
        for metric in shown_metrics(a.representative[1])
        if metric in a.comparable and metric in b.comparable
    ]
    metrics = {metric: _change(metric, a, b, noises) for metric in shared}
    environment = changes(*(probed_environment(row.representative[1]) for row in (a, b)))
    return Pair(
        name=name, job=a.job, differences=differences, metrics=metrics, environment=environment, parity=parity
    )


def _change(metric: str, a: Row, b: Row, noises: dict[str, float]) -> Change:
    before, after = a.comparable[metric], b.comparable[metric]
    share = (after - before) / abs(before) if before else None
    noise, source = _noise(metric, a, b, noises) if before else (None, None)
    known = {"a": before, "b": after, "change": share, "noise": noise, "noise_from": source}
    if before == after or (share is not None and noise is not None and abs(share) <= noise):
        return Change(**known, verdict="within-noise")
    if noise is None:
        return Change(**known, verdict="noise-unknown")
    better = _direction(metric, a)
    if better is None:
        return Change(**known, verdict="changed")
    return Change(**known, verdict="better" if (after > before) == (better == "higher") else "worse")


def _noise(metric: str, a: Row, b: Row, noises: dict[str, float]) -> tuple[float | None, NoiseSource | None]:
    """Estimate the noise and name its source: repeats, else the series' history, else each run's steps."""
    samples = [row.samples[metric] for row in (a, b)]
    of_difference = math.sqrt(sum(1 / len(values) for values in samples))
    freedom = sum(len(values) - 1 for values in samples)
    floor = SMALLEST_DROP if metric in SPEED_LIKE else 0.0
    if freedom >= 2:
        squares = sum(variance(values) * (len(values) - 1) for values in samples if len(values) > 1)
        t = t_95(freedom)
        return max(
            floor, t * math.sqrt(squares / freedom) * of_difference / abs(a.comparable[metric])
        ), "repeats"
    if metric not in SPEED_LIKE:
        return None, None
    if nightly := [noises[row.series] for row in (a, b) if row.series in noises]:
        return max(floor, _TWO_DEVIATIONS * max(nightly) * of_difference), "history"
    errors = [error for row in (a, b) if (error := _error_of_steps(row)) is not None]
    if len(errors) == 2:
        return max(floor, _TWO_DEVIATIONS * math.hypot(*errors)), "steps"
    return None, None


def _error_of_steps(row: Row) -> float | None:
    spread = row.comparable.get("throughput_cv", row.comparable.get("step_time_cv"))
    steps = row.comparable.get("steps", 1) - row.comparable.get("warmup_skipped", 0)
    return None if spread is None else spread / math.sqrt(min(max(steps, 1), _INDEPENDENT_STEPS))


def _direction(metric: str, row: Row) -> Better | None:
    if metric in METRICS:
        return METRICS[metric].better
    stated = (check.better for result in row.results for check in result.checks if check.metric == metric)
    return next(stated, direction(metric))


def _setup_differences(row_a: Row, row_b: Row) -> Iterator[str]:
    a, b = row_a.representative[1], row_b.representative[1]
    for name in a.inputs | b.inputs:
        before, after = (
            " @ ".join(filter(None, (used.source, used.revision)))
            if (used := job.inputs.get(name))
            else "none"
            for job in (a, b)
        )
        if before != after:
            yield f"the input {name} differs: {before} → {after}"
    if a.image != b.image:
        yield f"the image differs: {a.image or 'none'} → {b.image or 'none'}"
    elif a.image_digest and b.image_digest and a.image_digest != b.image_digest:
        yield f"the image {a.image} has other content: {a.image_digest} → {b.image_digest}"
    if a.version != b.version:
        yield f"trainlane's version differs: {a.version} → {b.version}"
