import click

from trainlane.cli import show_run, show_sweep
from trainlane.cli.output import json_option, print_json
from trainlane.cli.run_argument import run_or_sweep_argument
from trainlane.client.runs.protocol import Runs


@click.command()
@run_or_sweep_argument(show_sweep.stop)
@json_option
def command(runs: Runs, run: str, as_json: bool) -> None:
    """Stop RUN, and wait until its jobs are gone.

    Each job gets SIGTERM and its grace period for a last checkpoint. `trainlane resume RUN` carries on.
    """
    state = show_run.stop_and_wait(runs, run)
    if as_json:
        print_json(show_run.overview(state))
    else:
        click.echo(f"{state.run} {state.status}")
