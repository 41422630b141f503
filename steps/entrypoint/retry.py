"""What Argo's Retry and its memoized Resubmit mean for a run. Neither runs pin-inputs again."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainlane.analysis.runs.series import UPLOAD
from trainlane.configs.errors import InputError, TrainlaneError
from trainlane.core import clock
from trainlane.core.kube.objects import dig
from trainlane.core.records import bundle_codec, contracts
from trainlane.core.records.contracts import JobRequest, RunRecord
from trainlane.core.records.labels import RESUBMITTED_LABEL
from trainlane.core.records.results import Failure, JobResult
from trainlane.steps.entrypoint.context import StepContext


def in_this_round(pod: StepContext, workflow: Mapping[str, Any]) -> StepContext:
    """Return the pod with its owner's round. Retry keeps a Workflow's UID, but gives it a new start time."""
    return replace(pod, owner=pod.owner.model_copy(update={"round": dig(workflow, "status", "startedAt")}))


def take_up_run(pod: StepContext, workflow: Mapping[str, Any]) -> None:
    """Mark the run as in progress, which after Retry it no longer was."""
    require_own_run(pod, workflow)
    if not dig(workflow, "spec", "shutdown"):
        (pod.volume / contracts.run_folder(pod.run) / contracts.RESULTS_FILE).unlink(missing_ok=True)


def require_own_run(pod: StepContext, workflow: Mapping[str, Any]) -> RunRecord:
    """Return the run's record, or raise InputError if this Workflow may not work on the run."""
    path = pod.volume / contracts.run_folder(pod.run) / contracts.RUN_FILE
    record = RunRecord.load(path)
    is_foreign = record is None or record.owner.uid != pod.owner.uid
    if is_foreign and (original := dig(workflow, "metadata", "labels", RESUBMITTED_LABEL)):
        from trainlane.steps.report.argo_messages import end_as_failed

        reason = (
            f"a memoized Resubmit skips the step that starts a run; Retry {original} to run what is left of "
            "it, or Resubmit it without Memoized"
        )
        end_as_failed(workflow, reason)  # Argo's copy of the graph has lost edges, and would never end
        raise InputError(reason)
    record = record or RunRecord.require(path)
    if is_foreign:
        raise InputError(f"the Workflow {record.owner.workflow} has resumed this run since; Retry that one")
    asked = bundle_codec.with_form_values(record.bundle, workflow).overrides
    if changed := [name for name, value in asked.items() if record.bundle.overrides.get(name) != value]:
        raise InputError(
            f"Retry goes on with the run as it was, so it cannot change {', '.join(changed)}; "
            "Resubmit starts a run with other values"
        )
    return record


def collect_again(
    record: RunRecord, volume: Path, workflow: Mapping[str, Any], log: Callable[[str], None]
) -> None:
    """Repeat the uploads that failed in an earlier report. Retry skips their jobs' steps, which passed."""
    from trainlane.steps.collect.step import collect

    since = dig(workflow, "status", "startedAt")
    if not since or dig(workflow, "spec", "shutdown"):
        return
    for folder in dict.fromkeys(volume / job for point in record.points for job in point.jobs.values()):
        with suppress(TrainlaneError, OSError):  # the report says what is wrong with the job
            file = folder / contracts.RESULT_FILE
            if JobResult.require(file).cause == UPLOAD and file.stat().st_mtime < clock.epoch(since):
                collect(JobRequest.require(folder / contracts.REQUEST_FILE), volume, log)


def advice(failure: Failure, workflow: Mapping[str, Any], run: str) -> str:
    """Return what to add to a job's failure if it may come of an earlier step that Retry has left failed."""
    since = dig(workflow, "status", "startedAt") or ""
    left = [
        node["displayName"].partition("(")[0]
        for node in (dig(workflow, "status", "nodes") or {}).values()
        if node["type"] == "Retry"
        and node.get("phase") == "Failed"
        and (node.get("finishedAt") or "~") < since
    ]
    if not left or failure.cause not in (None, "missing-input"):
        return ""
    return (
        f"; Retry does not run {left[0]} again, since a later step passed, but `trainlane resume {run}` does"
    )


def present_outputs(workflow: Mapping[str, Any]) -> set[str]:
    """Return the names of the Workflow's outputs that have a value. A summary from before Retry has none."""
    outputs = dig(workflow, "status", "outputs", "parameters") or []
    given = {each["name"]: each["value"] for each in outputs if each.get("value")}
    reported_at = json.loads(given.get("summary", "{}")).get("finished_at")
    if reported_at and clock.epoch(reported_at) < clock.epoch(workflow["status"]["startedAt"]):
        del given["summary"]
    return set(given)
