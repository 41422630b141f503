"""The Workflow's outputs, kept small because Argo stores them in its size-limited status."""

import json
from collections import Counter
from itertools import chain, zip_longest
from typing import Any

from trainlane.analysis.report.answer import answer_of
from trainlane.analysis.runs.formatting import clip, shown_metrics, speed_metric
from trainlane.analysis.runs.rows import rows_of
from trainlane.core.atomic import to_json
from trainlane.core.records.contracts import HEADLINE_METRICS
from trainlane.core.records.results import JobResult, PointResult, RunResult

LONGEST_TEXT = 400
LAST_LINES = 10
LARGEST_PARTS = 10
_BYTES_FOR_COUNTS = 80


def headline(result: RunResult) -> dict[str, str]:
    """Return the main metrics of the run's last job that has any. A sweep of several points has none."""
    rows = rows_of(result)
    if len({row.job for row in rows}) < len(rows):
        return {}
    timed = [row for row in rows if speed_metric(row.values)]
    for row in reversed(timed or rows):
        if metrics := {name: json.dumps(row.values[name]) for name in HEADLINE_METRICS if name in row.values}:
            return metrics
    return {}


def bounded_summary(result: RunResult, limit_bytes: int = 30_000) -> dict[str, Any]:
    """Return the result cut down to `limit_bytes` of JSON. `left_out` counts the points that it lacks."""
    summary = _plain(
        result.model_dump(exclude={"points", "errors", "inputs", "trends", "curves", "activities"})
    )
    summary |= {"points": [], "errors": [], "trends": []}
    answer = answer_of(result)
    for key, lines in (("answer", _plain(answer.lines)), ("assumptions", _plain(answer.assumptions))):
        summary[key] = [lines[index] for index in _fitting(lines, range(len(lines)), limit_bytes // 10)]
    budget = limit_bytes - _size(summary) - _BYTES_FOR_COUNTS
    flagged = [trend for trend in result.trends if trend.verdict in ("regressed", "suspect")]
    flagged.sort(key=lambda trend: not trend.alert)
    trends = [_plain(trend.model_dump(exclude={"values"})) for trend in flagged]
    for key, items in (("errors", _plain(result.errors)), ("trends", trends)):
        summary[key] = [items[index] for index in _fitting(items, range(len(items)), budget // 6)]
        budget -= _size(summary[key])

    points = [_point(point, brief=False) for point in result.points[:100]]
    if len(points) < len(result.points) or _size(points) > budget:
        points = [_point(point, brief=True) for point in result.points]
    kept = _fitting(points, _failures_and_successes_alternating(result.points), budget)
    summary["points"] = [points[index] for index in kept]
    all_counts = Counter(point.status for point in result.points) + Counter(result.left_out)
    summary["left_out"] = dict(all_counts - Counter(result.points[index].status for index in kept))
    return dict(summary)


def _failures_and_successes_alternating(points: list[PointResult]) -> list[int]:
    """Order the points' indexes so that neither failures nor successes crowd the other out."""
    failed, succeeded, skipped = (
        [index for index, point in enumerate(points) if point.status == status]
        for status in ("failed", "succeeded", "skipped")
    )
    succeeded.sort(key=lambda index: not any(job.findings for job in points[index].jobs.values()))
    return [index for index in chain(*zip_longest(failed, succeeded), skipped) if index is not None]


def _fitting(items: list[Any], order: range | list[int], budget: int) -> list[int]:
    kept = []
    for index in order:
        size = _size(items[index]) + len(", ")
        if size <= budget:
            kept.append(index)
            budget -= size
    return sorted(kept)


def _point(point: PointResult, *, brief: bool) -> Any:
    jobs = {name: _job(job, brief=brief) for name, job in point.jobs.items()}
    return _plain(point.model_dump(exclude={"jobs"}, exclude_defaults=True) | {"jobs": jobs})


def _job(job: JobResult, *, brief: bool) -> dict[str, Any]:
    needed = {"status", "attempts", "cause", "failure", "accelerator", "nodes", "devices", "params", "once"}
    document = job.model_dump(
        include=needed | {"named_metrics", "parity", "tuning"} if brief else None,
        exclude={"timeline": True, "page": {"tables"}, "explanation": {"numbers": {"layers"}}},
        exclude_defaults=True,
    )
    if job.tuning:  # of its trials, a summary needs only how many ran
        ran = (each for each in job.tuning.trials if each.outcome != "skipped" and not brief)
        document["tuning"]["trials"] = [each.model_dump(include={"params", "outcome"}) for each in ran]
    if speed := document.get("explanation", {}).get("speed"):
        speed["gap"] = speed.get("gap", [])[:LARGEST_PARTS]
    if job.findings:
        first_of_kind = {finding.kind: finding for finding in reversed(job.findings)}
        shown = first_of_kind.values() if brief else job.findings
        document["findings"] = [finding.model_dump(exclude_defaults=True) for finding in shown]
    if job.failure:
        document["failure"]["last_lines"] = [] if brief else job.failure.last_lines[-LAST_LINES:]
    if brief:
        document["metrics"] = {name: job.metrics[name] for name in shown_metrics(job)}
    return document


def _plain(document: Any) -> Any:
    """Return the document as valid JSON values, with long text clipped."""
    return _clipped(json.loads(to_json(document, indent=None)))


def _clipped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _clipped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_clipped(item) for item in value]
    return clip(value, LONGEST_TEXT) if isinstance(value, str) else value


def _size(document: Any) -> int:
    return len(json.dumps(document))
