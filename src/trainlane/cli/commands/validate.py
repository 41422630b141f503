from pathlib import Path

import click

from trainlane.analysis.runs.formatting import counted, format_money
from trainlane.cli.options import cluster_option, file_argument, set_option
from trainlane.cli.output import json_option, log_placeholders, log_warnings, print_json, print_table
from trainlane.configs.plan import JobSpec, Plan, Point
from trainlane.configs.resolve.cost_limit import CostLimit, cost_limit
from trainlane.configs.resolve.tuning import most_trials
from trainlane.configs.schema.cluster import Cluster
from trainlane.pipelines.recipe_index import load_pipeline

_MOST_LISTED = 50


@click.command()
@file_argument
@cluster_option
@set_option
@json_option
def command(file: str, cluster: Cluster | None, overrides: dict[str, str], as_json: bool) -> None:
    """Check a pipeline file or a recipe, offline, and list its points.

    FILE may also be a Python file that defines Hera workflows. It is run, as `submit` runs it.
    """
    if file.endswith(".py"):
        _validate_python(Path(file), overrides, as_json)
        return
    loaded = load_pipeline(file, cluster, overrides)
    plan, limit = loaded.plan, cost_limit(loaded.plan)
    trials = sum(most_trials(job) for point in plan.runnable for job in point.jobs.values())
    log_warnings(plan)
    log_placeholders(plan)
    if as_json:
        currency = limit.currency or loaded.bundle.cluster.currency
        print_json(_document(plan) | {"most_trials": trials, "most_cost": limit.most, "currency": currency})
        return
    print_table(["point", "accelerator", "values", "jobs"], map(_row, plan.points[:_MOST_LISTED]))
    if len(plan.points) > _MOST_LISTED:
        click.echo(f"and {len(plan.points) - _MOST_LISTED} more; --json lists all")
    points, devices = counted(len(plan.runnable), "point"), counted(plan.most_devices(), "device")
    click.echo(f"{plan.pipeline.name} is valid: {points}, at most {devices} at a time")
    if trials:
        click.echo(f"It runs at most {counted(trials, 'trial')} to tune its jobs")
    _show_cost(limit)


def _show_cost(limit: CostLimit) -> None:
    if limit.most is not None:
        amount = format_money(limit.most, limit.currency)
        click.echo(f"It can cost at most {amount}, apart from restarts after a preemption or a bad node")
    elif limit.reason:
        click.echo(f"Its cost has no known limit: {limit.reason}")


def _validate_python(path: Path, overrides: dict[str, str], as_json: bool) -> None:
    from trainlane.client.argo.python_file import workflows_in

    metadata = [workflow["metadata"] for workflow in workflows_in(path, overrides)]
    names = [each.get("name") or each.get("generateName", "") for each in metadata]
    if as_json:
        print_json({"workflows": names})
    else:
        click.echo(f"{path} is valid: it defines the workflow{'s' * (len(names) > 1)} {', '.join(names)}")


def _row(point: Point) -> list[str]:
    values = " ".join(f"{axis}={value}" for axis, value in point.varied.items() if axis != "accelerator")
    jobs = f"skipped: {point.skipped}" if point.skipped else ", ".join(map(_shape, point.jobs.values()))
    return [point.id, point.accelerator, values or "-", jobs or "none; it only stages"]


def _shape(job: JobSpec) -> str:
    return f"{job.name} ({job.kind}, {job.nodes} x {job.devices})"


def _document(plan: Plan) -> dict[str, object]:
    shape = {"jobs": {"__all__": {"kind", "nodes", "devices", "image", "needs"}}}
    described = dict.fromkeys(("id", "accelerator", "params", "repeat", "skipped"), True) | shape
    return {
        "name": plan.pipeline.name,
        "points": [point.model_dump(include=described) for point in plan.points],
        "most_devices": plan.most_devices(),
        "warnings": plan.warnings,
        "placeholders": plan.placeholders,
    }
