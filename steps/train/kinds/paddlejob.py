"""Kubeflow training-operator's PaddleJob. Workers only, since a Master means parameter servers."""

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
from trainlane.steps.train.kinds.replicas import index_variable, replica_rank, replica_specs, run_policy
from trainlane.steps.train.wrapper import Rendezvous


class PaddleJob(JobKind):
    apis = (ApiResource("kubeflow.org/v1", "PaddleJob", "paddlejobs"),)
    operator = "Kubeflow's training-operator"

    def manifests(self, attempt: AttemptSpec, api: ApiResource) -> list[Manifest]:
        nodes = attempt.job.nodes
        role = Role(
            Rendezvous("$PADDLE_RANK", "${PADDLE_MASTER%:*}", "${PADDLE_MASTER##*:}"),
            container="paddle",
            # Without it paddle.distributed.launch ranks the nodes by their order of arrival.
            env=[index_variable("PADDLE_RANK")],
            ports={"master": port(attempt, 36543)},
        )
        spec = {
            "runPolicy": run_policy(attempt, nodes),
            "paddleReplicaSpecs": replica_specs(attempt, Worker=(nodes, role)),
        }
        return [manifest(attempt, api, {"spec": spec}, queues.kueue_labels(attempt))]

    def rank(self, attempt: AttemptSpec, pod: Mapping[str, Any]) -> int | None:
        return replica_rank(pod, has_master=False)


KIND = PaddleJob()
