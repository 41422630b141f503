"""The sentences that head a result: how the run ended, and what went wrong."""

from collections import Counter
from dataclasses import dataclass, field

from trainlane.analysis.history.regression import MIN_RUNS, RUNS_TO_ALERT
from trainlane.analysis.runs.formatting import counted, format_change, format_value, label
from trainlane.analysis.runs.rows import RowLabeler, by_job, rows_of
from trainlane.analysis.runs.verdict import training_flaw
from trainlane.core.records.results import Failure, RunResult, Status, Trend


@dataclass
class FailureGroup:
    """The points that ended for one reason."""

    failure: Failure
    """The first of them."""
    job: str | None = None
    attempts: int = 0
    messages: dict[str, str] = field(default_factory=dict)
    """The name of each: its own message."""

    @property
    def title(self) -> str:
        cause = f": {self.failure.cause}" if self.failure.cause else ""
        return f"{self.job} failed{cause}" if self.job else "Did not run"

    @property
    def uniform(self) -> bool:
        return len(set(self.messages.values())) == 1


@dataclass
class FindingGroup:
    """The findings of one kind in one job, over all its points."""

    kind: str
    job: str
    items: list[tuple[str, str]] = field(default_factory=list)
    """The name of a point, which is empty in a run of one job, and the finding's message."""

    @property
    def sentence(self) -> str:
        name, message = self.items[0]
        more = f" (and {len(self.items) - 1:,} more)" if len(self.items) > 1 else ""
        return f"{self.kind}{f' in {name}' if name else ''}: {message}{more}"


def status_line(result: RunResult) -> str:
    statuses: tuple[Status, ...] = ("succeeded", "failed", "skipped")
    succeeded, failed, skipped = map(result.count, statuses)
    ran = succeeded + failed
    if not ran and result.status == "failed":
        return "Failed before any job started"
    if not ran:
        return "Nothing ran: this cluster has none of the accelerators"
    if failed:
        text = "Failed" if ran == 1 else f"{failed:,} of {ran:,} points failed"
    elif result.status == "failed":  # of joined runs: one did not start, or their inputs differ
        text = f"Failed, though {counted(ran, 'point')} succeeded"
    else:
        text = "Succeeded" if ran == 1 else f"All {ran:,} points succeeded"
    if result.explain_steps:
        text += " with --explain"
    regressed, suspect = (
        sum(trend.verdict == "regressed" for trend in result.trends),
        sum(trend.verdict == "suspect" for trend in result.trends),
    )
    if findings := sum(len(group.items) for group in finding_groups(result)):
        text += f", with {counted(findings, 'finding')}"
    others = ((regressed, "series regressed"), (suspect, "series suspect"), (skipped, "skipped"))
    return ", ".join([text, *(f"{count:,} {what}" for count, what in others if count)])


def failure_groups(result: RunResult) -> list[FailureGroup]:
    """Group the run's failures by cause, so that a sweep that runs out of memory forty times says so once."""
    rows = rows_of(result)
    labelers = {job: RowLabeler(group) for job, group in by_job(rows).items()}
    groups: dict[tuple[str | None, str], FailureGroup] = {}
    for row in rows:
        for number, job in enumerate(row.results, 1):
            if job.status == "failed":
                failure = job.failure or Failure(message="failed", cause=job.cause)
                reason = failure.cause or failure.evidence or failure.message
                problem = groups.setdefault((row.job, reason), FailureGroup(failure, row.job, job.attempts))
                repeat = f" (repeat {number})" if len(row.results) > 1 else ""
                problem.messages[labelers[row.job](row) + repeat] = failure.message
    for point in result.points:
        if point.status == "failed" and point.reason and point.reason not in result.errors:
            problem = groups.setdefault((None, point.reason), FailureGroup(Failure(message=point.reason)))
            problem.messages[point.id] = point.reason
    return sorted(groups.values(), key=lambda problem: -len(problem.messages))


