"""What a report that compares chips opens with: a line for each chip, and what those lines rest on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from trainlane.analysis.report.rankings import NOT_VERIFIED, TOO_CLOSE
from trainlane.analysis.report.tables import Cell, Table
from trainlane.analysis.runs.formatting import counted, format_money, format_value
from trainlane.analysis.runs.ranking import COST
from trainlane.analysis.runs.rows import format_params, scale, telling_params
from trainlane.analysis.runs.standings import (
    Ratio,
    Standing,
    Workload,
    mean_ratio,
    reference_of,
    workloads_of,
)
from trainlane.analysis.runs.tuned import describe_basis, describe_gain
from trainlane.configs.schema.metrics import METRICS
from trainlane.core.records.results import RunResult

_SAME_LOSS = "same loss"
_MOST_NAMED = 3
_NOISES = {
    "repeats": "repeats",
    "history": "earlier runs",
    "steps": "the steps of a single run, which miss what varies between runs",
}


@dataclass(frozen=True)
class Answer:
    lines: list[str] = field(default_factory=list)
    """Each starts with a chip's name and a colon. Empty if no chips are compared."""
    assumptions: list[str] = field(default_factory=list)
    table: Table | None = None
    """Workloads by chips, if there are several workloads."""


def answer_of(result: RunResult) -> Answer:
    """A Workflow's summary may lack the best points, so it brings the lines of the whole result."""
    if result.answer is not None:
        return Answer(result.answer, result.assumptions or [])
    if not (workloads := workloads_of(result)):
        return Answer()
    reference = reference_of(workloads)
    chips = list(dict.fromkeys([reference, *(chip for each in workloads for chip in each.chips)]))
    # A chip that has no speed anywhere must not take the mean from the others.
    compared = [chip for chip in chips if any(each.speed(chip, reference) for each in workloads)]
    common = [each for each in workloads if all(each.speed(it, reference) for it in (reference, *compared))]
    if len(workloads) == 1:
        lines = [f"{chip}: {_in_one(workloads[0], chip, reference)}" for chip in chips]
    else:
        lines = [f"{chip}: {_in_several(workloads, common, chip, reference)}" for chip in chips]
    ran = {point.accelerator for point in result.points if point.status != "skipped"}
    absent = dict.fromkeys(point.accelerator for point in result.points if point.accelerator not in ran)
    return Answer(
        [*lines, *(f"{chip}: did not run here" for chip in absent if chip not in chips)],
        [*_settings(workloads), *_unlike_inputs(workloads), *_prices(workloads), *_method(workloads)],
        _table(workloads, common, chips) if len(workloads) > 1 else None,
    )


def _in_one(workload: Workload, chip: str, reference: str) -> str:
    standing = workload.chips[chip]
    if not (standing.best and standing.is_ranked and workload.metric):
        return _why_not(standing)
    if chip != reference:
        return ", ".join(_compared([workload], chip, reference))
    values = standing.best.comparable
    parts = ["the reference", f"{format_value(values[workload.metric], workload.metric)} {_unit(workload)}"]
    if workload.unit_of_work == "token" and values.get(COST):
        parts.append(f"{format_money(values[COST], standing.best.currency)} a million tokens")
    return ", ".join([*parts, *_remarks([standing], reference, is_reference=True)])


def _in_several(workloads: Sequence[Workload], common: Sequence[Workload], chip: str, reference: str) -> str:
    """The mean hides no workload in which the chip has no rank."""
    if chip == reference:
        parts = ["the reference", *_remarks([it.chips[chip] for it in common], reference, is_reference=True)]
    elif not any(each.speed(chip, reference) for each in workloads):
        parts = ["no mean"]
    elif common:
        parts = _compared(common, chip, reference)
        count = f"{len(common)} of " * (len(common) < len(workloads)) + counted(len(workloads), "workload")
        parts[0] += f" over {count}"
        if len(common) < len(workloads):
            parts = [f"{part} there" if part.startswith(_SAME_LOSS) else part for part in parts]
    else:
        parts = ["no mean, since no workload has a rank on every chip"]
    gaps = [
        f"in {each.name}, {_why_not(each.chips.get(chip))}"
        for each in workloads
        if not (chip in each.chips and each.chips[chip].is_ranked)
    ]
    more = [f"and no rank in {len(gaps) - _MOST_NAMED} more"] * (len(gaps) > _MOST_NAMED)
    return "; ".join([", ".join(parts), *gaps[:_MOST_NAMED], *more])


