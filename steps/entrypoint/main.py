"""What each step's container does: read its parameters, run the step, and write its outputs.

Each function imports only what it needs, since every pod pays for its imports.
"""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from trainlane.configs.errors import InputError, TrainlaneError, TransientError, WorkError
from trainlane.configs.loading.pipeline_file import LoadedPipeline
from trainlane.configs.problems import ProblemsError
from trainlane.configs.resolve.resolver import resolve
from trainlane.configs.resolve.tokens import token_problems
from trainlane.configs.schema.inputs import Section
from trainlane.core import clock
from trainlane.core.records import bundle_codec, contracts
from trainlane.core.records.contracts import JobRequest
from trainlane.core.records.progress import JobProgress
from trainlane.core.records.repeats import NOT_NEEDED
from trainlane.core.records.results import Failure, TrainState
from trainlane.steps.entrypoint import file_server, monitoring, retry, standalone
from trainlane.steps.entrypoint.context import (
    OUTPUTS,
    StepContext,
    TryAgainError,
    also_runs,
    parameter,
    secrets_under,
    stop_signal,
)

log = partial(print, file=sys.stderr, flush=True)
_show = partial(print, flush=True)
# Argo logs an error for each output that has no file.
_UNREPORTED = dict.fromkeys((*contracts.HEADLINE_METRICS, monitoring.CAUSE_OUTPUT, "summary"), "")


def _say(message: str) -> None:
    """Print a line that is marked as ours, among a job's."""
    _show(f"trainlane: {message}")


def prepare(pod: StepContext) -> None:
    """Fail if the cluster could never start the run. It mounts no volume, to report a missing claim."""
    _check_cluster(_load(pod))


def _check_cluster(loaded: LoadedPipeline) -> None:
    from trainlane.core.kube.client import Kube
    from trainlane.steps.prepare.step import cluster_problems

    for warning in loaded.plan.warnings:
        log(f"warning: {warning}")
    if problems := cluster_problems(loaded.plan, loaded.bundle.cluster, Kube(), os.environ):
        raise WorkError("\n".join(problems))
    log(f"{len(loaded.plan.runnable)} of {len(loaded.plan.points)} points can run here")


def trial(pod: StepContext) -> None:
    from trainlane.core.kube.client import Kube
    from trainlane.steps.prepare.trial import OUTPUT, try_all

    pod.answer({OUTPUT: list(try_all(pod.bundle().cluster, pod.volume, parameter("candidates"), Kube()))})


def pin_inputs(pod: StepContext) -> None:
    from trainlane.steps.pin_inputs.shared_pins import REVISIONS_OUTPUT
    from trainlane.steps.pin_inputs.step import create_run
    from trainlane.steps.staging.disk import mount_warning
    from trainlane.steps.staging.step import pod_ids
    from trainlane.steps.train.turns import Turns, turn_order

    loaded = _load(pod)
    if warning := mount_warning(pod.volume):
        log(f"warning: {warning}")
    with _reporting_a_failed_start(pod, loaded):
        if also_runs("prepare"):
            _check_cluster(loaded)
        work = create_run(pod.run, loaded.bundle, loaded.plan, pod.volume, pod.owner, log)
    Turns(pod.volume, pod.run, pod.owner).set_order(turn_order(loaded.plan, work.points))
    inputs = {section: pod_ids(pod.run, ids, pod.volume) for section, ids in work.inputs.items()}
    pod.answer({REVISIONS_OUTPUT: work.revisions, "one-point": len(work.points) == 1})
    pod.answer({**inputs, "once": work.once, "points": work.points, "run": pod.run})  # type: ignore[dict-item]


@contextmanager
def _reporting_a_failed_start(pod: StepContext, loaded: LoadedPipeline) -> Iterator[None]:
    """Report a new run that fails here, since no report step will follow.

    A run that was there before keeps its results and its place in the history.
    """
    from trainlane.steps.pin_inputs.step import read_run

    bundle, started_at = loaded.bundle, clock.timestamp()
    is_new = not bundle.resumes and read_run(pod.volume, pod.run) is None
    try:
        yield
    except TrainlaneError as error:
        if is_new and not isinstance(error, TryAgainError):
            from trainlane.steps.report.notify import failed_start
            from trainlane.steps.report.step import report_failed_start

            pipeline = loaded.plan.pipeline.model_copy(update={"notify": None})  # the exit handler posts it
            cluster = bundle.cluster
            result = failed_start(pod.run, pipeline.name, cluster.name, started_at, [str(error)], bundle)
            report_failed_start(result, pipeline, cluster, pod.volume, log)
        raise


def stage(section: Section, pod: StepContext) -> None:
    from trainlane.steps.staging import api as staging
    from trainlane.steps.staging import step

    if name := parameter("input"):
        retry.require_own_run(pod, _workflow(pod))
        pin = step.stage_in_pod(pod.run, name, pod.volume, log).pin
    else:
        spec = standalone.staging_input(parameter, pod.volume)
        site = staging.StagingContext(pod.volume, pod.bundle().cluster.buckets, log, shared=True)
        with staging.progress_bar(section) as progress:
            pin = staging.stage(spec, section, site, progress=progress).pin
    pod.answer({"path": str(pod.volume.absolute() / pin.path), "revision": pin.revision})


