"""An Indexed Job, with a headless Service that names its pods. It needs no operator."""

from collections.abc import Mapping
from typing import Any

from trainlane.core.records.contracts import JOB_LABEL
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.kinds import queues
from trainlane.steps.train.kinds.base import (
    ApiResource,
    JobKind,
    Manifest,
)
from trainlane.steps.train.kinds.objects import COMPLETION_INDEX, index, manifest, port
from trainlane.steps.train.kinds.pod_template import Role, pod_template
from trainlane.steps.train.wrapper import Rendezvous

SERVICE = ApiResource("v1", "Service", "services")


class IndexedJob(JobKind):
    apis = (ApiResource("batch/v1", "Job", "jobs"),)
    companions = (SERVICE,)

    def manifests(self, attempt: AttemptSpec, api: ApiResource) -> list[Manifest]:
        name, master_port = attempt.name, port(attempt, 29500)
        role = Role(
            Rendezvous("$JOB_COMPLETION_INDEX", f"{name}-0.{name}", str(master_port)),
            ports={"master": master_port},
            patch={"spec": {"subdomain": name}},
        )
        service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {JOB_LABEL: name}}
        job = {
            "completionMode": "Indexed",
            "completions": attempt.job.nodes,
            "parallelism": attempt.job.nodes,
            "backoffLimit": 0,
            "template": pod_template(attempt, role),
        }
        return [
            manifest(attempt, SERVICE, {"spec": service}),
            manifest(
                attempt, api, {"spec": job}, queues.kueue_labels(attempt), queues.gang_annotations(attempt)
            ),
        ]

    def rank(self, attempt: AttemptSpec, pod: Mapping[str, Any]) -> int | None:
        return index(pod, COMPLETION_INDEX)


KIND = IndexedJob()
