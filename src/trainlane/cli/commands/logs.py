import threading

import click

from trainlane.cli import show_run
from trainlane.cli.output import json_option, log, print_json
from trainlane.cli.run_argument import run_argument
from trainlane.client.runs.logs import Selection
from trainlane.client.runs.protocol import Runs
from trainlane.client.runs.rank_logs import RankFilter
from trainlane.configs.errors import WorkError


@click.command()
@run_argument
@click.option("--follow", "-f", is_flag=True, help="Go on until the run ends, and exit with its status.")
@click.option("--node", type=click.IntRange(min=0), metavar="N", help="Only this node.")
@click.option(
    "--rank", type=click.IntRange(min=0), metavar="R", help="Only this rank, where the log tells ranks apart."
)
@click.option("--job", metavar="NAME", help="Only this job.")
@click.option("--point", metavar="ID", help="Only this point of a sweep.")
@json_option
def command(
    runs: Runs,
    run: str,
    follow: bool,
    node: int | None,
    rank: int | None,
    job: str | None,
    point: str | None,
    as_json: bool,
) -> None:
    """Print the training logs of RUN. The name of each log goes to standard error."""
    selection, printer = Selection(point, job, node), _Printer(hold_back=as_json)
    ranks = None
    if rank is not None:
        from trainlane.client.runs.job_specs import JobSpecs

        ranks = RankFilter(rank, node, JobSpecs(runs, runs.state(run)).get, printer.emit)
    with show_run.leaving_it_running(run):
        state = runs.show_logs(run, selection, follow, ranks or printer.emit)
    if ranks and ranks.has_lines and printer.title is None:
        raise WorkError(ranks.why_none())
    if as_json:
        print_json({"run": state.run, "status": state.status, "logs": printer.held})
    if printer.title is None:
        which = "" if selection == Selection() else " for that --point, --job and --node"
        log(f"{run} has no training log{which}; `trainlane status {run}` shows its steps.")
    if follow:
        log(f"{state.run} {state.status}")
        raise click.exceptions.Exit(state.exit_status)


class _Printer:
    def __init__(self, hold_back: bool) -> None:
        self.hold_back = hold_back
        self.held: dict[str, list[str]] = {}
        self.title: str | None = None
        self._lock = threading.Lock()

    def emit(self, title: str, line: str) -> None:
        with self._lock:
            if title != self.title:
                self.title = title
                log(f"==> {title} <==")
            if self.hold_back:
                self.held.setdefault(title, []).append(line)
            else:
                click.echo(line, color=True)
