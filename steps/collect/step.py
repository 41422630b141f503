"""The collect step: writes a job's result after training, however that ended. It may run twice."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from trainlane.analysis.runs.expectations import Medians, judge_expectations
from trainlane.analysis.runs.series import was_measured
from trainlane.analysis.runs.verdict import decide
from trainlane.configs.errors import WorkError
from trainlane.core import clock
from trainlane.core.nfs import fresh
from trainlane.core.records.contracts import (
    RESULT_FILE,
    STEPS_FILE,
    TRAINING_FILE,
    JobRequest,
)
from trainlane.core.records.explanation import Explanation
from trainlane.core.records.once_output import leftovers_note
from trainlane.core.records.output_sizes import record_sizes
from trainlane.core.records.results import (
    Attempt,
    Failure,
    InputRevision,
    JobResult,
    Parity,
    Status,
    TrainState,
)
from trainlane.core.redact import mask, mask_record, mask_setting, secret_values
from trainlane.steps.collect.contributions import FinishedJob, add_contributions, live_findings
from trainlane.steps.collect.cost import cost, measured_peak_share
from trainlane.steps.collect.deliver import deliver
from trainlane.steps.collect.layers import layers
from trainlane.steps.collect.measure import measure
from trainlane.steps.collect.mirror import mirror_job
from trainlane.steps.collect.own_page import own_page
from trainlane.steps.collect.probe_results import probe_results
from trainlane.steps.collect.publish_once import finish_publishing, publish
from trainlane.steps.collect.run_rules import RunRules, run_rules
from trainlane.steps.collect.traces import kept_traces, traced_speed
from trainlane.steps.collect.tuning import tuning

INTERRUPTED = "interrupted"
Log = Callable[[str], None]
# Each sees the result with the logs' metrics and the contributions before it.
CONTRIBUTORS = (
    probe_results,
    live_findings,
    tuning,
    cost,
    measured_peak_share,
    own_page,
    traced_speed,
    kept_traces,
    layers,
)


def collect(request: JobRequest, volume: Path, log: Log) -> JobResult:
    """Writes result.json and steps.csv, and copies them and the logs to the store."""
    folder, secrets = volume / request.folder, secret_values(request.job.secrets)
    rules, stored = run_rules(volume, request.run), JobResult.load_intact(folder / RESULT_FILE)
    training = TrainState.load(folder / TRAINING_FILE) or TrainState()

    def masked(line: str) -> None:
        log(mask(line, secrets))

    try:
        result = stored or training.result
        # A success stands: its output may have been uploaded, published and built upon.
        if result is None or result.status != "succeeded" or result.amended != rules.amended:
            result = deliver(request, _conclude(request, volume, training, stored, masked), volume, masked)
        elif stored is None:
            result.save(folder / RESULT_FILE)
    except OSError as error:
        ended = f" (training failed: {training.failure.message})" if training.failure else ""
        raise WorkError(
            f"cannot write the result in {folder}: {error.strerror}{ended}; "
            f"check the volume's free space and rights, then: trainlane resume {request.run}"
        ) from None
    mirror_job(request, volume, log)
    return result


def restore_steps(request: JobRequest, result: JobResult, volume: Path) -> None:
    """Write a lost or damaged steps.csv again, and keep it only if the logs still give all of it."""
    folder = volume / request.folder
    training = TrainState.load(folder / TRAINING_FILE) or TrainState()
    if training.attempts and not training.reused:
        measure(FinishedJob(request, volume, training), result, lambda _: None)
    elif request.reuse:
        _copy_steps(volume / request.reuse, folder)
    if steps_bytes(folder) != result.steps_bytes:
        (folder / STEPS_FILE).unlink(missing_ok=True)


def steps_bytes(folder: Path) -> int | None:
    with suppress(FileNotFoundError):
        return (folder / STEPS_FILE).stat().st_size
    return None


def blank_result(request: JobRequest, status: Status, failure: Failure | None) -> JobResult:
    job, secrets = request.job, secret_values(request.job.secrets)
    return JobResult(
        status=status,
        cause=failure.cause if failure else None,
        failure=failure,
        accelerator=job.accelerator,
        nodes=job.nodes,
        devices=job.devices,
        image=job.image,
        params=request.params,
        command=mask_setting("", mask(job.run, secrets)),
        variables={
            name: mask_setting(name, mask(value, secrets))
            for name, value in job.env.items()
            if name not in request.params
        },
        inputs={
            name: InputRevision(source=used.source, revision=used.revision)
            for name, used in request.inputs.items()
        },
        once=job.once,
        run=request.run,
        named_metrics=list(dict.fromkeys([*job.metrics.patterns, *job.expect])),
        accept=list(job.accept),
        explanation=Explanation() if job.explain_steps else None,
    )


def _conclude(
    request: JobRequest, volume: Path, training: TrainState, stored: JobResult | None, log: Log
) -> JobResult:
    """Return the job's verdict. Its logs are read once, so that losing them later changes nothing."""
    folder, rules = volume / request.folder, run_rules(volume, request.run)
    shared = fresh(volume / request.reuse) if request.reuse and training.status == "succeeded" else None
    if shared:
        finish_publishing(folder, shared)
    adopt = shared is not None and shared.is_dir() and (training.reused or (folder / "output").is_symlink())
    result, earlier = _trained(request, training), training.result
    changed = rules.changed_since(earlier)
    is_unread = "expect" in changed and earlier and request.job.expect.keys() - earlier.metrics.keys()
    if earlier and "metrics" not in changed and not is_unread:
        asked = {"accept": result.accept, "named_metrics": result.named_metrics}
        ended_well = {"status": "succeeded", "cause": None, "failure": None} if was_measured(earlier) else {}
        result = earlier.model_copy(update=asked | ended_well)
    elif shared and adopt and (training.reused or not earlier):
        result = _adopted(result, request, shared, training)
        _copy_steps(shared, folder)
    elif training.attempts:
        result = _measured(result, FinishedJob(request, volume, training), log)
    elif request.job.tune:  # it may have ended in its trials
        result = add_contributions(result, FinishedJob(request, volume, training), (tuning, cost))
    result = result.model_copy(update={"amended": rules.amended})
    if result.status == "succeeded":
        if not earlier and not shared:  # a `once` output has a list of its own
            record_sizes(folder)
        result = _with_rules(result, request, volume, earlier or stored, rules, log)
    others = {Path(each).name: JobResult.load_intact(volume / each / RESULT_FILE) for each in request.after}
    result = decide(result, {name: other for name, other in others.items() if other})
    if result.status == "succeeded" and shared and not adopt:
        publish(mask_record(result, secret_values(request.job.secrets)), folder, shared)
    return result


