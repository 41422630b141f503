"""Splits a sweep into shards. A shard is the points that one cluster runs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from trainlane.client.argo.connection import with_namespace
from trainlane.configs.errors import InputError
from trainlane.configs.loading.pipeline_file import LoadedPipeline
from trainlane.configs.schema.cluster import Cluster
from trainlane.pipelines.recipe_index import load_pipeline


def load_shards(
    file: str,
    clusters: Sequence[Cluster],
    overrides: Mapping[str, str],
    log: Callable[[str], None],
    explain_steps: int | None = None,
) -> list[LoadedPipeline]:
    """Return the pipeline as each cluster runs it, leaving out the clusters whose shard is empty.

    Every mistake that can be found offline is raised here, before anything starts.
    """
    if file.endswith(".py"):
        raise InputError(f"{file} has no points to split among clusters; give one --cluster")
    require_own_names(clusters)
    shards = [
        load_pipeline(file, with_namespace(each), overrides, among=clusters, explain_steps=explain_steps)
        for each in clusters
    ]
    for warning in dict.fromkeys(warning for shard in shards for warning in shard.plan.warnings):
        log(f"warning: {warning}")
    placed = {point.id for shard in shards for point in shard.plan.runnable}
    if left := [point for point in shards[0].plan.points if point.id not in placed]:
        needs = dict.fromkeys(" with ".join(point.needs_accelerators) for point in left)
        offers = "; ".join(f"{each.name} has {', '.join(each.accelerators)}" for each in clusters)
        raise InputError(
            f"no cluster has {', '.join(needs)}, so the point {left[0].id} could run nowhere ({offers}). "
            "Add a cluster that has it, or leave the point out with `sweep.exclude`"
        )
    for shard in shards:
        shard.require_complete()
        if not shard.plan.runnable:
            log(f"{shard.bundle.cluster.name} gets no point: each runs on the first cluster that can run it.")
    busy = [shard for shard in shards if shard.plan.runnable]
    storeless = [shard.bundle.cluster.name for shard in busy if not shard.bundle.cluster.store]
    if storeless and len(busy) > 1 and busy[0].plan.pipeline.parity and not explain_steps:
        raise InputError(
            f"`parity` across clusters is judged through their stores; give {storeless[0]} a `store`"
        )
    if storeless and len(busy) > 1:
        log(f"warning: parity across the clusters will be unknown, since {storeless[0]} has no `store`")
    return busy


def require_own_names(clusters: Sequence[Cluster]) -> None:
    for name, count in Counter(cluster.name for cluster in clusters).items():
        if count > 1:
            raise InputError(f"{count} of the cluster files have `name: {name}`; give each its own")
