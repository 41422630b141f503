import click

from trainlane.cli import show_run
from trainlane.cli.options import note_option, set_option, tag_option
from trainlane.cli.output import json_option, log
from trainlane.cli.run_argument import run_argument
from trainlane.cli.signals import signals_as_ctrl_c
from trainlane.client.runs.protocol import Runs
from trainlane.pipelines.rerun import Rerun


@click.command()
@run_argument
@set_option
@tag_option
@note_option
@show_run.wait_option
@json_option
def command(
    runs: Runs,
    run: str,
    overrides: dict[str, str],
    tags: tuple[str, ...],
    note: str | None,
    wait: bool,
    as_json: bool,
) -> None:
    """Start a new run with the settings, code and pinned inputs of RUN, in the same place.

    It trains from the start, and does not read the pipeline file. It has the tags of RUN unless you give any.
    """
    with signals_as_ctrl_c():
        state = runs.rerun(run, Rerun(overrides, tags, note), log)
    show_run.show_started(runs, state, wait, as_json)