def _compared(workloads: Sequence[Workload], chip: str, reference: str) -> list[str]:
    """Return the phrases for a chip that is ranked in all these workloads, as the reference is."""
    speed = mean_ratio([ratio for each in workloads if (ratio := each.speed(chip, reference))])
    sizes = (
        {row.total_devices for it in (chip, reference) if (row := each.chips[it].best)} for each in workloads
    )
    per_device = " per device" * any(len(each) > 1 for each in sizes)
    parts = [f"{_percent(speed.value)}% {_interval(speed)} of {reference}'s speed{per_device}"]
    parts += [TOO_CLOSE] * speed.is_too_close
    costs = [ratio for each in workloads if (ratio := each.cost(chip, reference))]
    if len(costs) == len(workloads):
        unit, *others = {each.unit_of_work for each in workloads}
        parts.append(_cost(mean_ratio(costs), "for the same work" if others else f"a {unit}"))
    return [*parts, *_remarks([each.chips[chip] for each in workloads], reference, is_reference=False)]


def _cost(ratio: Ratio, unit: str) -> str:
    change = ratio.value - 1
    if ratio.is_too_close or abs(change) < 0.005:
        return f"no clear difference in cost {unit}"
    return f"{_percent(abs(change))}% {'dearer' if change > 0 else 'cheaper'} {unit}"


def _remarks(standings: Sequence[Standing], reference: str, *, is_reference: bool) -> list[str]:
    """Return what is known of the loss, and what else must be said of the points that stand for a chip."""
    rows = [each.best for each in standings if each.best]
    verdicts = {row.parity for row in rows}
    if is_reference:
        remarks = [NOT_VERIFIED] * bool(verdicts - {None, "matches"})
    elif verdicts != {"matches"}:
        remarks = [NOT_VERIFIED]
    else:
        remarks = [_SAME_LOSS + " as its own baseline" * any(it.baseline != reference for it in standings)]
    jobs = [job for row in rows for job in row.results]
    if causes := dict.fromkeys(job.cause or "an error" for job in jobs if job.status == "failed"):
        remarks.append(f"but a job failed ({', '.join(causes)})")
    if kinds := dict.fromkeys(finding.kind for job in jobs for finding in job.findings):
        remarks.append(f"with findings ({', '.join(kinds)})")
    return remarks


def _why_not(standing: Standing | None) -> str:
    if standing is None:
        return "did not run"
    if why := standing.ranking.unranked if standing.ranking else standing.rows[0].disqualified:
        return f"not ranked: {why}"
    if any(row.measured for row in standing.rows):
        return "no speed that can be compared"
    jobs = [job for row in standing.rows for job in row.results if job.status == "failed"]
    causes = ", ".join(dict.fromkeys(job.cause for job in jobs if job.cause))
    return f"failed{f' ({causes})' if causes else ''}" if jobs else "did not run"


