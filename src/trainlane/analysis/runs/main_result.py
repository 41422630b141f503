"""A run's result in a few words, for a list of runs."""

from trainlane.analysis.runs.formatting import counted, format_value, one_line, shown_metrics
from trainlane.analysis.runs.rows import best_first, by_job, common_speed, rows_of
from trainlane.configs.schema.metrics import METRICS
from trainlane.core.records.results import NOT_STARTED, RunResult


def main_cause(result: RunResult) -> str | None:
    """Return the cause of a failed run's first failed job; `not-started` if it failed before any."""
    jobs = (job for point in result.points for job in point.jobs.values() if job.status == "failed")
    return next((job.cause or "error" for job in jobs), NOT_STARTED) if result.status == "failed" else None


def main_result(result: RunResult) -> str:
    """Return why the run failed, or else the speed and loss of its last job that has any."""
    failed = result.count("failed")
    ran = failed + result.count("succeeded")
    if cause := main_cause(result):
        return f"{failed} of {ran} points: {cause}" if ran > 1 else cause
    if result.explain_steps:
        return "a short run with --explain"
    # The best point may be among those that did not fit in a Workflow's summary.
    jobs = [] if result.left_out.get("succeeded") else list(by_job(rows_of(result)).values())[::-1]
    points = [counted(ran, "point")] if ran > 1 else []
    for rows in jobs:
        if not (speed := common_speed(rows)):
            continue
        best = best_first(rows, speed)[0]
        if len(rows) == 1:
            return ", ".join(_figure(best.values, name) for name in (speed, "loss") if name in best.values)
        if not best.unranked:
            return ", ".join([*points, f"at best {_figure(best.values, speed)}"])
    for row in (rows[0] for rows in jobs if len(rows) == 1):
        if names := [name for name in shown_metrics(row.representative[1]) if name in row.values]:
            return _figure(row.values, names[0])
    return "".join(points)


def _figure(values: dict[str, float], metric: str) -> str:
    value, unit = format_value(values[metric], metric), METRICS[metric].unit if metric in METRICS else ""
    return f"{value} {unit}" if "/" in unit else f"{one_line(metric, 30)} {value}"
