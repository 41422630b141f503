"""Metrics and findings from the logs of one job."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from trainlane.analysis import log_file
from trainlane.analysis.metrics.attempt_logs import AttemptLogs, read_attempt
from trainlane.analysis.metrics.curve import Curve, ParsedLog
from trainlane.analysis.metrics.detect import parser_for
from trainlane.analysis.metrics.flops import Attention
from trainlane.analysis.metrics.loss_checks import Remark, check_divergence, check_early_end, check_nonfinite
from trainlane.analysis.metrics.mfu import precision_notes, utilisation
from trainlane.analysis.metrics.parser import LogParser
from trainlane.analysis.metrics.patterns import PatternParser, has_timed_out
from trainlane.analysis.metrics.progress import Progress, add_step_times, steady_step_time
from trainlane.analysis.metrics.startup_settings import read_settings, scales_loss
from trainlane.analysis.metrics.summary import Numbers, Summary, derive_rates, reduce_records
from trainlane.core.records.attempt_dir import AttemptDir

if TYPE_CHECKING:
    from trainlane.configs.schema.job import Metrics

ReadProgress = Callable[[Callable[[], LogParser]], Sequence[Sequence[Progress]]]
"""Given a maker of parsers for the logs' format, returns when each attempt's steps arrived."""

_THROUGHPUT_UNITS = {
    "samples_per_s": "samples/s",
    "samples_per_s_per_device": "samples/s/device",
    "tokens_per_s": "tokens/s",
    "tokens_per_s_per_device": "tokens/s/device",
    "reported_tflops_per_device": "TFLOP/s/GPU",
    "busbw_gbs": "GB/s",
    "algbw_gbs": "GB/s",
}


@dataclass(frozen=True)
class Rules:
    """A job's `metrics` for callers that have no pipeline file, and should not wait for pydantic to load."""

    format: str = "auto"
    skip: int | Literal["auto"] = "auto"
    trim: int = 0
    patterns: Mapping[str, str] = field(default_factory=dict)
    tokens_per_step: int | None = None
    seq_len: int | None = None
    precision: str = "bf16"


@dataclass(frozen=True)
class Collected:
    format: str | None = None
    """None if the logs hold no metrics."""
    log: ParsedLog = field(default_factory=ParsedLog)
    """The last attempt's records."""
    curve: Curve = field(default_factory=lambda: Curve([]))
    summary: Summary = field(default_factory=Summary)
    notes: list[str] = field(default_factory=list)
    """Why a metric is missing, for the user."""
    findings: list[Remark] = field(default_factory=list)
    nan_loss: Remark | None = None
    """The loss stayed non-finite. In a run that is a failure, or else a finding."""
    early_end: Remark | None = None
    """A finding only if the job exited with 0."""
    lost_ends: list[Path] = field(default_factory=list)
    """Logs whose last records may be missing, so that the summary may be stale."""

    @property
    def throughput_unit(self) -> str | None:
        return _THROUGHPUT_UNITS.get(self.log.throughput or "")

    @cached_property
    def steps(self) -> list[dict[str, Any]]:
        return self.log.rows()

    def to_dict(self, *, with_steps: bool = True) -> dict[str, Any]:
        return {
            "format": self.format,
            "throughput_unit": self.throughput_unit,
            **({"steps": self.steps} if with_steps else {}),
            "summary": dict(self.summary),
            "notes": self.notes,
            "findings": [each._asdict() for each in (self.nan_loss, *self.findings) if each],
        }


def collect_logs(
    paths: Sequence[Path],
    rules: Metrics | Rules | None = None,
    *,
    devices: int | None = None,
    model_config: Path | None = None,
    peak_tflops: Mapping[str, float] | None = None,
    attention: Attention = "causal",
    earlier_attempts: Sequence[Sequence[Path]] = (),
    wanted: Collection[str] = (),
    read_progress: ReadProgress | None = None,
) -> Collected:
    """Read the logs of all nodes of an attempt. Where two print the same step, the earlier path's counts.

    `earlier_attempts` add to the curve and give `first_loss`; all else is of `paths`. `wanted` names
    metrics to look for in JSON lines that have no step.
    """
    rules = rules or Rules()
    logs = read_attempt(paths, rules.format, rules.patterns, wanted)
    earlier = [read_attempt(each, rules.format, rules.patterns, ()).main for each in earlier_attempts]
    curve = Curve([*earlier, logs.main])
    truncated = list(filter(log_file.is_truncated, paths))
    findings = [
        Remark("incomplete-log", f"{path.name} is a gzip file that stops short: its end is lost", _node(path))
        for path in truncated
    ]
    findings += [
        Remark("incomplete-log", f"{path.name} stops within a record: its end is lost") for path in logs.cut
    ]
    if logs.format is None:
        return Collected(curve=curve, notes=[_nothing_found(rules), *logs.notes], findings=findings)

    settings = read_settings(paths)
    progress = read_progress(lambda: _new_parser(logs, rules)) if read_progress else []
    numbers = _numbers(logs, rules, settings, devices, progress[-1] if progress else [])
    if losses := curve.losses():
        numbers |= {"first_loss": losses[0]} if "first_loss" not in logs.main.records.facts else {}
    if worst := max((checked.losses for _, checked in logs.nonfinite), default=0):
        numbers["nonfinite_losses"] = max(worst, numbers.get("nonfinite_losses", 0))
    notes = _notes(logs, rules, numbers)
    values: dict[str, float | str] = {**numbers}
    if model_config is not None and "warmup_skipped" in numbers:
        metrics, reasons = utilisation(
            numbers, settings, model_config, peak_tflops or {}, attention, rules.precision
        )
        values |= {name: value for name, value in metrics.items() if name not in rules.patterns}
        notes += reasons + (precision_notes(paths, rules.precision) if metrics else [])

    if progress and "step_time_s" in numbers:
        for log, arrivals in zip([*earlier, logs.main], progress, strict=True):
            add_step_times(log.records, arrivals)

    nonfinite, is_fatal = _nonfinite(logs, curve, paths)
    if nonfinite and not is_fatal:
        findings.append(nonfinite)
    elif not nonfinite and (name := next(filter(_is_nonfinite_loss, numbers.items()), None)):
        findings.append(Remark("nonfinite-loss", f"{name[0]} is NaN or infinite"))
    if diverged := check_divergence(losses):
        findings.append(Remark("diverged", diverged))
    early = check_early_end(logs.main.records, logs.step_reached)
    return Collected(
        logs.format,
        logs.main,
        curve,
        Summary.of(values),
        notes,
        findings,
        nan_loss=nonfinite if is_fatal else None,
        early_end=Remark("ended-early", early) if early else None,
        lost_ends=[*truncated, *logs.stale, *logs.cut],
    )