def train(pod: StepContext) -> None:
    workflow = _workflow(pod)
    pod = retry.in_this_round(pod, workflow)
    if failure := _train_planned(pod, workflow) if parameter("point") else _train_called(pod):
        raise WorkError(failure.message + retry.advice(failure, workflow, pod.run))


def _train_planned(pod: StepContext, workflow: Mapping[str, Any]) -> Failure | None:
    """Run a pipeline's job and collect it. If that has completed the run, report it."""
    from trainlane.steps.train.step import LauncherInterruptedError
    from trainlane.steps.train.turns import Turns

    pod.answer(_UNREPORTED)
    retry.take_up_run(pod, workflow)
    request, stopping = _planned_request(pod), stop_signal()
    failure = _train(pod, request, stopping)
    if not also_runs("collect") or (failure and (stopping.is_set() or failure.cause == "stopped")):
        return failure  # after a stop, the exit handler collects
    if stopping.is_set():
        raise LauncherInterruptedError("the train step was ended before it had collected its job")
    with _collecting(failure):
        _collect(pod, request, _say)
        if also_runs("report") and not failure and Turns(pod.volume, pod.run, pod.owner).is_alone():
            _report(pod, _say)
    return failure


def _train_called(pod: StepContext) -> Failure | None:
    """Run a job of somebody's own DAG. No `collect` need follow one that fails, so that is reported here."""
    from trainlane.steps.report.own_dag import add_job

    request = _train_request(pod)
    with secrets_under(contracts.COLLECTING_PREFIX):
        add_job(request, pod.volume, pod.owner, _say)
    if failure := _train(pod, request, stop_signal()):
        with _collecting(failure):
            _collect(pod, request, _say)
    return failure


