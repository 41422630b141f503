import click

from trainlane.cli.options import cluster_option, file_argument, set_option
from trainlane.cli.output import json_option, log, log_placeholders, log_warnings, print_json
from trainlane.configs.schema.cluster import Cluster
from trainlane.pipelines import rendering
from trainlane.pipelines.argo.manifest_yaml import dump
from trainlane.pipelines.recipe_index import load_pipeline


@click.command()
@file_argument
@cluster_option
@set_option
@click.option("--job", metavar="NAME", help="Print this job's own manifests, for the first point.")
@click.option("--workflow", is_flag=True, help="Print the Workflow that `submit` creates, for `argo submit`.")
@json_option
def command(
    file: str,
    cluster: Cluster | None,
    overrides: dict[str, str],
    job: str | None,
    workflow: bool,
    as_json: bool,
) -> None:
    """Print what `apply` publishes: a WorkflowTemplate, and a CronWorkflow if there is a schedule."""
    if job and workflow:
        raise click.UsageError("give --job or --workflow, not both")
    loaded = load_pipeline(file, cluster, overrides)
    documents = rendering.render(loaded, job=job, workflow=workflow)
    log_warnings(loaded.plan)
    log_placeholders(loaded.plan)
    if job and len(loaded.plan.runnable) > 1:
        log(f"this is {loaded.plan.runnable[0].id}; choose another point with --set")
    if as_json:
        print_json({"apiVersion": "v1", "kind": "List", "items": documents})
    else:
        click.echo(dump(documents).encode(), nl=False)