def finding_groups(result: RunResult) -> list[FindingGroup]:
    """Group the run's findings by job and kind, leaving out those that a failure's message repeats."""
    rows = rows_of(result)
    label_of = RowLabeler(rows)
    groups: dict[tuple[str, str], FindingGroup] = {}
    for row in rows:
        for number, job in enumerate(row.results, 1):
            repeat = f" (repeat {number})" if len(row.results) > 1 else ""
            name = label_of(row) + repeat if len(rows) > 1 or repeat else ""
            for finding in job.findings:
                if not (job.failure and finding.message in job.failure.message):
                    group = groups.setdefault((row.job, finding.kind), FindingGroup(finding.kind, row.job))
                    group.items.append((name, finding.message))
    return list(groups.values())


def tone(result: RunResult) -> str:
    """Return the run's status, or `warned` if it succeeded with something that a person must know."""
    warned = finding_groups(result) or flagged_trends(result) or warnings(result)
    return "warned" if result.status == "succeeded" and warned else result.status


def warnings(result: RunResult) -> list[str]:
    """Return what a person must know that is neither a failure, a finding nor a trend."""
    return [*result.warnings, *_divergences(result), *_pending(result)]


def _divergences(result: RunResult) -> list[str]:
    """Return a sentence about jobs that succeeded with a non-finite loss, in results from before findings."""
    rows = rows_of(result)
    name = RowLabeler(rows)
    names = [
        name(row)
        for row in rows
        if row.status == "succeeded" and any(training_flaw(job) and not job.findings for job in row.results)
    ]
    more = f" and {len(names) - 1} more" if len(names) > 1 else ""
    return [f"{names[0]}{more} ended with a loss that is NaN or infinite"] if names else []


def _pending(result: RunResult) -> list[str]:
    """Return a sentence for each reason why a required parity, or an upload, still waits."""
    jobs = [job for point in result.points for job in point.jobs.values()]
    parities = (job.parity for job in jobs if job.parity and job.parity.required)
    reasons = Counter(each.reason for each in parities if each.verdict == "pending")
    lines = [
        f"the parity of {counted(count, 'job')} is pending: {reason}" for reason, count in reasons.items()
    ]
    if waiting := sum(job.status == "succeeded" and bool(job.waiting_uploads) for job in jobs):
        lines.append(
            f"the upload of {counted(waiting, 'job')} has not been made; `trainlane resume` completes it"
        )
    return lines


def skips(result: RunResult) -> list[str]:
    """Return a sentence for each thing that the run left out."""
    reasons = [point.reason or point.accelerator for point in result.points if point.status == "skipped"]
    explained = "A short run with --explain: no parity, no uploads, and expect only for once jobs."
    return [
        *([explained] if result.explain_steps else []),
        *(f"{counted(reasons.count(it), 'point')} skipped: {it}" for it in dict.fromkeys(reasons)),
    ]


def flagged_trends(result: RunResult) -> list[tuple[Trend, str]]:
    """Return each regressed or suspect series, with a sentence that describes it."""
    name = RowLabeler([*rows_of(result), *result.trends])
    unsteady = (trend for trend in result.trends if trend.verdict in ("regressed", "suspect"))
    return [(trend, _sentence(name(trend), trend)) for trend in unsteady]


def _sentence(name: str, trend: Trend) -> str:
    latest, median, limit = (
        format_value(value, trend.metric) for value in (trend.latest, trend.median, trend.limit)
    )
    verb = "is" if trend.verdict == "suspect" else "has"
    return (
        f"{name} {verb} {trend_verdict(trend)}: {label(trend.metric)} {latest}, "
        f"{format_change(trend.latest, trend.median)} from its median {median} (limit {limit})"
        + (f"; changed with it: {', '.join(trend.changes)}" if trend.changes else "")
    )


def trend_verdict(trend: Trend) -> str:
    if trend.verdict == "not-enough-history":
        return f"not enough history ({len(trend.values)} of {MIN_RUNS + 2} runs)"
    if trend.verdict == "failed":
        return f"failed ({trend.failure})"
    if trend.verdict == "regressed" and not trend.alert:
        return f"regressed (a warning: {trend.history} of {RUNS_TO_ALERT} earlier runs)"
    if trend.verdict == "regressed" and trend.found_by == "drift":
        return "regressed (a slow drift)"
    return trend.verdict
