"""A step's time, and its difference from a baseline's, as a sentence, a table and bars."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainlane.analysis.explain.speed import COMMUNICATION, COMPUTE, DATA, HOST
from trainlane.analysis.report.tables import Cell, Table
from trainlane.analysis.runs.formatting import backquoted, one_line
from trainlane.core.records.explanation import Part, Speed

_ROWS = 8
_CAUSES = 3
_WORTH_NAMING = 0.1  # of the difference
_NOISE = 0.03  # of a step: three steps cannot show less
_WORDS = {COMPUTE: "compute", COMMUNICATION: "communication", DATA: "waiting for data", HOST: "the host"}


@dataclass(frozen=True)
class Bar:
    name: str
    ms: str
    share: str
    left: float
    width: float
    """Both are percentages of the chart's width."""
    is_slower: bool


@dataclass(frozen=True)
class Gap:
    title: str
    bars: list[Bar]
    zero: float


def speed_sentence(speed: Speed, name: str, baseline: str | None, unit: str = "a step") -> str:
    """`unit` says what the times are of. It is empty for traces that do not mark their steps."""
    per = f" {unit}".rstrip()
    if speed.baseline_step_ms is None:
        absent = f" The baseline {baseline} has no trace to compare with." if baseline else ""
        return f"{name} takes {_ms(speed.step_ms)} ms{per}{_shares(speed.parts, 0.005)}.{absent}"
    difference = speed.step_ms - speed.baseline_step_ms
    both = f"{_ms(speed.step_ms)} ms against {_ms(speed.baseline_step_ms)}"
    if abs(difference) <= _NOISE * speed.baseline_step_ms:
        return f"{name} takes about as long{per} as {baseline}: {both}."
    if _is_noise(speed):
        # A loader with several workers delivers in bursts, so it may be the cause of the scatter too.
        is_data = any(part.name == DATA and part.share > 0.5 for part in speed.gap[:1])
        data = " Most of the difference is waiting for data." if is_data else ""
        figures = f"{both}{per}, ± {_ms(speed.noise_ms or 0)}"
        return f"The traced steps vary too much to tell {name} from {baseline}: {figures}.{data}"
    direction = "longer" if difference > 0 else "less"
    start = f"{name} takes {_ms(abs(difference))} ms {direction}{per} than {baseline}"
    causes = [part for part in speed.gap if part.share > 0]
    causes = [part for part in causes[:_CAUSES] if part.share >= _WORTH_NAMING] or causes[:1]
    if sum(part.share for part in causes) <= 1 + _WORTH_NAMING:
        return f"{start}{_shares(causes, 0)}."
    # Shares beyond the whole would puzzle, so the sentence names what offsets them.
    offsets = [part for part in speed.gap if part.share < 0][:1]
    said = (
        f"{_words(part.name)} takes {_ms(abs(part.ms))} ms {'more' if part.ms > 0 else 'less'}"
        for part in (*causes, *offsets)
    )
    return f"{start}: {', '.join(said)}."


def speed_table(speed: Speed) -> tuple[str, Table]:
    has_gap = speed.baseline_step_ms is not None
    rows = [
        [Cell(one_line(part.name, 80)), Cell(_ms(part.ms, has_gap), True), Cell(_share(part, speed), True)]
        for part in (_with_the_rest(speed.gap) if has_gap else speed.operators[:_ROWS])
    ]
    header = ["Part", "Difference (ms)", "Share"] if has_gap else ["Operator", "Time (ms)", "Share"]
    if speed.baseline_step_ms is None:
        return "The largest operators", Table(header, rows)
    return f"The gap: {_ms(speed.step_ms)} ms against {_ms(speed.baseline_step_ms)} ms", Table(header, rows)


def gap_of(speed: Speed) -> Gap | None:
    if not (parts := _with_the_rest(speed.gap)):
        return None
    low, high = min(0, *(part.ms for part in parts)), max(0, *(part.ms for part in parts))

    def percent(ms: float) -> float:
        return round(100 * ms / (high - low), 2)

    bars = [
        Bar(
            one_line(part.name, 80),
            _ms(part.ms, signed=True),
            _share(part, speed),
            percent(min(part.ms, 0) - low),
            percent(abs(part.ms)),
            part.ms > 0,
        )
        for part in parts
    ]
    return Gap(speed_table(speed)[0], bars, percent(-low))


def _with_the_rest(gap: Sequence[Part]) -> list[Part]:
    if len(rest := gap[_ROWS:]) < 2:
        return list(gap)
    ms, share = sum(part.ms for part in rest), sum(part.share for part in rest)
    return [*gap[:_ROWS], Part(name=f"{len(rest):,} others", ms=ms, share=share)]


def _is_noise(speed: Speed) -> bool:
    if (baseline_ms := speed.baseline_step_ms) is None:
        return False
    return abs(speed.step_ms - baseline_ms) <= max(_NOISE * baseline_ms, speed.noise_ms or 0)


def _share(part: Part, speed: Speed) -> str:
    return "-" if _is_noise(speed) else f"{round(part.share * 100):,}%"


def _shares(parts: Sequence[Part], least: float) -> str:
    said = [
        f"{part.share:.0%} {'is' if number else 'of that is'} {_words(part.name)}"
        for number, part in enumerate(part for part in parts if part.share >= least)
    ]
    return f": {', '.join(said)}" if said else ""


def _words(name: str) -> str:
    return _WORDS.get(name) or backquoted(name, 80)


def _ms(ms: float, signed: bool = False) -> str:
    decimals = 0 if abs(ms) >= 10 else 1 if abs(ms) >= 1 else 2 if abs(ms) >= 0.01 else 3
    return f"{ms:{'+' * signed},.{decimals}f}"