@contextmanager
def _collecting(failure: Failure | None) -> Iterator[None]:
    """Turn from training to what follows it. A job's own failure stays the step's, whatever else fails."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # from here, the step can end at any point and run again
    with secrets_under(contracts.COLLECTING_PREFIX), suppress(WorkError) if failure else nullcontext():
        yield


def _train(pod: StepContext, request: JobRequest, stopping: threading.Event) -> Failure | None:
    from trainlane.core.kube import workflow
    from trainlane.core.kube.client import Kube
    from trainlane.steps.train.backends.choose import choose_backend
    from trainlane.steps.train.repeats import should_run
    from trainlane.steps.train.turns import Turns, Waiter
    from trainlane.steps.tune.step import tune_and_train

    monitoring.label_pod(request, _say)
    folder = pod.volume / request.folder
    pod.answer({"folder": str(folder), "output": f"{folder}/output", "checkpoints": f"{folder}/checkpoints"})

    def ended_points() -> set[str]:
        return workflow.ended_points(Kube(), request.cluster.namespace, pod.owner)

    turns, waiter = Turns(pod.volume, pod.run, pod.owner), Waiter(ended_points, _show, stopping)
    turns.await_earlier_repeats(request, waiter)
    if not should_run(request, pod.volume):
        turns.record_collected(request)
        reason = TrainState.require(folder / contracts.TRAINING_FILE).failure or NOT_NEEDED
        _say(f"{reason.message}\n{JobProgress(needed=False).to_line()}")
        return None
    with turns.take(request, waiter), secrets_under(contracts.TRAINING_PREFIX):
        backend = choose_backend(request.cluster, pod.owner)
        training = tune_and_train(request, pod.volume, pod.owner, backend, _show, stopping)
    if training.status == "succeeded":
        return None
    return training.failure or Failure(message="the job did not finish")


def stacks(pod: StepContext) -> None:
    """Print the job's stacks as JSON. `trainlane stacks` runs this in the train step's own container."""
    from trainlane.steps.train.job_stacks import job_stacks

    print(job_stacks(_train_request(pod), pod.volume).model_dump_json())


def trace(pod: StepContext) -> None:
    """Trace the job, and print where the files are. `trainlane trace` runs this like `stacks`."""
    from trainlane.core.redact import secret_values
    from trainlane.steps.train.job_traces import TraceRequest, trace_job

    wanted, request = TraceRequest.model_validate_json(sys.stdin.buffer.readline()), _train_request(pod)
    # Blank lines keep the connection alive, and are no part of the JSON.
    traces = trace_job(
        request, pod.volume, wanted, secret_values(request.job.secrets), partial(print, flush=True)
    )
    print(traces.model_dump_json())


def collect(pod: StepContext) -> None:
    planned = parameter("point")
    _collect(pod, _planned_request(pod) if planned else standalone.job_to_collect(parameter, pod.volume), log)


def _collect(pod: StepContext, request: JobRequest, log: Callable[[str], None]) -> None:
    from trainlane.analysis.runs.verdict import lets_later_jobs_run
    from trainlane.steps.collect import step
    from trainlane.steps.train.turns import Turns

    try:
        result = step.collect(request, pod.volume, log)
    finally:
        Turns(pod.volume, pod.run, pod.owner).record_collected(request)
    pod.answer({"status": result.status, "metrics": result.metrics})
    pod.answer({monitoring.FIGURES_OUTPUT: monitoring.new_figures(request, result, pod.volume)})
    log(", ".join(f"{name} {value}" for name, value in result.metrics.items()) or "the logs hold no metrics")
    if not parameter("point"):
        from trainlane.steps.report.own_dag import report_if_complete

        report_if_complete(request.run, pod.volume, pod.owner, log)
    if not lets_later_jobs_run(result) and result.cause != NOT_NEEDED.cause:
        raise WorkError(result.failure.message if result.failure else f"the job {result.status}")


def report(pod: StepContext) -> None:
    workflow = _workflow(pod)
    retry.collect_again(retry.require_own_run(pod, workflow), pod.volume, workflow, log)
    _report(pod, log)


def _report(pod: StepContext, log: Callable[[str], None]) -> None:
    from trainlane.analysis.runs.main_result import main_cause
    from trainlane.steps.report import step
    from trainlane.steps.report.argo_outputs import bounded_summary, headline
    from trainlane.steps.report.keep_workflow import settle_expiry

    result = None
    try:
        result = step.report(pod.run, pod.volume, log)
    finally:
        settle_expiry(pod.run, pod.owner, pod.volume, result, log)
    pod.answer({**_UNREPORTED, "summary": bounded_summary(result), **headline(result)})
    pod.answer({monitoring.CAUSE_OUTPUT: main_cause(result) or ""})
    page = pod.volume / contracts.run_folder(pod.run) / contracts.REPORT_FILE
    shutil.copyfile(page, Path(OUTPUTS, contracts.REPORT_FILE))
    log(f"the report is {page}")
    if result.status != "succeeded":
        failed = [point.id for point in result.points if point.status == "failed"]
        raise WorkError(f"{len(failed)} of {len(result.points)} points failed: {', '.join(failed)}")


def clean_up(pod: StepContext) -> None:
    from trainlane.steps.report.argo_messages import show_cause
    from trainlane.steps.train.backends.choose import choose_platform

    bundle = pod.bundle()
    for removed in choose_platform(bundle.cluster).clean_up(pod.owner):
        log(f"removed {removed}")
    workflow = _workflow(pod)
    given = retry.present_outputs(workflow)
    pod.answer({"unreported": "run" in given and "summary" not in given})
    show_cause(workflow, log)
    if "run" not in given:
        from trainlane.steps.report.notify import early_failure, notify_early_failure
        from trainlane.steps.report.step import store_early_failure

        with suppress(InputError):  # which may be why it failed
            bundle = bundle_codec.with_form_values(bundle, workflow)
        result = early_failure(pod.run, bundle, workflow)
        notify_early_failure(result, bundle, log)
        with secrets_under(contracts.COLLECTING_PREFIX):
            store_early_failure(result, bundle, log)


def _train_request(pod: StepContext) -> JobRequest:
    if parameter("point"):
        return _planned_request(pod)
    return standalone.job_request(parameter, pod.bundle(), pod.volume, pod.run)


def _planned_request(pod: StepContext) -> JobRequest:
    folder = contracts.job_folder(pod.run, parameter("point"), parameter("job"))
    return JobRequest.require(pod.volume / folder / contracts.REQUEST_FILE)


def _load(pod: StepContext) -> LoadedPipeline:
    bundle = bundle_codec.with_form_values(pod.bundle(), _workflow(pod))
    if not bundle.resumes and (tokens := token_problems(bundle)):
        raise ProblemsError(tokens)
    loaded = LoadedPipeline(bundle, resolve(bundle))
    loaded.require_complete()
    return loaded


def _workflow(pod: StepContext) -> dict[str, Any]:
    from trainlane.core.kube.client import Kube
    from trainlane.core.kube.workflow import API_VERSION, PLURAL

    kube = Kube()
    try:
        found = kube.get(API_VERSION, PLURAL, str(pod.owner.workflow), kube.namespace)
    except TransientError as error:
        raise TryAgainError(str(error)) from None
    if found is None:
        raise WorkError(f"the Workflow {pod.owner.workflow} has been deleted")
    return found


ENTRIES: dict[str, Callable[[StepContext], None]] = {
    "prepare": prepare,
    "pin-inputs": pin_inputs,
    "download-model": partial(stage, "models"),
    "sync-dataset": partial(stage, "datasets"),
    "fetch-code": partial(stage, "code"),
    "train": train,
    "stacks": stacks,
    "trace": trace,
    "collect": collect,
    "report": report,
    "clean-up": clean_up,
    "trial": trial,
    "serve-files": file_server.serve_files,
    "list-files": file_server.list_files,
    "read-files": file_server.read_files,
}
