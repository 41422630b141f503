"""The state of a run and of its steps, and how to read both from a Workflow. Nothing here does I/O."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from trainlane.configs.errors import InputError
from trainlane.configs.plan import Origin
from trainlane.core import clock
from trainlane.core.kube.objects import dig, own_message
from trainlane.core.records.contracts import EXIT_BAD_INPUT, EXIT_FAILED, PIPELINE_LABEL, RUN_LABEL, step_name
from trainlane.core.records.labels import origin_of

# `unfinished` is a run that is known only from its files, which hold no result.
# `unreachable` is a shard of a sweep whose cluster failed a request.
RunStatus = Literal["pending", "running", "succeeded", "failed", "stopped", "unfinished", "unreachable"]
_STATUSES: dict[str, RunStatus] = {
    "Running": "running",
    "Succeeded": "succeeded",
    "Failed": "failed",
    "Error": "failed",
}
NO_CONTROLLER = "no Argo controller has picked it up"
CONTROLLER_FIX = (
    "check that one runs and serves this namespace, and that ARGO_INSTANCEID is its instance id, if any"
)
PICK_UP_S = 20
_Node = Mapping[str, Any]


@dataclass(frozen=True)
class StepState:
    """One step, with all of Argo's tries of it."""

    id: str
    name: str
    point: str | None
    """The item of the nearest loop around it."""
    status: RunStatus
    message: str | None
    progress: str | None
    started_at: str | None
    finished_at: str | None
    exit_status: int | None
    pods: tuple[str, ...]
    """Oldest first."""
    cluster: str | None = None
    """Set in a sweep over several clusters."""

    @property
    def job(self) -> str | None:
        """The name of the job that this step trains; None for any other step."""
        job = self.name.removeprefix("train-")
        return job if self.name == step_name("train", job) else None

    @property
    def ended(self) -> bool:
        return self.status not in ("pending", "running")


@dataclass(frozen=True)
class RunState:
    run: str
    pipeline: str | None
    """None for a Workflow that was not made from a pipeline file."""
    status: RunStatus
    started_at: str | None = None
    finished_at: str | None = None
    message: str | None = None
    workflow: str | None = None
    """The newest Workflow of the run; None when only the run's files are left."""
    steps: tuple[StepState, ...] = ()
    namespace: str | None = None
    url: str | None = None
    """Its page in the Argo UI."""
    cluster: str | None = None
    """Set in a shard."""
    shards: tuple["RunState", ...] = ()
    """Of a sweep over several clusters: each cluster's run."""
    origin: Origin = field(default_factory=Origin)
    main_result: str | None = None
    """Its result in a few words, in a list of runs."""

    @property
    def name(self) -> str:
        """The name to follow it by: a resumed run's newest Workflow has a name of its own."""
        return self.workflow or self.run

    @property
    def start_time(self) -> float:
        """Orders runs, and so decides which is `latest`."""
        return clock.epoch(self.started_at) if self.started_at else 0

    @property
    def ended(self) -> bool:
        return self.status not in ("pending", "running")

    @property
    def exit_status(self) -> int:
        if self.status in ("pending", "running", "succeeded"):
            return EXIT_FAILED if any(shard.status == "unreachable" for shard in self.shards) else 0
        refused = any(step.name == "prepare" and step.exit_status == EXIT_BAD_INPUT for step in self.steps)
        return EXIT_BAD_INPUT if refused and self.pipeline else EXIT_FAILED

    @property
    def failure(self) -> str:
        """Why a Workflow ended with no result, as far as Argo says."""
        failed = (f"{step.name}: {step.message}" for step in self.steps if step.status == "failed")
        return f"{self.run} {self.status}: {'; '.join(failed) or self.message or 'Argo gives no reason'}"

    def require_ended(self) -> None:
        if not self.ended:
            raise InputError(f"{self.run} is still {self.status}; wait, or `trainlane stop {self.run}`")


def is_picked_up(workflow: Mapping[str, Any]) -> bool:
    """Return whether a controller has begun on the Workflow."""
    return bool(dig(workflow, "status", "phase"))


