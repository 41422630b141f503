"""The claim that `init` offers to a namespace that has none to share."""

import re
from contextlib import suppress

from trainlane.core.kube.client import ForbiddenError, Kube, NotFoundError, Object

CLAIM_NAME, CLAIM_SIZE = "trainlane", "500Gi"
NO_CLASS = "YOUR-NFS-CLASS"
# A StorageClass does not state its access modes, so these are the drivers of shared file systems. Mounted
# buckets are left out: they have no appends and no atomic renames.
_SHARED = re.compile(
    r"nfs|nasplugin|\bnas\b|cpfs|cephfs|\befs\b|\bfsx\b|filestore|file\.csi\.azure|azure-file|\bsfs|\bcfs\b"
    r"|juicefs|lustre|gluster|weka|beegfs"
)


def lacking_claim(kube: Kube, namespace: str) -> Object | None:
    """Return a claim to create, if the namespace is known to have none that is ReadWriteMany."""
    try:
        claims = kube.list("v1", "persistentvolumeclaims", namespace)
    except ForbiddenError:
        return None
    if any(is_shared(each) or each["metadata"]["name"] == CLAIM_NAME for each in claims):
        return None
    return _claim(namespace, _shared_class(kube) or NO_CLASS)


def is_shared(claim: Object) -> bool:
    return "ReadWriteMany" in claim["spec"].get("accessModes", [])


def _shared_class(kube: Kube) -> str | None:
    """Return a StorageClass that can make a ReadWriteMany volume, NFS before the others."""
    with suppress(ForbiddenError, NotFoundError):
        classes = kube.list("storage.k8s.io/v1", "storageclasses")
        drivers = {each["metadata"]["name"]: each["provisioner"] for each in classes}
        shared = [name for name, driver in drivers.items() if _SHARED.search(driver)]
        return min(shared, key=lambda name: (not re.search("nfs|nas", drivers[name]), name), default=None)
    return None


def _claim(namespace: str, storage_class: str) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": CLAIM_NAME, "namespace": namespace},
        "spec": {
            "accessModes": ["ReadWriteMany"],
            "storageClassName": storage_class,
            "resources": {"requests": {"storage": CLAIM_SIZE}},
        },
    }
