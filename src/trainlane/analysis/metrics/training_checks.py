"""What step records show to be wrong with a training whose loss is finite."""

import math
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise, takewhile
from statistics import fmean, median

from trainlane.analysis.metrics.curve import Curve, ParsedLog
from trainlane.analysis.metrics.labels import STEP_SIZES
from trainlane.analysis.metrics.log_warnings import MOST_SKIPPED
from trainlane.analysis.metrics.loss_checks import check_divergence, noise
from trainlane.analysis.metrics.records import CLOCK, Records
from trainlane.analysis.metrics.rules import LogFinding
from trainlane.analysis.metrics.steady_state import finite, fresh_starts, warmup
from trainlane.configs.schema.findings import FindingKind

_STAYS = 5  # records
_LONGEST_WINDOW = 25  # records
_SMALL_LOSS = 0.01  # from which a loss may round to 0 by learning
_LAST_DIGITS = 3.5  # units of the last printed digit, from which a value may round to 0
_EXPLOSION = 100  # times
_SLOWER = 1.5  # times as long for the same work
_FEWEST_TIMED = 15  # records
_LEAST_DELAY_S = 5  # less than this is a busy host's doing
_CLOCK_SPAN_S = 10
_MOST_JUDGED = 2000  # values at each end
_REINFORCEMENT = re.compile(r"reward|^score$|(?:^|/)kl$|completions?[_/]|response_length")
_STEP_SIZE = re.compile("|".join(STEP_SIZES.values()))
_REWARDS = ("reward", "score", "objective/scores", "objective/rlhf_reward")
_ENTROPIES = ("entropy", "policy/entropy_avg")


class Training:
    """One training's records, over the attempts that it took."""

    def __init__(self, parts: Sequence[Records]) -> None:
        self._parts = parts
        self.is_reinforcement = _is_reinforcement(*parts)
        self.loss_is_guess = any(part.loss_is_guess for part in parts)

    def values(self, *names: str) -> Sequence[float]:
        """The finite values of the first of these fields that it has."""
        for name in names:
            columns = [part.values(name) for part in self._parts]
            if values := columns[0] if len(columns) == 1 else array("d", chain.from_iterable(columns)):
                return finite(values, 1e100)
        return []


def training_findings(curve: Curve, last: ParsedLog) -> Iterator[LogFinding]:
    """Yield at most one finding of each kind. Speed is judged in the `last` attempt, as hosts may differ."""
    trainings = [Training(parts) for parts in curve.trainings(fresh_starts)]
    checks: dict[FindingKind, Callable[[Training], str | None]] = {
        "diverged": lambda training: check_divergence(training.values("loss")),
        "no-learning": lambda training: (
            _all_skipped(training) or _zero_loss(training) or _zero_gradient(training) or _collapse(training)
        ),
        "gradient-explosion": _explosion,
    }
    for kind, check in checks.items():
        if message := next(filter(None, map(check, trainings)), None):
            yield LogFinding(kind=kind, message=message)
    counts = Curve([last]).trainings(Records.training_starts)
    if message := next(filter(None, (_slowdown(part) for parts in counts for part in parts)), None):
        yield LogFinding(kind="slowing-down", message=message)


def _is_reinforcement(*parts: Records) -> bool:
    return any(_REINFORCEMENT.search(name) for part in parts for name in part.columns)


def _trailing(values: Sequence[float], holds: Callable[[float], bool]) -> int:
    return sum(1 for _ in takewhile(holds, reversed(values)))


