"""`trainlane submit`, which is also `hera submit`."""

from pathlib import Path

import click

from trainlane.cli import show_run
from trainlane.cli.options import (
    LOCAL_VOLUME,
    clusters_option,
    explain_options,
    file_argument,
    given_clusters,
    note_option,
    retune_option,
    set_option,
    tag_option,
)
from trainlane.cli.output import json_option, log, log_warnings, print_json
from trainlane.client.argo.connection import with_namespace
from trainlane.client.argo.python_file import workflows_in
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.configs.errors import InputError
from trainlane.configs.schema.cluster import Cluster
from trainlane.pipelines.origin import tagged
from trainlane.pipelines.recipe_index import load_pipeline


@click.command()
@file_argument
@clusters_option
@set_option
@explain_options
@retune_option
@tag_option
@note_option
@show_run.wait_option
@json_option
def command(
    file: str,
    clusters: list[Cluster],
    overrides: dict[str, str],
    explain_steps: int | None,
    retune: bool,
    tags: tuple[str, ...],
    note: str | None,
    wait: bool,
    as_json: bool,
) -> None:
    """Run FILE on Argo: a pipeline file, a recipe, or a Python file that defines a Hera workflow.

    Prints the run's name. With --wait, Ctrl-C leaves the run going. With several --cluster, each point runs
    on the first cluster that has its accelerator.
    """
    typed = ["submit", file, *(word for name in given_clusters() for word in ("--cluster", name))]
    if len(clusters) > 1:
        from trainlane.client.clusters.sharding import load_shards
        from trainlane.client.clusters.sweep import start_sweep
        from trainlane.client.clusters.sweep_runs import SweepRuns

        shards = [
            tagged(shard.retuned(retune), tags, note, typed)
            for shard in load_shards(file, clusters, overrides, log, explain_steps)
        ]
        sweep = SweepRuns(start_sweep(shards, log), LOCAL_VOLUME)
        show_run.show_started(sweep, sweep.last_seen(), wait, as_json)
    cluster = next(iter(clusters), None)
    where = with_namespace(cluster)
    if file.endswith(".py"):
        if flag := "--explain" * bool(explain_steps) or "--retune" * retune:
            raise InputError(f"{flag} takes a pipeline file or a recipe, and {file} is a Hera workflow")
        if tags or note:
            raise InputError(f"--tag and --note are for pipeline files; give {file} labels of its own")
        _submit_python(Path(file), where, overrides, wait, as_json)
        return
    loaded = load_pipeline(file, where, overrides, explain_steps=explain_steps)
    log_warnings(loaded.plan)
    client = ArgoRuns(where)
    if cluster is None:
        log(
            f"With no cluster file, this run needs the claim `{where.volume.claim}` and the image "
            f"{where.steps_image()}; `trainlane init --cluster NAME` writes one."
        )
    show_run.show_started(
        client, client.submit(tagged(loaded.retuned(retune), tags, note, typed), log), wait, as_json
    )


def _submit_python(
    path: Path, cluster: Cluster, overrides: dict[str, str], wait: bool, as_json: bool
) -> None:
    """A workflow's own namespace wins, as with `argo submit`."""
    workflows = workflows_in(path, overrides)
    namespaces = [workflow["metadata"].get("namespace", cluster.namespace) for workflow in workflows]
    clients = [ArgoRuns(cluster.model_copy(update={"namespace": namespace})) for namespace in namespaces]
    if len(workflows) == 1:
        show_run.show_started(clients[0], clients[0].create(workflows[0], log), wait, as_json)
    runs = [show_run.address(client.create(one, log)) for client, one in zip(clients, workflows, strict=True)]
    for client, run in zip(clients, runs, strict=True):
        if wait:
            run["status"] = show_run.follow(client, run["run"]).status
        if not as_json:
            click.echo(f"{run['run']} {run['status']}" if wait else run["run"])
    if as_json:
        print_json({"runs": runs})
    raise click.exceptions.Exit(int(wait and any(run["status"] != "succeeded" for run in runs)))