def run_state(workflow: Mapping[str, Any], url: str | None = None) -> RunState:
    metadata, status = workflow["metadata"], workflow.get("status") or {}
    labels = metadata.get("labels") or {}
    run_status = _STATUSES.get(status.get("phase", ""), "pending")
    is_untouched = not is_picked_up(workflow)
    if (run_status == "failed" or is_untouched) and (workflow.get("spec") or {}).get("shutdown"):
        run_status = "stopped"
    message, created_at = status.get("message"), metadata.get("creationTimestamp")
    if is_untouched and created_at and clock.seconds_between(created_at, None) > PICK_UP_S:
        message = message or f"{NO_CONTROLLER}; {CONTROLLER_FIX}"
    return RunState(
        run=labels.get(RUN_LABEL, metadata["name"]),
        pipeline=labels.get(PIPELINE_LABEL),
        status=run_status,
        started_at=status.get("startedAt") or metadata.get("creationTimestamp"),
        finished_at=status.get("finishedAt"),
        message=message,
        workflow=metadata["name"],
        steps=_steps(metadata, status.get("nodes") or {}),
        namespace=metadata.get("namespace"),
        url=url,
        origin=origin_of(workflow),
    )


def global_output(workflow: Mapping[str, Any], name: str) -> str | None:
    outputs = (workflow.get("status") or {}).get("outputs") or {}
    return next((item.get("value") for item in outputs.get("parameters") or [] if item["name"] == name), None)


def _steps(metadata: Mapping[str, Any], nodes: Mapping[str, _Node]) -> tuple[StepState, ...]:
    retried = {node["name"]: node for node in nodes.values() if node.get("type") == "Retry"}
    tries: dict[str, list[_Node]] = {}
    for node in nodes.values():
        if node.get("type") == "Pod":
            parent = retried.get(re.sub(r"\(\d+\)$", "", node["name"]), node)
            tries.setdefault(parent["id"], []).append(node)
    steps = (_step(metadata, nodes, nodes[key], pods) for key, pods in tries.items())
    return tuple(sorted(steps, key=lambda step: (step.started_at or "~", step.point or "", step.name)))


def _step(
    metadata: Mapping[str, Any], nodes: Mapping[str, _Node], node: _Node, pods: list[_Node]
) -> StepState:
    pods = sorted(pods, key=lambda pod: (len(pod["name"]), pod["name"]))
    last = pods[-1]
    status = _STATUSES.get(node.get("phase", ""), "pending")
    if status == "running" and last.get("phase") != "Running":
        status = "pending" if last.get("phase", "Pending") == "Pending" else "running"
    exit_code = str((last.get("outputs") or {}).get("exitCode", ""))
    is_exit_handler = node["name"] == f"{metadata['name']}.onExit"
    return StepState(
        id=node["id"],
        name=_template(node) if is_exit_handler else node.get("displayName", node["name"]).partition("(")[0],
        point=_item(nodes, node),
        status=status,
        message=own_message(last.get("message") or node.get("message") or "") or None,
        progress=last.get("progress"),
        started_at=node.get("startedAt"),
        finished_at=node.get("finishedAt"),
        exit_status=int(exit_code) if exit_code.isdecimal() else None,
        pods=tuple(_pod_name(metadata, pod) for pod in pods),
    )


def _item(nodes: Mapping[str, _Node], node: _Node | None) -> str | None:
    """Return the item of the nearest loop around a node. Argo names a loop's nodes TASK(INDEX:ITEM)."""
    while node:
        if found := re.search(r"\(\d+:(.*?)\)(\(\d+\))?$", node.get("displayName", "")):
            return found[1]
        node = nodes.get(node.get("boundaryID", ""))
    return None


def _template(node: _Node) -> str:
    return str((node.get("templateRef") or {}).get("template") or node.get("templateName") or "")


def _pod_name(metadata: Mapping[str, Any], node: _Node) -> str:
    """Return the pod's name, which Argo omits: WORKFLOW-TEMPLATE-HASH for the id WORKFLOW-HASH."""
    workflow = metadata["name"]
    if node["id"] == workflow or not _template(node):
        return str(node["id"])
    return f"{workflow}-{_template(node)}{node['id'].removeprefix(workflow)}"
