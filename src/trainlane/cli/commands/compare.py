from collections import Counter

import click

from trainlane.analysis.compare import Comparison, Losses, MetricChange, Pair, compare
from trainlane.analysis.runs.formatting import format_value, heading, one_line, speed_metric
from trainlane.analysis.runs.parity import describe_parity, lacks_steps
from trainlane.analysis.runs.verdict import training_flaw
from trainlane.cli.complete_run import complete_run
from trainlane.cli.locations import location_option, locations
from trainlane.cli.options import cluster_option
from trainlane.cli.output import json_option, log, print_json, print_table
from trainlane.configs.errors import WorkError
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.schema.pipeline import ParityRule
from trainlane.core.records.results import RunResult

PAIRS_IN_FULL = 4
NAMES_SHOWN = 5


@click.command()
@click.argument("a", shell_complete=complete_run)
@click.argument("b", shell_complete=complete_run)
@location_option
@cluster_option
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=ParityRule().tolerance,
    show_default=True,
    help="The mean relative error up to which two loss curves match.",
)
@click.option("--check", is_flag=True, help="Exit with status 1 if B failed, differs in loss, or is worse.")
@json_option
def command(
    a: str,
    b: str,
    location: str | None,
    cluster: Cluster | None,
    tolerance: float,
    check: bool,
    as_json: bool,
) -> None:
    """Give the change from run A to run B, against the noise. Each is a name, a run's folder, or `latest`."""
    places = locations(location, cluster)
    first, second = places.open(a), places.open(b)
    comparison = compare(first.result, second.result, Losses(first.steps, second.steps, tolerance))
    if as_json:
        print_json(comparison.model_dump())
    else:
        _show(comparison)
    for warning in comparison.warnings:
        log(f"warning: {one_line(warning, 500)}")
    if not comparison.pairs:
        failed = "".join(
            f"; {it.result.run} failed" for it in (first, second) if it.result.status == "failed"
        )
        raise WorkError(f"{comparison.a} and {comparison.b} have no job with metrics in common{failed}")
    if check and (reasons := _reasons_to_fail(comparison, first.result, second.result)):
        more = f"; and {len(reasons) - NAMES_SHOWN} more" if len(reasons) > NAMES_SHOWN else ""
        raise WorkError("; ".join(reasons[:NAMES_SHOWN]) + more)


def _reasons_to_fail(comparison: Comparison, a: RunResult, b: RunResult) -> list[str]:
    if short := next((each.run for each in (a, b) if each.explain_steps), None):
        return [f"{short} ran with --explain, so it can pass no check; compare ordinary runs"]
    reasons = []
    for pair in comparison.pairs:
        if pair.parity and pair.parity.verdict == "differs":
            reasons.append(f"{pair.name}: the loss differs")
        elif pair.parity and lacks_steps(pair.parity):
            reasons.append(f"{pair.name}: {pair.parity.reason}")
        if worse := [name for name, change in pair.metrics.items() if change.verdict == "worse"]:
            reasons.append(f"{pair.name}: worse in {', '.join(worse)}")
    jobs = ((point.id, name, job) for point in b.points for name, job in point.jobs.items())
    reasons += [
        f"{point}/{name} has the finding {flaw}" for point, name, job in jobs if (flaw := training_flaw(job))
    ]
    if b.status == "failed":  # a point that crashed has nothing to compare, and must not pass for that
        absent = [f"{name}: no result in {b.run}, which failed" for name in comparison.only_in_a]
        return reasons + (absent or [f"{b.run} failed"])
    return reasons + comparison.missing


def _show(comparison: Comparison) -> None:
    brief = len(comparison.pairs) > PAIRS_IN_FULL
    shown = [(pair, metric) for pair in comparison.pairs for metric in _metrics(pair, brief=brief)]
    click.echo(f"A: {comparison.a}\nB: {comparison.b}")
    for pair in comparison.pairs:
        if pair.differences:
            click.echo(f"{pair.name}: {', '.join(pair.differences)}")
    if shown:
        rows = ([pair.name, heading(metric), *_cells(metric, pair.metrics[metric])] for pair, metric in shown)
        print_table(["Point", "Metric", "A", "B", "Change", "Noise", "Verdict"], rows)
    for line in _environment_and_parity(comparison, brief=brief):
        click.echo(line)
    if brief:
        verdicts = Counter(pair.metrics[metric].verdict.replace("-", " ") for pair, metric in shown)
        click.echo(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    for side, names in (("A", comparison.only_in_a), ("B", comparison.only_in_b)):
        if names:
            more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
            click.echo(f"Only {side} has metrics for: {', '.join(names[:NAMES_SHOWN])}{more}")


def _environment_and_parity(comparison: Comparison, *, brief: bool) -> list[str]:
    """Return what changed in the environment, and each pair's parity; of a sweep, only where it differs."""
    changed = dict.fromkeys(", ".join(pair.environment) for pair in comparison.pairs if pair.environment)
    lines = [f"The environment changed: {each}" for each in changed]
    judged = [(pair.name, pair.parity) for pair in comparison.pairs if pair.parity]
    lines += [
        f"{name}: {describe_parity(each)}" for name, each in judged if not brief or each.verdict == "differs"
    ]
    if brief and judged:
        verdicts = Counter(each.verdict for _, each in judged)
        lines.append("Loss curves: " + ", ".join(f"{count} {name}" for name, count in verdicts.most_common()))
    return lines


def _metrics(pair: Pair, *, brief: bool) -> list[str]:
    """A sweep gets one line a point."""
    speed = speed_metric(pair.metrics)
    if brief and speed:
        return [speed]
    # On one device, a speed per device only repeats the total.
    totals = {f"{name}_per_device": change for name, change in pair.metrics.items()}
    return [name for name, change in pair.metrics.items() if totals.get(name) != change]


def _cells(metric: str, change: MetricChange) -> list[str]:
    return [
        format_value(change.a, metric),
        format_value(change.b, metric),
        "-" if change.change is None else f"{change.change:+.1%}",
        "-" if change.noise is None else f"±{change.noise:.1%} ({change.noise_from})",
        change.verdict.replace("-", " "),
    ]
