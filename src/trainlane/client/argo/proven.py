"""Whether a run may begin with a pod that mounts the volume, and so do without the pod of `prepare`."""

from trainlane.client.argo.connection import server_address
from trainlane.configs.errors import TrainlaneError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records.contracts import SETTINGS_LABEL, settings_digest

_TIMEOUT_S = 5


def is_proven(cluster: Cluster) -> bool:
    """Return whether a pod with these very settings has succeeded there, and the claim is still in order.

    In doubt it has not: `prepare` then says what is wrong, where a pod without its claim would only wait.
    """
    if server_address(cluster) and not cluster.context:
        return False  # the kubeconfig may be another cluster's
    from trainlane.core.kube.client import Kube
    from trainlane.steps.prepare.requirements import claim_gap

    namespace, claim = cluster.namespace, cluster.volume.claim
    try:
        kube, labels = (
            Kube(_TIMEOUT_S, context=cluster.context),
            f"{SETTINGS_LABEL}={settings_digest(cluster)}",
        )
        if not kube.has_any("v1", "pods", namespace, labels=labels, fields="status.phase=Succeeded"):
            return False
        gap = claim_gap(kube, claim, namespace) if claim else None
    except TrainlaneError:
        return False
    return not (gap and gap.fatal)
