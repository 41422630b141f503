"""Putting the service account, its roles and the components in a namespace."""

from trainlane.client.argo.apply import Change
from trainlane.client.argo.kubernetes_api import for_instance
from trainlane.client.argo.transport import API_VERSION, Manifest
from trainlane.components.installation import manifests
from trainlane.configs.errors import WorkError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.kube.client import ForbiddenError, Kube, NotFoundError


def installation(cluster: Cluster) -> list[Manifest]:
    return [for_instance(item) if item["apiVersion"] == API_VERSION else item for item in manifests(cluster)]


def install(kube: Kube, cluster: Cluster) -> list[Change]:
    """Apply the installation's objects, on the server's side, so that a second time changes nothing."""
    if not kube.served(API_VERSION, "workflowtemplates"):
        raise WorkError(
            f"{kube.server} has no Argo Workflows; install version 3.6 or later (on ACK it is the "
            "component ack-workflow), or check the kubeconfig's current context"
        )
    return [_apply(kube, cluster, manifest) for manifest in installation(cluster)]


def installed(kube: Kube, manifest: Manifest) -> Manifest | None:
    metadata = manifest["metadata"]
    return kube.get(manifest["apiVersion"], _plural(manifest), metadata["name"], metadata.get("namespace"))


def is_optional(manifest: Manifest) -> bool:
    """Return whether runs work without this object.

    The owner of one namespace may not write the ClusterRole.
    """
    return "namespace" not in manifest["metadata"]


def _plural(manifest: Manifest) -> str:
    return f"{manifest['kind'].lower()}s"


def _apply(kube: Kube, cluster: Cluster, manifest: Manifest) -> Change:
    kind, name = manifest["kind"], manifest["metadata"]["name"]
    try:
        old = installed(kube, manifest)
        new = kube.apply(_plural(manifest), manifest)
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
