"""Removes an applied pipeline, and retires it from the checks of its history."""

from pathlib import Path

from trainlane.analysis.history.store import History, open_history
from trainlane.client.admin.volume_command import on_volume
from trainlane.client.argo.apply import Change, objection, schedules_of
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.protocol import Log
from trainlane.configs.errors import InputError, WorkError
from trainlane.core.kube.objects import dig
from trainlane.core.records.contracts import PIPELINE_LABEL
from trainlane.pipelines.origin import current_user
from trainlane.steps.report.share import refresh_board


def remove_pipeline(runs: ArgoRuns, pipeline: str, force: bool, log: Log) -> list[Change]:
    """Delete the schedule and the template, and leave their Workflows. It is safe to repeat."""
    transport = runs.transport
    template = transport.get("WorkflowTemplate", pipeline)
    if template and dig(template, "metadata", "labels", PIPELINE_LABEL) != pipeline:
        raise InputError(f"the WorkflowTemplate {pipeline} was not made from a pipeline file, so it stays")
    if (why := objection(template, current_user())) and not force:
        raise InputError(f"{why}; --force removes it")
    changes = [Change("CronWorkflow", name, "deleted") for name in schedules_of(transport, pipeline)]
    for change in changes:
        transport.delete("CronWorkflow", change.name)
    live = [state for state in runs.runs(pipeline) if not state.ended]
    # Argo copies the template when it starts a Workflow. With `Secure` referencing it reads it to the end.
    needing = [state.name for state in live if state.status == "pending" or runs.cluster.argo.templates_only]
    if template and needing:
        raise WorkError(
            f"the schedule is gone, but {needing[0]} may still need the template; repeat this once that "
            f"run has {'ended' if runs.cluster.argo.templates_only else 'started'}, or has been stopped"
        )
    if template:
        transport.delete("WorkflowTemplate", pipeline)
        changes.append(Change("WorkflowTemplate", pipeline, "deleted"))
    for state in live:
        log(f"{state.name} goes on to its end; `trainlane stop {state.name}` stops it.")
    try:
        is_known = _retire(runs, pipeline, log, is_applied=bool(changes))
    except WorkError as error:
        raise WorkError(f"{pipeline} is removed, but still in the checks, so repeat this: {error}") from None
    if not (changes or is_known):
        raise InputError(f"{runs.place} has no applied pipeline {pipeline}, and there is no history of it")
    return changes


def retire_on_volume(volume: Path, pipeline: str, log: Log) -> bool:
    """Retire the pipeline on every cluster of this volume's history, and return whether it has one."""
    history = open_history(str(volume), {}, pipeline, log)
    clusters = {file.cluster for file in history.files()}
    for cluster in clusters:
        history.retire(cluster)
    return bool(clusters)


def _retire(runs: ArgoRuns, pipeline: str, log: Log, *, is_applied: bool) -> bool:
    """Return whether the pipeline has a history."""
    if not runs.stored:
        return bool(on_volume(runs, ["remove", pipeline], log, writes=True)["retired"])
    history = History(runs.stored.store, pipeline, log)
    is_known = bool(history.files(runs.cluster.name))
    if is_known or (is_applied and runs.runs(pipeline)):  # its first night may be running
        history.retire(runs.cluster.name)
        refresh_board(runs.cluster, None, log)
    return is_known
