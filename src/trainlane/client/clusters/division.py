"""Dividing a sweep's points among clusters."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from trainlane.client.argo.connection import with_namespace
from trainlane.configs.errors import InputError
from trainlane.configs.loading.pipeline_file import LoadedPipeline
from trainlane.configs.schema.cluster import Cluster
from trainlane.pipelines.recipe_index import load_pipeline


def divide(
    file: str, clusters: Sequence[Cluster], overrides: Mapping[str, str], log: Callable[[str], None]
) -> list[LoadedPipeline]:
    """Return the pipeline as each cluster runs it, leaving out those that get no point.

    Every mistake that needs no cluster is raised here, so before anything starts.
    """
    if file.endswith(".py"):
        raise InputError(f"{file} has no points to divide among clusters; give one --cluster")
    require_own_names(clusters)
    shares = [load_pipeline(file, with_namespace(each), overrides, among=clusters) for each in clusters]
    for warning in dict.fromkeys(warning for share in shares for warning in share.plan.warnings):
        log(f"warning: {warning}")
    placed = {point.id for share in shares for point in share.plan.runnable}
    if left := [point for point in shares[0].plan.points if point.id not in placed]:
        needs = dict.fromkeys(" with ".join(point.needs_accelerators) for point in left)
        offers = "; ".join(f"{each.name} has {', '.join(each.accelerators)}" for each in clusters)
        raise InputError(
            f"no cluster has {', '.join(needs)}, so the point {left[0].id} could run nowhere ({offers}). "
            "Add a cluster that has it, or leave the point out with `sweep.exclude`"
        )
    for share in shares:
        share.require_complete()
        if not share.plan.runnable:
            log(f"{share.bundle.cluster.name} gets no point: each runs on the first cluster that can run it.")
    busy = [share for share in shares if share.plan.runnable]
    storeless = [share.bundle.cluster.name for share in busy if not share.bundle.cluster.store]
    if storeless and len(busy) > 1:
        log(f"warning: parity across the clusters will be unknown, since {storeless[0]} has no `store`")
    return busy


def require_own_names(clusters: Sequence[Cluster]) -> None:
    for name, count in Counter(cluster.name for cluster in clusters).items():
        if count > 1:
            raise InputError(f"{count} of the cluster files have `name: {name}`; give each its own")
