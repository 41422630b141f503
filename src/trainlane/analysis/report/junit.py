"""A run's result as JUnit XML, for CI servers. It has a failure or an error exactly if the run failed."""

import re
from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from trainlane.analysis.report.answer import answer_of
from trainlane.analysis.report.headlines import flagged_trends, status_line, warnings
from trainlane.analysis.runs.formatting import format_value, label_with_unit, numbers, shown_metrics
from trainlane.analysis.runs.parity import describe_parity
from trainlane.analysis.runs.rows import format_params
from trainlane.configs.text import printable
from trainlane.core import clock
from trainlane.core.records.results import Failure, JobResult, PointResult, RunResult

_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(result: RunResult) -> str:
    """Return one suite, with a test case for each job of each point."""
    cases = [case for point in result.points for case in _cases(result, point)]
    reasons = result.errors
    if result.status == "failed" and not reasons and not _counts(cases).keys() & {"failure", "error"}:
        reasons = [status_line(result)]
    if reasons:
        cases.append(_case(result.pipeline, "run", "error", Failure(message="; ".join(reasons))))
    counts, seconds = _counts(cases), clock.seconds_between(result.started_at, result.finished_at)
    totals = {"tests": str(len(cases)), **{name: str(counts[tag]) for name, tag in _COUNTS.items()}}
    totals["time"] = f"{max(seconds, 0):.3f}"
    root = Element("testsuites", totals, name=result.run)
    started = f"{clock.parse(result.started_at):%Y-%m-%dT%H:%M:%S}"
    suite = SubElement(
        root, "testsuite", totals, name=result.pipeline, timestamp=started, hostname=result.cluster
    )
    suite.extend(cases)
    answer, flagged = answer_of(result), (sentence for _, sentence in flagged_trends(result))
    lines = [*answer.lines, *answer.assumptions, status_line(result), *flagged, *warnings(result)]
    SubElement(suite, "system-out").text = "\n".join(lines)
    indent(root)
    text = printable(_NOT_IN_XML.sub("", tostring(root, encoding="unicode")))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'


def _cases(result: RunResult, point: PointResult) -> Iterator[Element]:
    """A case's name is the same in every run, so that a server can follow it."""
    pipeline = point.pipeline or result.pipeline
    for name, job in point.jobs.items():
        tag = {"succeeded": None, "failed": "failure", "skipped": "skipped"}[job.status]
        outcome = job.failure or Failure(message=job.status)
        if result.explain_steps and not tag:  # or a server would show a failing case as mended
            tag, outcome = "skipped", Failure(message="--explain applies no expect or parity")
        case = _case(f"{pipeline}.{name}", point.id, tag, outcome)
        case.set("time", f"{job.duration_s or 0:.3f}")
        if lines := list(_details(job)):
            SubElement(case, "system-out").text = "\n".join(lines)
        yield case
    has_failed = point.status == "failed" and all(job.status != "failed" for job in point.jobs.values())
    if has_failed or not point.jobs:
        tag = {"succeeded": None, "failed": "error", "skipped": "skipped"}[point.status]
        yield _case(pipeline, point.id, tag, Failure(message=point.reason or point.status))


def _case(group: str, name: str, tag: str | None, failure: Failure) -> Element:
    case = Element("testcase", classname=group, name=name)
    if tag:
        outcome = SubElement(case, tag, message=failure.message)
        if failure.cause and tag != "skipped":
            outcome.set("type", failure.cause)
        outcome.text = "\n".join(filter(None, [failure.message, failure.advice, *failure.last_lines]))
    return case


def _details(job: JobResult) -> Iterator[str]:
    values = numbers(job.metrics)
    yield from (f"{label_with_unit(name)}: {format_value(values[name], name)}" for name in shown_metrics(job))
    if job.tuning and job.tuning.best:
        yield f"tuned to {format_params(job.tuning.best, job.tuning.best)}"
    if job.parity:
        yield describe_parity(job.parity)
    yield from (check.message for check in job.checks)
    yield from (f"{finding.kind}: {finding.message}" for finding in job.findings)


def _counts(cases: list[Element]) -> Counter[str]:
    return Counter(child.tag for case in cases for child in case)
