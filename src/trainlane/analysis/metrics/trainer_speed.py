"""The speed of Hugging Face's Trainer: the work that it did, over its time without evaluations.

Before transformers 5.27 the Trainer divides the whole schedule by the session's time, also when it resumed or
stopped early. Its count of tokens goes on from a checkpoint, while TRL's starts again.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from trainlane.analysis.metrics.records import Records

# Running totals and means that only this module reads.
_TIMES_SO_FAR = ("train_runtime", "elapsed_s", "train_speed(s/it)")
_RATES_SO_FAR = ("train_tokens_per_second", "train_speed(iter/s)")
SPEED_FIELDS = (
    *_TIMES_SO_FAR,
    *_RATES_SO_FAR,
    "num_input_tokens_seen",
    "num_tokens",
    "tokens/trainable",
    "tokens/total",
)
ROUGH_STEP_TIME = "rough_step_time_s"
"""By the progress bar, whose clock shows whole seconds. It counts where nothing better is known."""
_SHORTEST_BAR_S = 20


@dataclass
class Session:
    """What a log shows of one call of `train`, beside its records."""

    total_steps: int | None = None
    resumed_step: int | None = None
    """The checkpoint's step, if the log names it."""
    totals: dict[str, float] = field(default_factory=dict)
    """The object that the Trainer prints at the end."""
    end_step: int | None = None
    saw_start: bool = False
    """The progress bar was drawn at 0."""
    first_draw: tuple[int, float] | None = None
    last_draw: tuple[int, float] | None = None
    """The bar's step and elapsed seconds, when it first showed its lowest and its highest step."""
    steps_before: int = 0
    """Those of the sessions before it."""
    count: int = 0
    rank: bytes = b""
    nearest: float = 0
    furthest: float = 0
    """Of its lines with a loss: how many, who printed the first, and their first and last step or epoch."""
    evaluation_s: float = 0
    _evaluations: set[int] = field(default_factory=set)
    _evaluation_s_at_draws: tuple[float, float] = (0, 0)
    _timed: tuple[float, float] | None = None

    def take_bar(self, bar: "Session") -> None:
        """Take what was drawn before the bar was known to be the training's."""
        self.total_steps, self.saw_start = bar.total_steps, bar.saw_start
        self.first_draw, self.last_draw = bar.first_draw, bar.last_draw

    def evaluate(self, identity: int, results: Mapping[str, float]) -> None:
        """Count an evaluation's time once, however many nodes print it. Before `train` it has no epoch."""
        if "epoch" in results and not self.totals and identity not in self._evaluations:
            self._evaluations.add(identity)
            times = (
                value
                for name, value in results.items()
                if name.startswith("eval_") and name.endswith("_runtime")
            )
            self.evaluation_s += sum(time for time in times if 0 < time < math.inf)

    def stretch(self, elapsed_s: float) -> float:
        """How many times longer than the training itself the session had taken by then."""
        return elapsed_s / (elapsed_s - self.evaluation_s) if elapsed_s > self.evaluation_s else 1

    def without_evaluations(self, fields: dict[str, float]) -> dict[str, float]:
        """Return a record's fields with its times and rates so far as if no evaluation had run."""
        elapsed_s = fields.get("train_runtime") or fields.get("elapsed_s") or (self.last_draw or (0, 0))[1]
        stretch = self.stretch(elapsed_s)
        times = {name: fields[name] / stretch for name in _TIMES_SO_FAR if name in fields}
        return fields | times | {name: fields[name] * stretch for name in _RATES_SO_FAR if name in fields}

    def step_time_since_last(self, step: int | None, fields: Mapping[str, float]) -> float | None:
        """Return the time of a step since the record before, by the record's own clock or else the bar's."""
        elapsed_s, before = fields.get("train_runtime") or fields.get("elapsed_s"), self._timed
        if step and elapsed_s:
            self._timed = (step, elapsed_s)
        elif self.last_draw:
            self._timed = (self.last_draw[0], self.last_draw[1] - self._evaluation_s_at_draws[1])
        if before and self._timed and self._timed[0] > before[0]:
            return max(self._timed[1] - before[1], 0) / (self._timed[0] - before[0])
        return None

    def bar_step_time(self) -> float | None:
        if not self.first_draw or not self.last_draw:
            return None
        at_first, at_last = self._evaluation_s_at_draws
        seconds = self.last_draw[1] - self.first_draw[1] - (at_last - at_first)
        return _ratio(seconds, self.last_draw[0] - self.first_draw[0]) if seconds >= _SHORTEST_BAR_S else None

    def draw(self, step: int, elapsed_s: float) -> None:
        if not step:
            self.saw_start = self.saw_start or self.first_draw is None
        elif self.last_draw is None or step > self.last_draw[0]:
            self.last_draw = (step, elapsed_s)
            at_first = self._evaluation_s_at_draws[0] if self.first_draw else self.evaluation_s
            self._evaluation_s_at_draws = (at_first, self.evaluation_s)
            self.first_draw = self.first_draw or self.last_draw

    @property
    def last_step(self) -> int | None:
        return self.last_draw[0] if self.last_draw else None


