"""Results go to standard output; progress and notices go to standard error."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from trainlane.configs.text import printable
from trainlane.core.atomic import to_json
from trainlane.core.terminal import unguarded

if TYPE_CHECKING:
    from trainlane.configs.plan import Plan

EXIT_INTERRUPTED = 130

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def log(message: str) -> None:
    with outliving_the_reader(sys.stderr):
        click.echo(printable(message), err=True)  # a live view takes standard error from its guard


@contextmanager
def outliving_the_reader(stream: TextIO) -> Iterator[None]:
    """Discard output to a stream once its reader has gone, as `head` does, so that the work goes on."""
    try:
        yield
    except BrokenPipeError:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def log_warnings(plan: "Plan") -> None:
    for warning in plan.warnings:
        log(f"warning: {warning}")


def log_placeholders(plan: "Plan") -> None:
    for key, what in plan.placeholders.items():
        log(f"before it can run: --set {key}=…  ({what})")


def print_styled(text: str, **style: Any) -> None:
    """Print in a style of `click.secho`, whose colours would not get past the guard on our output."""
    click.secho(printable(text), unguarded(sys.stdout), **style)


def print_json(document: Any) -> None:
    click.echo(to_json(document))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns, never cut or wrapped, so that they survive a pipe and a narrow terminal."""
    from rich.cells import cell_len

    lines = [list(header), *map(list, rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print_styled("  ".join(cells).rstrip(), bold=number == 0)
