"""Kubeflow training-operator's PyTorchJob."""

from collections.abc import Mapping
from typing import Any

from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.kinds import queues
from trainlane.steps.train.kinds.base import (
    ApiResource,
    JobKind,
    Manifest,
)
from trainlane.steps.train.kinds.objects import manifest, port
from trainlane.steps.train.kinds.pod_template import Role
from trainlane.steps.train.kinds.replicas import replica_rank, replica_specs, run_policy
from trainlane.steps.train.wrapper import Rendezvous


class PyTorchJob(JobKind):
    apis = (ApiResource("kubeflow.org/v1", "PyTorchJob", "pytorchjobs"),)
    operator = "Kubeflow's training-operator"
    waits_for_node_0 = "init-pytorch"

    def manifests(self, attempt: AttemptSpec, api: ApiResource) -> list[Manifest]:
        nodes = attempt.job.nodes
        role = Role(
            Rendezvous("$RANK", "$MASTER_ADDR", "$MASTER_PORT"),
            container="pytorch",
            ports={"pytorchjob-port": port(attempt, 23456)},
        )
        # No nprocPerNode: it would turn WORLD_SIZE, which vendors' scripts take for nodes, into processes.
        spec = {
            "runPolicy": run_policy(attempt, nodes),
            "pytorchReplicaSpecs": replica_specs(attempt, Master=(1, role), Worker=(nodes - 1, role)),
        }
        return [manifest(attempt, api, {"spec": spec}, queues.kueue_labels(attempt))]

    def rank(self, attempt: AttemptSpec, pod: Mapping[str, Any]) -> int | None:
        return replica_rank(pod, has_master=True)


KIND = PyTorchJob()
