"""Joining the results of a sweep's clusters into one, with parity judged across them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from trainlane.analysis.load_results import StoredRun, find_run
from trainlane.analysis.report.activity import read_activities
from trainlane.analysis.report.curves import read_curves
from trainlane.client.argo.reconnect import with_reconnect
from trainlane.client.clusters.sweep import ClusterSweep, Part
from trainlane.configs.errors import WorkError
from trainlane.configs.plan import Bundle, Point, PointValues
from trainlane.configs.resolve.resolver import resolve
from trainlane.configs.schema.inputs import is_local
from trainlane.core import clock
from trainlane.core.records.contracts import run_folder
from trainlane.core.records.results import PointResult, RunResult
from trainlane.core.storage.open import open_store
from trainlane.steps.prepare.shared_pins import OF_ONE_VOLUME
from trainlane.steps.report.parity import judge_points
from trainlane.steps.report.step import run_status


@dataclass
class _JoinedRun(StoredRun):
    """A result whose points' files are in their own clusters' stores."""

    homes: dict[str, StoredRun] = field(default_factory=dict)

    def job_file(self, point: str, job: str, name: str) -> bytes | None:
        return self.homes[point].job_file(point, job, name) if point in self.homes else None


def joined_result(sweep: ClusterSweep) -> RunResult:
    """Return the result of a sweep whose runs have ended. A point with no result has failed."""
    results: dict[str, RunResult | None] = {}
    sweep.on_each(
        lambda part: results.update({part.cluster: with_reconnect(lambda: part.runs.result(part.run))})
    )
    found = {cluster: result for cluster, result in results.items() if result}
    bundle, parts = _bundle(sweep), {part.cluster: part for part in sweep.parts}
    plan = resolve(bundle)
    by_id = {name: {point.id: point for point in result.points} for name, result in found.items()}
    points = [
        (
            by_id.get(home, {}).get(point.id) or _missing(point, home, parts.get(home), found.get(home))
        ).model_copy(update={"cluster": home})
        for point in plan.points
        for home in (bundle.spread.clusters_of(point) if bundle.spread else parts)
        # A whole result lacks only the repeats that were not needed.
        if home not in found or found[home].left_out or point.repeat == 1 or point.id in by_id[home]
    ]
    started = [part.state.started_at for part in sweep.parts if part.state and part.state.started_at]
    differing = list(_differing_revisions(found))
    result = RunResult(
        run=sweep.name,
        pipeline=plan.pipeline.name,
        cluster=", ".join(dict.fromkeys(str(point.cluster) for point in points)),
        status="failed",
        started_at=min(started, default=clock.timestamp()),
        finished_at=max((each.finished_at for each in found.values()), default=clock.timestamp()),
        points=points,
        errors=[*(f"{name}: {error}" for name, each in found.items() for error in each.errors), *differing],
        inputs=list(dict.fromkeys(used for each in found.values() for used in each.inputs)),
        trends=[trend for each in found.values() for trend in each.trends],
    )
    stored = {
        name: StoredRun(each, runs.store, run_folder(each.run))
        for name, each in found.items()
        if (runs := parts[name].runs.stored)
    }
    homes = {point.id: stored[point.cluster] for point in points if point.cluster in stored}
    run = _JoinedRun(result, open_store("."), "", homes)
    stores = [cluster.store for part in sweep.parts if (cluster := part.runs.cluster).store]
    buckets = {name: bucket for part in sweep.parts for name, bucket in part.runs.cluster.buckets.items()}
    accelerators = [point.accelerator for point in plan.points]
    points, errors = judge_points(
        run, plan.pipeline.parity, accelerators, lambda name: find_run(name, stores, buckets)
    )
    errors = {(c.point, c.job): c.parity_error for each in found.values() for c in each.curves} | errors
    result = result.model_copy(
        update={"points": points, "status": "failed" if differing else run_status(points)}
    )
    drawn = {
        "curves": read_curves(result, run.steps, errors),
        "activities": read_activities(result, run.job_file),
    }
    return result.model_copy(update=drawn)


def _bundle(sweep: ClusterSweep) -> Bundle:
    if sweep.bundle:
        return sweep.bundle
    for part in sweep.parts:
        if part.state and not part.error:
            return part.runs.bundle(part.state)
    raise WorkError("; ".join(f"{part.cluster}: {part.error}" for part in sweep.parts))


def _missing(point: Point, home: str, part: Part | None, result: RunResult | None) -> PointResult:
    if part is None:
        why = "it has no run of this sweep, or is not among the --cluster given"
    elif part.error or part.state is None:
        why = part.error or "it was not reached"
    elif result:
        why = "the point did not fit its Workflow's summary, and no store has the whole result"
    else:
        failed = (f"{step.name}: {step.message}" for step in part.state.steps if step.status == "failed")
        why = f"{part.run} {part.state.status}: {next(failed, part.state.message or 'it has no report')}"
    described = point.model_dump(include=set(PointValues.model_fields))
    return PointResult(**described, status="failed", reason=f"no result from the cluster {home}: {why}")


def _differing_revisions(results: dict[str, RunResult]) -> Iterator[str]:
    """Name each source of which two clusters have no revision in common, as after a schedule's runs."""
    seen: dict[str, dict[str, set[str]]] = {}
    for cluster, result in results.items():
        for used in result.inputs:
            if used.revision and not is_local(used.source) and not used.source.startswith(OF_ONE_VOLUME):
                seen.setdefault(used.source, {}).setdefault(cluster, set()).add(used.revision)
    for source, revisions in seen.items():
        if not set.intersection(*revisions.values()):
            listed = ", ".join(f"{min(each)} on {cluster}" for cluster, each in revisions.items())
            yield f"the clusters did not get the same {source}: {listed}"
