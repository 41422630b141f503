"""A run's result as HTML, Markdown, CSV or JSON."""

import json
from collections.abc import Callable
from typing import Any

from trainlane.analysis.csv_text import csv_text
from trainlane.analysis.report.junit import junit
from trainlane.analysis.report.markup import from_template
from trainlane.analysis.report.page import page
from trainlane.analysis.runs.formatting import COLUMNS, numbers
from trainlane.core.atomic import to_json
from trainlane.core.records.results import JobResult, PointResult, RunResult

_JOB_COLUMNS = ("nodes", "devices", "status", "attempts", "cause")
_RECORD_COLUMNS = ("duration_s", "image", "image_digest", "version")


def render(result: RunResult, form: str) -> str:
    return FORMS[form](result)


def _from_template(name: str) -> Callable[[RunResult], str]:
    return lambda result: from_template(name, vars(page(result)))


def _csv(result: RunResult) -> str:
    """Return CSV with a line for each job of each point, repeats included."""
    lines = [
        _csv_line(result, point, name, job)
        for point in result.points
        for name, job in (point.jobs.items() or [("", None)])
    ]
    present = dict.fromkeys(name for line in lines for name in line)
    first = ["run", "pipeline", "cluster", "point", "repeat", "job", "accelerator", *_JOB_COLUMNS]
    params = [name for name in present if name.startswith("params.")]
    metrics = [name for name in COLUMNS if name in present]
    last = ["message", *_RECORD_COLUMNS, "inputs", "finding_kinds"]
    names = [
        *dict.fromkeys([*first, *params, *metrics, *(name for name in present if name not in last)]),
        *last,
    ]
    return csv_text(names, lines)


def _csv_line(result: RunResult, point: PointResult, name: str, job: JobResult | None) -> dict[str, Any]:
    line: dict[str, Any] = {
        "run": result.run,
        "pipeline": result.pipeline,
        "cluster": point.cluster or result.cluster,
        "point": point.id,
        "repeat": point.repeat,
        "job": name,
        "accelerator": point.accelerator,
        "status": point.status,
        "message": point.reason,
        **{f"params.{param}": value for param, value in point.params.items()},
    }
    if job is None:
        return line
    line |= {column: getattr(job, column) for column in (*_JOB_COLUMNS, *_RECORD_COLUMNS)}
    line["message"] = job.failure.message if job.failure else None
    if job.tuning:
        line |= {f"params.{param}": value for param, value in job.tuning.best.items()}
        line["tuning_gain"] = job.tuning.gain
    if job.parity:
        line |= {"parity": job.parity.verdict, "parity_mean_error": job.parity.mean_error}
    line["finding_kinds"] = " ".join(dict.fromkeys(finding.kind for finding in job.findings))
    line["inputs"] = " ".join(
        f"{used.source}@{used.revision or ''}".rstrip("@") for used in job.inputs.values()
    )
    for metric, value in numbers(job.metrics).items():
        # As JSON spells it, where a NaN is NaN and a count has no decimals.
        text = json.dumps(int(value) if value.is_integer() else value)
        line[f"metrics.{metric}" if metric in line else metric] = text
    return line


FORMS: dict[str, Callable[[RunResult], str]] = {
    "html": _from_template("report.html.j2"),
    "md": _from_template("report.md.j2"),
    "csv": _csv,
    "junit": junit,
    "json": lambda result: to_json(result.model_dump()) + "\n",
}