def speed_of_sessions(sessions: Sequence[Session], records: Records) -> dict[str, float]:
    """Step time, samples/s and tokens over all sessions, as far as the log gives them for each."""
    starts = records.training_starts()
    if len(sessions) == 1 or len(starts) != len(sessions):
        return _session_speed(sessions[-1], records)
    speeds, times = [], []
    for session, start, stop in zip(sessions, starts, [*starts[1:], len(records)], strict=True):
        own = records.part(start, stop)
        for name in {"step", "bar_step"} & own.columns.keys():
            own.columns[name] = own.columns[name].with_values(
                at - session.steps_before for at in own.values(name)
            )
        speeds.append(speed := _session_speed(session, own))
        if rough := speed.pop(ROUGH_STEP_TIME, None):
            speed["step_time_s"] = rough
        runtime = session.totals.get("train_runtime", 0)
        steps = (step for step in own.step_numbers() if step is not None)
        times.append(
            runtime / session.stretch(runtime) or speed.get("step_time_s", 0) * max(steps, default=0)
        )
    if not min(times) > 0:
        return {}

    def per_second(rate: Callable[[dict[str, float]], float | None]) -> float | None:
        rates = [each for each in map(rate, speeds) if each]
        return sum(map(operator.mul, rates, times)) / sum(times) if len(rates) == len(times) else None

    combined = {
        "step_time_s": _ratio(1, per_second(lambda each: _ratio(1, each.get("step_time_s")))),
        "samples_per_s": per_second(lambda each: each.get("samples_per_s")),
        "tokens_per_s": per_second(_tokens_per_s),
        "tokens_per_s_per_device": per_second(lambda each: each.get("tokens_per_s_per_device")),
    }
    return {name: value for name, value in combined.items() if value}


def _tokens_per_s(speed: Mapping[str, float]) -> float | None:
    return speed.get("tokens_per_s") or _ratio(speed.get("tokens"), speed.get("step_time_s"))


def _session_speed(session: Session, records: Records) -> dict[str, float]:
    if session.totals.get("train_loss") == 0 and "loss" not in records.columns:
        records.notes.append("there is no speed: the Trainer did no step, as when it resumes at its last one")
        return {}
    steps = records.values("step" if "step" in records.columns else "bar_step")
    start = _start_step(session, records, steps)
    speed = _final_speed(session, records, start) if session.totals else _speed_so_far(records, steps, start)
    if "tokens_per_s_per_device" not in records.columns:
        speed |= _tokens(session, records, steps, start, speed.get("step_time_s"))
    if "step_time_s" not in speed:
        speed |= _known(ROUGH_STEP_TIME, session.bar_step_time())
    tokens_per_s = _tokens_per_s(speed)
    if tokens_per_s and "step_time_s" in speed:
        speed.setdefault("tokens", tokens_per_s * speed["step_time_s"])
    if length := _ratio(tokens_per_s, speed.get("samples_per_s")):
        speed["seq_len"] = length
    return speed


def _start_step(session: Session, records: Records, steps: Sequence[float]) -> float:
    """The step that the session began after: 0, unless it resumed."""
    if session.resumed_step is not None:
        return session.resumed_step
    interval = _interval(steps)
    before_first = steps[0] - interval if steps and interval else 0  # a fresh run logs within one interval
    if before_first > 0 and session.end_step:
        done = session.totals.get("train_steps_per_second", 0) * session.totals.get("train_runtime", 0)
        if before_first - 0.5 < session.end_step - done < steps[0]:  # a newer Trainer counts its own steps
            return round(session.end_step - done)
    if session.first_draw and session.last_draw:
        (first, first_s), (last, last_s) = session.first_draw, session.last_draw
        pace = (last_s - first_s - 1) / (last - first) if last > first else 0
        too_quick = first_s + 1 < pace * (first - 1) / 2
        if first == 1 or not (too_quick or (session.saw_start and before_first > 0)):
            return 0
        # The first redraw after a resume is of the next step, unless the log kept only the logged ones.
        return first - 1 if not steps or first < steps[0] else max(before_first, 0)
    elapsed = records.values("elapsed_s") or records.values("train_runtime")
    if len(elapsed) == len(steps) and before_first > 0:
        pace = (elapsed[-1] - elapsed[0]) / (steps[-1] - steps[0] or math.inf)
        return before_first if elapsed[0] < pace * (steps[0] + interval) / 2 else 0
    return 0


