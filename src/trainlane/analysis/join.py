"""Joining runs into one result, with parity judged across them.

The report step, `status` of a sweep over clusters and `report A B` all call `join`, so they cannot disagree.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from trainlane.analysis.explain.pairs import explain_point
from trainlane.analysis.report.activity import read_activities
from trainlane.analysis.report.curves import read_curves, thinned
from trainlane.analysis.runs.baselines import Baselines
from trainlane.analysis.runs.ranking import rankings_of
from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.configs.schema.inputs import is_shared_by_clusters
from trainlane.core.records.results import PointResult, RunResult, combined_status


class Joined(NamedTuple):
    result: RunResult
    runs: list[StoredRun]
    """Each of the runs by itself, with the verdicts that the others made possible."""


def join(runs: Sequence[StoredRun], find_run: Callable[[str], StoredRun], sweep: str | None = None) -> Joined:
    """Join one run or several. `sweep` is their name, if they are known to be the shards of one sweep.

    `find_run` opens a `baseline_run`. Chips are compared only within a pipeline, and explained runs only
    with each other.
    """
    as_shards = bool(sweep) or _are_shards(runs)
    pipelines = {
        kind: Baselines([run for run in runs if _kind(run) == kind], find_run, as_shards=as_shards)
        for kind in set(map(_kind, runs))
    }
    judged = [_judged(run, pipelines[_kind(run)]) for run in runs]
    if len(judged) == 1 and not sweep:
        return Joined(judged[0].result, judged)
    merged = _merged([run.result for run in judged], sweep, as_shards=as_shards)
    return Joined(merged.model_copy(update={"rankings": rankings_of(merged)}), judged)


def _kind(run: StoredRun) -> tuple[str, bool]:
    return run.result.pipeline, bool(run.result.explain_steps)


def _are_shards(runs: Sequence[StoredRun]) -> bool:
    results = [run.result for run in runs]
    is_one_each = len({each.pipeline for each in results}) == 1 and len(
        {each.cluster for each in results}
    ) == len(runs)
    return is_one_each and all(run.record and run.record.bundle.sharding for run in runs)


def _judged(run: StoredRun, baselines: Baselines) -> StoredRun:
    """Return the run with each job's parity or explanation, and the curves and activities of its report."""
    before = run.result
    errors = {(curve.point, curve.job): curve.parity_error for curve in before.curves}
    points = []
    for point in before.points:
        if before.explain_steps:
            points.append(explain_point(run, point, baselines))
            continue
        judged, found = baselines.judge(run, point)
        points.append(judged)
        errors |= {(point.id, job): thinned(curve) for job, curve in found.items() if curve}
    if points != before.points:
        run = run.with_points(points)
        run = run.updated(rankings=rankings_of(run.result))
    elif before.curves or before.activities:
        return run
    return run.updated(
        curves=read_curves(run.result, run.steps, errors) or before.curves,
        activities=before.activities or read_activities(run.result, run.job_file),
    )


def _merged(results: Sequence[RunResult], sweep: str | None, *, as_shards: bool) -> RunResult:
    def point_id(result: RunResult, point: str) -> str:
        return point if as_shards else f"{result.run}/{point}"

    def placed(result: RunResult, point: PointResult) -> PointResult:
        # Two pipelines may both call their job `train`, and chips are ranked only on the same work.
        place = {"cluster": result.cluster, "pipeline": result.pipeline if len(pipelines) > 1 else None}
        return point.model_copy(update={"id": point_id(result, point.id), **place})

    pipelines = dict.fromkeys(each.pipeline for each in results)
    every = [placed(each, point) for each in results for point in each.points]
    ran = {point.accelerator for point in every if point.status != "skipped"}
    order = {name: number for number, name in enumerate(dict.fromkeys(point.id for point in every))}
    points = [point for point in every if point.status != "skipped" or point.accelerator not in ran]
    mismatches = list(_differing_revisions(results)) if as_shards else []
    by_start = sorted(results, key=lambda each: each.started_at)
    return RunResult(
        run=sweep or ", ".join(each.run for each in results),
        pipeline=", ".join(pipelines),
        cluster=", ".join(dict.fromkeys(each.cluster for each in results)),
        status="failed" if mismatches else combined_status(each.status for each in results),
        started_at=by_start[0].started_at,
        finished_at=max(each.finished_at for each in results),
        points=sorted(points, key=lambda point: order[point.id]),
        origin=by_start[0].origin if as_shards else None,
        command=by_start[0].command if as_shards else None,
        explain_steps=min(each.explain_steps or 0 for each in results) or None,
        errors=[*(f"{each.cluster}: {error}" for each in results for error in each.errors), *mismatches],
        warnings=[f"{each.cluster}: {warning}" for each in results for warning in each.warnings],
        inputs=list(dict.fromkeys(used for each in results for used in each.inputs)),
        trends=list(
            {(trend.series, each.cluster): trend for each in by_start for trend in each.trends}.values()
        ),
        curves=[
            it.model_copy(update={"point": point_id(each, it.point)})
            for each in results
            for it in each.curves
        ],
        activities=[
            it.model_copy(update={"point": point_id(each, it.point)})
            for each in results
            for it in each.activities
        ],
    )


def _differing_revisions(results: Sequence[RunResult]) -> Iterator[str]:
    """Name each source of which two clusters have no revision in common, as after a schedule's runs."""
    seen: dict[str, dict[str, set[str]]] = {}
    for result in results:
        for used in result.inputs:
            if used.revision and is_shared_by_clusters(used.source):
                seen.setdefault(used.source, {}).setdefault(result.cluster, set()).add(used.revision)
    for source, revisions in seen.items():
        if not set.intersection(*revisions.values()):
            listed = ", ".join(f"{min(each)} on {cluster}" for cluster, each in revisions.items())
            yield f"the clusters did not get the same {source}: {listed}"
