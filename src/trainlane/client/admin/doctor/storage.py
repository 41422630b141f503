"""Checks of what a cluster file names: the volume, Secrets, the image and the store."""

from collections.abc import Iterator

from trainlane.client.admin.doctor.finding import Finding
from trainlane.configs.errors import TrainlaneError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.kube.client import Kube
from trainlane.core.storage.open import open_store
from trainlane.steps.prepare import requirements


def check_volume(kube: Kube, cluster: Cluster) -> Iterator[Finding]:
    name = cluster.volume.claim
    if name is None:
        yield Finding("unknown", "only a pod can tell whether an NFS export or a host path mounts")
    elif gap := requirements.claim_gap(kube, name, cluster.namespace):
        yield Finding("failed" if gap.fatal else "warning", gap.problem, gap.fix)
    else:
        yield Finding("ok", f"the claim {name} is bound and ReadWriteMany")


def check_secrets(kube: Kube, cluster: Cluster) -> Iterator[Finding]:
    """Check that each Secret exists and has its keys. Their values are not looked at."""
    uses = [
        *requirements.steps_secrets(cluster),
        requirements.job_secret(cluster, "secrets.jobs"),
        *requirements.channel_secrets(cluster, cluster.notify),
    ]
    for use in filter(None, uses):
        secret = kube.get("v1", "secrets", use.name, cluster.namespace)
        if gap := use.gap(None if secret is None else secret.get("data") or {}):
            yield Finding("failed", gap.problem, gap.fix)
        else:
            yield Finding("ok", f"{use.name} has its keys")
    for name in cluster.pull_secrets:
        if kube.get("v1", "secrets", name, cluster.namespace):
            yield Finding("ok", f"the pull secret {name} exists")
        else:
            login = "--docker-server=... --docker-username=... --docker-password=..."
            create = f"kubectl create secret docker-registry {name} -n {cluster.namespace} {login}"
            yield Finding("failed", f"there is no pull secret {name}", create)


def check_image(cluster: Cluster) -> Iterator[Finding]:
    if "/" not in (image := cluster.steps_image()):
        fix = "unless it is loaded on every node, build and push components/Dockerfile, and set `image`"
        yield Finding("warning", f"{image} names no registry", fix)


def check_store(cluster: Cluster) -> Iterator[Finding]:
    if cluster.store is None:
        fix = "add `store: oss://BUCKET/PREFIX` to the cluster file"
        yield Finding("warning", "there is none, so this machine sees a run only while Argo keeps it", fix)
        return
    try:
        open_store(cluster.store, cluster.buckets).children("")
    except TrainlaneError as error:
        fix = "give this machine keys that may read it, and check the bucket's entry under `buckets`"
        yield Finding("failed", str(error), fix)
    else:
        yield Finding("ok", f"{cluster.store} can be read from this machine")
    if not cluster.secrets.storage:
        fix = "unless the service account has a cloud role, name a Secret under `secrets.storage`"
        yield Finding("warning", "the steps get no keys to write it with", fix)
