from dataclasses import asdict
from typing import Any

import click

from trainlane.cli.options import clusters_option, file_argument, set_option
from trainlane.cli.output import json_option, log, log_warnings, print_json
from trainlane.client.argo.connection import with_namespace
from trainlane.client.clusters.sharding import load_shards
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.configs.errors import WorkError
from trainlane.configs.loading.cluster_file import require_cluster
from trainlane.configs.loading.pipeline_file import LoadedPipeline
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.schema.inputs import is_local
from trainlane.pipelines.recipe_index import load_pipeline


@click.command()
@file_argument
@clusters_option
@set_option
@json_option
def command(file: str, clusters: list[Cluster], overrides: dict[str, str], as_json: bool) -> None:
    """Publish FILE as a WorkflowTemplate for the Argo UI, and as a CronWorkflow if it has a `schedule`.

    Applying it without a `schedule` removes the CronWorkflow, and leaves the runs that it started. With
    several --cluster, each gets the points that it would get from `submit`.
    """
    if len(clusters) > 1:
        _apply_on_clusters(load_shards(file, clusters, overrides, log), as_json)
        return
    loaded = load_pipeline(file, with_namespace(clusters[0] if clusters else require_cluster()), overrides)
    log_warnings(loaded.plan)
    applied = _apply(loaded, "", as_json)
    if as_json:
        print_json(applied)


def _apply_on_clusters(shards: list[LoadedPipeline], as_json: bool) -> None:
    outcomes = []
    for loaded in shards:
        name = loaded.bundle.cluster.name
        try:
            outcomes.append({"cluster": name, "error": None, **_apply(loaded, f"{name}: ", as_json)})
        except WorkError as error:
            log(f"{name}: not applied: {error}")
            outcomes.append({"cluster": name, "error": str(error), "changes": []})
    if as_json:
        print_json({"clusters": outcomes})
    raise click.exceptions.Exit(int(any(outcome["error"] for outcome in outcomes)))


def _apply(loaded: LoadedPipeline, prefix: str, as_json: bool) -> dict[str, Any]:
    client = ArgoRuns(loaded.bundle.cluster)
    changes = client.apply(loaded)
    inputs = (planned.spec for point in loaded.plan.runnable for planned in point.inputs.values())
    for folder in sorted({str(spec.source) for spec in inputs if is_local(spec.source)}):
        log(f"The copy of {folder} is frozen: runs see later edits only after another `trainlane apply`.")
    for change in [] if as_json else changes:
        click.echo(f"{prefix}{change.kind} {change.name} {change.action}  {change.url or ''}".rstrip())
    return {"namespace": client.cluster.namespace, "changes": [asdict(change) for change in changes]}
