"""A Workflow of one pod, which runs a trainlane command where the cluster's volume is mounted."""

from collections.abc import Sequence
from typing import Any

from hera.workflows import Container, CronWorkflow, Workflow
from hera.workflows import models as m

from trainlane.components.container import step_container
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records import bundle_codec
from trainlane.steps.entrypoint.context import steps_command

PRUNE_SCHEDULE = "trainlane-prune"
_LATEST_START_S = 3600
# The next one cannot start while one lasts, as when its image cannot be pulled.
_PRUNE_DEADLINE_S = 12 * 3600


def volume_task(
    name: str,
    arguments: Sequence[str],
    cluster: Cluster,
    *,
    read_only: bool,
    kept_s: int,
    with_store: bool = False,
) -> dict[str, Any]:
    return one_pod_workflow(
        name, _container(name, arguments, cluster, read_only, with_store), cluster, kept_s
    )


def one_pod_workflow(name: str, step: Container, cluster: Cluster, kept_s: int) -> dict[str, Any]:
    """Return the Workflow. Argo deletes it `kept_s` after its end. It has no pipeline, so it is not a run."""
    workflow = Workflow(
        generate_name=f"trainlane-{name}-",
        namespace=cluster.namespace,
        service_account_name=cluster.service_account,
        entrypoint=step.name,
        templates=[step],
        ttl_strategy=m.TTLStrategy(seconds_after_completion=kept_s),
    )
    return dict(workflow.to_dict())


def prune_schedule(cluster: Cluster, labels: dict[str, str]) -> dict[str, Any] | None:
    """Return the CronWorkflow of the cluster's `prune`. Its last Workflows' logs say what was deleted."""
    if not (rule := cluster.prune):
        return None
    limits = rule.model_dump(exclude={"cron", "timezone"}, exclude_none=True)
    arguments = ["prune", f"--volume={cluster.volume.mount}", "--keep-applied", "--yes"]
    arguments += [f"--{key.replace('_', '-')}={value}" for key, value in limits.items()]
    cron = CronWorkflow(
        name=PRUNE_SCHEDULE,
        namespace=cluster.namespace,
        labels=labels,
        schedules=[rule.cron],
        timezone=rule.timezone,
        concurrency_policy="Forbid",
        starting_deadline_seconds=_LATEST_START_S,
        active_deadline_seconds=_PRUNE_DEADLINE_S,
        service_account_name=cluster.service_account,
        entrypoint="prune",
        templates=[_container("prune", arguments, cluster, False, bool(rule.store_older_than))],
    )
    return dict(cron.to_dict())


def _container(
    name: str, arguments: Sequence[str], cluster: Cluster, read_only: bool, with_store: bool
) -> Container:
    """`with_store` adds the cluster's settings and storage keys."""
    container = step_container(
        name,
        cluster,
        values={"bundle": bundle_codec.encode_cluster(cluster)} if with_store else {},
        secrets=[(cluster.secrets.storage, None)] if with_store else [],
    )
    container.command, container.retry_strategy = steps_command(*arguments), None
    container.volume_mounts = [
        mount.model_copy(update={"read_only": read_only}) for mount in container.volume_mounts or []
    ]
    return container
