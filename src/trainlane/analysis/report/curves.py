"""Losses and step time by step, thinned so that results.json can carry them."""

import math
from collections.abc import Callable, Collection, Mapping
from itertools import chain, islice, zip_longest
from statistics import fmean

from trainlane.analysis.runs.formatting import LARGEST
from trainlane.analysis.runs.rows import Row, by_accelerator, by_job, fastest_first, rows_of
from trainlane.analysis.runs.step_table import Points, StepTable
from trainlane.configs.schema.metrics import EVALUATION_LOSSES
from trainlane.core.records.results import Curve, RunResult

MAX_CURVES = 12
MAX_SAMPLES = 120

Samples = list[tuple[float, float]]


def read_curves(
    result: RunResult,
    steps: Callable[[str, str, Collection[str]], StepTable],
    parity_errors: Mapping[tuple[str, str], Samples],
) -> list[Curve]:
    """Return the curves to draw. `steps` and `parity_errors` are by point and job."""
    curves = []
    for job, rows in by_job(rows_of(result)).items():
        for row in rows_to_draw([row for row in rows if row.values]):
            point, _ = row.representative
            drawn = _drawn(steps(point, job, ("loss", "step_time_s", *EVALUATION_LOSSES)))
            if any(drawn.values()):
                curves.append(
                    Curve(point=point, job=job, parity_error=parity_errors.get((point, job), []), **drawn)
                )
    return curves


def _drawn(table: StepTable) -> dict[str, Samples]:
    return {name: thinned(getattr(table, name)) for name in ("loss", "eval_loss", "step_time_s")}


def rows_to_draw(rows: list[Row]) -> list[Row]:
    """Choose at most `MAX_CURVES` rows, in the order given.

    Up to a third are rows whose loss went wrong. The rest are each accelerator's fastest, in turn.
    """
    queues = by_accelerator(fastest_first(rows))
    wrong = [row for row in rows if row.unranked][: MAX_CURVES // 3]
    fastest = (row for row in chain(*zip_longest(*queues.values())) if row)
    chosen = list(dict.fromkeys([*wrong, *fastest]))[:MAX_CURVES]
    return [row for row in rows if row in chosen]


def thinned(points: Points) -> Samples:
    """Reduce a curve to at most `MAX_SAMPLES` points, each the mean of a stretch of steps."""
    size = math.ceil(sum(abs(value) < LARGEST for value in points.values) / MAX_SAMPLES)
    pairs = (pair for pair in points if abs(pair[1]) < LARGEST)
    stretches = iter(lambda: list(islice(pairs, size)), [])
    return [(each[-1][0], float(f"{fmean([value for _, value in each]):.5g}")) for each in stretches]
