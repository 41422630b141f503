"""Publishing a pipeline: a WorkflowTemplate for the UI, and a CronWorkflow while it has a schedule."""

from dataclasses import dataclass
from typing import Literal

from trainlane.client.argo.transport import Manifest, Transport
from trainlane.configs.errors import InputError
from trainlane.configs.version import VERSION, is_older
from trainlane.core.kube.objects import dig, holds
from trainlane.core.records.contracts import PIPELINE_LABEL
from trainlane.core.records.labels import VERSION_LABEL, origin_of


@dataclass(frozen=True)
class Change:
    kind: str
    name: str
    action: Literal["created", "updated", "unchanged", "deleted", "skipped"]
    url: str | None = None


def publish(
    transport: Transport,
    template: Manifest,
    cron: Manifest | None,
    *,
    force: bool = False,
    dry_run: bool = False,
) -> list[Change]:
    """Create or update a pipeline's template and schedule. All is checked before any write."""
    wanted = [(new, _old(transport, new)) for new in (template, cron) if new]
    if (why := objection(wanted[0][1], origin_of(template).user)) and not (force or dry_run):
        raise InputError(
            f"{why}; give yours another `name`, or replace it with --force. --dry-run shows the difference"
        )
    changes = [(_foresee if dry_run else _write)(transport, new, old) for new, old in wanted]
    for name in schedules_of(transport, template["metadata"]["name"]):
        if not cron or name != cron["metadata"]["name"]:
            if not dry_run:
                transport.delete("CronWorkflow", name)
            changes.append(Change("CronWorkflow", name, "deleted"))
    return changes


def schedules_of(transport: Transport, pipeline: str) -> list[str]:
    """Find them by label: a CronWorkflow is named after the cluster too, whose name may have changed."""
    return [
        each["metadata"]["name"] for each in transport.find("CronWorkflow", f"{PIPELINE_LABEL}={pipeline}")
    ]


def objection(template: Manifest | None, user: str | None) -> str | None:
    """Return why this user may not replace or remove an applied pipeline without --force."""
    if template is None:
        return None
    name, owner = template["metadata"]["name"], origin_of(template).user
    if owner and owner != user:
        return f"the pipeline {name} was applied by {owner}, and you are {user or 'unknown'}"
    if is_older(VERSION, version := dig(template, "metadata", "labels", VERSION_LABEL) or ""):
        return f"the pipeline {name} was applied with trainlane {version}, and this is {VERSION}"
    return None


def _old(transport: Transport, new: Manifest) -> Manifest | None:
    kind, metadata = new["kind"], new["metadata"]
    old = transport.get(kind, metadata["name"])
    if old and dig(old, "metadata", "labels", PIPELINE_LABEL) != metadata["labels"][PIPELINE_LABEL]:
        raise InputError(
            f"the namespace {transport.namespace} has a {kind} {metadata['name']} that was not made from "
            "this pipeline; give the pipeline another name, or delete that one"
        )
    return old


def _foresee(transport: Transport, new: Manifest, old: Manifest | None) -> Change:
    kind, name = new["kind"], new["metadata"]["name"]
    if old is None:
        return Change(kind, name, "created")
    is_same = holds(old["spec"], new["spec"])
    return Change(kind, name, "unchanged" if is_same else "updated", transport.link(kind, name))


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
