import click

from trainlane.cli import show_run
from trainlane.cli.options import set_option
from trainlane.cli.output import json_option, log
from trainlane.cli.run_argument import run_argument
from trainlane.cli.signals import signals_as_ctrl_c
from trainlane.client.runs.protocol import Runs


@click.command()
@run_argument
@set_option
@show_run.wait_option
@json_option
def command(runs: Runs, run: str, overrides: dict[str, str], wait: bool, as_json: bool) -> None:
    """Run what RUN left undone, from its checkpoints.

    It keeps the same inputs, and skips the jobs that succeeded. `--set` takes `parity`, and a job's
    `metrics`, `expect`, `accept`, `upload`, `retries` and time limits; finished jobs are then judged again.
    """
    with signals_as_ctrl_c():
        state = runs.resume(run, overrides, log)
    show_run.show_started(runs, state, wait, as_json)
