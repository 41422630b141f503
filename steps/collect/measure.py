"""What a job's logs add to its result: metrics, findings, times, steps.csv, and a failure for a NaN loss."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from trainlane.analysis.metrics.api import Collected, collect_logs, warmup_share
from trainlane.analysis.metrics.nonfinite import NAN_ADVICE, NAN_LOSS
from trainlane.analysis.metrics.rules import Rules
from trainlane.analysis.metrics.summary import Summary
from trainlane.analysis.probe.environment import trained_apart
from trainlane.analysis.probe.files import node_folders, read_nodes
from trainlane.analysis.probe.rank_steps import rank_files
from trainlane.analysis.probe.steps_allowed import step_limit, steps_left
from trainlane.analysis.probe.traces import steps_before_tracing
from trainlane.analysis.probe.training import read_trainings
from trainlane.analysis.runs.formatting import counted
from trainlane.configs.errors import TrainlaneError
from trainlane.configs.schema.metrics import is_about_speed
from trainlane.core.nfs import fresh
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.contracts import STEPS_FILE
from trainlane.core.records.results import Failure, Finding, JobResult, TrainState
from trainlane.core.redact import mask_name, secret_values
from trainlane.steps.collect.contributions import FinishedJob, merged
from trainlane.steps.collect.timing import JobTiming
from trainlane.steps.collect.upload import lies_in
from trainlane.steps.train.job_output import metric_files


class Measurement(NamedTuple):
    result: JobResult
    lost_ends: list[str]
    """The names of the logs that give the metrics and whose last lines are lost."""


def measure(job: FinishedJob, result: JobResult, log: Callable[[str], None]) -> Measurement:
    spec, steps_file = job.request.job, job.volume / job.request.folder / STEPS_FILE
    job, most_steps = _within_limit(job)
    attempts = [AttemptDir(folder) for folder in job.attempt_folders]
    timing = JobTiming(job)
    found = _collect(job, attempts, timing, most_steps)
    if untraced := steps_before_tracing(attempts[-1].path):
        before = _collect(job, attempts, JobTiming(job), min(untraced, most_steps or untraced))
        found = _with_speed_of(before, found, untraced)
    if found.curve:
        found.curve.write_csv(steps_file, partial(mask_name, secrets=secret_values(spec.secrets)))
    else:
        steps_file.unlink(missing_ok=True)  # from before the job was resumed
    exited_well = result.status == "succeeded"
    # A job that prepares data has no metrics, and one that failed has something more important to say.
    if exited_well and (found.summary or spec.devices or result.named_metrics or spec.metrics.files):
        for note in found.notes:
            log(note)

    lost_ends = [*found.lost_ends, *([] if spec.metrics.files else _cut_node_logs(attempts[-1]))]
    findings = [*found.findings]
    update: dict[str, object] = {
        "metrics": dict(found.summary),
        "log_format": found.format,
        "sources": found.sources,
        "notes": found.notes,
        "cut_short": result.cut_short or found.went_on,  # its output is of steps that nothing has judged
    }
    if found.nan_loss and exited_well and spec.on_nan == "fail":
        nan = found.nan_loss
        failure = Failure(message=nan.message, cause=NAN_LOSS, advice=NAN_ADVICE, node=nan.node)
        result = result.failed(failure)
    elif found.nan_loss and result.cause != NAN_LOSS:
        findings.insert(0, found.nan_loss)
    if exited_well and not found.nan_loss and (lost := _lost_evidence(job.training, found.last_trained)):
        result = result.failed(lost)
    if found.early_end and exited_well and not (lost_ends or update["cut_short"] or spec.explain_steps):
        findings.append(found.early_end)
    update["findings"] = [*(Finding(**each._asdict()) for each in findings), *_incomplete_logs(attempts)]
    result = merged(result.model_copy(update=update), timing.contribution(warmup_share(found.summary)))
    return Measurement(result, [path.name for path in lost_ends])


def _within_limit(job: FinishedJob) -> tuple[FinishedJob, int | None]:
    """Return the job without retries that began past `max_steps`, and where its figures end."""
    spec, made = job.request.job, list(job.training.attempts)
    folders = [AttemptDir(folder) for folder in job.attempt_folders]
    # Corrected `metrics` may show steps that nothing had counted.
    is_recounted = (
        spec.max_steps and job.training.result and not rank_files([*node_folders(folders[-1].path).values()])
    )
    if not (made[-1].cut_short or is_recounted):
        return job, None
    while spec.max_steps and len(made) > 1 and steps_left(spec.max_steps, folders[-1], made) <= 0:
        del made[-1], folders[-1]
    within = FinishedJob(job.request, job.volume, job.training.model_copy(update={"attempts": made}))
    return within, step_limit(spec, folders[-1], made)


def _with_speed_of(before: Collected, whole: Collected, steps: int) -> Collected:
    """A profiler may leave a job slower, so the steps after its start count for all but speed."""
    summary = {name: value for name, value in whole.summary.items() if not is_about_speed(name)}
    summary |= {name: value for name, value in before.summary.items() if is_about_speed(name)}
    findings = [each for each in whole.findings if each.kind != "slowing-down"]
    findings += [each for each in before.findings if each.kind == "slowing-down"]
    notes = [*whole.notes, f"the job was traced, so its speed is that of its first {counted(steps, 'step')}"]
    return replace(whole, summary=Summary.of(summary), findings=findings, notes=notes)


def read_metrics(job: FinishedJob) -> Collected:
    """Return what the logs show so far. It writes nothing, so the job may still be running."""
    return _collect(job, [AttemptDir(folder) for folder in job.attempt_folders], JobTiming(job), None)


def _lost_evidence(training: TrainState, last_trained: int) -> Failure | None:
    """Return a failure if the output comes from training whose logs, which may have failed it, are lost."""
    if not last_trained and training.result and "warmup_skipped" in training.result.metrics:
        return Failure(message="its logs no longer give any step", advice="Check `metrics`, or run it again.")
    for attempt in reversed(training.attempts[last_trained:]):
        if attempt.failure and attempt.failure.cause == NAN_LOSS:
            return attempt.failure
        if attempt.unrecorded:
            message = f"it went on from attempt {attempt.number}, whose records are lost, and trained no step"
            return Failure(message=message, advice="Its checkpoints cannot be judged: start a new run.")
        if attempt.note:  # it started from nothing
            break
    return None


def _collect(
    job: FinishedJob, attempts: list[AttemptDir], timing: JobTiming, most_steps: int | None
) -> Collected:
    spec = job.request.job
    apart = trained_apart(read_nodes(attempts[-1].path), spec)
    try:
        trainings = read_trainings([each.path for each in attempts], apart=apart, most_steps=most_steps)
        paths = _metric_files(job, attempts[-1], job.volume / job.request.folder / "output")
        earlier = [_metric_files(job, each, each.metric_files_folder) for each in attempts[:-1]]
        if spec.metrics.files and not paths and not any(earlier):
            return Collected(notes=[f"nothing in the output matches {', '.join(spec.metrics.files)}"])
        return collect_logs(
            paths,
            Rules(**{key: value for key, value in spec.metrics if key != "files"}),
            devices=(spec.devices if apart else spec.total_devices) or None,
            model_config=_model_config(job),
            peak_tflops=spec.peak_tflops,
            earlier_attempts=earlier,
            wanted=spec.expect,
            progress_of=timing.read_progress,
            trainings=trainings,
            most_steps=most_steps,
        )
    except (TrainlaneError, OSError) as error:
        return Collected(notes=[f"no metrics were read: {error}"])


def _metric_files(job: FinishedJob, attempt: AttemptDir, output: Path) -> list[Path]:
    """Return an attempt's `metrics.files` in `output`, or its nodes' logs."""
    if globs := job.request.job.metrics.files:
        paths = [path for glob in globs for path in sorted(metric_files(output, [glob]), key=_in_rank_order)]
    else:
        paths = list(attempt.node_logs().values())
    return [path for path in dict.fromkeys(paths) if fresh(path).is_file() and lies_in(path, job.volume)]


def _in_rank_order(path: Path) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


def _model_config(job: FinishedJob) -> Path | None:
    models = {used.path for used in job.request.inputs.values() if used.section == "models"}
    configs = [config for path in models if (config := job.volume / path / "config.json").is_file()]
    return configs[0] if len(configs) == 1 else None


def _cut_node_logs(attempt: AttemptDir) -> list[Path]:
    return [path for path in attempt.cut_logs() if AttemptDir.rank_in(path.name, ".log") is not None]


def _incomplete_logs(attempts: list[AttemptDir]) -> Iterator[Finding]:
    """Yield one finding for each attempt whose logs could not all be written."""
    for attempt in attempts:
        cut = attempt.cut_logs()
        if logs := list(dict.fromkeys([*cut, *attempt.logs_with_gaps()])):
            name = f"{attempt.path.name}/{logs[0].name}"
            lost = f"the end of {name} is lost" if cut else f"lines of {name} are lost"
            others = f", and lines of {len(logs) - 1} more logs" if len(logs) > 1 else ""
            message = f"{lost}{others}: the volume was full, or could not be written"
            yield Finding(
                kind="incomplete-log", message=message, node=AttemptDir.rank_in(logs[0].name, ".log")
            )
