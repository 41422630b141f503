"""Reading a job's loss and step time back from its steps.csv."""

import csv
import io
import math
from itertools import pairwise
from typing import NamedTuple

from trainlane.analysis.runs.formatting import LARGEST

Points = list[tuple[float, float]]


class StepTable(NamedTuple):
    """Pairs of step and value, for the records that have that value."""

    loss: Points
    step_time_s: Points
    numbered: bool
    """False if the steps are the records' positions: some logs print no step, or count anew in each epoch."""


def read_step_table(content: bytes | None) -> StepTable:
    """Parse a steps.csv. One that is absent or damaged gives no points."""
    try:
        rows = csv.DictReader(io.StringIO((content or b"").decode(), newline=""))
        records = [
            (_number(row["step"]), _number(row["loss"]), _number(row["step_time_s"]))
            for row in rows
            if row["loss"] or row["step_time_s"]
        ]
    except (KeyError, ValueError, csv.Error):
        records = []
    steps = [math.nan if step is None else step for step, _, _ in records]
    numbered = all(earlier <= later < LARGEST for earlier, later in pairwise([0.0, *steps]))
    if not numbered:
        steps = [float(number) for number in range(1, len(records) + 1)]
    loss, time = (
        [
            (step, value)
            for step, record in zip(steps, records, strict=True)
            if (value := record[column]) is not None
        ]
        for column in (1, 2)
    )
    return StepTable(loss, time, numbered)


def _number(cell: str | None) -> float | None:
    return float(cell) if cell else None
