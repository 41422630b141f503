from dataclasses import asdict
from pathlib import Path

import click
from click.core import ParameterSource

from trainlane.cli.options import cluster_option
from trainlane.cli.output import json_option, log, print_json
from trainlane.client.admin.remove_pipeline import remove_pipeline, retire_on_volume
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.stored_runs import check_name
from trainlane.configs.errors import InputError
from trainlane.configs.loading.cluster_file import require_cluster
from trainlane.configs.schema.cluster import Cluster


@click.command()
@click.argument("pipeline")
@cluster_option
@click.option(
    "--volume",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Only retire it from the checks of this folder's history.",
)
@click.option("--force", is_flag=True, help="Even if another person has applied it.")
@json_option
def command(pipeline: str, cluster: Cluster | None, volume: Path | None, force: bool, as_json: bool) -> None:
    """Remove the template and the schedule of PIPELINE (a name), and retire it from `history` and `board`.

    A run in progress goes on to its end. Results and history stay, and a later run is checked again.
    """
    check_name(pipeline)
    if volume and click.get_current_context().get_parameter_source("cluster") == ParameterSource.COMMANDLINE:
        raise InputError("--cluster and --volume name two places; give one of them")
    if volume:
        changes, retired = [], retire_on_volume(volume, pipeline, log)
    else:
        changes, retired = remove_pipeline(ArgoRuns(cluster or require_cluster()), pipeline, force, log), True
    if as_json:
        print_json({"changes": [asdict(change) for change in changes], "retired": retired})
        return
    for change in changes:
        click.echo(f"{change.kind} {change.name} {change.action}")
    click.echo(f"{pipeline} is retired from the checks" if retired else f"there is no history of {pipeline}")