def warmup_share(summary: Mapping[str, Any]) -> float:
    """Return the share of a log's records that were left out as warm-up."""
    return float(summary.get("warmup_skipped", 0) / (summary.get("steps") or 1))


def _new_parser(logs: AttemptLogs, rules: Metrics | Rules) -> LogParser:
    parser = PatternParser(rules.patterns) if logs.format == "patterns" else parser_for(logs.format or "")
    parser.records.total_steps = logs.main.records.total_steps  # by which a Trainer's progress bar is known
    return parser


def _numbers(
    logs: AttemptLogs,
    rules: Metrics | Rules,
    settings: Mapping[str, float],
    devices: int | None,
    progress: Sequence[Progress],
) -> Numbers:
    parts = {name: reduce_records(log, rules.skip, rules.trim) for name, log in logs.parsed.items()}
    printed = {name: settings[name] for name in ("devices", "samples", "seq_len") if name in settings}
    for name in sorted(parts, key="patterns".__eq__):  # the user's patterns win over the format
        printed |= parts[name]
    main = next(iter(parts.values()))
    printed |= {name: main[name] for name in ("steps", "warmup_skipped") if name in main}
    given = {"devices": devices, "tokens": rules.tokens_per_step, "seq_len": rules.seq_len}
    known = {name: value for name, value in given.items() if value}
    numbers = derive_rates(printed, known)
    prints_none = "step_time_s" not in numbers and "step_time_s" not in logs.main.records.columns
    is_training = "warmup_skipped" in numbers
    if prints_none and is_training and (step_time := steady_step_time(progress, warmup_share(numbers))):
        numbers = derive_rates(printed | {"step_time_s": step_time}, known)
    return numbers | {name: value for name, value in logs.results.items() if name not in numbers}


def _nonfinite(logs: AttemptLogs, curve: Curve, paths: Sequence[Path]) -> tuple[Remark | None, bool]:
    """Return the gravest thing that NaN did on any node or in an earlier attempt, and whether it is fatal."""
    checks = [(_node(path), each) for path, each in logs.nonfinite]
    checks += [
        (None, check_nonfinite(records)._replace(is_fatal=False)) for records in curve.earlier_records()
    ]
    checks = [(node, each) for node, each in checks if each.message]
    if checks and scales_loss(paths):
        checks = [(node, each) for node, each in checks if not each.is_overflow]
    if not checks:
        return None, False
    node, worst = max(checks, key=lambda pair: (pair[1].is_fatal, pair[1].losses))
    return Remark("nonfinite-loss", worst.message or "", node), worst.is_fatal


def _is_nonfinite_loss(metric: tuple[str, float]) -> bool:
    """Return whether a loss that is no record's, such as an evaluation's, is NaN or infinite."""
    name, value = metric
    return name in ("loss", "eval_loss", "val_loss", "test_loss") and not math.isfinite(value)


def _node(path: Path) -> int | None:
    return AttemptDir.rank_in(path.name.removesuffix(".gz"), ".log")


def _notes(logs: AttemptLogs, rules: Metrics | Rules, numbers: Numbers) -> list[str]:
    matched = logs.parsed["patterns"].records.columns if "patterns" in logs.parsed else {}
    timed_out = [name for name, source in rules.patterns.items() if has_timed_out(name, source)]
    notes = [
        f"the pattern for {name} found no number"
        for name in rules.patterns
        if name not in (*matched, *timed_out)
    ]
    if count := numbers.get("nonfinite_losses"):
        notes.append(f"the loss is NaN or infinite in {count} of {numbers['steps']} records")
    timed = [name for name in ("step_time_s", logs.main.throughput) if name in logs.main.records.columns]
    if "warmup_skipped" in numbers and any(name not in numbers for name in timed):
        notes.append(
            f"skip {rules.skip} and trim {rules.trim} leave too few of the {numbers['steps']} records "
            "to measure speed: train for longer, or lower them"
        )
    return notes + logs.notes


def _nothing_found(rules: Metrics | Rules) -> str:
    if rules.format not in ("auto", "patterns"):
        return f"no metrics found: no line has the format {rules.format}; try the format auto"
    if rules.patterns:
        return f"no metrics found: no pattern ({', '.join(rules.patterns)}) found a number"
    return 'no metrics found: print lines such as {"step": 1, "loss": 2.5}, or give patterns for your own'
