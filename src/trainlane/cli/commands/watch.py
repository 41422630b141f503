import sys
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
from trainlane.client.runs.job_states import JobState
from trainlane.client.runs.protocol import Runs
from trainlane.client.runs.states import RunState
from trainlane.configs.text import printable
from trainlane.core.terminal import unguarded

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
        state = show((state, runs.jobs(state)) for state in runs.watch(run))
    show_run.show_state(runs, state, as_json)


def _show_live(readings: Iterator[_Reading]) -> RunState:
    console = Console(file=unguarded(sys.stdout))
    with Live(console=console, auto_refresh=False, transient=True) as live:
        for state, jobs in readings:
            live.update(_view(state, jobs, console.height), refresh=True)
    return state


def _view(state: RunState, jobs: list[JobState], height: int) -> RenderableType:
    """Lay out one reading. Everything is Text, since rich would read a job's brackets as markup."""
    steps = [_text(line, "dim") for line in show_run.steps_at_work(state)[:_MOST_STEPS]]
    notes = [*map(_text, waiting_lines(jobs)), *(_text(line, "yellow") for line in finding_lines(jobs))]
    shown = job_table(jobs, most_rows=max(3, height - len(steps) - 2 * len(notes) - 7))
    table = Table(box=None, pad_edge=False)
    for name in shown.header:
        table.add_column(name, no_wrap=name not in ("JOB", "DEVICES"), overflow="fold")
    for name, status, *others in shown.rows:
        table.add_row(
            _text(name), _text(status, _COLOURS.get(status.partition(",")[0], "")), *map(_text, others)
        )
    parts: list[list[RenderableType]] = [
        [_text(show_run.headline(state), "bold"), *steps],
        [table, *([_text(shown.left_out, "dim")] if shown.left_out else [])] if jobs else [],
        [*notes],
    ]
    return Group(*[line for part in parts if part for line in (*part, Text())][:-1])


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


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
