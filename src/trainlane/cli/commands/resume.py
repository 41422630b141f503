from typing import cast

import click

from trainlane.cli import show_run
from trainlane.cli.output import json_option
from trainlane.cli.run_argument import run_argument
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.protocol import Runs


@click.command()
@run_argument
@show_run.wait_option
@json_option
def command(runs: Runs, run: str, wait: bool, as_json: bool) -> None:
    """Run what RUN left undone, from its checkpoints.

    It keeps the same inputs, and skips the jobs that succeeded.
    """
    if runs.volume:
        from trainlane.cli.run_locally import drive

        drive(runs.volume, lambda engine: engine.resume(run), as_json)
    else:
        argo = cast(ArgoRuns, runs)
        show_run.announce_and_follow(argo, argo.resume(run), wait, as_json)