def _table(workloads: Sequence[Workload], common: Sequence[Workload], chips: Sequence[str]) -> Table:
    reference = chips[0]

    def speed_cell(ratio: Ratio, chip: str, remarks: Sequence[str]) -> Cell:
        note = "" if chip == reference else " ".join([_interval(ratio), *remarks])
        return Cell(f"{_percent(ratio.value)}%", True, note, tone="warned" if remarks and note else "")

    def cell(workload: Workload, chip: str) -> Cell:
        standing = workload.chips.get(chip)
        if standing and (ratio := workload.speed(chip, reference)):
            is_verified = standing.best and standing.best.parity == "matches"
            return speed_cell(ratio, chip, [] if is_verified else [NOT_VERIFIED])
        if standing and standing.is_ranked:
            return Cell(f"{reference} has no rank", True, tone="unknown")
        return Cell(_why_not(standing), True, tone="failed" if standing else "unknown")

    def mean_cell(chip: str) -> Cell:
        ratios = [ratio for each in common if (ratio := each.speed(chip, reference))]
        return speed_cell(mean_ratio(ratios), chip, []) if ratios else Cell("-", True)

    rows = [[Cell(each.name), *(cell(each, chip) for chip in chips)] for each in workloads]
    if common:
        title = Cell("Geometric mean", note=f"({len(common)} of {len(workloads)})")
        rows.append([title, *map(mean_cell, chips)])
    return Table([f"Speed per device, of {reference}'s", *chips], rows)


def _settings(workloads: Sequence[Workload]) -> Iterator[str]:
    for workload in workloads:
        varying = telling_params([row for each in workload.chips.values() for row in each.rows])
        for chip, standing in workload.chips.items():
            if row := standing.best:
                values = format_params(row.ran_at, varying)
                where = f" in {workload.name}" * (len(workloads) > 1)
                yield f"{chip} ran{where} at {scale(row)}{f' {values}' * bool(values)}: {_effort(standing)}."


def _effort(standing: Standing) -> str:
    """Say how hard each chip was tried, so that the comparison is seen to be fair."""
    tuning = standing.best and standing.best.representative[1].tuning
    parts = [f"the best of its {len(standing.rows)} points"] * (len(standing.rows) > 1)
    if tuning:
        caveat = None if tuning.same_work else describe_basis(tuning)
        parts.append(describe_gain(tuning) + (f"; {caveat}" if caveat else ""))
    return ", and ".join(parts) or "not tuned"


def _unlike_inputs(workloads: Sequence[Workload]) -> Iterator[str]:
    """Runs that are joined pinned their code, model and data separately."""
    for workload in workloads:
        used = [each.best.representative[1].inputs for each in workload.chips.values() if each.best]
        names = dict.fromkeys(name for inputs in used for name in inputs)
        revisions = {name: {it[name].revision for it in used if name in it} - {None} for name in names}
        if unlike := [name for name in names if len(revisions[name]) > 1]:
            where = f" in {workload.name}" * (len(workloads) > 1)
            yield f"The chips did not get the same {', '.join(unlike)}{where}."


def _prices(workloads: Sequence[Workload]) -> Iterator[str]:
    standings = [(chip, each) for it in workloads for chip, each in it.chips.items()]
    prices = dict.fromkeys(
        f"{chip} {'none' if each.price is None else format_money(each.price, each.best.currency)}"
        for chip, each in standings
        if each.best
    )
    if any(each.price is not None for _, each in standings):
        yield f"Prices assumed for one device and hour: {', '.join(prices)}."
    else:
        yield "No chip has a price_per_hour, so costs are not compared."


def _method(workloads: Sequence[Workload]) -> Iterator[str]:
    standings = [each for it in workloads for each in it.chips.values() if each.is_ranked]
    if sources := dict.fromkeys(_NOISES[each.noise] for each in standings if each.noise):
        yield f"The ranges join each chip's 95% interval, from {' or from '.join(sources)}."
    parities = (each.best.representative[1].parity for each in standings if each.best)
    if tolerances := [each.tolerance for each in parities if each and each.verdict == "matches"]:
        yield f"The same loss means a mean error within {max(tolerances) * 100:g}%."


def _unit(workload: Workload) -> str:
    return (
        "s a step"
        if workload.metric == "step_time_s"
        else METRICS[workload.metric or ""].unit or "in throughput"
    )


def _interval(ratio: Ratio) -> str:
    return (
        f"({_percent(ratio.bounds[0])} to {_percent(ratio.bounds[1])})" if ratio.bounds else "(noise unknown)"
    )


def _percent(share: float) -> str:
    return f"{round(share * 100, 2):g}" if share < 0.0095 else f"{share * 100:,.0f}" if share < 1e6 else "∞"