def _ends(values: Sequence[float]) -> tuple[float, float]:
    """Return the level at the start and at the end."""
    size = min(max(len(values) // 10, 3), _LONGEST_WINDOW)
    return median(values[:size]), median(values[-size:])


def _all_skipped(training: Training) -> str | None:
    if (count := _trailing(training.values("skipped"), (1.0).__eq__)) < MOST_SKIPPED:
        return None
    return f"the last {count} steps were skipped for an overflow, so the weights do not change; try bf16"


def _zero_loss(training: Training) -> str | None:
    """A policy's loss is 0 by design, and a loss that is learnt by heart rounds to 0 little by little."""
    losses = training.values("loss")
    zeros = _trailing(losses, (0.0).__eq__)
    if zeros < _STAYS or training.is_reinforcement or training.loss_is_guess or min(losses) < 0:
        return None
    if zeros == len(losses):
        if len(set(training.values("grad_norm"))) > 1:  # a policy's, with no reward printed
            return None
        return f"the loss is exactly 0 in all {zeros} records; check that the labels are not all masked"
    before = losses[-zeros - 3 : -zeros]
    if min(before) < _SMALL_LOSS or _rounds_to_zero(losses[:-zeros]):
        return None
    return (
        f"the loss fell from {before[-1]:.3g} to exactly 0, and stayed there for {zeros} records; "
        "a trainer may print a NaN so, or the labels may all be masked"
    )


def _rounds_to_zero(before: Sequence[float]) -> bool:
    """Return whether these values have so few decimals, and end so low, that a 0 may be the next below."""
    end = before[-_LONGEST_WINDOW:]
    digits = next((count for count in range(1, 7) if all(round(value, count) == value for value in end)), 0)
    return bool(end and digits) and min(end[-3:]) < _LAST_DIGITS / 10**digits


def _zero_gradient(training: Training) -> str | None:
    """Some trainers print a norm of 0 when they compute none, so the training must stand still too."""
    norms = training.values("grad_norm")
    zeros = _trailing(norms, (0.0).__eq__)
    if zeros < (_STAYS if zeros == len(norms) else 2 * _STAYS) or _rounds_to_zero(norms[:-zeros]):
        return None
    if training.is_reinforcement:
        rewards = training.values(*_REWARDS)
        if rewards and _improves([-reward for reward in rewards]):
            return None
    elif (losses := training.values("loss")[-zeros:]) and (median(losses) < _SMALL_LOSS or _improves(losses)):
        return None
    return f"the gradient norm is 0 in the last {zeros} of {len(norms)} records, so the weights do not change"


def _improves(values: Sequence[float]) -> bool:
    first, last = _ends(values)
    return len(values) > 2 and first - last > max(2 * noise(values), 0.01 * abs(first))


def _collapse(training: Training) -> str | None:
    """A policy that has solved its task also stops varying, but at a higher reward than it began with."""
    rewards, entropies = training.values(*_REWARDS), training.values(*_ENTROPIES)
    if len(rewards) < 2 * _STAYS:
        return None
    first, last = _ends(rewards)
    if last > first or _improves([-reward for reward in rewards]):
        return None
    if _trailing(entropies, lambda entropy: entropy < min(entropies[0] / 20, 0.01)) >= _STAYS:
        how = f"its entropy fell from {entropies[0]:.3g} to {entropies[-1]:.3g}"
    elif _trailing(training.values("reward_std"), (0.0).__eq__) >= 2 * _STAYS:
        how = "all its answers get the same reward"
    elif last < first and _trailing(rewards, min(rewards).__eq__) >= 2 * _STAYS:
        how = "it gets only the lowest reward"
    else:
        return None
    return f"the policy has collapsed: {how}, and the reward went from {first:.3g} to {last:.3g}"


def _explosion(training: Training) -> str | None:
    norms = training.values("grad_norm")
    size = min(max(len(norms) // 20, 3), _LONGEST_WINDOW)
    if len(norms) < 2 * size or (last := median(end := norms[-size:])) < 10:
        return None
    starts = range(0, len(norms) - 2 * size + 1, size * max(len(norms) // (size * 1000), 1))
    levels = sorted(level for start in starts if (level := median(norms[start : start + size])) > 0)
    usual = levels[len(levels) // 10] if levels else math.inf
    if last < _EXPLOSION * usual or min(end) < _EXPLOSION / 10 * usual:
        return None
    return (
        f"the gradient norm grew from {usual:.3g} to {last:.3g}, and stayed there; try a lower learning rate"
    )


def _slowdown(records: Records) -> str | None:
    name, costs = _costs(records)
    if len(costs) < _FEWEST_TIMED:
        return None
    early = costs[: min(max(len(costs) // 10, _STAYS), _MOST_JUDGED)]
    late = costs[-max(len(costs) // 10, _STAYS) :]
    first, last = median(early), min(median(late[:_MOST_JUDGED]), median(late[-_MOST_JUDGED:]))
    if not last >= _SLOWER * first > 0 or median(late[-3:]) < (first + last) / 2 or min(*early, *late) <= 0:
        return None
    if last < _SLOWER * first * _growth_of_steps(records):
        return None
    # Steps of very uneven length have such medians by chance.
    scatter = median(abs(math.log(b / a)) for part in (early, late[:_MOST_JUDGED]) for a, b in pairwise(part))
    if (
        math.log(last / first) < 8 * scatter / math.sqrt(len(early))
        or _delay_s(records, first / last) < _LEAST_DELAY_S
    ):
        return None
    change = f"{first:.3g} s to {last:.3g} s" if name == "step time" else f"{1 / first:.4g} to {1 / last:.4g}"
    return f"the {name} went from {change}, and stayed there: the speed has fallen by {1 - first / last:.0%}"


def _growth_of_steps(records: Records) -> float:
    """Return how many times as long a step may take at the end, by its batch and the size of its inputs."""
    growth = 1.0
    for name in filter(_STEP_SIZE.fullmatch, records.columns):
        first, last = _ends(finite(records.values(name), 1e15) or [0])
        if last > first >= 1:  # attention and images cost the square of their size
            growth *= (last / first) ** (2 if re.search("len|block|im|res", name) else 1)
    return growth


def _costs(records: Records) -> tuple[str, Sequence[float]]:
    """Return the time for a unit of work in each record after warm-up, and what it is called.

    In reinforcement learning the answers grow longer, so only tokens are such a unit.
    """
    units = ("tokens",) if _is_reinforcement(records) else ("tokens", "samples")
    skipped = warmup(records, "auto", None)
    times = records.columns.get("step_time_s")
    for unit in units:
        for rate in (f"{unit}_per_s", f"{unit}_per_s_per_device"):
            if len(rates := records.values(rate, skipped)) > 1:
                return f"{unit}/s", array("d", (1 / each for each in rates if each > 0))
        if times and unit in records.columns and records.columns[unit].keys == times.keys:
            pairs = zip(records.values("step_time_s", skipped), records.values(unit, skipped), strict=True)
            return f"{unit}/s", array("d", (time / work for time, work in pairs if work > 0))
    if _is_reinforcement(records):
        return "", []
    # A progress bar's rate is smoothed, or is the epoch's mean. Its clock is not, but is coarse.
    clock = records.values(CLOCK, skipped)
    size = math.ceil(_CLOCK_SPAN_S / max(fmean(clock or [0]) * _interval(records), 1e-3))
    by_clock = [fmean(clock[at : at + size]) for at in range(0, len(clock) - size + 1, size)]
    return "step time", by_clock if len(by_clock) >= _FEWEST_TIMED else records.values("step_time_s", skipped)


def _interval(records: Records) -> float:
    steps = [step for step in records.step_numbers()[-2:] if step is not None]
    return max(steps[-1] - steps[0], 1) if steps else 1


def _delay_s(records: Records, share: float) -> float:
    """Return how much time the job has lost, where its steps once took this share of what they take now."""
    if not (times := records.values("step_time_s")):
        return math.inf
    before = share * median(times[-_STAYS:])
    return sum(time - before for time in times[len(times) // 10 :]) * _interval(records)
