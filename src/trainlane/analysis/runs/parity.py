"""Deciding whether a job's loss curve is the same as a baseline's."""

import math
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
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
_LEAST_SHARED = 0.9  # of the baseline's steps
_LEAST_STEPS = 10
_FAR_APART = 0.1  # no change of seed moves a mean loss this much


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
    curves that are far apart, or the signs that they do: the same first loss and the same batch size.
    """
    known = Parity(verdict="unknown", baseline=baseline.name, tolerance=tolerance, required=required)
    reason = _why_incomparable(job, baseline)
    signed = Points() if reason else _signed_errors(job.steps, baseline.steps)
    if not signed:
        reason = reason or "the two have no step with a loss in common"
        return known.model_copy(update={"reason": reason}), signed
    errors = Points(signed.steps, array("d", map(abs, signed.values)))
    mean, end = fmean(errors.values), fmean(_end(errors.values))
    wanted = sum(1 for _ in _last_of_each_step(baseline.steps.loss))
    if max(mean, end) <= tolerance:
        if len(errors) < _LEAST_SHARED * wanted:
            reason = f"the job has a loss for {len(errors):,} of the baseline's {wanted:,} steps"
        elif wanted < min(_LEAST_STEPS, _LEAST_SHARED * sum(1 for _ in _last_of_each_step(job.steps.loss))):
            reason = f"the baseline has a loss for only {counted(wanted, 'step')}, and the job trained longer"
    elif not required and not _are_far_apart(job.steps, baseline.steps):
        reason = _why_not_alike(job.result, baseline.result, signed.values, tolerance)
    measured = {
        "verdict": "unknown" if reason else "matches" if max(mean, end) <= tolerance else "differs",
        "mean_error": mean,
        "end_error": end,
        "max_error": max(errors.values),
        "first_step_over": next((round(step) for step, error in errors if error > tolerance), None),
        "steps": len(errors),
        "reason": reason,
    }
    return known.model_copy(update=measured), errors


def lacks_steps(parity: Parity) -> bool:
    """Return whether the curves agree as far as both go, but one of them is too short."""
    error = parity.deciding_error
    return parity.verdict == "unknown" and error is not None and error <= parity.tolerance


def describe_parity(parity: Parity) -> str:
    """Return one sentence with the verdict and the numbers behind it."""
    if parity.verdict in ("unknown", "pending"):
        against = f" with {parity.baseline}" if parity.baseline else ""
        return f"the loss's parity{against} is {parity.verdict}: {parity.reason}"
    verb = "matches that of" if parity.verdict == "matches" else "differs from that of"
    over = "" if parity.first_step_over is None else f", first over it at step {parity.first_step_over:,}"
    end = "" if parity.end_error is None else f", {format_error(parity.end_error)} at the end"
    return (
        f"the loss {verb} {parity.baseline}: mean error {format_error(parity.mean_error)} over "
        f"{counted(parity.steps, 'step')}{end}, largest {format_error(parity.max_error)} "
        f"(tolerance {parity.tolerance * 100:g}%{over})"
    )


def format_error(error: float | None) -> str:
    return "-" if error is None else f"{error * 100:.3g}%" if 0 < error < 1e-4 else f"{error:,.2%}"


def _why_incomparable(job: Trained, baseline: Trained) -> str | None:
    for metric, unit in (("samples_per_step", "samples"), ("tokens_per_step", "tokens")):
        ours, theirs = (finite(each.result.metrics.get(metric)) for each in (job, baseline))
        # The mean is of the last attempt, and so of other samples where they have many lengths.
        is_uneven = unit == "tokens" and any(
            "padding" in it.result.metrics and it.result.attempts > 1 for it in (job, baseline)
        )
        if ours and theirs and not is_uneven and not math.isclose(ours, theirs, rel_tol=_SAME_BATCH):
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


def _last_of_each_step(points: Points) -> Iterator[tuple[float, float]]:
    return (each for each, later in pairwise(chain(points, [(math.inf, 0)])) if each[0] < later[0])


def _paired(job: StepTable, baseline: StepTable) -> Iterator[tuple[float, float, float]]:
    """Yield each step at which the job has a loss and the baseline a finite one, with those two."""
    expected, at, theirs = _last_of_each_step(baseline.loss), -math.inf, math.nan
    for step, loss in _last_of_each_step(job.loss):
        while at < step:
            at, theirs = next(expected, (math.inf, math.nan))
        if at == step and abs(theirs) < LARGEST:
            yield step, loss, theirs


def _signed_errors(job: StepTable, baseline: StepTable) -> Points:
    smallest = _SMALLEST_SCALE * fmean(
        array("d", (abs(loss) for loss in baseline.loss.values if abs(loss) < LARGEST)) or [0]
    )
    steps, errors = array("d"), array("d")
    for step, loss, theirs in _paired(job, baseline):
        scale = max(abs(theirs), smallest)
        is_finite = abs(loss) < LARGEST and scale > 1 / LARGEST
        steps.append(step)
        errors.append((loss - theirs) / scale if is_finite else _NOT_FINITE_ERROR * (loss != theirs))
    return Points(steps, errors)


def _end(values: Sequence[float]) -> Sequence[float]:
    """Return the last tenth, and at least ten."""
    return values[-max(_LEAST_STEPS, math.ceil(len(values) / 10)) :]


def _are_far_apart(job: StepTable, baseline: StepTable) -> bool:
    count, difference, size = 0, 0.0, 0.0
    for _, ours, theirs in _paired(job, baseline):
        if abs(ours) < LARGEST:
            count, difference, size = count + 1, difference + ours - theirs, size + abs(theirs)
    # Against the losses' size, not their mean: an objective that changes its sign has a mean near zero.
    return not count or abs(difference) > _FAR_APART * size


def _why_not_alike(
    job: JobResult, baseline: JobResult, signed: Sequence[float], tolerance: float
) -> str | None:
    first = abs(signed[0])
    drift = max(abs(fmean(part)) for part in (signed, _end(signed)))
    # Another seed can start close by chance. Its errors then vary in sign, while a chip's are biased.
    if first > tolerance or (first > _SAME_START and drift <= tolerance):
        return f"even the first losses differ by {format_error(first)}, as with another seed or model"
    has_batch = any(
        name in job.metrics and name in baseline.metrics for name in ("samples_per_step", "tokens_per_step")
    )
    if not has_batch and job.nodes * max(job.devices, 1) != baseline.nodes * max(baseline.devices, 1):
        return "the two ran on different numbers of devices, and their logs do not show the batch size"
    return None
