from pathlib import Path

import click

from trainlane.cli.options import LOCAL_VOLUME, file_argument, set_option
from trainlane.cli.output import json_option, log_warnings
from trainlane.configs.loading.cluster_file import load_cluster
from trainlane.pipelines.recipe_index import load_pipeline


@click.command()
@file_argument
@set_option
@click.option(
    "--volume",
    type=click.Path(file_okay=False, path_type=Path),
    default=LOCAL_VOLUME,
    show_default=True,
    help="The folder for inputs and runs.",
)
@click.option(
    "--cluster",
    metavar="C",
    help="Use this cluster's buckets, store, env and profiles. The default cluster is not used.",
)
@json_option
def command(file: str, overrides: dict[str, str], volume: Path, cluster: str | None, as_json: bool) -> None:
    """Run a pipeline on this machine. Each node is a process group on loopback."""
    loaded = load_pipeline(file, load_cluster(cluster) if cluster else None, overrides)
    log_warnings(loaded.plan)

    from trainlane.cli.run_locally import drive

    drive(volume, lambda engine: engine.run(loaded), as_json)
