"""Deciding whether a job's loss curve is the same as a baseline's."""

import math
from statistics import fmean
from typing import NamedTuple

from trainlane.analysis.runs.formatting import LARGEST, counted, finite, format_value
from trainlane.analysis.runs.step_table import Points, StepTable
from trainlane.core.records.results import JobResult, Parity

# Ascend's guide to training accuracy: from the same weights and data, first losses are within 0.5%.
_SAME_START = 0.005
_SAME_BATCH = 0.02  # with samples of many lengths, the tokens of a step are a mean
_SMALLEST_SCALE = 1e-3  # of the baseline's mean loss, so that a loss that crosses zero gives no huge error
_NOT_FINITE_ERROR = 1.0


class Trained(NamedTuple):
    """A job's result and steps, and its name as a baseline."""

    name: str
    result: JobResult
    steps: StepTable


def judge_parity(
    job: Trained, baseline: Trained, tolerance: float, *, required: bool
) -> tuple[Parity, Points]:
    """Compare two loss curves over the steps that both have; also return each step's relative error.

    Unless parity is `required`, nobody has said that the two jobs train the same thing. `differs` then needs
    the signs that they do: the same first loss, and no reason to expect another batch size.
    """
    known = Parity(verdict="unknown", baseline=baseline.name, tolerance=tolerance, required=required)
    reason = _why_incomparable(job, baseline)
    signed = [] if reason else _signed_errors(job.steps, baseline.steps)
    if not signed:
        return known.model_copy(update={"reason": reason or "the two have no step with a loss in common"}), []
    errors = [(step, abs(error)) for step, error in signed]
    mean = fmean(error for _, error in errors)
    reason = _why_not_alike(job.result, baseline.result, signed, tolerance) if not required else None
    verdict = "matches" if mean <= tolerance else "unknown" if reason else "differs"
    measured = {
        "verdict": verdict,
        "mean_error": mean,
        "max_error": max(error for _, error in errors),
        "first_step_over": next((round(step) for step, error in errors if error > tolerance), None),
        "steps": len(errors),
        "reason": reason if verdict == "unknown" else None,
    }
    return known.model_copy(update=measured), errors


def describe_parity(parity: Parity) -> str:
    """Return one sentence with the verdict and the numbers behind it."""
    if parity.verdict == "unknown":
        against = f" with {parity.baseline}" if parity.baseline else ""
        return f"the loss's parity{against} is unknown: {parity.reason}"
    verb = "matches that of" if parity.verdict == "matches" else "differs from that of"
    over = "" if parity.first_step_over is None else f", first over it at step {parity.first_step_over:,}"
    return (
        f"the loss {verb} {parity.baseline}: mean error {format_error(parity.mean_error)} over "
        f"{counted(parity.steps, 'step')}, largest {format_error(parity.max_error)} "
        f"(tolerance {parity.tolerance * 100:g}%{over})"
    )


def format_error(error: float | None) -> str:
    return "-" if error is None else f"{error * 100:.3g}%" if 0 < error < 1e-4 else f"{error:,.2%}"


def _why_incomparable(job: Trained, baseline: Trained) -> str | None:
    for metric, unit in (("samples_per_step", "samples"), ("tokens_per_step", "tokens")):
        ours, theirs = (finite(each.result.metrics.get(metric)) for each in (job, baseline))
        if ours and theirs and not math.isclose(ours, theirs, rel_tol=_SAME_BATCH):
            return (
                f"the batch size differs: {format_value(ours)} {unit} a step against {format_value(theirs)}"
            )
    for each, who in ((job, "the job"), (baseline, "the baseline")):
        if not each.steps.loss:
            return f"{who} has no loss by step in a steps.csv"
        if not each.steps.numbered and each.result.attempts > 1:
            return f"{who} was retried, and its log does not number the steps"
    if job.steps.numbered != baseline.steps.numbered:
        return "only one of the two logs numbers its steps"
    return None


def _signed_errors(job: StepTable, baseline: StepTable) -> Points:
    expected = {step: loss for step, loss in baseline.loss if abs(loss) < LARGEST}
    smallest = _SMALLEST_SCALE * fmean(map(abs, expected.values())) if expected else 0

    def error(loss: float, theirs: float) -> float:
        scale = max(abs(theirs), smallest)
        if loss == theirs:
            return 0.0
        return (loss - theirs) / scale if abs(loss) < LARGEST and scale > 1 / LARGEST else _NOT_FINITE_ERROR

    return [(step, error(loss, expected[step])) for step, loss in dict(job.loss).items() if step in expected]


def _why_not_alike(job: JobResult, baseline: JobResult, signed: Points, tolerance: float) -> str | None:
    first, drift = abs(signed[0][1]), abs(fmean(error for _, error in signed))
    # Another seed can start close by chance. Its errors then scatter, where a chip's fault drifts one way.
    if first > tolerance or (first > _SAME_START and drift <= tolerance):
        return f"even the first losses differ by {format_error(first)}, as with another seed or model"
    has_batch = any(
        name in job.metrics and name in baseline.metrics for name in ("samples_per_step", "tokens_per_step")
    )
    if not has_batch and job.nodes * max(job.devices, 1) != baseline.nodes * max(baseline.devices, 1):
        return "the two ran on different numbers of devices, and their logs do not show the batch size"
    return None
