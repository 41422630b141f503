import click

from trainlane.cli import show_run
from trainlane.cli.output import json_option
from trainlane.cli.run_argument import run_argument
from trainlane.client.runs.protocol import Runs


@click.command()
@run_argument
@show_run.wait_option
@json_option
def command(runs: Runs, run: str, wait: bool, as_json: bool) -> None:
    """Show the steps of RUN and each job's progress, or its results once it has ended.

    Exits with 0 while the run goes on, and afterwards with 0 if it succeeded and 1 if not.
    """
    show_run.show_state(runs, show_run.follow(runs, run) if wait else runs.state(run), as_json)
