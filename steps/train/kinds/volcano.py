"""Volcano's Job: one task for all the nodes.

MindCluster takes a pod's index within its task for its rank, so two tasks would both have a rank 0.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from trainlane.configs.schema.ascend_options import FaultTolerance
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.kinds import queues
from trainlane.steps.train.kinds.base import (
    ApiResource,
    JobKind,
    Manifest,
    OperatorState,
    condition_text,
)
from trainlane.steps.train.kinds.fault_tolerance import add_fault_tolerance
from trainlane.steps.train.kinds.objects import manifest, port
from trainlane.steps.train.kinds.pod_template import Role, pod_template
from trainlane.steps.train.wrapper import Rendezvous

CONFIG_MAP = ApiResource("v1", "ConfigMap", "configmaps")
_TASK = "worker"
_FAILED = ("Failed", "Aborting", "Aborted", "Terminating", "Terminated")


class VolcanoJob(JobKind):
    apis = (ApiResource("batch.volcano.sh/v1alpha1", "Job", "jobs"),)
    companions = (CONFIG_MAP,)
    operator = "Volcano"
    refusal_advice = MappingProxyType(
        {
            "invalid policy action": "rescheduling a Volcano Job needs MindCluster's build of Volcano, "
            "which knows the action Ignore; use kind: ascendjob, or `retries` in place of the options"
        }
    )

    def manifests(self, attempt: AttemptSpec, api: ApiResource) -> list[Manifest]:
        options = attempt.job.options_as(FaultTolerance)
        spec = {
            "schedulerName": queues.VOLCANO,
            **queues.scheduling_policy(attempt, attempt.job.nodes, "priorityClassName"),
            "plugins": {
                "env": [],
                "svc": ["--publish-not-ready-addresses=true", "--disable-network-policy=true"],
            },
            **_failure_policy(options),
            "tasks": [_task(attempt, options)],
        }
        labels = options.labels()
        # For an AscendJob, its operator sets this.
        if options.replaces_processes or "retry" in options.strategies:
            labels["process-recover-enable"] = "on"
        job = manifest(attempt, api, {"spec": spec}, labels, options.annotations())
        return [_rings_config(attempt), job] if options.rank_table else [job]

    def state(self, job: Mapping[str, Any]) -> OperatorState:
        state = (job.get("status") or {}).get("state") or {}
        phase = state.get("phase")
        if phase in _FAILED:
            return OperatorState("failed", condition_text(state) or f"the Volcano Job is {phase}")
        return (
            OperatorState("succeeded")
            if phase == "Completed"
            else OperatorState("active", condition_text(state))
        )

    def rank(self, attempt: AttemptSpec, pod: Mapping[str, Any]) -> int | None:
        """Return the number that ends the pod's name. Before 1.9, Volcano gives the index in no label."""
        number = pod["metadata"]["name"].removeprefix(f"{attempt.name}-{_TASK}-")
        return int(number) if number.isdecimal() else None


def _failure_policy(options: FaultTolerance) -> Manifest:
    if options.reschedules:
        return {"maxRetry": options.retry_limit, "policies": [{"event": "PodFailed", "action": "Ignore"}]}
    # With no policy, the other ranks would wait for a dead one, holding their devices.
    return {"policies": [{"event": event, "action": "TerminateJob"} for event in ("PodFailed", "PodEvicted")]}


def _task(attempt: AttemptSpec, options: FaultTolerance) -> Manifest:
    nodes, master_port = attempt.job.nodes, port(attempt, 23456)
    role = Role(
        Rendezvous("$VC_TASK_INDEX", f"{attempt.name}-{_TASK}-0.{attempt.name}", str(master_port)),
        ports={"pytorchjob-port": master_port},
        # What Volcano's pytorch plugin sets. It cannot be used, since it needs a task of its own for rank 0.
        before=f'export RANK="$VC_TASK_INDEX" WORLD_SIZE={nodes}',
    )
    template = pod_template(attempt, add_fault_tolerance(attempt, options, role))
    return {"name": _TASK, "replicas": nodes, "template": template}


def _rings_config(attempt: AttemptSpec) -> Manifest:
    """Return the ConfigMap that MindCluster needs before it writes a Volcano Job's rank table."""
    config = manifest(attempt, CONFIG_MAP, {"data": {"hccl.json": '{"status": "initializing"}'}})
    config["metadata"]["name"] = f"rings-config-{attempt.name}"
    return config


KIND = VolcanoJob()
