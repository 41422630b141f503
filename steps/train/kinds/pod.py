"""One bare Pod."""

from collections.abc import Mapping
from typing import Any

from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.kinds import queues
from trainlane.steps.train.kinds.base import (
    ApiResource,
    JobKind,
    Manifest,
    OperatorState,
    condition_text,
)
from trainlane.steps.train.kinds.objects import manifest, port
from trainlane.steps.train.kinds.pod_template import Role, pod_template
from trainlane.steps.train.wrapper import Rendezvous


class PodKind(JobKind):
    apis = (ApiResource("v1", "Pod", "pods"),)

    def manifests(self, attempt: AttemptSpec, api: ApiResource) -> list[Manifest]:
        template = pod_template(attempt, Role(Rendezvous(master_port=str(port(attempt, 29500)))))
        pod = manifest(attempt, api, {"spec": template["spec"]})
        pod["metadata"] |= template["metadata"]
        pod["metadata"]["labels"] = queues.kueue_labels(attempt) | pod["metadata"]["labels"]
        return [pod]

    def state(self, job: Mapping[str, Any]) -> OperatorState:
        status = job.get("status") or {}
        if status.get("phase") == "Succeeded":
            return OperatorState("succeeded")
        return OperatorState(
            "failed" if status.get("phase") == "Failed" else "active", condition_text(status)
        )

    def rank(self, attempt: AttemptSpec, pod: Mapping[str, Any]) -> int | None:
        return 0


KIND = PodKind()
