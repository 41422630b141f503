"""Every check, in the order in which gaps are best closed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from trainlane.client.admin.doctor import argo, devices, storage, upgrade
from trainlane.client.admin.doctor.check_result import CheckResult
from trainlane.client.admin.doctor.hera_command import check_hera
from trainlane.client.admin.doctor.orphans import check_orphans
from trainlane.client.admin.doctor.pod_security import check_pod_security
from trainlane.client.admin.doctor.queue import check_queue
from trainlane.client.argo.connection import server_address, with_namespace
from trainlane.client.argo.transport import API_VERSION
from trainlane.configs.errors import TrainlaneError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.kube.client import ForbiddenError, Kube

Check = Callable[[], Iterable[CheckResult]]
IN_CLUSTER = {
    "argo": argo.check_controller,
    "install": argo.check_installation,
    "pipelines": lambda _kube, cluster: upgrade.check_pipelines(cluster),
    "rights": argo.check_users_rights,
    "security": check_pod_security,
    "volume": storage.check_volume,
    "secrets": storage.check_secrets,
    "operators": devices.check_operators,
    "devices": devices.check_devices,
    "queue": check_queue,
    "orphans": check_orphans,
}


def examine(cluster: Cluster | None, fix: bool = False) -> Iterator[tuple[str, CheckResult]]:
    """Yield each result with the name of its check. Nothing is changed unless `fix` is given."""
    for name, check in _checks(cluster):
        try:
            for result in check():
                yield name, _repaired(result) if fix else result
        except ForbiddenError as error:
            yield name, CheckResult("unknown", str(error))
        except TrainlaneError as error:
            yield name, CheckResult("failed", str(error))


def examine_by_running(cluster: Cluster | None) -> Iterator[tuple[str, CheckResult]]:
    """Yield the results of a small Workflow."""
    from trainlane.client.admin.doctor.trial_run import trial_run

    if cluster is None:
        yield "run", CheckResult("failed", "--run needs a cluster file", "name one with --cluster")
    elif cluster.argo.templates_only:
        yield "run", CheckResult("unknown", "this Argo runs only templates, so the first run is the test")
    else:
        cluster = with_namespace(cluster)
        try:
            yield from trial_run(cluster, _reach(cluster)[0])
        except TrainlaneError as error:
            yield "run", CheckResult("failed", str(error))


def _checks(cluster: Cluster | None) -> Iterator[tuple[str, Check]]:
    yield "hera", check_hera
    if cluster is None:
        fix = "name one with --cluster, or write one with `trainlane init --cluster NAME`"
        yield (
            "cluster",
            lambda: [CheckResult("warning", "no cluster file is chosen, so no cluster is checked", fix)],
        )
        return
    cluster = with_namespace(cluster)
    yield "server", partial(argo.check_server, cluster)
    kube, reached = _reach(cluster)
    yield "cluster", lambda: [reached]
    if kube:
        has_argo = kube.served(API_VERSION, "workflows")
        for name, check in IN_CLUSTER.items():
            if has_argo or name not in ("install", "pipelines", "orphans"):
                yield name, partial(check, kube, cluster)
    yield "image", partial(storage.check_image, cluster)
    yield "image", partial(upgrade.check_image_version, cluster)
    yield "store", partial(storage.check_store, cluster)


def _reach(cluster: Cluster) -> tuple[Kube | None, CheckResult]:
    """Connect to Kubernetes, and return the client, if any, with the result.

    Somebody who goes through Argo Server may have no kubeconfig, and needs none.
    """
    try:
        kube = Kube(context=cluster.context)
        kube.served("v1", "namespaces")
    except TrainlaneError as error:
        fix = "check that `kubectl get pods` works; the other checks of the cluster need it"
        return None, CheckResult("unknown" if server_address(cluster) else "failed", str(error), fix)
    try:
        missing = kube.get("v1", "namespaces", cluster.namespace) is None
    except ForbiddenError:
        missing = False
    if missing:
        fix = f"kubectl create namespace {cluster.namespace}"
        return None, CheckResult("failed", f"{kube.server} has no namespace {cluster.namespace}", fix)
    return kube, CheckResult("ok", f"{kube.server}, namespace {cluster.namespace}")


def _repaired(result: CheckResult) -> CheckResult:
    if result.repair is None:
        return result
    try:
        result.repair()
    except TrainlaneError as error:
        return replace(result, fix=str(error))
    return CheckResult("fixed", result.detail)
