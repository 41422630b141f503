"""Every check, in the order in which gaps are best closed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from trainlane.client.admin.doctor import argo, devices, storage
from trainlane.client.admin.doctor.finding import Finding
from trainlane.client.admin.doctor.hera_command import check_hera
from trainlane.client.admin.doctor.orphans import check_orphans
from trainlane.client.admin.doctor.queue import check_queue
from trainlane.client.argo.connection import server_address, with_namespace
from trainlane.client.argo.transport import API_VERSION
from trainlane.configs.errors import TrainlaneError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.kube.client import ForbiddenError, Kube

Check = Callable[[], Iterable[Finding]]
IN_CLUSTER = {
    "argo": argo.check_controller,
    "install": argo.check_installation,
    "rights": argo.check_users_rights,
    "volume": storage.check_volume,
    "secrets": storage.check_secrets,
    "operators": devices.check_operators,
    "devices": devices.check_devices,
    "queue": check_queue,
    "orphans": check_orphans,
}


def examine(cluster: Cluster | None, fix: bool = False) -> Iterator[tuple[str, Finding]]:
    """Yield each finding with the name of its check. Nothing is changed unless `fix` is given."""
    for name, check in _checks(cluster):
        try:
            for finding in check():
                yield name, _repaired(finding) if fix else finding
        except ForbiddenError as error:
            yield name, Finding("unknown", str(error))
        except TrainlaneError as error:
            yield name, Finding("failed", str(error))


def _checks(cluster: Cluster | None) -> Iterator[tuple[str, Check]]:
    yield "hera", check_hera
    if cluster is None:
        fix = "name one with --cluster, or write one with `trainlane init --cluster NAME`"
        yield (
            "cluster",
            lambda: [Finding("warning", "no cluster file is chosen, so no cluster is checked", fix)],
        )
        return
    cluster = with_namespace(cluster)
    yield "server", partial(argo.check_server, cluster)
    kube, reached = _reach(cluster)
    yield "cluster", lambda: [reached]
    if kube:
        has_argo = kube.served(API_VERSION, "workflows")
        for name, check in IN_CLUSTER.items():
            if has_argo or name not in ("install", "orphans"):
                yield name, partial(check, kube, cluster)
    yield "image", partial(storage.check_image, cluster)
    yield "store", partial(storage.check_store, cluster)


def _reach(cluster: Cluster) -> tuple[Kube | None, Finding]:
    """Connect to Kubernetes, and return the client, if any, with the finding.

    Somebody who goes through Argo Server may have no kubeconfig, and needs none.
    """
    try:
        kube = Kube(context=cluster.context)
        kube.served("v1", "namespaces")
    except TrainlaneError as error:
        fix = "check that `kubectl get pods` works; the other checks of the cluster need it"
        return None, Finding("unknown" if server_address(cluster) else "failed", str(error), fix)
    try:
        missing = kube.get("v1", "namespaces", cluster.namespace) is None
    except ForbiddenError:
        missing = False
    if missing:
        fix = f"kubectl create namespace {cluster.namespace}"
        return None, Finding("failed", f"{kube.server} has no namespace {cluster.namespace}", fix)
    return kube, Finding("ok", f"{kube.server}, namespace {cluster.namespace}")


def _repaired(finding: Finding) -> Finding:
    if finding.repair is None:
        return finding
    try:
        finding.repair()
    except TrainlaneError as error:
        return replace(finding, fix=str(error))
    return Finding("fixed", finding.detail)
