"""Kubeflow's replica specs, which Ascend Operator shares."""

from collections.abc import Mapping
from typing import Any

from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.kinds import queues
from trainlane.steps.train.kinds.base import Manifest
from trainlane.steps.train.kinds.objects import index, mark
from trainlane.steps.train.kinds.pod_template import Role, field_variable, pod_template

REPLICA_TYPE = "training.kubeflow.org/replica-type"
REPLICA_INDEX = "training.kubeflow.org/replica-index"


def replica_specs(attempt: AttemptSpec, **roles: tuple[int, Role]) -> Manifest:
    """Return each role's spec, leaving out those with no pod: operators refuse `replicas: 0`."""
    return {
        name: {"replicas": count, "restartPolicy": "Never", "template": pod_template(attempt, role)}
        for name, (count, role) in roles.items()
        if count
    }


def run_policy(attempt: AttemptSpec, pods: int, clean: str = "None") -> Manifest:
    """Return a `runPolicy` with no backoffLimit and no deadline.

    Reaching either makes training-operator delete the failed pod too.
    """
    policy: Manifest = {"cleanPodPolicy": clean}
    if queues.uses_volcano(attempt):
        policy["schedulingPolicy"] = queues.scheduling_policy(attempt, pods)
    return policy


def index_variable(name: str) -> Manifest:
    return field_variable(name, f"metadata.labels['{REPLICA_INDEX}']")


def replica_rank(pod: Mapping[str, Any], has_master: bool) -> int | None:
    role = mark(pod, REPLICA_TYPE)
    if role == "worker":
        return index(pod, REPLICA_INDEX, first=int(has_master))
    return 0 if role == "master" else None