def _measured(result: JobResult, job: FinishedJob, log: Log) -> JobResult:
    measurement = measure(job, result, log)
    result = add_contributions(measurement.result, job, CONTRIBUTORS)
    if leftovers := job.training.attempts[-1].leftovers:
        note = leftovers_note(leftovers, str(job.request.reuse))
        result = result.model_copy(update={"notes": [note, *result.notes]})
    size = steps_bytes(job.volume / job.request.folder)
    return result.model_copy(update={"lost_ends": measurement.lost_ends, "steps_bytes": size})


def _copy_steps(source: Path, target: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.copyfile(source / STEPS_FILE, target / STEPS_FILE)


def _trained(request: JobRequest, training: TrainState) -> JobResult:
    failure = training.failure
    if training.status is None:
        failure = Failure(
            message="the train step ended with no result: the run was stopped, or its launcher died",
            cause=INTERRUPTED,
            retryable=True,
            advice=f"To run what is left: trainlane resume {request.run}",
        )
    result = blank_result(request, training.status or "failed", failure)
    if not training.attempts:
        return result
    last = training.attempts[-1]
    facts = {"image_digest": last.image_digest, "hosts": last.hosts, "duration_s": _duration_s(last)}
    return result.model_copy(
        update={"attempts": len(training.attempts), "cut_short": last.cut_short, **facts}
    )


def _adopted(result: JobResult, request: JobRequest, shared: Path, training: TrainState) -> JobResult:
    """Return the result with all that was measured by the run that made the `once` output."""
    own = blank_result(request, result.status, None).model_fields_set - {"run"} | {"attempts", "version"}
    made = {
        name: value for name, value in JobResult.load_intact(shared / RESULT_FILE) or () if name not in own
    }
    return result.model_copy(update={**made, "reused": training.reused})


def _with_rules(
    result: JobResult, request: JobRequest, volume: Path, earlier: JobResult | None, rules: RunRules, log: Log
) -> JobResult:
    """Return the result with what `decide` needs: its checks, its parity so far, and the uploads to make."""
    job, medians = request.job, Medians()
    if any(bounds.max_drop is not None for bounds in job.expect.values()):
        from trainlane.steps.collect.max_drop import medians_of  # it is slow to import

        medians = medians_of(result, request, volume, earlier.checks if earlier else (), log)
    counted = {"findings": len(result.findings)} if "findings" in job.expect else {}
    checks = judge_expectations(job.expect, counted | result.metrics, medians, result.lost_ends)
    for check in checks:
        if check.rule == "max_drop" and check.limit is None and check.passed:
            log(check.message)
    parity: Parity | None = rules.pending_parity(job)
    if earlier and earlier.parity and not rules.changed_since(earlier) & {"parity", "metrics"}:
        parity = earlier.parity
    uploaded = earlier.uploaded if earlier else []
    waiting = [url for url in job.upload.values() if url not in uploaded]
    found = {"metrics": counted | result.metrics, "checks": checks, "parity": parity}
    return result.model_copy(update={**found, "uploaded": uploaded, "waiting_uploads": waiting})


def _duration_s(attempt: Attempt) -> float | None:
    if not attempt.started_at or not attempt.finished_at:
        return None
    seconds = clock.seconds_between(attempt.started_at, attempt.finished_at)
    return round(seconds, 3) if seconds >= 0 else None  # a clock was set back
