from functools import partial

import click

from trainlane.cli.output import json_option, log, print_json
from trainlane.cli.run_argument import run_argument
from trainlane.cli.show_removals import show_removals
from trainlane.client.admin.delete_on_cluster import delete_on_cluster
from trainlane.client.admin.delete_run import Item, delete_run
from trainlane.client.admin.volume_command import cluster_of_this_pod
from trainlane.client.clusters.sweep_runs import SweepRuns
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.local_runs import LocalRuns
from trainlane.client.runs.protocol import Runs
from trainlane.client.runs.stored_runs import check_name
from trainlane.configs.errors import InputError


@click.command()
@run_argument
@click.option("--yes", is_flag=True, help="Delete. Without it, only show what would go.")
@click.option(
    "--force", is_flag=True, help="Even if it holds its pipeline's newest model, or may not have ended."
)
@json_option
def command(runs: Runs, run: str, yes: bool, force: bool, as_json: bool) -> None:
    """Delete RUN: its folder with output and checkpoints, its copy in the store, and its Workflows.

    It refuses a run that is running, or that another run or an applied pipeline needs. History, uploads and
    staged inputs stay.
    """
    check_name(run)
    if isinstance(runs, LocalRuns):
        in_pod = cluster_of_this_pod()
        items = delete_run(runs.volume, run, in_pod, delete=yes, force=force)
        if not (items or in_pod):
            raise runs.unknown(run)
    elif not (items := _delete_on_argo(runs, run, yes, force)):
        raise InputError(f"there is no run {run} in {runs.place}, on its volume or in its store")
    if as_json:
        print_json({"run": run, "deleted": yes, "items": items})
    else:
        show_removals(items, yes)


def _delete_on_argo(runs: Runs, run: str, yes: bool, force: bool) -> list[Item]:
    on_cluster = partial(delete_on_cluster, log=log, force=force)
    if isinstance(runs, ArgoRuns):
        return on_cluster(runs, run, delete=yes)
    assert isinstance(runs, SweepRuns)
    parts = [(cluster, state.run) for cluster, state in runs.parts()]
    # Every cluster is asked first, so that one refusal leaves the sweep whole.
    items = [item for part in parts for item in on_cluster(*part, delete=False)]
    return [item for part in parts for item in on_cluster(*part, delete=True)] if yes else items
