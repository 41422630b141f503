from pathlib import Path

import click

from trainlane.analysis.runs.formatting import counted
from trainlane.analysis.trackers.mlflow import export_to_mlflow
from trainlane.analysis.trackers.tensorboard import export_to_tensorboard
from trainlane.cli.complete_run import complete_run
from trainlane.cli.locations import location_option, locations
from trainlane.cli.options import cluster_option
from trainlane.cli.output import json_option, print_json
from trainlane.configs.errors import InputError
from trainlane.configs.schema.cluster import Cluster, check_tracker_url


@click.command()
@click.argument("run", shell_complete=complete_run)
@click.option(
    "--tensorboard",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write event files to DIR/RUN/POINT/JOB.",
)
@click.option("--mlflow", "url", type=check_tracker_url, metavar="URL", help="Send it to this MLflow server.")
@location_option
@cluster_option
@json_option
def command(
    run: str,
    folder: Path | None,
    url: str | None,
    location: str | None,
    cluster: Cluster | None,
    as_json: bool,
) -> None:
    """Export each job of RUN: its curves, its final metrics and, to MLflow, its params.

    Exporting a run again doubles nothing. It needs the extra: pip install 'trainlane[trackers]'.
    """
    if not (folder or url):
        raise InputError("say where to: --tensorboard DIR, --mlflow URL, or both")
    stored = locations(location, cluster).open(run)
    folders = export_to_tensorboard(stored, folder) if folder else []
    ids = export_to_mlflow(stored, url) if url else []
    if as_json:
        print_json({"run": stored.result.run, "tensorboard": folders, "mlflow": ids})
        return
    if folder:
        click.echo(f"wrote {counted(len(folders), 'job')}; to see them: tensorboard --logdir {folder}")
    if url:
        click.echo(
            f"the experiment {stored.result.pipeline} at {url} has the run's {counted(len(ids), 'job')}"
        )
