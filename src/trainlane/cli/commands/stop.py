import click

from trainlane.cli import show_run
from trainlane.cli.output import json_option, log
from trainlane.cli.run_argument import run_argument
from trainlane.client.runs.protocol import Runs
from trainlane.configs.errors import WorkError
from trainlane.core.atomic import to_json


@click.command()
@run_argument
@json_option
def command(runs: Runs, run: str, as_json: bool) -> None:
    """Stop RUN, and wait until its jobs are gone.

    Each job gets SIGTERM and its grace period for a last checkpoint. `trainlane resume RUN` carries on.
    """
    state = runs.stop(run)
    for each in state.shards or [state]:
        if not each.ended:
            log(f"Stopping {each.run}; its jobs have their grace period for a last checkpoint.")
        elif each.status != "unreachable":
            log(f"{each.run} had ended already.")
    state = state if state.ended else runs.wait(state.name)
    for name in runs.remove_leftovers(state):
        log(f"Deleted {name}, which it had left behind.")
    lines = [f"{each.run} {each.status}" for each in state.shards or [state]]
    click.echo(to_json(show_run.overview(state)) if as_json else "\n".join(lines))
    if lost := [shard.run for shard in state.shards if shard.status == "unreachable"]:
        raise WorkError(f"{' and '.join(lost)} may still be running")
