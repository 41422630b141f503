"""Reducing step records to one summary, which means the same for every framework."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from trainlane.analysis.metrics.curve import ParsedLog
from trainlane.analysis.metrics.records import CLOCK, PEAKS, PER_STEP, Records
from trainlane.analysis.metrics.steady_state import Steady, mean, spread, trimmed, warmup
from trainlane.configs.schema.metrics import METRICS

Numbers = dict[str, float]

_AVERAGED = (*(name for name, spec in METRICS.items() if spec.reduce == "mean"), *PER_STEP)
_AMOUNTS = ("seq_len", *PER_STEP)  # the other averaged fields are the step time and rates
_NOT_METRICS = (
    "step",
    "bar_step",
    CLOCK,
    "epoch",
    "epoch_step",
    "bytes",
    "time_s",
    "algbw_gbs",
    "in_place_busbw_gbs",
)


@dataclass(frozen=True, eq=False)
class Summary(Mapping[str, float | str]):
    """A job's metrics. As a mapping it has all three parts, as results store them."""

    measurements: Numbers = field(default_factory=dict)
    settings: Numbers = field(default_factory=dict)
    """What derived metrics rest on, such as `devices` and `seq_len`."""
    conventions: dict[str, str] = field(default_factory=dict)
    """How FLOPs were counted, and the precision of the peak."""

    @classmethod
    def of(cls, values: Mapping[str, float | str]) -> "Summary":
        summary = cls()
        for name, value in values.items():
            if isinstance(value, str):
                summary.conventions[name] = value
            elif name in METRICS and METRICS[name].is_setting:
                is_count = name != "peak_tflops" and float(value).is_integer()
                summary.settings[name] = int(value) if is_count else value
            else:
                summary.measurements[name] = value
        return summary

    def __getitem__(self, name: str) -> float | str:
        if name in self.conventions:
            return self.conventions[name]
        return self.settings[name] if name in self.settings else self.measurements[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self.measurements, *self.settings, *self.conventions])

    def __len__(self) -> int:
        return len(self.measurements) + len(self.settings) + len(self.conventions)


def reduce_records(log: ParsedLog, skip: int | Literal["auto"], trim: int) -> Numbers:
    """Return what the log itself prints, as one number for each field."""
    records = log.records
    numbers: Numbers = {"steps": len(records)}
    if losses := records.values("loss"):
        nonfinite = 0 if math.isfinite(sum(losses)) else sum(not math.isfinite(loss) for loss in losses)
        numbers |= {"loss": losses[-1], "first_loss": losses[0], "nonfinite_losses": nonfinite}
    skipped = 0  # in a benchmark of collectives the records are message sizes, and each was warmed up
    if bandwidths := [value for value in records.values("busbw_gbs") if math.isfinite(value)]:
        numbers |= {"peak_busbw_gbs": max(bandwidths), "avg_busbw_gbs": sum(bandwidths) / len(bandwidths)}
    elif records.columns and "peak_algbw_gbs" not in records.facts:
        numbers["warmup_skipped"] = skipped = warmup(records, skip, log.throughput)
        numbers |= _averages(log, skipped, trim)
    return _own_metrics(records, skipped, trim) | numbers | records.facts


def _averages(log: ParsedLog, skipped: int, trim: int) -> Numbers:
    numbers: Numbers = {}
    steady = Steady(log.records, skipped, log.throughput, whole=trim > 0)
    for name in filter(log.records.columns.__contains__, _AVERAGED):
        values = trimmed(steady.column(name).values, trim)
        if not values and name in _AMOUNTS:  # it was printed only at the start
            values = trimmed(log.records.values(name), 0)
        if not values:
            continue
        if trim:  # the plain mean of what is left, as in Paddle's guide
            total = None
        elif name == "step_time_s":
            total = steady.step_time()
        else:
            total = steady.mean(name) if name in _AMOUNTS else steady.rate(name)
        numbers[name] = mean(values) if total is None else total
        if name in ("step_time_s", log.throughput) and (cv := spread(values)) is not None:
            numbers["step_time_cv" if name == "step_time_s" else "throughput_cv"] = cv
    return numbers


def _own_metrics(records: Records, skipped: int, trim: int) -> Numbers:
    """Return other fields' last values and means: an accuracy is judged by one, a rate by the other."""
    numbers: Numbers = {}
    for name in records.columns:
        if name not in (*_AVERAGED, *PEAKS, *_NOT_METRICS, "loss", "busbw_gbs"):
            numbers[name] = records.values(name)[-1]
            if steady := trimmed(records.values(name, skipped), trim):
                numbers.setdefault(f"{name}_mean", mean(steady))
    return numbers


def derive_rates(printed: Numbers, given: Mapping[str, float]) -> Numbers:
    """Add what follows from the printed numbers and from the `given` devices, tokens and seq_len."""
    known = {**printed, **given}
    devices, time = known.get("devices"), known.get("step_time_s")

    def derive(name: str, value: float | None, factor: float | None, divisor: float | None = 1) -> None:
        if value and factor and divisor:
            known.setdefault(name, value * factor / divisor)

    def spread_over_devices(rate: str) -> None:
        derive(rate, known.get(f"{rate}_per_device"), devices)
        derive(f"{rate}_per_device", known.get(rate), 1, devices)

    spread_over_devices("samples_per_s")
    spread_over_devices("tokens_per_s")
    derive("samples_per_s", known.get("samples"), 1, time)
    derive("step_time_s", known.get("samples"), 1, known.get("samples_per_s"))
    derive("tokens_per_s", known.get("tokens"), 1, known.get("step_time_s"))
    derive("seq_len", known.get("tokens"), 1, known.get("samples"))
    derive("tokens_per_s", known.get("samples_per_s"), known.get("seq_len"))
    derive("samples_per_s", known.get("tokens_per_s"), 1, known.get("seq_len"))
    derive("step_time_s", known.get("tokens"), 1, known.get("tokens_per_s"))
    derive("step_time_s", known.get("samples"), 1, known.get("samples_per_s"))
    spread_over_devices("tokens_per_s")
    spread_over_devices("samples_per_s")
    derive("tokens_per_s_per_device", known.get("samples_per_s_per_device"), known.get("seq_len"))
    derive("samples_per_s_per_device", known.get("tokens_per_s_per_device"), 1, known.get("seq_len"))
    derive("reported_tflops_per_device", known.pop("reported_tflop_per_step", None), 1, time)
    return {PER_STEP.get(name, name): value for name, value in known.items()}
