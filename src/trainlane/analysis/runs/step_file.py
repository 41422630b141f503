"""Reading a job's steps.csv a few rows at a time, since it may have millions."""

import csv
import io
import math
import operator
from collections.abc import Collection, Iterator, Sequence
from itertools import compress, islice
from typing import IO, NamedTuple

DAMAGED = (IndexError, ValueError, csv.Error)
_ROWS_AT_ONCE = 512


class Batch(NamedTuple):
    steps: Sequence[float]
    """As printed, or NaN."""
    cells: dict[str, Sequence[str]]
    """Of the columns that have a value in these rows. A cell may be empty."""
    numbered: bool
    """Whether the steps so far are numbers that never fall."""


def read_batches(file: IO[bytes], only: Collection[str] = ()) -> Iterator[Batch]:
    """Yield the rows that have a value in any column, or in `only` those. It may raise one of DAMAGED."""
    file.seek(0)
    text = io.TextIOWrapper(file, "utf-8", newline="")
    try:
        lines = filter(None, csv.reader(text))
        header = next(lines, [])
        step = header.index("step")
        wanted = {name: at for at, name in enumerate(header) if at != step and (not only or name in only)}
        pick, last, numbered = operator.itemgetter(step, *wanted.values()), 0.0, True
        while wanted and (rows := list(map(pick, islice(lines, _ROWS_AT_ONCE)))):
            printed, *columns = zip(*rows, strict=True)
            cells: dict[str, Sequence[str]] = {
                name: column for name, column in zip(wanted, columns, strict=True) if any(column)
            }
            steps = [float(cell or math.nan) for cell in printed]
            if not any(map(all, cells.values())):
                kept = list(map(any, zip(*cells.values(), strict=True)))
                steps = list(compress(steps, kept))
                cells = {name: list(compress(column, kept)) for name, column in cells.items()}
            if steps:
                numbered = numbered and all(map(operator.le, [last, *steps], steps)) and steps[-1] < 2**53
                last = steps[-1]
                yield Batch(steps, cells, numbered)
    finally:
        if not file.closed:
            text.detach()
