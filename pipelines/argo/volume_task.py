"""A Workflow of one pod, which runs a trainlane command where the cluster's volume is mounted."""

from collections.abc import Sequence
from typing import Any

from hera.workflows import Workflow
from hera.workflows import models as m

from trainlane.components.container import step_container
from trainlane.configs.schema.cluster import Cluster
from trainlane.steps.entrypoint.context import steps_command


def volume_task(
    name: str, arguments: Sequence[str], cluster: Cluster, *, read_only: bool, kept_s: int
) -> dict[str, Any]:
    """Return the Workflow. Argo deletes it `kept_s` after its end. It has no pipeline, so it is not a run."""
    container = step_container(name, cluster)
    container.command, container.retry_strategy = steps_command(*arguments), None
    container.volume_mounts = [
        mount.model_copy(update={"read_only": read_only}) for mount in container.volume_mounts or []
    ]
    workflow = Workflow(
        generate_name=f"trainlane-{name}-",
        namespace=cluster.namespace,
        service_account_name=cluster.service_account,
        entrypoint=name,
        templates=[container],
        ttl_strategy=m.TTLStrategy(seconds_after_completion=kept_s),
    )
    return dict(workflow.to_dict())
