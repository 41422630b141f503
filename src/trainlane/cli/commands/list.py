from pathlib import Path

import click

from trainlane.cli import show_run
from trainlane.cli.options import LOCAL_VOLUME, cluster_option
from trainlane.cli.output import json_option, log, print_json, print_table
from trainlane.cli.run_argument import volume_option
from trainlane.client.runs.find import find_runs
from trainlane.client.runs.local_runs import LocalRuns
from trainlane.client.runs.states import RunState
from trainlane.configs.schema.cluster import Cluster
from trainlane.core import clock


@click.command()
@click.argument("pipeline", required=False)
@cluster_option
@volume_option
@click.option("--all", "everything", is_flag=True, help="Add the runs that only the store still has.")
@json_option
def command(
    pipeline: str | None, cluster: Cluster | None, volume: Path | None, everything: bool, as_json: bool
) -> None:
    """List runs, of one PIPELINE or of all, with the newest last."""
    runs = LocalRuns(volume) if volume else find_runs(cluster, LocalRuns(LOCAL_VOLUME))
    states = runs.runs(pipeline, stored_too=everything)
    if as_json:
        print_json({"runs": [show_run.overview(state) for state in states]})
    elif states:
        print_table(["RUN", "PIPELINE", "STATUS", "STARTED", "TIME"], map(_row, states))
    else:
        log(f"No runs in {runs.place}.")


def _row(state: RunState) -> list[str]:
    started = f"{clock.parse(state.started_at).astimezone():%Y-%m-%d %H:%M}" if state.started_at else ""
    took = show_run.duration(state.started_at, state.finished_at, state.ended)
    return [state.run, state.pipeline or "", state.status, started, took]
