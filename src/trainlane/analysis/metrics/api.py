"""Metrics and findings from the logs of one job, and from what its step hook recorded."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from trainlane.analysis import log_file
from trainlane.analysis.metrics.attempt_logs import AttemptLogs, parser_of, read_attempt
from trainlane.analysis.metrics.curve import Curve, ParsedLog
from trainlane.analysis.metrics.flops import Attention
from trainlane.analysis.metrics.hook_records import HookedAttempt, hook_leads, hooked_attempts, idle_end
from trainlane.analysis.metrics.log_warnings import warning_findings
from trainlane.analysis.metrics.loss_checks import check_early_end, check_nonfinite
from trainlane.analysis.metrics.max_steps import read_first_steps
from trainlane.analysis.metrics.mfu import Model, utilisation
from trainlane.analysis.metrics.patterns import field_of, has_timed_out
from trainlane.analysis.metrics.progress import (
    Progress,
    add_step_times,
    contradicting_pace,
    read_progress,
    steady_step_time,
)
from trainlane.analysis.metrics.records import Records
from trainlane.analysis.metrics.rules import LogFinding, Rules
from trainlane.analysis.metrics.sources import choose_sources
from trainlane.analysis.metrics.startup_settings import read_settings, scales_loss
from trainlane.analysis.metrics.summary import Numbers, Summary, derive_rates, reduce_records
from trainlane.analysis.metrics.trainer_speed import ROUGH_STEP_TIME
from trainlane.analysis.metrics.training_checks import training_findings
from trainlane.configs.schema.metrics import EVALUATION_LOSSES, METRICS, Source
from trainlane.core.records.attempt_dir import AttemptDir

if TYPE_CHECKING:
    from trainlane.analysis.probe.training import Training

ReadArrivals = Callable[[int, Path, Sequence[int], Sequence[float]], list[Progress]]
"""Given an attempt's index, one of its logs, and when that had which size, returns when its steps arrived."""
ReadProgress = Callable[[ReadArrivals], Sequence[Sequence[Progress]]]
"""Returns that for each attempt."""


