"""The check that something in the cluster knows the cluster file's `queue`."""

from collections.abc import Iterator

from trainlane.client.admin.doctor.check_result import CheckResult
from trainlane.configs.problems import suggest
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.kube.client import Kube
from trainlane.steps.train.backends.choose import choose_platform

# Owner, API version, plural, and whether it is namespaced.
_QUEUES = (
    ("Kueue", "kueue.x-k8s.io/v1beta2", "localqueues", True),
    ("Kueue", "kueue.x-k8s.io/v1beta1", "localqueues", True),
    ("Volcano", "scheduling.volcano.sh/v1beta1", "queues", False),
)


def check_queue(kube: Kube, cluster: Cluster) -> Iterator[CheckResult]:
    if not (queue := cluster.queue):
        return
    if not choose_platform(cluster).uses_cluster_nodes:
        yield CheckResult(
            "warning", f"jobs run outside Kubernetes, so {queue} has no effect", "remove `queue`"
        )
        return
    known: dict[str, list[str]] = {}
    for owner, api_version, plural, namespaced in _QUEUES:
        if owner not in known and kube.served(api_version, plural):
            found = kube.list(api_version, plural, cluster.namespace if namespaced else None)
            known[owner] = [each["metadata"]["name"] for each in found]
    if not known:
        problem = f"neither Kueue nor Volcano is installed, so jobs would run outside the queue {queue}"
        yield CheckResult("failed", problem, "install one of them, or remove `queue` from the cluster file")
    elif owners := [owner for owner, names in known.items() if queue in names]:
        yield CheckResult("ok", f"{queue} is a queue of {' and '.join(owners)}")
    else:
        names = [name for each in known.values() for name in each]
        yield CheckResult(
            "failed", f"there is no queue {queue} in {' or '.join(known)}", suggest(queue, names)
        )
