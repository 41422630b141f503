"""The one result of a sweep's shards, as a laptop gets them from their clusters."""

from trainlane.analysis.join import join
from trainlane.analysis.load_results import find_run
from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.client.argo.reconnect import with_reconnect
from trainlane.client.clusters.sweep import ClusterSweep, Shard
from trainlane.configs.errors import WorkError
from trainlane.configs.plan import Bundle, Plan, PointValues
from trainlane.configs.resolve.resolver import resolve
from trainlane.core import clock
from trainlane.core.records.contracts import run_folder
from trainlane.core.records.results import PointResult, RunResult, combined_status


def joined_result(sweep: ClusterSweep) -> RunResult:
    """Return the result of a sweep whose runs have ended. A point with no result has failed."""
    results = sweep.on_each(lambda shard: with_reconnect(lambda: shard.runs.result(shard.run)))
    bundle, shards = _bundle(sweep), {shard.cluster: shard for shard in sweep.shards}
    plan = resolve(bundle)
    placement = {
        it.id: bundle.sharding.clusters_of(it) if bundle.sharding else [*shards] for it in plan.points
    }
    runs = [
        _with_all_points(
            results.get(cluster), shards.get(cluster), cluster, plan, placement, bundle.explain_steps
        )
        for cluster in dict.fromkeys(cluster for clusters in placement.values() for cluster in clusters)
    ]
    clusters = [shard.runs.cluster for shard in sweep.shards]
    stores = [cluster.store for cluster in clusters if cluster.store]
    buckets = {name: bucket for cluster in clusters for name, bucket in cluster.buckets.items()}
    return join(runs, lambda name: find_run(name, stores, buckets), sweep.name).result


def _with_all_points(
    found: RunResult | None,
    shard: Shard | None,
    cluster: str,
    plan: Plan,
    placement: dict[str, list[str]],
    explain_steps: int | None,
) -> StoredRun:
    """Return a cluster's run, with a failed point for each of its own that has no result.

    A complete result omits only the later repeats that were not needed.
    """
    known, points = {point.id: point for point in found.points} if found else {}, []
    reason = f"no result from the cluster {cluster}: {_why_missing(shard, found)}"
    for point in plan.points:
        values = point.model_dump(include=set(PointValues.model_fields))
        if cluster not in placement[point.id]:
            points.append(PointResult(**values, status="skipped"))
        elif not found or found.left_out or point.repeat == 1 or point.id in known:
            points.append(known.get(point.id) or PointResult(**values, status="failed", reason=reason))
    times = dict.fromkeys(("started_at", "finished_at"), clock.timestamp())
    result = found or RunResult(
        run="", pipeline=plan.pipeline.name, cluster=cluster, status="failed", points=[], **times
    )
    stored = shard.runs.stored if shard and found else None
    run = StoredRun(result, stored.store if stored else None, run_folder(result.run))
    return run.updated(
        points=points,
        explain_steps=explain_steps,
        status=combined_status([result.status, *(it.status for it in points)]),
    )


def _bundle(sweep: ClusterSweep) -> Bundle:
    if sweep.bundle:
        return sweep.bundle
    for shard in sweep.shards:
        if shard.state and not shard.error:
            return shard.runs.bundle(shard.state)
    raise WorkError("; ".join(f"{shard.cluster}: {shard.error}" for shard in sweep.shards))


def _why_missing(shard: Shard | None, result: RunResult | None) -> str:
    if shard is None:
        return "it has no run of this sweep, or is not among the --cluster given"
    if shard.error or shard.state is None:
        return shard.error or "it was not reached"
    if result:
        return "the point did not fit its Workflow's summary, and no store has the whole result"
    return shard.state.failure
