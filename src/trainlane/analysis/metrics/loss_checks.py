"""What a loss curve shows to be wrong: NaN, divergence, and an early end."""

import math
from array import array
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from trainlane.analysis.metrics.nonfinite import NonfiniteStreak, is_nonfinite
from trainlane.analysis.metrics.parser import whole_number
from trainlane.analysis.metrics.records import Records

_FP16_START = 50  # records within which a loss scaler finds its scale
_LONGEST_WINDOW = 25  # records
_NOISE_SAMPLES = 500
_EARLY_SHARE = 0.9


class Nonfinite(NamedTuple):
    """What one log's NaN and infinite values come to."""

    losses: int = 0
    message: str | None = None
    is_fatal: bool = False
    """The last loss is not finite, or enough in a row to stop the job."""
    is_overflow: bool = False
    """Only the gradient norm was hit, now and then. Under FP16's loss scaling that is by design."""


def reveal_hidden_nan(records: Records) -> None:
    """Replace each loss of 0 that stands for NaN, as the Hugging Face Trainer prints it."""
    if "loss" in records.columns and not math.isfinite(sum(records.values("grad_norm"))):
        column, norms = records.columns["loss"], records.columns["grad_norm"]
        hiding = {key for key, norm in zip(norms.keys, norms.values, strict=True) if is_nonfinite(0, norm)}
        for index, key in enumerate(column.keys):
            if key in hiding and column.values[index] == 0:
                column.values[index] = math.nan


def check_nonfinite(records: Records) -> Nonfinite:
    """Judge one log's losses and gradient norms."""
    if math.isfinite(sum(records.values("loss")) + sum(records.values("grad_norm"))):
        return Nonfinite()
    steps = records.step_numbers()
    losses, norms = records.aligned("loss"), records.aligned("grad_norm")
    bad_losses, bad_norms = _nonfinite_indexes(losses), _nonfinite_indexes(norms)
    streak, stopped = NonfiniteStreak(), None
    for record in zip(map(whole_number, steps), losses, norms, strict=True):
        streak.add(*record)
        if streak.stops_the_job:
            stopped = f"the loss was NaN or infinite in {streak.length} records in a row"
    if streak.length or stopped:
        return Nonfinite(len(bad_losses), streak.describe() if streak.length else stopped, True)

    def described(what: str, indexes: Sequence[int], recovered: bool) -> Nonfinite:
        first = whole_number(steps[indexes[0]])
        where = f"record {indexes[0] + 1}" if first is None else f"step {first}"
        end = "and recovered" if recovered else "and is so at the end"
        message = (
            f"{what} was NaN or infinite in {len(indexes)} of {len(records)} records, first at {where}, {end}"
        )
        return Nonfinite(len(bad_losses), message)

    if late := [index for count, index in enumerate(bad_losses) if index != count]:
        return described("the loss", late, True)
    if len(bad_norms) > 2 and bad_norms[-3] == len(records) - 3:
        return described("the gradient norm", bad_norms, False)
    if late := list(_after_fp16_start(bad_norms)):
        return described("the gradient norm", late, late[-1] < len(records) - 1)._replace(is_overflow=True)
    return Nonfinite(len(bad_losses))


def _nonfinite_indexes(values: Sequence[float | None]) -> Sequence[int]:
    return array(
        "q", (at for at, value in enumerate(values) if value is not None and not math.isfinite(value))
    )


def _after_fp16_start(indexes: Sequence[int]) -> Sequence[int]:
    """Leave out the overflows of the first steps, which grow rarer as the loss scale falls."""
    previous = -1
    for count, index in enumerate(indexes):
        if index > previous + 1 and index > min(2 * previous + 3, _FP16_START):
            return indexes[count:]
        previous = index
    return []


def check_divergence(losses: Sequence[float]) -> str | None:
    """Say how the loss rose far above its earlier level and stayed there, if it did."""
    if not math.isfinite(sum(losses)):
        losses = array("d", (loss for loss in losses if abs(loss) < 1e100))
    # An objective that can be negative, as in reinforcement learning, has no level to keep.
    if len(losses) < 4 or min(losses) < 0:
        return None
    size = min(max(len(losses) // 20, 3), _LONGEST_WINDOW, len(losses) // 2)
    end = losses[-size:]
    stride = size * max(len(losses) // (size * 1000), 1)
    levels = [median(losses[start : start + size]) for start in range(0, len(losses) - 2 * size + 1, stride)]
    first, best, last = levels[0], min(levels), median(end)
    rise, had_fallen = last - best, first > 1.2 * best
    is_far = rise > 1 and last > (1.5 if had_fallen else 2) * best
    is_undone = rise > 0.3 and last > 3 * best and first > 2 * best and last > 0.8 * first  # a small loss
    if best > 0 and (is_far or is_undone) and min(end) - best > rise / 2 and rise > 4 * noise(losses):
        return f"the loss rose from {best:.3g} to {last:.3g}, and stayed there"
    return None


def noise(losses: Sequence[float]) -> float:
    """How far a loss usually is from the middle of its neighbours."""
    indexes = range(1, len(losses) - 1, max(len(losses) // _NOISE_SAMPLES, 1))
    return median(abs(losses[i] - (losses[i - 1] + losses[i + 1]) / 2) for i in indexes)


def check_early_end(records: Records, step_reached: int | None) -> str | None:
    """Say how far the log got, if that is well before the total that it announced."""
    steps = [step for step in records.step_numbers()[-3:] if step is not None]
    if not records.total_steps or (reached := max([*steps, step_reached or -1])) < 0:
        return None
    # The steps after the last record may just not have been logged.
    interval = steps[-1] - steps[-2] if len(steps) > 1 else reached
    if reached + max(interval, 1) >= _EARLY_SHARE * records.total_steps:
        return None
    return f"the job exited with 0 at step {reached:.0f} of the {records.total_steps} that its log announced"
