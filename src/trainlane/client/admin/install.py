"""Putting the service account, its roles and the components in a namespace."""

from contextlib import suppress

from trainlane.client.argo.apply import Change
from trainlane.client.argo.kubernetes_api import for_instance
from trainlane.client.argo.transport import API_VERSION, Manifest
from trainlane.components.installation import LABELS, PART_OF_LABEL, TEMPLATE_NAME, manifests
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.version import VERSION, is_older
from trainlane.core.kube.client import ForbiddenError, Kube, NotFoundError, dig
from trainlane.core.records.labels import VERSION_LABEL
from trainlane.pipelines.argo.volume_task import PRUNE_SCHEDULE, prune_schedule


def installation(cluster: Cluster) -> list[Manifest]:
    objects = [*manifests(cluster), *filter(None, [prune_schedule(cluster, LABELS)])]
    return [for_instance(item) if item["apiVersion"] == API_VERSION else item for item in objects]


def install(kube: Kube, cluster: Cluster, force: bool = False) -> list[Change]:
    """Apply the installation's objects, on the server's side, so that a second time changes nothing."""
    if not kube.served(API_VERSION, "workflowtemplates"):
        raise WorkError(
            f"{kube.server} has no Argo Workflows; install version 3.6 or later (on ACK it is the "
            "component ack-workflow), or check the kubeconfig's current context"
        )
    if not force and (version := newer_version(kube, cluster)):
        raise InputError(
            f"the namespace {cluster.namespace} has trainlane {version}, and this is {VERSION}; upgrade this "
            "machine's, or downgrade the namespace for all its users with --force"
        )
    changes = [_apply(kube, cluster, manifest) for manifest in installation(cluster)]
    with suppress(ForbiddenError):  # then this user has made none
        schedule = API_VERSION, "cronworkflows", PRUNE_SCHEDULE, cluster.namespace
        if not cluster.prune and is_ours(kube.get(*schedule)):
            kube.delete(*schedule)
            changes.append(Change("CronWorkflow", PRUNE_SCHEDULE, "deleted"))
    return changes


def newer_version(kube: Kube, cluster: Cluster) -> str | None:
    """Return the installed version, if it is later than this one."""
    with suppress(ForbiddenError):
        found = kube.get(API_VERSION, "workflowtemplates", TEMPLATE_NAME, cluster.namespace)
        version: str = dig(found, "metadata", "labels", VERSION_LABEL) or ""
        return version if is_older(VERSION, version) else None
    return None


def is_ours(found: Manifest | None) -> bool:
    return bool(dig(found, "metadata", "labels", PART_OF_LABEL) == LABELS[PART_OF_LABEL])


def installed(kube: Kube, manifest: Manifest) -> Manifest | None:
    metadata = manifest["metadata"]
    return kube.get(manifest["apiVersion"], plural_of(manifest), metadata["name"], metadata.get("namespace"))


def is_optional(manifest: Manifest) -> bool:
    """Return whether runs work without this object.

    The owner of one namespace may not write the ClusterRole.
    """
    return "namespace" not in manifest["metadata"]


def plural_of(manifest: Manifest) -> str:
    return f"{manifest['kind'].lower()}s"


def _apply(kube: Kube, cluster: Cluster, manifest: Manifest) -> Change:
    kind, name = manifest["kind"], manifest["metadata"]["name"]
    try:
        old = installed(kube, manifest)
        new = kube.apply(plural_of(manifest), manifest)
    except NotFoundError as error:
        raise WorkError(f"{error}; create it with `kubectl create namespace {cluster.namespace}`") from None
    except ForbiddenError as error:
        if is_optional(manifest):
            return Change(kind, name, "skipped")
        raise WorkError(
            f"cannot write the {kind} {name}: {error}; whoever may write it can apply the output of "
            "`trainlane install --print`"
        ) from None
    if old is None:
        return Change(kind, name, "created")
    same = old["metadata"]["resourceVersion"] == new["metadata"]["resourceVersion"]
    return Change(kind, name, "unchanged" if same else "updated")
