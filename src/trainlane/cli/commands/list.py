from pathlib import Path
from typing import Any, get_args

import click

from trainlane.cli import show_run
from trainlane.cli.options import LOCAL_VOLUME, cluster_option
from trainlane.cli.output import json_option, log, print_json, print_table
from trainlane.cli.run_argument import volume_option
from trainlane.client.runs.find import find_runs
from trainlane.client.runs.local_runs import LocalRuns
from trainlane.client.runs.states import RunState, RunStatus
from trainlane.configs.schema.cluster import Cluster
from trainlane.core import clock
from trainlane.core.records.labels import label_value


@click.command()
@click.argument("pipeline", required=False)
@cluster_option
@volume_option
@click.option("--all", "everything", is_flag=True, help="Add the runs that only the store still has.")
@click.option(
    "--status",
    "statuses",
    multiple=True,
    type=click.Choice([status for status in get_args(RunStatus) if status != "unreachable"]),
    help="Only runs with this status. Repeatable.",
)
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Only runs with this tag. Repeatable.")
@click.option("--user", metavar="NAME", help="Only this user's runs.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the newest N that match.")
@json_option
def command(
    pipeline: str | None,
    cluster: Cluster | None,
    volume: Path | None,
    everything: bool,
    statuses: tuple[str, ...],
    tags: tuple[str, ...],
    user: str | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List runs, of one PIPELINE or of all, with the newest last."""
    runs = LocalRuns(volume) if volume else find_runs(cluster, LocalRuns(LOCAL_VOLUME))
    every = runs.runs(pipeline, stored_too=everything)
    states = [
        state
        for state in every
        if (not statuses or state.status in statuses)
        and set(tags) <= set(state.origin.tags)
        and (not user or label_value(user) == label_value(state.origin.user or ""))
    ][-(limit or 0) :]
    if as_json:
        print_json({"runs": [_document(state) for state in states]})
    elif states:
        rows = [_row(state) for state in states]
        shown = [heading for heading in rows[0] if any(row[heading] for row in rows)]
        print_table(shown, ([row[heading] for heading in shown] for row in rows))
    else:
        log(f"None of the runs in {runs.place} matches." if every else f"No runs in {runs.place}.")


def _document(state: RunState) -> dict[str, Any]:
    return show_run.overview(state) | {"origin": state.origin.model_dump(), "main_result": state.main_result}


def _row(state: RunState) -> dict[str, str]:
    started = f"{clock.parse(state.started_at).astimezone():%Y-%m-%d %H:%M}" if state.started_at else ""
    return {
        "RUN": state.run,
        "PIPELINE": state.pipeline or "",
        "STATUS": state.status,
        "STARTED": started,
        "TIME": show_run.duration(state.started_at, state.finished_at, state.ended),
        "USER": state.origin.user or "",
        "TAGS": ",".join(state.origin.tags),
        "RESULT": state.main_result or "",
    }
