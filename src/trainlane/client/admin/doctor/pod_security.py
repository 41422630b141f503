"""Checks that the namespace's Pod Security level admits the steps and jobs."""

from collections.abc import Iterator

from trainlane.client.admin.doctor.check_result import CheckResult
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.kube.client import Kube, dig

ENFORCE_LABEL = "pod-security.kubernetes.io/enforce"


def enforced_level(kube: Kube, namespace: str) -> str:
    return dig(kube.get("v1", "namespaces", namespace), "metadata", "labels", ENFORCE_LABEL) or "privileged"


def check_pod_security(kube: Kube, cluster: Cluster) -> Iterator[CheckResult]:
    level = enforced_level(kube, cluster.namespace)
    if level not in ("baseline", "restricted"):
        return
    enforced = f"the namespace enforces the Pod Security level {level}"
    relax = f"kubectl label --overwrite namespace {cluster.namespace} {ENFORCE_LABEL}=privileged"
    if cluster.volume.host_path or (level == "restricted" and cluster.volume.nfs):
        fix = f"mount it through a claim, or: {relax}"
        yield CheckResult("failed", f"{enforced}, which refuses this kind of volume", fix)
    elif level == "restricted" and not cluster.pod_security:
        fix = "add `pod_security: restricted` to the cluster file"
        yield CheckResult("failed", f"{enforced}, which refuses the jobs' pods", fix)
    else:
        yield CheckResult("ok", f"{enforced}: it admits the steps, but no job with a host's paths or network")