@dataclass(frozen=True)
class Collected:
    format: str | None = None
    """None if the logs hold no metrics."""
    log: ParsedLog = field(default_factory=ParsedLog)
    """The records of the last attempt that has steps."""
    curve: Curve = field(default_factory=lambda: Curve([]))
    summary: Summary = field(default_factory=Summary)
    notes: list[str] = field(default_factory=list)
    """Why a metric is missing, for the user."""
    findings: list[LogFinding] = field(default_factory=list)
    nan_loss: LogFinding | None = None
    """The loss stayed non-finite. In a run that is a failure, or else a finding."""
    early_end: LogFinding | None = None
    """A finding only if the job exited with 0."""
    lost_ends: list[Path] = field(default_factory=list)
    """Logs whose last records may be missing, so that the summary may be stale."""
    sources: dict[str, Source] = field(default_factory=dict)
    last_trained: int = 0
    """The number of the last attempt that has steps, or 0."""
    went_on: bool = False
    """The logs go on after `most_steps`."""

    @property
    def throughput_unit(self) -> str | None:
        field = self.log.throughput  # of a record; a bandwidth's metric is its average
        spec = METRICS.get(field or "") or METRICS.get(f"avg_{field}")
        return (spec and spec.unit) or None

    @cached_property
    def steps(self) -> list[dict[str, Any]]:
        return [row for rows in self.log.rows() for row in rows]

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
    rules: Rules | None = None,
    *,
    devices: int | None = None,
    model_config: Path | None = None,
    peak_tflops: Mapping[str, float] | None = None,
    attention: Attention = "causal",
    earlier_attempts: Sequence[Sequence[Path]] = (),
    wanted: Collection[str] = (),
    progress_of: ReadProgress | None = None,
    trainings: Sequence["Training"] = (),
    most_steps: int | None = None,
) -> Collected:
    """Read the logs of all nodes of an attempt. Where two print the same step, the earlier path's counts.

    `earlier_attempts` add to the curve and give `first_loss`; all else is of the last attempt that has
    steps. `wanted` names metrics to look for in JSON lines that have no step. `trainings` are the step
    hook's, one for each attempt. `most_steps` is where the last attempt was cut short.
    """
    rules = rules or Rules()
    all_paths = [*earlier_attempts, paths]
    whole = earlier_attempts if most_steps else all_paths
    attempts = [read_attempt(each, rules.format, rules.patterns, wanted) for each in whole]
    if most_steps:
        attempts.append(
            read_first_steps(paths, rules, wanted, most_steps, trainings[-1].made if trainings else 0)
        )
    hooked = hooked_attempts(trainings) or [None for _ in attempts]
    by_hook = hook_leads(attempts, hooked)
    mains = [each.log if each else ParsedLog() for each in hooked] if by_hook else [a.main for a in attempts]
    trained = [bool(each) for each in hooked] if by_hook else [each.has_steps for each in attempts]
    last = max((index for index, has_steps in enumerate(trained) if has_steps), default=len(attempts) - 1)
    logs, paths, main, hook = attempts[last], all_paths[last], mains[last], hooked[last]
    facts, hook_notes = (trainings[last].facts, trainings[last].notes) if trainings else (None, [])
    curve = Curve(mains[: last + 1])
    truncated = list(filter(log_file.is_truncated, paths))
    cut = dict.fromkeys(truncated, "is a gzip file that stops short")
    findings = [
        LogFinding(kind="incomplete-log", message=f"{path.name} {how}: its end is lost", node=_node(path))
        for path, how in (dict.fromkeys(logs.cut, "stops within a record") | cut).items()
    ]
    stuck, idle_notes = idle_end(trainings)
    logs.nonfinite += [checked for later in attempts[last + 1 :] for checked in later.nonfinite]
    if logs.format is None and not by_hook:
        nonfinite, is_fatal = _nonfinite(logs, [], curve, paths)
        return Collected(
            curve=curve,
            notes=[*[_nothing_found(rules)] * (not logs.went_on), *logs.notes, *hook_notes, *idle_notes],
            findings=[*findings, *stuck, *warning_findings(paths)],
            nan_loss=nonfinite if is_fatal else None,
            went_on=logs.went_on,
        )

    settings = read_settings(paths)
    unmatched = _unmatched_patterns(logs, rules)
    progress = progress_of(_arrivals_reader(attempts, hooked, logs, rules)) if progress_of else []
    _drop_wrong_step_time(logs, progress[last] if progress else [])
    if hook:
        hook.mark_pauses(logs)
    numbers = _numbers(logs, rules, settings, devices, progress[last] if progress else [])
    numbers, sources, conventions = choose_sources(numbers, logs, hook, rules, hook_leads=by_hook)
    for log, own in zip(mains, hooked, strict=True):
        if own and not by_hook:
            own.fill(log.records)
    for later in attempts[last + 1 :]:
        numbers |= _evaluation(later)
    if (first_loss := curve.first_loss()) is not None:
        numbers |= {"first_loss": first_loss} if "first_loss" not in main.records.facts else {}
    if worst := max((checked.losses for _, checked in logs.nonfinite), default=0):
        numbers["nonfinite_losses"] = max(worst, numbers.get("nonfinite_losses", 0))
    notes = unmatched + _notes(logs, rules, numbers) + idle_notes
    for own in filter(None, hooked[last:]):
        notes += _add_unprinted_nan(own.records, numbers, sources)
    # What the hook lacks matters only where the logs lack it too.
    if "hook" in sources.values() or "loss" not in sources:
        notes += hook_notes + (hook.notes if hook and by_hook else [])
    values: dict[str, float | str] = {**numbers, **conventions}
    if "warmup_skipped" in numbers:
        model = Model(model_config, settings, facts, attention)
        metrics, reasons = utilisation(numbers, model, rules, peak_tflops or {}, paths)
        values |= {name: value for name, value in metrics.items() if name not in rules.patterns}
        notes += reasons

    if progress and "step_time_s" in numbers:
        for log, arrivals in zip(mains[: last + 1], progress, strict=False):
            add_step_times(log.records, arrivals)

    nonfinite, is_fatal = _nonfinite(logs, hooked[last:], curve, paths)
    if nonfinite and not is_fatal:
        findings.append(nonfinite)
    elif not nonfinite and (name := _nonfinite_result(numbers)):
        remark = LogFinding(kind="nonfinite-loss", message=f"{name} is NaN or infinite")
        if name == "loss":
            nonfinite, is_fatal = remark, True
        elif "loss" in numbers:  # as after an evaluation batch with no labels
            notes.append(f"{remark.message}, but the training loss is finite")
        else:
            findings.append(remark)
    found = [*stuck, *training_findings(curve, main), *warning_findings(paths)]
    findings += {each.kind: each for each in found}.values()
    early = check_early_end(logs.main.records, logs.step_reached)
    return Collected(
        logs.format,
        main,
        curve,
        Summary.of(values),
        notes,
        findings,
        nan_loss=nonfinite if is_fatal else None,
        early_end=LogFinding(kind="ended-early", message=early) if early else None,
        lost_ends=[*truncated, *(path for each in attempts[last:] for path in (*each.stale, *each.cut))],
        sources=sources,
        last_trained=last + 1 if any(trained) else 0,
        went_on=attempts[-1].went_on,
    )