def _final_speed(session: Session, records: Records, start: float) -> dict[str, float]:
    totals, total = session.totals, session.total_steps
    runtime, rate = totals.get("train_runtime", 0), totals.get("train_steps_per_second", 0)
    end = session.end_step or (total if start else None)
    share = 1.0
    if end is None or not runtime > 0:
        share = _share_by_epochs(totals, records)
        step_time = _ratio(1, rate * share)
    elif _agrees(end - start, runtime, rate):
        step_time = _ratio(runtime, end - start)  # the printed rate has too few digits for slow steps
    elif total and _agrees(total, runtime, rate):
        share, step_time = max(end - start, 0) / total, _ratio(runtime, end - start)
    else:
        step_time = _ratio(1, rate)
    stretch = session.stretch(runtime)
    speed = {"samples_per_s": totals["train_samples_per_second"] * share * stretch}
    if "num_input_tokens_seen" not in totals and "train_tokens_per_second" in totals:
        speed["tokens_per_s_per_device"] = totals["train_tokens_per_second"] * share * stretch
    return speed | _known("step_time_s", _ratio(step_time, stretch))


def _agrees(steps: float, runtime: float, steps_per_s: float) -> bool:
    """Whether a printed rate, rounded to three decimals and four digits, is that of so many steps."""
    return abs(steps / runtime - steps_per_s) <= 0.0005 + 0.0011 * steps_per_s


def _share_by_epochs(totals: dict[str, float], records: Records) -> float:
    """The share of the schedule that a log without step numbers did.

    Late first records may also mean that the log's start is cut off. But a Trainer that overstates its speed
    understates `train_loss` by the same share, which confirms the resume.
    """
    epochs, losses = records.values("epoch"), records.values("loss")
    end = totals.get("epoch")
    if len(epochs) < 2 or not end or not math.isfinite(sum(losses)):
        return 1
    share = (end - epochs[0] + (epochs[-1] - epochs[0]) / (len(epochs) - 1)) / end
    understated = _ratio(totals.get("train_loss"), fmean(losses))
    is_confirmed = understated and abs(understated - share) < min(0.2 * share, (1 - share) / 3)
    return share if is_confirmed and 0 < share < 0.95 else 1


def _speed_so_far(records: Records, steps: Sequence[float], start: float) -> dict[str, float]:
    """The mean step time up to the last record of a session that has not ended."""
    done = steps[-1] - start if steps else None
    step_time = (
        _ratio(records.last("train_speed(s/it)"), 1)
        or (None if start else _ratio(1, records.last("train_speed(iter/s)")))  # it counts from step 0
        or _ratio(records.last("train_runtime") or records.last("elapsed_s"), done)
    )
    return {"step_time_s": step_time} if step_time else {}


def _tokens(
    session: Session, records: Records, steps: Sequence[float], start: float, step_time: float | None
) -> dict[str, float]:
    """Tokens/s where the Trainer counts and times them, and tokens per step where TRL only counts them."""
    seen, runtimes = records.values("num_input_tokens_seen"), records.values("train_runtime")
    printed = records.last("train_tokens_per_second")
    positions = steps or records.values("epoch")
    if printed and seen and runtimes and printed * runtimes[-1] < 0.995 * seen[-1]:
        return {"tokens_per_s": printed}  # of this session's tokens alone
    resumed = start > 0 or (
        not steps and len(positions) > 1 and positions[0] > 2.5 * _interval(positions) > 0
    )
    runtime, final = session.totals.get("train_runtime"), session.totals.get("num_input_tokens_seen")
    stretch = session.stretch(runtime or 0)
    runtime, rate = _ratio(runtime, stretch), None
    if not resumed:
        rate = (
            _ratio(final, runtime)
            or printed
            or _ratio(seen[-1] if seen else None, records.last("train_runtime"))
        )
        rate = (final and session.totals.get("train_tokens_per_second", 0) * stretch) or rate
    elif len(seen) == len(runtimes) > 1:
        rate = _ratio(seen[-1] - seen[0], runtimes[-1] - runtimes[0])
    if rate:
        return {"tokens_per_s": rate}
    counts = seen or records.values("num_tokens")
    records.tokens_are_unpadded = bool(counts) and not seen
    if not counts or len(counts) != len(positions):
        share = 1 - start / session.end_step if session.end_step else None
        return _known("tokens_per_s", _ratio((final or 0) * (share or 0), runtime))
    per_position = _ratio(counts[-1], positions[-1])
    if resumed and len(counts) > 1:
        per_position = _ratio(counts[-1] - counts[0], positions[-1] - positions[0])
    elif resumed and not seen:
        per_position = _ratio(counts[-1], positions[-1] - start)
    if steps:
        return _known("tokens", per_position)
    # By epochs. A resumed session began one interval before its first record.
    epochs = session.totals.get("epoch", 0) - (positions[0] - _interval(positions) if resumed else 0)
    return _known("tokens", _ratio((per_position or 0) * epochs * (step_time or 0), runtime))


def _interval(positions: Sequence[float]) -> float:
    """The usual distance between records. The first and the last may be logged out of turn."""
    inner = positions[1:-1] if len(positions) > 3 else positions
    return (inner[-1] - inner[0]) / (len(inner) - 1) if len(inner) > 1 else 0


def _ratio(amount: float | None, divisor: float | None) -> float | None:
    """The quotient, if both are known and it is positive and finite."""
    return amount / divisor if amount and divisor and 0 < amount / divisor < math.inf else None


def _known(name: str, value: float | None) -> dict[str, float]:
    return {name: value} if value else {}
