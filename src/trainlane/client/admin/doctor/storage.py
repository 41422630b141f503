"""Checks of what a cluster file names: the volume, Secrets, the image and the store."""

from collections.abc import Iterator

from trainlane.client.admin.doctor.check_result import CheckResult
from trainlane.configs.errors import TrainlaneError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.kube.client import Kube
from trainlane.core.storage.open import open_store
from trainlane.steps.prepare import requirements


def check_volume(kube: Kube, cluster: Cluster) -> Iterator[CheckResult]:
    name = cluster.volume.claim
    if name is None:
        yield CheckResult("unknown", "only --run can tell whether an NFS export or a host path mounts")
    elif gap := requirements.claim_gap(kube, name, cluster.namespace):
        yield CheckResult("failed" if gap.fatal else "warning", gap.problem, gap.fix)
    else:
        yield CheckResult("ok", f"the claim {name} is bound and ReadWriteMany")


def check_secrets(kube: Kube, cluster: Cluster) -> Iterator[CheckResult]:
    """Check that each Secret exists and has its keys. Their values are not looked at."""
    uses = [
        *requirements.steps_secrets(cluster),
        requirements.job_secret(cluster, "secrets.jobs"),
        *requirements.channel_secrets(cluster, cluster.notify),
    ]
    for use in filter(None, uses):
        secret = kube.get("v1", "secrets", use.name, cluster.namespace)
        if gap := use.gap(None if secret is None else secret.get("data") or {}):
            yield CheckResult("failed", gap.problem, gap.fix)
        else:
            yield CheckResult("ok", f"{use.name} has its keys")
    for name in cluster.pull_secrets:
        if kube.get("v1", "secrets", name, cluster.namespace):
            yield CheckResult("ok", f"the pull secret {name} exists")
        else:
            login = "--docker-server=... --docker-username=... --docker-password=..."
            create = f"kubectl create secret docker-registry {name} -n {cluster.namespace} {login}"
            yield CheckResult("failed", f"there is no pull secret {name}", create)


def check_image(cluster: Cluster) -> Iterator[CheckResult]:
    if "/" not in (image := cluster.steps_image()):
        fix = "unless it is loaded on every node, set `image` and run `trainlane install`"
        yield CheckResult("warning", f"{image} names no registry", fix)


def check_store(cluster: Cluster) -> Iterator[CheckResult]:
    if cluster.store is None:
        fix = "add `store: oss://BUCKET/PREFIX` to the cluster file"
        yield CheckResult(
            "warning", "there is none, so this machine sees a run only while Argo keeps it", fix
        )
        return
    try:
        open_store(cluster.store, cluster.buckets).children("")
    except TrainlaneError as error:
        fix = "give this machine keys that may read it, and check the bucket's entry under `buckets`"
        yield CheckResult("failed", str(error), fix)
    else:
        yield CheckResult("ok", f"{cluster.store} can be read from this machine")
    if not cluster.secrets.storage:
        fix = "unless the service account has a cloud role, name a Secret under `secrets.storage`"
        yield CheckResult("warning", "the steps get no keys to write it with", fix)
