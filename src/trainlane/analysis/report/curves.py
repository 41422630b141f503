"""Loss and step time by step, thinned so that results.json can carry them."""

import math
from collections.abc import Callable, Mapping
from itertools import chain, zip_longest
from statistics import fmean

from trainlane.analysis.runs.formatting import LARGEST
from trainlane.analysis.runs.rows import Row, by_job, fastest_first, rows_of
from trainlane.analysis.runs.step_table import Points, StepTable
from trainlane.core.records.results import Curve, RunResult

MAX_CURVES = 12
MAX_SAMPLES = 120


def read_curves(
    result: RunResult, steps: Callable[[str, str], StepTable], parity_errors: Mapping[tuple[str, str], Points]
) -> list[Curve]:
    """Return the curves to draw. `steps` and `parity_errors` are by point and job."""
    curves = []
    for job, rows in by_job(rows_of(result)).items():
        for row in rows_to_draw([row for row in rows if row.values]):
            point, _ = row.representative
            table = steps(point, job)
            loss, time, errors = (
                thinned(table.loss),
                thinned(table.step_time_s),
                parity_errors.get((point, job), []),
            )
            curves.append(Curve(point=point, job=job, loss=loss, step_time_s=time, parity_error=errors))
    return [curve for curve in curves if curve.loss or curve.step_time_s]


def rows_to_draw(rows: list[Row]) -> list[Row]:
    """Choose at most `MAX_CURVES` rows, in the order given.

    Up to a third are rows whose loss went wrong. The rest are each accelerator's fastest, in turn.
    """
    queues: dict[str, list[Row]] = {}
    for row in fastest_first(rows):
        queues.setdefault(row.accelerator, []).append(row)
    wrong = [row for row in rows if row.unranked][: MAX_CURVES // 3]
    fastest = (row for row in chain(*zip_longest(*queues.values())) if row)
    chosen = list(dict.fromkeys([*wrong, *fastest]))[:MAX_CURVES]
    return [row for row in rows if row in chosen]


def thinned(points: Points) -> Points:
    """Reduce a curve to at most `MAX_SAMPLES` points, each the mean of a stretch of steps."""
    pairs = [(step, value) for step, value in points if abs(value) < LARGEST]
    size = math.ceil(len(pairs) / MAX_SAMPLES) or 1
    stretches = (pairs[start : start + size] for start in range(0, len(pairs), size))
    return [(each[-1][0], float(f"{fmean(value for _, value in each):.5g}")) for each in stretches]
