import sys
import tempfile
import threading
from dataclasses import replace
from typing import IO

import click

from trainlane.cli import show_run
from trainlane.cli.output import json_option, log
from trainlane.cli.run_argument import run_argument
from trainlane.client.runs.logs import LastLines, Selection
from trainlane.client.runs.protocol import Runs
from trainlane.client.runs.rank_logs import RankFilter
from trainlane.configs.errors import WorkError
from trainlane.core.atomic import to_json


@click.command()
@run_argument
@click.option("--follow", "-f", is_flag=True, help="Go on until the run ends, and exit with its status.")
@click.option("--node", type=click.IntRange(min=0), metavar="N", help="Only this node.")
@click.option(
    "--rank", type=click.IntRange(min=0), metavar="R", help="Only this rank, where the log tells ranks apart."
)
@click.option("--job", metavar="NAME", help="Only this job.")
@click.option("--point", metavar="ID", help="Only this point of a sweep.")
@click.option("--tail", type=click.IntRange(0, 10**9), metavar="N", help="Only the last N lines of each log.")
@json_option
def command(
    runs: Runs,
    run: str,
    follow: bool,
    node: int | None,
    rank: int | None,
    job: str | None,
    point: str | None,
    tail: int | None,
    as_json: bool,
) -> None:
    """Print the training logs of RUN. The name of each log goes to standard error."""
    selection, printer = Selection(point, job, node), _Printer(hold_back=as_json)
    ranks = None
    # A rank's last lines may lie anywhere in its node's log.
    last = LastLines(tail) if tail and rank is not None and not follow else None
    if rank is not None:
        ranks = RankFilter(rank, node, runs.job_specs(runs.state(run)), last or printer.emit)
    with show_run.leaving_it_running(run):
        wanted = selection if last else replace(selection, tail=tail)
        state = runs.show_logs(run, wanted, follow, ranks or printer.emit)
    if last:
        last.flush(printer.emit)
    if ranks and ranks.has_lines and printer.title is None:
        raise WorkError(ranks.why_none())
    if as_json:
        printer.print_json(state.run, state.status)
    if printer.title is None and tail != 0:
        which = "" if selection == Selection() else " for that --point, --job and --node"
        log(f"{run} has no training log{which}; `trainlane status {run}` shows its steps.")
    if follow:
        log(f"{state.run} {state.status}")
        raise click.exceptions.Exit(state.exit_status)


class _Printer:
    def __init__(self, hold_back: bool) -> None:
        self.title: str | None = None
        self._spool: IO[bytes] | None = None
        if hold_back:
            self._spool = click.get_current_context().with_resource(tempfile.TemporaryFile())  # noqa: SIM115
        self._spooled: dict[str, list[tuple[int, int]]] = {}
        self._lock = threading.Lock()

    def emit(self, title: str, text: str) -> None:
        with self._lock:
            if title != self.title:
                self.title = title
                log(f"==> {title} <==")
            if self._spool:
                place = self._spool.tell(), self._spool.write(text.encode(errors="replace"))
                self._spooled.setdefault(title, []).append(place)
                return
            # A terminal gets the last state of a progress bar, and a pipe a line for each.
            if "\r" in text and sys.stdout.isatty():
                text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
            click.echo(text, nl=False, color=True)  # the guard removes colours, so click need not

    def print_json(self, run: str, status: str) -> None:
        """Print the document piece by piece, since the logs may not fit in memory."""
        assert self._spool
        click.echo(f'{{\n  "run": {to_json(run)},\n  "status": {to_json(status)},\n  "logs": {{', nl=False)
        for number, (title, places) in enumerate(self._spooled.items()):
            click.echo(f'{"," if number else ""}\n    {to_json(title)}: [\n      "', nl=False)
            for place in places:
                self._spool.seek(place[0])
                text = self._spool.read(place[1]).decode()
                lines = (text.removesuffix("\n") if place is places[-1] else text).split("\n")
                click.echo(to_json(lines, indent=6).strip("[]\n ")[1:-1], nl=False)
            click.echo('"\n    ]', nl=False)
        click.echo("\n  }\n}")
