"""Opens a new volume to the steps. A new NAS belongs to root, and the steps do not run as root."""

import time
from collections.abc import Callable
from contextlib import suppress

from trainlane.components.container import step_container
from trainlane.components.plain_pod import plain_pod
from trainlane.configs.errors import TrainlaneError, WorkError
from trainlane.configs.merge import merge
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.schema.pod_patch import MAIN
from trainlane.core.kube.client import ForbiddenError, Kube, Object, dig
from trainlane.steps.prepare.requirements import VOLUME_FIX, claim_gap
from trainlane.steps.train.backends.kubernetes import pod_status, wait_reason

# On the claim, so that a later `install` starts no pod.
WRITABLE = "trainlane/writable"
_TRY = 'made=$(mktemp -d "$0/.trainlane-XXXXXX") && rmdir "$made"'
# A folder that holds anything is somebody's, and only they can say who may enter it. Alibaba's NAS has no
# sticky bit.
_OPEN = """held=$(ls -A "$0") || exit
case $held in "" | lost+found) ;; *) echo "it is not empty, so it is left as it is"; exit 1 ;; esac
chmod 1777 "$0" || chmod 777 "$0"
"""
_AS_ROOT = {
    "runAsUser": 0,
    "runAsGroup": 0,
    "runAsNonRoot": False,
    "capabilities": {"add": ["FOWNER", "DAC_OVERRIDE"]},
}
_TIMEOUT_S, _POLL_S = 120, 0.5


def prepare_volume(kube: Kube, cluster: Cluster, log: Callable[[str], None]) -> None:
    """Let the steps write the volume's root, if it is empty and a pod may run as root. Else only warn."""
    claim, namespace = cluster.volume.claim, cluster.namespace
    try:
        if claim:
            found = kube.get("v1", "persistentvolumeclaims", claim, namespace)
            if dig(found, "metadata", "annotations", WRITABLE):
                return
            if (gap := claim_gap(kube, claim, namespace)) and gap.fatal:
                raise WorkError(str(gap))
        log("Trying the volume from a pod")
        if _failure(kube, _pod(cluster, _TRY)):
            _open(kube, cluster)
            log("Opened the volume's root to the steps")
    except TrainlaneError as error:
        log(f"warning: the volume is not prepared: {error}")
        return
    if claim:
        with suppress(ForbiddenError):
            marked = {"metadata": {"annotations": {WRITABLE: "true"}}}
            kube.patch("v1", "persistentvolumeclaims", claim, namespace, marked)


def _open(kube: Kube, cluster: Cluster) -> None:
    as_root = {"spec": {"containers": [{"name": MAIN, "securityContext": _AS_ROOT}]}}
    try:
        failure = _failure(kube, merge(_pod(cluster, _OPEN), as_root))
    except ForbiddenError:
        failure = "this namespace allows no pod that runs as root"
    if failure := failure or _failure(kube, _pod(cluster, _TRY)):
        raise WorkError(f"the steps cannot write its root, and {failure}; {VOLUME_FIX}")


def _pod(cluster: Cluster, script: str) -> Object:
    main = {
        "name": MAIN,
        "command": ["sh", "-c", script.replace("$", "$$"), cluster.volume.mount],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    pod = plain_pod(step_container("volume", cluster), cluster.namespace)
    return dict(merge(pod, {"spec": {"containers": [main], "automountServiceAccountToken": False}}))


def _failure(kube: Kube, pod: Object) -> str | None:
    """Run a pod and delete it. Return its last line if it failed, and raise WorkError if it never ran."""
    metadata = kube.create("pods", pod)["metadata"]
    name, namespace, deadline = metadata["name"], metadata["namespace"], time.monotonic() + _TIMEOUT_S
    try:
        while now := kube.get("v1", "pods", name, namespace):
            statuses = dig(now, "status", "containerStatuses") or []
            if end := next((dig(it, "state", "terminated") for it in statuses if it["name"] == MAIN), None):
                said = end.get("message", "").strip().rpartition("\n")[2]
                return (said or f"its pod ended with {end['exitCode']}") if end["exitCode"] else None
            if obstacle := pod_status.obstacle(now, None):
                raise WorkError(f"{obstacle[0].message}; run `trainlane install` again once that is fixed")
            if time.monotonic() > deadline:
                raise WorkError(f"its pod does not start: {wait_reason.of_pod(kube, namespace, now)}")
            time.sleep(_POLL_S)
        raise WorkError(f"the pod {name} was deleted")
    finally:
        with suppress(TrainlaneError):
            kube.delete("v1", "pods", name, namespace, grace_s=0)
