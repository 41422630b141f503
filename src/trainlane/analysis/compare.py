"""Comparing two runs row by row: each change against the noise, and what else differed."""

from collections.abc import Callable, Hashable, Iterator
from typing import Literal, NamedTuple

from pydantic import Field

from trainlane.analysis.runs.environment import changes, setup_of
from trainlane.analysis.runs.formatting import one_line, shown_metrics, speed_metric
from trainlane.analysis.runs.noise import NoiseSource, nightly_noises, noise_of_difference
from trainlane.analysis.runs.parity import Trained, judge_parity
from trainlane.analysis.runs.rows import Row, RowLabeler, count_tokens_alike, rows_of, scale
from trainlane.analysis.runs.step_table import StepTable
from trainlane.configs.schema.metrics import METRICS, Better, direction
from trainlane.core.records.contracts import Record
from trainlane.core.records.results import Parity, RunResult
from trainlane.core.redact import mask_setting

# Where the noise is unknown, a change this large is still no chance.
_CLEAR_CHANGE = 0.1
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


class MetricChange(Record):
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
    metrics: dict[str, MetricChange]
    environment: list[str] = Field(default_factory=list)
    """What changed in the command, the variables, the commits, the device, the driver and the packages."""
    parity: Parity | None = None
    """Of B's loss curve with A's. None if either has no loss."""


class Comparison(Record):
    a: str
    b: str
    pairs: list[Pair]
    only_in_a: list[str]
    only_in_b: list[str]
    warnings: list[str]
    missing: list[str]
    """What A and B should both have, and one of them lacks."""


def compare(a: RunResult, b: RunResult, losses: Losses | None = None) -> Comparison:
    """Pair the rows of two runs and judge each change. With `losses`, also compare their loss curves."""

    def parity(first: Row, second: Row) -> Parity | None:
        if losses is None or not all("loss" in row.values for row in (first, second)):
            return None
        (point_a, job_a), (point_b, job_b) = first.representative, second.representative
        baseline = Trained(f"{a.run}/{point_a}", job_a, losses.of_a(point_a, first.job))
        job = Trained(point_b, job_b, losses.of_b(point_b, second.job))
        return judge_parity(job, baseline, losses.tolerance, required=False)[0]

    def gaps(first: Row, second: Row) -> Iterator[str]:
        main = filter(None, (speed_metric(first.comparable), "loss", *first.representative[1].named_metrics))
        for metric in dict.fromkeys(main):
            if metric in first.comparable and metric not in second.comparable:
                yield f"{b.run} has no {metric}"
        for run, row, steps in zip((a, b), (first, second), losses[:2], strict=True) if losses else ():
            point, job = row.representative
            if job.steps_bytes and "loss" in row.values and not steps(point, row.job).columns:
                yield f"the steps.csv of {run.run} cannot be read"

    def environment(first: Row, second: Row) -> list[str]:
        return changes(
            setup_of(first.representative[1], a.origin), setup_of(second.representative[1], b.origin)
        )

    all_a, all_b = rows_of(a), rows_of(b)
    rows_a, rows_b = ([row for row in rows if row.comparable] for rows in (all_a, all_b))
    name_a, name_b = RowLabeler(all_a), RowLabeler(all_b)
    partners = _partners(all_a, all_b)
    paired = [(row, partners[row]) for row in rows_a if row in partners and partners[row].comparable]
    noises = nightly_noises(a, b)
    taken = {row for pair in paired for row in pair}
    warnings = [warning for first, second in paired for warning in _setup_differences(first, second)]
    short = [f"{run.run} is a short run with --explain" for run in (a, b) if run.explain_steps]
    return Comparison(
        a=a.run,
        b=b.run,
        pairs=[
            _pair(name_a(first), first, second, noises, parity(first, second), environment(first, second))
            for first, second in paired
        ],
        only_in_a=[name_a(row) for row in rows_a if row not in taken],
        only_in_b=[name_b(row) for row in rows_b if row not in taken],
        warnings=list(dict.fromkeys([*short, *warnings])),
        missing=[
            f"{name_a(row)}: {what}" for row in rows_a if row in partners for what in gaps(row, partners[row])
        ],
    )


def _partners(rows_a: list[Row], rows_b: list[Row]) -> dict[Row, Row]:
    partners: dict[Row, Row] = {}
    for key in _MATCH_KEYS:
        taken = set(partners.values())
        left = _unique([row for row in rows_a if row not in partners], key)
        partners |= _matched(left, _unique([row for row in rows_b if row not in taken], key))
    # These keys ignore all other fields, so they must be unique among all of a run's rows, paired or not.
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


def _pair(
    name: str, a: Row, b: Row, noises: dict[str, float], parity: Parity | None, environment: list[str]
) -> Pair:
    first, second = ({"accelerator": row.accelerator, "scale": scale(row), **row.ran_at} for row in (a, b))

    def shown(side: dict[str, str], key: str) -> str:
        return one_line(mask_setting(key, side[key])) if key in side else "-"

    differences = [
        f"{key} {shown(first, key)} → {shown(second, key)}"
        for key in first | second
        if first.get(key) != second.get(key)
    ]
    shared = [
        metric
        for metric in shown_metrics(a.representative[1])
        if metric in a.comparable and metric in b.comparable
    ]
    metrics = {metric: _change(metric, a, b, noises) for metric in shared}
    return Pair(
        name=name, job=a.job, differences=differences, metrics=metrics, environment=environment, parity=parity
    )


def _change(metric: str, a: Row, b: Row, noises: dict[str, float]) -> MetricChange:
    before, after = a.comparable[metric], b.comparable[metric]
    share = (after - before) / abs(before) if before else None
    noise, source = noise_of_difference(a, b, metric, noises) if before else (None, None)
    known = {"a": before, "b": after, "change": share, "noise": noise, "noise_from": source}
    if before == after or (share is not None and noise is not None and abs(share) <= noise):
        return MetricChange(**known, verdict="within-noise")
    if noise is None and abs(share or 0) <= _CLEAR_CHANGE:
        return MetricChange(**known, verdict="noise-unknown")
    better = _direction(metric, a)
    if better is None:
        return MetricChange(**known, verdict="noise-unknown" if noise is None else "changed")
    return MetricChange(**known, verdict="better" if (after > before) == (better == "higher") else "worse")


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
    for figure, source in a.sources.items():
        if b.sources.get(figure, source) != source:
            yield f"the source of {figure} differs: {source} → {b.sources[figure]}"
    if not count_tokens_alike([row_a, row_b]):
        yield "only one of the two counts padding as tokens"
    if a.version != b.version:
        yield f"trainlane's version differs: {a.version} → {b.version}"
