"""Publishing a pipeline: a WorkflowTemplate for the UI, and a CronWorkflow while it has a schedule."""

from dataclasses import dataclass
from typing import Literal

from trainlane.client.argo.transport import Manifest, Transport
from trainlane.configs.errors import InputError
from trainlane.core.kube.objects import dig
from trainlane.core.records.contracts import PIPELINE_LABEL


@dataclass(frozen=True)
class Change:
    kind: str
    name: str
    action: Literal["created", "updated", "unchanged", "deleted", "skipped"]
    url: str | None = None


def publish(transport: Transport, template: Manifest, cron: Manifest | None) -> list[Change]:
    """Create or update a pipeline's template and schedule. Both names are checked before any write."""
    wanted = [(new, _old(transport, new)) for new in (template, cron) if new]
    changes = [_write(transport, new, old) for new, old in wanted]
    # By label: a CronWorkflow is named after the cluster too, whose name may have changed.
    for found in transport.find("CronWorkflow", f"{PIPELINE_LABEL}={template['metadata']['name']}"):
        name = found["metadata"]["name"]
        if not cron or name != cron["metadata"]["name"]:
            transport.delete("CronWorkflow", name)
            changes.append(Change("CronWorkflow", name, "deleted"))
    return changes


def _old(transport: Transport, new: Manifest) -> Manifest | None:
    kind, metadata = new["kind"], new["metadata"]
    old = transport.get(kind, metadata["name"])
    if old and dig(old, "metadata", "labels", PIPELINE_LABEL) != metadata["labels"][PIPELINE_LABEL]:
        raise InputError(
            f"the namespace {transport.namespace} has a {kind} {metadata['name']} that was not made from "
            "this pipeline; give the pipeline another name, or delete that one"
        )
    return old


def _write(transport: Transport, new: Manifest, old: Manifest | None) -> Change:
    kind, name = new["kind"], new["metadata"]["name"]
    url = transport.link(kind, name)
    if old is None:
        transport.create({**new, "metadata": {**new["metadata"], "namespace": transport.namespace}})
        return Change(kind, name, "created", url)
    metadata = dict(old["metadata"])
    for key in ("labels", "annotations"):
        metadata[key] = {**(metadata.get(key) or {}), **(new["metadata"].get(key) or {})}
    # A schedule that was suspended in the UI stays so. Its status lists the runs that it must not overlap.
    suspended = {"suspend": True} if old["spec"].get("suspend") else {}
    stored = transport.replace({**old, **new, "metadata": metadata, "spec": {**new["spec"], **suspended}})
    return Change(kind, name, "unchanged" if stored["spec"] == old["spec"] else "updated", url)
