"""Each chip at its best beside one reference chip, in each workload: a job of a pipeline."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import NamedTuple

from trainlane.analysis.runs.formatting import LARGEST, better
from trainlane.analysis.runs.noise import NoiseSource, nightly_noises, noise_source
from trainlane.analysis.runs.ranking import COST, fair_speed, having, ranked, rows_to_rank
from trainlane.analysis.runs.rows import Row, by_accelerator, by_job, common_speed
from trainlane.core.records.results import RankingRow, RunResult

_UNITS_OF_WORK = {"tokens_per_s_per_device": "token", "samples_per_s_per_device": "sample"}


class Ratio(NamedTuple):
    value: float
    bounds: tuple[float, float] | None
    """From the ends of both chips' intervals, so it holds 1 exactly when those overlap."""

    @property
    def is_too_close(self) -> bool:
        return self.bounds is not None and self.bounds[0] <= 1 <= self.bounds[1]

    def inverse(self, factor: float = 1) -> "Ratio":
        bounds = self.bounds and (factor / self.bounds[1], factor / self.bounds[0])
        return Ratio(factor / self.value, bounds)


@dataclass(frozen=True)
class Standing:
    """One chip in one workload."""

    rows: Sequence[Row]
    best: Row | None = None
    ranking: RankingRow | None = None
    """Both are None if it has no speed that can be compared."""
    noise: NoiseSource | None = None
    baseline: str | None = None
    """The chip whose loss its own was compared with, if that ran here."""

    @property
    def is_ranked(self) -> bool:
        return bool(self.ranking and self.ranking.rank)

    @property
    def price(self) -> float | None:
        """Of a device for an hour. A result from before prices were stored has it in its cost of tokens."""
        if self.best is None:
            return None
        job = self.best.representative[1]
        if job.price_per_hour is None and COST in job.metrics and "tokens_per_s_per_device" in job.metrics:
            return float(job.metrics[COST] * job.metrics["tokens_per_s_per_device"] * 3600 / 1e6)
        return job.price_per_hour


@dataclass(frozen=True)
class Workload:
    name: str
    metric: str | None
    """None if the chips' speeds are of different work."""
    chips: dict[str, Standing]

    @property
    def unit_of_work(self) -> str | None:
        return _UNITS_OF_WORK.get(self.metric or "")

    def speed(self, chip: str, reference: str) -> Ratio | None:
        """Return a chip's speed over the reference's, if both are ranked."""
        ours, theirs = (self.chips[it].ranking if it in self.chips else None for it in (chip, reference))
        if not (ours and theirs and ours.rank and theirs.rank):
            return None
        bounds = None
        if ours.low is not None and ours.high and theirs.low is not None and theirs.high:
            bounds = (
                max(ours.low / theirs.high, 1 / LARGEST),
                ours.high / theirs.low if theirs.low else LARGEST,
            )
        ratio = Ratio(ours.value / theirs.value, bounds)
        return ratio.inverse() if better(self.metric or "") == "lower" else ratio

    def cost(self, chip: str, reference: str) -> Ratio | None:
        """Return what a unit of work costs over the reference's, if both have a price in one currency."""
        if not (speed := self.speed(chip, reference)) or not self.unit_of_work:
            return None
        ours, theirs = self.chips[chip], self.chips[reference]
        is_one_currency = len({each.best.currency for each in (ours, theirs) if each.best}) == 1
        return (
            speed.inverse(ours.price / theirs.price)
            if is_one_currency and ours.price and theirs.price
            else None
        )


def workloads_of(result: RunResult) -> list[Workload]:
    """Return the jobs that measured a speed on the chips that are compared. An explained run has none."""
    noises = nightly_noises(result)
    rows = rows_to_rank(result)
    timed = [_workload(name, group, noises) for name, group in by_job(rows).items() if common_speed(group)]
    compared = {chip for each in timed if len(each.chips) > 1 for chip in each.chips}
    return [each for each in timed if compared & each.chips.keys()]


def reference_of(workloads: Sequence[Workload]) -> str:
    """Return the chip that is ranked in the most workloads: of those, parity's baseline or else the first."""
    standings = [each for workload in workloads for each in workload.chips.items()]
    ranks = Counter(chip for chip, each in standings if each.is_ranked)
    baselines = Counter(each.baseline for chip, each in standings if each.baseline != chip)
    return max((chip for chip, _ in standings), key=lambda chip: (ranks[chip], baselines[chip]))


def mean_ratio(ratios: Sequence[Ratio]) -> Ratio:
    """Return the geometric mean, which does not depend on which chip is the reference."""
    known = [each.bounds for each in ratios if each.bounds]
    bounds = None
    if len(known) == len(ratios):
        bounds = geometric_mean(low for low, _ in known), geometric_mean(high for _, high in known)
    return Ratio(geometric_mean(each.value for each in ratios), bounds)


def _workload(name: str, rows: Sequence[Row], noises: Mapping[str, float]) -> Workload:
    metric = fair_speed(rows)
    by_point = {point: row for row in rows for point in row.points}
    chips = {chip: Standing(group) for chip, group in by_accelerator(rows).items()}
    for each in ranked(having(rows, metric), metric, noises) if metric else ():
        best = by_point[each.point]
        noise = noise_source(best, metric or "", noises)
        chips[each.accelerator] = Standing(
            chips[each.accelerator].rows, best, each, noise, _baseline(best, by_point)
        )
    return Workload(name, metric, chips)


def _baseline(row: Row, by_point: Mapping[str, Row]) -> str | None:
    """Where runs are joined, a point has its run's name before it, and a baseline of the same run has not."""
    point, job = row.representative
    name = (job.parity and job.parity.baseline) or ""
    found = by_point.get(name) or by_point.get(f"{point.rpartition('/')[0]}/{name}")
    return found.accelerator if found else None
