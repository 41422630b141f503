"""The RUN argument, with the options that say where to look for it."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from trainlane.analysis.load_results import LATEST
from trainlane.cli.complete_run import complete_run
from trainlane.cli.options import LOCAL_VOLUME, clusters_option, given_clusters
from trainlane.cli.output import log
from trainlane.client.runs.find import find_run, latest
from trainlane.client.runs.local_runs import LocalRuns
from trainlane.client.runs.protocol import Runs
from trainlane.configs.schema.cluster import Cluster

volume_option = click.option(
    "--volume",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Read the runs of `trainlane run` in this folder, not those on Argo.",
)


def run_argument(command: Callable[..., None]) -> Callable[..., None]:
    """Add RUN, --cluster and --volume to a command, which gets `runs: Runs` and `run: str` in their place."""

    @click.argument("run", shell_complete=complete_run)
    @clusters_option
    @volume_option
    @wraps(command)
    def with_run(run: str, clusters: list[Cluster], volume: Path | None, **others: Any) -> None:
        runs, name = _find(run, clusters, volume)
        if run == LATEST:
            log(f"The latest run is {name}, in {runs.place}.")
        command(runs=runs, run=name, **others)

    return with_run


def _find(run: str, clusters: list[Cluster], volume: Path | None) -> tuple[Runs, str]:
    if volume:
        return latest(LocalRuns(volume)) if run == LATEST else (LocalRuns(volume), run)
    if len(clusters) > 1:
        from trainlane.client.clusters.sweep import find_sweep
        from trainlane.client.clusters.sweep_runs import SweepRuns

        sweep = find_sweep(run, clusters)
        return SweepRuns(sweep, LOCAL_VOLUME), sweep.name
    cluster = next(iter(clusters), None)
    return find_run(run, cluster, LocalRuns(LOCAL_VOLUME), cluster_is_given=bool(given_clusters()))
