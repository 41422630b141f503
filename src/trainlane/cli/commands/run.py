import sys
from pathlib import Path

import click

from trainlane.cli.options import (
    LOCAL_VOLUME,
    explain_options,
    file_argument,
    note_option,
    retune_option,
    set_option,
    tag_option,
)
from trainlane.cli.output import json_option, log, log_warnings, outliving_the_reader
from trainlane.cli.signals import signals_as_ctrl_c
from trainlane.configs.loading.cluster_file import load_cluster
from trainlane.core.records.contracts import run_folder
from trainlane.pipelines.origin import tagged
from trainlane.pipelines.recipe_index import load_pipeline


@click.command()
@file_argument
@set_option
@tag_option
@note_option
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
@explain_options
@retune_option
@json_option
def command(
    file: str,
    overrides: dict[str, str],
    tags: tuple[str, ...],
    note: str | None,
    volume: Path,
    cluster: str | None,
    explain_steps: int | None,
    retune: bool,
    as_json: bool,
) -> None:
    """Run a pipeline on this machine. Each node is a process group on loopback."""
    loaded = load_pipeline(
        file, load_cluster(cluster) if cluster else None, overrides, explain_steps=explain_steps
    )
    log_warnings(loaded.plan)

    from trainlane.cli.show_result import show_result
    from trainlane.pipelines.local import LocalEngine

    engine = LocalEngine(volume.resolve(), log)
    typed = ["run", file, *(["--cluster", cluster] if cluster else [])]
    typed += ["--volume", str(volume)] * (volume != LOCAL_VOLUME)
    with signals_as_ctrl_c():
        result = engine.run(tagged(loaded.retuned(retune), tags, note, typed))
    with outliving_the_reader(sys.stdout):
        show_result(result, as_json, str(engine.volume / run_folder(result.run)))
    if engine.stopping.is_set():
        log(f"stopped; `trainlane resume {result.run}` runs the rest")
    raise click.exceptions.Exit(0 if result.status == "succeeded" else 1)
