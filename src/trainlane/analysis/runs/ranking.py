"""Ranking a job's accelerators by speed, cost and energy, each at its best point."""

import math
from collections.abc import Mapping, Sequence

from trainlane.analysis.runs.formatting import LARGEST, better
from trainlane.analysis.runs.noise import half_width, nightly_noises
from trainlane.analysis.runs.rows import (
    Row,
    best_first,
    by_accelerator,
    by_job,
    common_speed,
    count_tokens_alike,
    rows_of,
)
from trainlane.configs.schema.metrics import METRICS, rests_on_tokens
from trainlane.core.records.results import Ranking, RankingRow, RunResult

COST, ENERGY = "cost_per_million_tokens", "tokens_per_joule"
_PER_DEVICE = [name for name, spec in METRICS.items() if spec.per_device]


def rankings_of(result: RunResult) -> list[Ranking]:
    """Return each job's rankings: by speed, by cost in each currency, and by energy. Each needs two chips."""
    noises = nightly_noises(result)
    found = []
    for job, rows in by_job(rows_to_rank(result)).items():
        if len({row.accelerator for row in rows if row.comparable}) < 2:
            continue
        speed, priced = fair_speed(rows) or "", having(rows, COST)
        groups = [
            *([(speed, None, rows)] if len(by_accelerator(having(rows, speed))) > 1 else []),
            *(
                (COST, currency, [row for row in priced if row.currency == currency])
                for currency in dict.fromkeys(row.currency for row in priced)
            ),
            (ENERGY, None, rows),
        ]
        found += [
            Ranking(job=job, metric=metric, currency=currency, rows=lines)
            for metric, currency, group in groups
            if (lines := ranked(having(group, metric), metric, noises))
        ]
    return found


def rows_to_rank(result: RunResult) -> list[Row]:
    """Leave out an explained run's, also where it is joined with others."""
    return [row for row in rows_of(result) if not (result.explain_steps or row.results[0].explanation)]


def per_device_metric(rows: Sequence[Row]) -> str | None:
    """Return the per-device speed metric that most rows have."""
    counts = {name: len(having(rows, name)) for name in _PER_DEVICE}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def having(rows: Sequence[Row], metric: str) -> list[Row]:
    """Return the rows that can be ranked by a metric."""
    if rests_on_tokens(metric) and not count_tokens_alike(rows):
        return []
    return [row for row in rows if row.comparable.get(metric, 0) > 1 / LARGEST]


def fair_speed(rows: Sequence[Row]) -> str | None:
    """Return the speed to rank by. One that is not per device counts only if scale and params are equal."""
    losses_match = all(row.parity in (None, "matches") for row in rows if row.measured)
    works = {(row.total_devices, *sorted(_work_of(row, losses_match).items())) for row in rows}
    speed = common_speed(rows)
    is_fair = len(works) == 1 or (speed != "step_time_s" and len({row.total_devices for row in rows}) == 1)
    return per_device_metric(rows) or (speed if is_fair else None)


def _work_of(row: Row, losses_match: bool) -> dict[str, str]:
    """Tuned values count, unless the trials' batches or the chips' losses show that they keep the work."""
    tuning = row.representative[1].tuning
    is_kept = losses_match if tuning is None or tuning.same_work is None else tuning.same_work
    return row.params if is_kept else row.ran_at


def ranked(rows: Sequence[Row], metric: str, noises: Mapping[str, float]) -> list[RankingRow]:
    """A chip shares the rank above it if its interval overlaps that of the first chip of that rank."""
    lines: list[RankingRow] = []
    leader = None
    for place, (best, *_) in enumerate(by_accelerator(best_first(rows, metric)).values(), 1):
        value, width = best.comparable[metric], half_width(best, metric, noises)
        row = RankingRow(
            accelerator=best.accelerator,
            rank=None if best.unranked else place,
            value=value,
            low=None if width is None else max(0, value * (1 - width)),
            high=None if width is None else value * (1 + width),
            parity=best.parity,
            point=best.points[0],
            unranked=best.unranked,
        )
        if leader and row.rank and _overlap(leader, row, metric):
            row = row.model_copy(update={"rank": leader.rank})
        else:
            leader = row
        lines.append(row)
    return lines


def _overlap(first: RankingRow, second: RankingRow, metric: str) -> bool:
    larger, smaller = (second, first) if better(metric) == "lower" else (first, second)
    if larger.low is None or smaller.high is None:
        return math.isclose(first.value, second.value)
    return larger.low <= smaller.high
