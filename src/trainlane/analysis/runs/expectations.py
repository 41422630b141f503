"""Judging a job's `expect`: bounds, and drops against the baseline of its series."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from trainlane.analysis.metrics.nonfinite import NAN_ADVICE
from trainlane.analysis.runs.formatting import as_number, finite, format_change, format_value, numbers
from trainlane.analysis.runs.series import EXPECTATION
from trainlane.configs.schema.job import Expectation
from trainlane.configs.schema.metrics import METRICS, Better, direction
from trainlane.core.records.results import Check, Failure, Finding, JobResult


class Medians(NamedTuple):
    """What `max_drop` measures from."""

    values: Mapping[str, float] = {}
    unreadable: str | None = None
    """Why the history may hold medians that `values` lacks."""


def judge_expectations(
    expect: Mapping[str, Expectation],
    metrics: Mapping[str, Any],
    medians: Medians,
    lost_ends: Sequence[str] = (),
) -> list[Check]:
    """Check every bound. `lost_ends` names logs whose last lines are lost, so that their values are stale."""
    checks: list[Check] = []
    for name, bounds in expect.items():
        if lost_ends and name != "findings":
            message = f"{name} cannot be judged: the end of {lost_ends[0]} is lost"
            checks.append(
                Check(
                    metric=name, rule="present", passed=False, better=_better(name, bounds), message=message
                )
            )
        else:
            checks += _judge(name, bounds, metrics, medians)
    return checks


def with_findings(job: JobResult, findings: list[Finding]) -> JobResult:
    """Return the job with these findings, their count, and its bounds on that count judged with it."""
    is_our_count = job.metrics.get("findings") == len(job.findings)  # and no metric of the job's own
    if len(findings) == len(job.findings) or not is_our_count:
        return job.model_copy(update={"findings": findings})
    metrics = job.metrics | {"findings": len(findings)}

    def again(check: Check) -> Check:
        if check.metric != "findings" or check.rule not in ("min", "max"):
            return check
        return next(_judge("findings", Expectation(**{check.rule: check.limit}), metrics, Medians()))

    return job.model_copy(
        update={"findings": findings, "metrics": metrics, "checks": [*map(again, job.checks)]}
    )


def unmet(checks: list[Check], metrics: Mapping[str, Any], lost_ends: Sequence[str] = ()) -> Failure | None:
    """Return the failure that the failed checks amount to, if there are any."""

    def advice(check: Check) -> str:
        if check.metric == "findings":
            return _FINDINGS_ADVICE
        if lost_ends:
            return _LOST_END_ADVICE
        if check.rule == "max_drop" and check.limit is None:
            return _NO_HISTORY_ADVICE
        is_nonfinite = check.value is None and as_number(metrics.get(check.metric)) is not None
        return NAN_ADVICE if is_nonfinite else _ADVICE[check.rule]

    if not (failed := [check for check in checks if not check.passed]):
        return None
    message = "; ".join(check.message for check in failed)
    return Failure(message=message, cause=EXPECTATION, advice=" ".join(dict.fromkeys(map(advice, failed))))


_BOUND_ADVICE = (
    "`trainlane compare` with a run that passed shows what changed. If the value is right, move the bound."
)
_FINDINGS_ADVICE = "The report lists the job's findings."
_NO_HISTORY_ADVICE = (
    "Reach the store, or restore or delete that file; `trainlane resume` then judges the job."
)
_LOST_END_ADVICE = (
    "Make space on the volume, or have the job close its compressed log, and run the job again."
)
_ADVICE = {
    "min": _BOUND_ADVICE,
    "max": _BOUND_ADVICE,
    "max_drop": "`trainlane history` shows the series, and `trainlane history --accept` takes the new level.",
    "present": "`trainlane collect LOG` shows what is read from the log. A metric that it does not print "
    "needs `metrics.patterns`, `metrics.tokens_per_step` or `metrics.seq_len`.",
}


def _judge(name: str, bounds: Expectation, metrics: Mapping[str, Any], medians: Medians) -> Iterator[Check]:
    value, usual = finite(metrics.get(name)), medians.values.get(name)
    better = _better(name, bounds)

    def check(rule: Any, passed: bool, limit: float | None, message: str) -> Check:
        figures = {"value": value, "limit": limit, "median": usual if rule == "max_drop" else None}
        return Check(metric=name, rule=rule, passed=passed, better=better, message=message, **figures)

    if value is None:
        yield check("present", False, None, _absence(name, metrics))
        return
    if bounds.min is not None:
        passed = value >= bounds.min
        outcome = _against(value, "meets" if passed else "is below", "the minimum", bounds.min)
        yield check("min", passed, bounds.min, f"{name} {outcome}")
    if bounds.max is not None:
        passed = value <= bounds.max
        outcome = _against(value, "meets" if passed else "is above", "the maximum", bounds.max)
        yield check("max", passed, bounds.max, f"{name} {outcome}")
    if bounds.max_drop is not None and usual is None and medians.unreadable:
        yield check("max_drop", False, None, f"max_drop of {name} cannot be judged: {medians.unreadable}")
    elif bounds.max_drop is not None and usual is None:
        yield check("max_drop", True, None, f"{name} has no history yet, so max_drop cannot fail")
    elif bounds.max_drop is not None and usual is not None:
        sign = 1 if better == "higher" else -1
        limit = usual - sign * abs(usual) * bounds.max_drop
        message = (
            f"{name} {format_value(value)} is {format_change(value, usual)} "
            f"from its history's median {format_value(usual)} "
            f"(max_drop {bounds.max_drop * 100:g}%, limit {format_value(limit)})"
        )
        yield check("max_drop", sign * value >= sign * limit, limit, message)


def _better(name: str, bounds: Expectation) -> Better:
    """Return a metric's direction. If its name shows none: higher, unless it has only a `max`."""
    return direction(name) or ("lower" if bounds.max is not None and bounds.min is None else "higher")


def _against(value: float, verb: str, bound: str, limit: float) -> str:
    """Format a value against its limit, with all digits if rounding would make the two look equal."""
    shown = format_value(value) if format_value(value) != format_value(limit) else f"{value:.15g}"
    return f"{shown} {verb} {bound} {limit:,.15g}"


def _absence(name: str, metrics: Mapping[str, Any]) -> str:
    if (number := as_number(metrics.get(name))) is not None:
        return f"{name} is {format_value(number)}"
    present = list(numbers(metrics))
    if not present:
        return f"{name} is missing: the log has no metrics"
    close = [] if name in METRICS else difflib.get_close_matches(name, present, 1)
    return f"{name} is missing " + (
        f"(did you mean {close[0]}?)" if close else f"(found: {', '.join(present)})"
    )
