"""Huawei Ascend Operator's AscendJob, for PyTorch and for MindSpore."""

from collections.abc import Mapping
from typing import Any

from trainlane.configs.schema.ascend_options import AscendJobOptions
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.kinds import objects, queues
from trainlane.steps.train.kinds.base import (
    ApiResource,
    JobKind,
    Manifest,
    OperatorState,
    condition_text,
    held_conditions,
)
from trainlane.steps.train.kinds.fault_tolerance import add_fault_tolerance
from trainlane.steps.train.kinds.pod_template import Role, field_variable
from trainlane.steps.train.kinds.replicas import index_variable, replica_rank, replica_specs
from trainlane.steps.train.wrapper import Rendezvous

# The operator gives no RANK to a pod that asks for no chip, so ranks come from the pod's own label.
_INDEX = "TRAINLANE_REPLICA_INDEX"
# Reasons that it puts on the Created condition while it waits.
_WAITING = (
    "PodGroupPending",
    "PodGroupNotInitialized",
    "SyncPodGroupFailed",
    "SyncServiceFailed",
    "PodCreateFailed",
)


class AscendJob(JobKind):
    apis = (ApiResource("mindxdl.gitee.com/v1", "AscendJob", "ascendjobs"),)
    operator = "MindCluster's Ascend Operator"

    def manifests(self, attempt: AttemptSpec, api: ApiResource) -> list[Manifest]:
        options = attempt.job.options_as(AscendJobOptions)
        roles = _roles(attempt, options)
        policy: Manifest = {
            "schedulingPolicy": queues.scheduling_policy(attempt, sum(count for count, _ in roles.values()))
        }
        # Never 0, which here means no limit.
        if options.reschedules:
            policy["backoffLimit"] = options.retry_limit
        spec = {
            "schedulerName": queues.VOLCANO,
            "runPolicy": policy,
            "successPolicy": "AllWorkers",
            "replicaSpecs": replica_specs(attempt, **roles),
        }
        labels = {"framework": options.framework, **options.labels()}
        return [objects.manifest(attempt, api, {"spec": spec}, labels, options.annotations())]

    def state(self, job: Mapping[str, Any]) -> OperatorState:
        state, held = super().state(job), held_conditions(job)
        waits = held.get("Created", {}).get("reason") in _WAITING and "Running" not in held
        if state.phase == "active" and waits:
            return OperatorState("active", condition_text(held["Created"]))
        return state

    def rank(self, attempt: AttemptSpec, pod: Mapping[str, Any]) -> int | None:
        return replica_rank(pod, has_master=attempt.job.options_as(AscendJobOptions).framework == "pytorch")


def _roles(attempt: AttemptSpec, options: AscendJobOptions) -> dict[str, tuple[int, Role]]:
    nodes, port = attempt.job.nodes, objects.port(attempt, 2222)
    env = [index_variable(_INDEX)]
    if objects.on_host_network(attempt):
        env.append(field_variable("HCCL_IF_IP", "status.hostIP"))

    def role(rendezvous: Rendezvous, resources: Mapping[Any, str] | None = None) -> Role:
        plain = Role(rendezvous, "ascend", env, {"ascendjob-port": port}, helper_resources=resources)
        return add_fault_tolerance(attempt, options, plain)

    if options.framework == "mindspore":
        host = f"${{MS_SCHED_HOST:-{attempt.name}-scheduler-0}}"
        scheduler = Rendezvous("0", host, str(port), log_name="scheduler")
        return {
            "Scheduler": (1, role(scheduler, options.scheduler_resources)),
            "Worker": (nodes, role(Rendezvous(f"${_INDEX}", host, str(port)))),
        }
    host = f"${{MASTER_ADDR:-{attempt.name}-master-0}}"
    return {
        "Master": (1, role(Rendezvous("0", host, str(port)))),
        "Worker": (nodes - 1, role(Rendezvous(f"$(({_INDEX} + 1))", host, str(port)))),
    }


KIND = AscendJob()
