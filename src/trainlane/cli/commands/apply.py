from contextlib import suppress
from dataclasses import asdict
from typing import Any

import click

from trainlane.cli.options import clusters_option, file_argument, set_option
from trainlane.cli.output import json_option, log, log_warnings, print_json
from trainlane.client.argo.apply_preview import preview
from trainlane.client.argo.connection import with_namespace
from trainlane.client.clusters.sharding import load_shards
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.loading.cluster_file import require_cluster
from trainlane.configs.loading.pipeline_file import LoadedPipeline
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.schema.inputs import is_local
from trainlane.pipelines.recipe_index import load_pipeline


@click.command()
@file_argument
@clusters_option
@set_option
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@click.option("--force", is_flag=True, help="Replace what another person, or a newer trainlane, has applied.")
@json_option
def command(
    file: str, clusters: list[Cluster], overrides: dict[str, str], dry_run: bool, force: bool, as_json: bool
) -> None:
    """Publish FILE as a WorkflowTemplate for the Argo UI, and as a CronWorkflow if it has a `schedule`.

    Applying it without a `schedule` removes the CronWorkflow, and leaves the runs that it started. With
    several --cluster, each gets the points that it would get from `submit`.
    """
    if len(clusters) > 1:
        _apply_on_clusters(load_shards(file, clusters, overrides, log), dry_run, force, as_json)
        return
    loaded = load_pipeline(file, with_namespace(clusters[0] if clusters else require_cluster()), overrides)
    log_warnings(loaded.plan)
    applied = _apply(loaded, "", dry_run, force, as_json)
    if as_json:
        print_json(applied)


def _apply_on_clusters(shards: list[LoadedPipeline], dry_run: bool, force: bool, as_json: bool) -> None:
    for loaded in () if dry_run or force else shards:
        with suppress(WorkError):  # reported below, where the others go on
            if why := preview(ArgoRuns(loaded.bundle.cluster).transport, loaded).needs_force:
                raise InputError(f"{loaded.bundle.cluster.name}: {why}; nothing is applied without --force")
    outcomes = []
    for loaded in shards:
        name = loaded.bundle.cluster.name
        try:
            applied = _apply(loaded, f"{name}: ", dry_run, force, as_json)
            outcomes.append({"cluster": name, "error": None, **applied})
        except WorkError as error:
            log(f"{name}: not applied: {error}")
            outcomes.append({"cluster": name, "error": str(error), "changes": []})
    if as_json:
        print_json({"clusters": outcomes})
    raise click.exceptions.Exit(int(any(outcome["error"] for outcome in outcomes)))


def _apply(loaded: LoadedPipeline, prefix: str, dry_run: bool, force: bool, as_json: bool) -> dict[str, Any]:
    client = ArgoRuns(loaded.bundle.cluster)
    changes = client.apply(loaded, force=force, dry_run=dry_run)
    applied: dict[str, Any] = {"namespace": client.cluster.namespace, "changes": list(map(asdict, changes))}
    if dry_run:
        foreseen = preview(client.transport, loaded)
        applied |= {"dry_run": True, **asdict(foreseen)}
        click.echo("" if as_json else foreseen.diff, nl=False)
        if foreseen.needs_force and not force:
            log(f"warning: {prefix}{foreseen.needs_force}, so this needs --force")
    inputs = (planned.spec for point in loaded.plan.runnable for planned in point.inputs.values())
    for folder in () if dry_run else sorted({str(spec.source) for spec in inputs if is_local(spec.source)}):
        log(f"The copy of {folder} is frozen: runs see later edits only after another `trainlane apply`.")
    for change in [] if as_json else changes:
        action = f"would be {change.action}" if dry_run else change.action
        click.echo(f"{prefix}{change.kind} {change.name} {action}  {change.url or ''}".rstrip())
    return applied
