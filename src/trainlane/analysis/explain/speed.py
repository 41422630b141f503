"""Where a step's time goes, and which parts of it make one job slower than another."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import Field

from trainlane.analysis.explain.explained_job import ExplainedJob
from trainlane.analysis.explain.operators import CallPath
from trainlane.analysis.runs.intervals import deviation, t_95
from trainlane.configs.errors import DamagedError
from trainlane.core.records.contracts import Record, Stored
from trainlane.core.records.explanation import Part, Speed

SPEED_FILE = "speed.json"
NOT_TRACED = "no step was traced"  # how the note begins that says why
COMPUTE, COMMUNICATION, DATA, HOST = "compute", "communication", "data", "host"
_OPERATORS_IN_A_RESULT = 10
# An operator counts as a whole if one side does more than this share of it by calls that the other lacks.
_OTHER_MEANS = 0.1

_Times = Mapping[CallPath, float]


class OperatorTime(Record):
    path: CallPath
    ms: float
    """Of its own kernels; with no device, its self time."""
    exposed_ms: float
    """As far as other kernels did not run beside them."""
    calls: int


class TraceSummary(Stored):
    """`explain/speed.json`: a trace's times, over all of its steps."""

    steps: int | None
    total_ms: float
    each_step_ms: list[float] = Field(default_factory=list)
    """Only our own capture marks where each step ends."""
    communication_ms: float
    copy_ms: float
    """It is part of the operators' time."""
    data_ms: float
    operators: list[OperatorTime]

    def parts(self) -> dict[str, float]:
        compute = sum(each.exposed_ms for each in self.operators)
        named = {COMPUTE: compute, COMMUNICATION: self.communication_ms, DATA: self.data_ms}
        return named | {HOST: max(self.total_ms - sum(named.values()), 0)}

    def document(self) -> dict[str, Any]:
        """Return an entry of `traces` in `explain --json`."""
        parts, ms, calls = self.parts(), defaultdict[str, float](float), Counter[str]()
        for each in self.operators:
            ms[each.path[-1]] += each.ms
            calls[each.path[-1]] += each.calls
        times = {
            "total_ms": self.total_ms,
            "compute_ms": parts[COMPUTE] - self.copy_ms,
            "communication_ms": self.communication_ms,
            "copy_ms": self.copy_ms,
            "idle_ms": parts[DATA] + parts[HOST],
        }
        operators = [
            {"name": name, "ms": round(ms[name], 6), "calls": calls[name]}
            for name in sorted(ms, key=lambda name: -ms[name])
        ]
        return {
            "steps": self.steps,
            **{key: round(it, 6) for key, it in times.items()},
            "operators": operators,
        }


def speed_of(ours: TraceSummary, baseline: TraceSummary | None = None, *, per_step: bool = True) -> Speed:
    """Return the times of one step, or else of the whole traces."""

    def scale(summary: TraceSummary) -> float:
        return 1 / (summary.steps or 1) if per_step else 1

    def paths(summary: TraceSummary) -> _Times:
        times = {each.path: each.exposed_ms for each in summary.operators}
        times |= {(name,): ms for name, ms in summary.parts().items() if name != COMPUTE}
        return {path: ms * scale(summary) for path, ms in times.items()}

    step_ms = ours.total_ms * scale(ours)
    operators = [(each.path[-1], each.exposed_ms * scale(ours)) for each in ours.operators]
    speed = Speed(
        step_ms=round(step_ms, 6),
        parts=_largest_first([(name, ms * scale(ours)) for name, ms in ours.parts().items()], step_ms),
        operators=_largest_first(operators, step_ms)[:_OPERATORS_IN_A_RESULT],
    )
    if baseline is None:
        return speed
    baseline_ms = baseline.total_ms * scale(baseline)
    gap = _largest_first([*_differences(paths(ours), paths(baseline), ())], step_ms - baseline_ms)
    noise_ms = _noise(ours.each_step_ms, baseline.each_step_ms)
    if noise_ms is not None:
        noise_ms = round(noise_ms * scale(ours) * len(ours.each_step_ms), 6)
    return speed.model_copy(
        update={"baseline_step_ms": round(baseline_ms, 6), "noise_ms": noise_ms, "gap": gap}
    )


def _noise(*sides: Sequence[float]) -> float | None:
    """Return half the width of the 95% interval of the difference between two mean step times."""
    if min(map(len, sides)) < 2:
        return None
    error = math.sqrt(sum(deviation(steps) ** 2 / len(steps) for steps in sides))
    return t_95(sum(len(steps) - 1 for steps in sides)) * error


def compare_speed(ours: ExplainedJob, baseline: ExplainedJob) -> dict[str, Speed]:
    summary = _stored(ours)
    return {"speed": speed_of(summary, _stored(baseline))} if summary else {}


def _stored(job: ExplainedJob) -> TraceSummary | None:
    explanation = job.result.explanation
    content = job.summary(SPEED_FILE) if explanation and explanation.speed else None
    try:
        return TraceSummary.parse(content, SPEED_FILE) if content else None
    except DamagedError:
        return None


def _differences(ours: _Times, theirs: _Times, within: CallPath) -> Iterator[tuple[str, float]]:
    """Yield the differences of the calls within an operator, under the innermost names that both sides have.

    So flash attention on one chip, and matrix products on the other, meet at the operator for attention.
    """
    sides = [_by_next_name(times, len(within)) for times in (ours, theirs)]
    shared = sides[0].keys() & sides[1].keys()
    for name in sorted(shared):
        yield from _differences(sides[0][name], sides[1][name], (*within, name))
    for sign, times, side in zip((1, -1), (ours, theirs), sides, strict=True):
        if within in times:
            yield within[-1], sign * times[within]
        alone = {path: ms for name in side if name not in shared for path, ms in side[name].items()}
        is_whole = within and sum(alone.values()) > _OTHER_MEANS * sum(times.values())
        yield from (((within if is_whole else path)[-1], sign * ms) for path, ms in alone.items())


def _by_next_name(times: _Times, depth: int) -> dict[str, dict[CallPath, float]]:
    groups: dict[str, dict[CallPath, float]] = {}
    for path, ms in times.items():
        if len(path) > depth:
            groups.setdefault(path[depth], {})[path] = ms
    return groups


def _largest_first(times: Sequence[tuple[str, float]], whole: float) -> list[Part]:
    sums = defaultdict[str, float](float)
    for name, ms in times:
        sums[name] += ms
    return [
        Part(name=name, ms=round(ms, 6), share=round(ms / whole, 6) if round(whole, 6) else 0)
        for name, ms in sorted(sums.items(), key=lambda each: -abs(each[1]))
        if round(ms, 6)
    ]