def warmup_share(summary: Mapping[str, Any]) -> float:
    """Return the share of a log's records that were left out as warm-up."""
    return float(summary.get("warmup_skipped", 0) / (summary.get("steps") or 1))


def _arrivals_reader(
    attempts: Sequence[AttemptLogs], hooked: Sequence[HookedAttempt | None], logs: AttemptLogs, rules: Rules
) -> ReadArrivals:
    """The hook knows when each step ended, so its times are taken unless the logs count other steps."""
    pairs = [(each.main.records, hook) for each, hook in zip(attempts, hooked, strict=True) if hook]
    differs = any(hook.counts_other_steps(records) for records, hook in pairs)
    by_hook = hook_leads(attempts, hooked) or not differs

    def read(index: int, path: Path, offsets: Sequence[int], times: Sequence[float]) -> list[Progress]:
        if by_hook and (hook := hooked[index]):
            return hook.progress()
        if logs.format is None:
            return []
        parser = parser_of(logs.format, rules.patterns)
        return read_progress(path, offsets, times, parser, attempts[index].main.records)

    return read


def _drop_wrong_step_time(logs: AttemptLogs, progress: Sequence[Progress]) -> None:
    """Leave out a pattern's step time if it has another unit than seconds."""
    records = logs.parsed["patterns"].records if "patterns" in logs.parsed else Records()
    times = records.values("step_time_s")
    if times and (pace := contradicting_pace(progress, len(times), printed := median(times))) is not None:
        del records.columns["step_time_s"]
        logs.notes.append(
            f"the pattern for step_time_s is not used: it gives {printed:.3g} s, but a step arrived every "
            f"{pace:.3g} s; for another unit give its scale, as in {{pattern: ..., scale: 0.001}} for ms"
        )


def _numbers(
    logs: AttemptLogs,
    rules: Rules,
    settings: Mapping[str, float],
    devices: int | None,
    progress: Sequence[Progress],
) -> Numbers:
    parts = {name: reduce_records(log, rules.skip, rules.trim) for name, log in logs.parsed.items()}
    printed = {name: settings[name] for name in ("devices", "samples", "seq_len") if name in settings}
    for name in sorted(parts, key="patterns".__eq__):  # the user's patterns win over the format
        printed |= parts[name]
    main = next(iter(parts.values()), {})
    printed |= {name: main[name] for name in ("steps", "warmup_skipped") if name in main}
    given = {"devices": devices, "tokens": rules.tokens_per_step, "seq_len": rules.seq_len}
    known = {name: value for name, value in given.items() if value}
    rough = printed.pop(ROUGH_STEP_TIME, None)
    numbers = derive_rates(printed, known)
    prints_none = "step_time_s" not in numbers and "step_time_s" not in logs.main.records.columns
    is_training = "warmup_skipped" in numbers
    step_time = steady_step_time(progress, warmup_share(numbers)) if prints_none and is_training else None
    if prints_none and (step_time := step_time or rough):
        numbers = derive_rates(printed | {"step_time_s": step_time}, known)
    return numbers | {name: value for name, value in logs.results.items() if name not in numbers}


