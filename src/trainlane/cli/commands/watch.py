import sys
import time
from collections.abc import Iterator
from datetime import datetime

import click
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from trainlane.cli import show_run
from trainlane.cli.output import json_option, log
from trainlane.cli.run_argument import run_argument
from trainlane.cli.show_jobs import finding_lines, job_cells, job_label, job_table, waiting_lines
from trainlane.client.argo.reconnect import with_reconnect
from trainlane.client.runs.job_states import JobState
from trainlane.client.runs.protocol import Runs
from trainlane.client.runs.states import RunState

LOCAL_POLL_S = 1.0
ARGO_POLL_S = 2.0
_COLOURS = {"running": "cyan", "succeeded": "green", "failed": "red", "pending": "dim", "skipped": "dim"}
_MOST_STEPS = 5
_Reading = tuple[RunState, list[JobState]]


@click.command()
@run_argument
@json_option
def command(runs: Runs, run: str, as_json: bool) -> None:
    """Show each job's step, loss, speed, time left, devices and findings until RUN ends.

    Then print its results, and exit with its status. Ctrl-C leaves the run going. Outside a terminal, each
    change is one line on standard error.
    """
    show = _show_live if sys.stdout.isatty() and not as_json else _log_changes
    with show_run.leaving_it_running(run):
        state = show(_readings(runs, run))
    show_run.show_state(runs, state, as_json)
    raise click.exceptions.Exit(state.exit_status)


def _readings(runs: Runs, run: str) -> Iterator[_Reading]:
    """Yield the run's state and jobs until it has ended. Only the first reading fails at once."""
    state = runs.state(run)
    yield state, runs.jobs(state)
    while not state.ended:
        time.sleep(LOCAL_POLL_S if runs.volume else ARGO_POLL_S)
        state = with_reconnect(lambda: runs.state(run))
        yield state, runs.jobs(state)


def _show_live(readings: Iterator[_Reading]) -> RunState:
    console = Console()
    with Live(console=console, auto_refresh=False, transient=True) as live:
        for state, jobs in readings:
            live.update(_view(state, jobs, console.height), refresh=True)
    return state


def _view(state: RunState, jobs: list[JobState], height: int) -> RenderableType:
    """Lay out one reading. Everything is Text, since rich would read a job's brackets as markup."""
    steps = [Text(line, "dim") for line in show_run.steps_at_work(state)[:_MOST_STEPS]]
    notes = [*map(Text, waiting_lines(jobs)), *(Text(line, "yellow") for line in finding_lines(jobs))]
    shown = job_table(jobs, most_rows=max(3, height - len(steps) - 2 * len(notes) - 7))
    table = Table(box=None, pad_edge=False)
    for name in shown.header:
        table.add_column(name, no_wrap=name not in ("JOB", "DEVICES"), overflow="fold")
    for name, status, *others in shown.rows:
        table.add_row(
            Text(name), Text(status, _COLOURS.get(status.partition(",")[0], "")), *map(Text, others)
        )
    parts: list[list[RenderableType]] = [
        [Text(show_run.headline(state), "bold"), *steps],
        [table, *([Text(shown.left_out, "dim")] if shown.left_out else [])] if jobs else [],
        [*notes],
    ]
    return Group(*[line for part in parts if part for line in (*part, Text())][:-1])


def _log_changes(readings: Iterator[_Reading]) -> RunState:
    shown: set[str] = set()
    for state, jobs in readings:
        lines = [
            *show_run.steps_at_work(state),
            *map(_line, jobs),
            *waiting_lines(jobs),
            *finding_lines(jobs),
        ]
        for line in (line for line in lines if line not in shown):
            log(f"{datetime.now():%H:%M:%S}  {line}")
        shown = set(lines)
    return state


def _line(job: JobState) -> str:
    cells = job_cells(job)
    cells["STEP"] = cells["STEP"].rpartition(" ")[2]  # without its bar
    known = [
        f"{name.lower()} {cell}" for name, cell in cells.items() if cell and name not in ("JOB", "STATE")
    ]
    return f"{job_label(job)}: {', '.join([cells['STATE'], *known])}"
