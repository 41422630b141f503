from datetime import timedelta
from pathlib import Path

import click

from trainlane.analysis.board.board import PERIOD, make_board
from trainlane.analysis.board.render import render
from trainlane.analysis.board.stored import read_summaries
from trainlane.analysis.history.store import ROOT
from trainlane.cli.check_health import check_health
from trainlane.cli.locations import location_option, locations
from trainlane.cli.options import cluster_option, duration
from trainlane.cli.output import json_option, log
from trainlane.cli.write_document import chosen_format, format_option, output_option, write_document
from trainlane.configs.errors import InputError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core import clock
from trainlane.core.storage.open import open_store


@click.command()
@location_option
@cluster_option
@click.option(
    "--since",
    "period",
    type=duration,
    default=f"{PERIOD.days}d",
    show_default=True,
    metavar="DURATION",
    help="The period whose changes are listed.",
)
@format_option()
@output_option("board")
@click.option("--check", is_flag=True, help="Exit with status 1 if a series failed, regressed or is overdue.")
@json_option
def command(
    location: str | None,
    cluster: Cluster | None,
    period: timedelta,
    form: str | None,
    output: str | None,
    check: bool,
    as_json: bool,
) -> None:
    """Write one page of all pipelines by accelerators: state, speed, parity, cost, and what changed."""
    form, places, now = chosen_format(form, output, as_json), locations(location, cluster), clock.now()
    stores = [open_store(place, places.buckets) for place in places.places]
    summaries = [summary for store in stores for summary in read_summaries(store, log)]
    board = make_board(summaries, now, min(period, timedelta(seconds=now.timestamp())))
    if not board.rows and not board.unreadable:
        raise InputError(
            f"there is no history in {' or '.join(store.url('') for store in stores)}; "
            "name another place with --volume, --store or --cluster"
        )
    read = (path for store in stores for path in Path(store.url(ROOT)).glob("*/*/*.json"))
    write_document(render(board, form), form, output, "board", read)
    if check:
        named = ((f"{row.pipeline} on {row.accelerator} ({row.cluster})", row) for row in board.rows)
        check_health(named, board.unreadable)
