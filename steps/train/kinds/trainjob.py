"""Kubeflow Trainer's TrainJob, with a runtime of its own.

A TrainJob's own way to change pods differs between releases and cannot set hostNetwork, while a runtime
holds a whole template.
"""

from collections.abc import Mapping
from typing import Any

from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.kinds import queues
from trainlane.steps.train.kinds.base import (
    ApiResource,
    JobKind,
    Manifest,
)
from trainlane.steps.train.kinds.objects import COMPLETION_INDEX, index, manifest
from trainlane.steps.train.kinds.pod_template import Role, pod_template
from trainlane.steps.train.wrapper import Rendezvous

_GROUP = "trainer.kubeflow.org"
RUNTIME = ApiResource(f"{_GROUP}/v1alpha1", "TrainingRuntime", "trainingruntimes")


class TrainJob(JobKind):
    apis = (ApiResource(f"{_GROUP}/v1alpha1", "TrainJob", "trainjobs"),)
    companions = (RUNTIME,)
    operator = "Kubeflow Trainer"
    # Trainer's webhook and Kueue's look for the runtime in a cache, which may not hold it yet.
    passing_refusals = (
        "must be created before",
        r"runtime '[^']*' not found",
        r'TrainingRuntime\S* "[^"]*" not found',
    )

    def manifests(self, attempt: AttemptSpec, api: ApiResource) -> list[Manifest]:
        spec = {
            "runtimeRef": {"apiGroup": _GROUP, "kind": RUNTIME.kind, "name": attempt.name},
            # Left out, numProcPerNode is the CPU count for any device whose name lacks "gpu".
            "trainer": {"numNodes": attempt.job.nodes, "numProcPerNode": max(attempt.job.devices, 1)},
        }
        return [
            manifest(attempt, RUNTIME, {"spec": _runtime(attempt)}, {f"{_GROUP}/framework": "torch"}),
            manifest(attempt, api, {"spec": spec}, queues.kueue_labels(attempt)),
        ]

    def rank(self, attempt: AttemptSpec, pod: Mapping[str, Any]) -> int | None:
        return index(pod, COMPLETION_INDEX)


def _runtime(attempt: AttemptSpec) -> Manifest:
    role = Role(Rendezvous("$PET_NODE_RANK", "$PET_MASTER_ADDR", "$PET_MASTER_PORT"), container="node")
    nodes = {
        "metadata": {
            "labels": {f"{_GROUP}/trainjob-ancestor-step": "trainer"},
            "annotations": queues.gang_annotations(attempt),
        },
        "spec": {"backoffLimit": 0, "template": pod_template(attempt, role)},
    }
    return {
        "mlPolicy": {"numNodes": attempt.job.nodes, "torch": {}},
        "template": {"spec": {"replicatedJobs": [{"name": "node", "template": nodes}]}},
    }


KIND = TrainJob()
