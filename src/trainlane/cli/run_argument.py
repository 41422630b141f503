"""The RUN argument, with the options that say where to look for it."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from trainlane.analysis.load_results import LATEST
from trainlane.cli.options import LOCAL_VOLUME, cluster_option, clusters_option
from trainlane.cli.output import log
from trainlane.client.runs.find import find_run, latest
from trainlane.client.runs.local_runs import LocalRuns
from trainlane.client.runs.protocol import Runs
from trainlane.configs.schema.cluster import Cluster

Command = Callable[..., None]

volume_option = click.option(
    "--volume",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Read the runs of `trainlane run` in this folder, not those on Argo.",
)


def run_argument(command: Command) -> Command:
    """Add RUN, --cluster and --volume to a command, which gets `runs: Runs` and `run: str` in their place."""

    @click.argument("run")
    @cluster_option
    @volume_option
    @wraps(command)
    def with_run(run: str, cluster: Cluster | None, volume: Path | None, **others: Any) -> None:
        command(**_found(run, cluster, volume, "cluster"), **others)

    return with_run


def run_or_sweep_argument(on_clusters: Command) -> Callable[[Command], Command]:
    """As `run_argument`, but with several --cluster it calls `on_clusters` with `sweep: ClusterSweep`."""

    def decorate(command: Command) -> Command:
        @click.argument("run")
        @clusters_option
        @volume_option
        @wraps(command)
        def with_run(run: str, clusters: list[Cluster], volume: Path | None, **others: Any) -> None:
            if len(clusters) > 1 and not volume:
                from trainlane.client.clusters.sweep import find_sweep

                on_clusters(sweep=find_sweep(run, clusters), **others)
            else:
                command(**_found(run, next(iter(clusters), None), volume, "clusters"), **others)

        return with_run

    return decorate


def _found(run: str, cluster: Cluster | None, volume: Path | None, option: str) -> dict[str, Any]:
    runs: Runs
    if volume:
        runs = LocalRuns(volume)
        name = latest(runs) if run == LATEST else run
    else:
        is_given = click.get_current_context().get_parameter_source(option) == ParameterSource.COMMANDLINE
        runs, name = find_run(run, cluster, LocalRuns(LOCAL_VOLUME), cluster_is_given=is_given)
    if name != run:
        log(f"The latest run is {name}, in {runs.place}.")
    return {"runs": runs, "run": name}