def _evaluation(logs: AttemptLogs) -> Numbers:
    """Return what an attempt that had no step left to do has measured."""
    numbers = {**logs.results}
    for log in logs.parsed.values():
        numbers |= reduce_records(log, 0, 0)
    return {name: value for name, value in numbers.items() if name not in ("loss", "steps", "warmup_skipped")}


def _nonfinite(
    logs: AttemptLogs, hooked: Sequence[HookedAttempt | None], curve: Curve, paths: Sequence[Path]
) -> tuple[LogFinding | None, bool]:
    """Return the gravest thing that NaN did on any node or in an earlier attempt, and whether it is fatal."""
    checks = [(_node(path), each) for path, each in logs.nonfinite]
    recorded = (check_nonfinite(hook.records) for hook in hooked if hook)
    checks += [(None, each) for each in recorded if not each.is_overflow]
    checks += [
        (None, check_nonfinite(records)._replace(is_fatal=False)) for records in curve.earlier_records()
    ]
    checks = [(node, each) for node, each in checks if each.message]
    if checks and scales_loss(paths):
        checks = [(node, each) for node, each in checks if not each.is_overflow]
    if not checks:
        return None, False
    node, worst = max(checks, key=lambda pair: (pair[1].is_fatal, pair[1].losses))
    return LogFinding(kind="nonfinite-loss", message=worst.message or "", node=node), worst.is_fatal


def _add_unprinted_nan(recorded: Records, numbers: Numbers, sources: dict[str, Source]) -> list[str]:
    """Let a NaN that only the hook saw win over a log's loss, so that no bound passes. Returns a note."""
    last = recorded.aligned("loss")[-1]
    if last is not None and not math.isfinite(last) and math.isfinite(numbers.get("loss", 0)):
        numbers["loss"], sources["loss"] = last, "hook"
    if (count := check_nonfinite(recorded).losses) <= numbers.get("nonfinite_losses", 0):
        return []
    numbers["nonfinite_losses"] = count
    return [f"the step hook saw a NaN or infinite loss in {count} of {len(recorded)} records"]


def _nonfinite_result(numbers: Numbers) -> str | None:
    """Return the name of a loss that is no record's, such as an evaluation's, and is NaN or infinite."""
    names = ("loss", *EVALUATION_LOSSES)
    return next((name for name in names if not math.isfinite(numbers.get(name, 0))), None)


def _node(path: Path) -> int | None:
    return AttemptDir.rank_in(path.name.removesuffix(".gz"), ".log")


def _unmatched_patterns(logs: AttemptLogs, rules: Rules) -> list[str]:
    matched = logs.parsed["patterns"].records.columns if "patterns" in logs.parsed else {}
    return [
        f"the pattern for {name} found no number"
        for name, given in rules.patterns.items()
        if field_of(name) not in matched and not has_timed_out(name, given)
    ]


def _notes(logs: AttemptLogs, rules: Rules, numbers: Numbers) -> list[str]:
    notes = []
    if trainings := len(logs.main.records.trainings):
        notes.append(
            f"the step counter starts again, so the log holds {trainings + 1} trainings or epochs; "
            "the speed is their total work over their total time"
        )
    if count := numbers.get("nonfinite_losses"):
        notes.append(f"the loss is NaN or infinite in {count} of {numbers['steps']} records")
    timed = [name for name in ("step_time_s", logs.main.throughput) if name in logs.main.records.columns]
    if "warmup_skipped" in numbers and any(name not in numbers for name in timed):
        notes.append(
            f"skip {rules.skip} and trim {rules.trim} leave too few of the {numbers['steps']} records "
            "to measure speed: train for longer, or lower them"
        )
    return notes + logs.notes


def _nothing_found(rules: Rules) -> str:
    if rules.format not in ("auto", "patterns"):
        return f"no metrics found: no line has the format {rules.format}; try the format auto"
    if rules.patterns:
        return f"no metrics found: no pattern ({', '.join(rules.patterns)}) found a number"
    return 'no metrics found: print lines such as {"step": 1, "loss": 2.5}, or give patterns for your own'
