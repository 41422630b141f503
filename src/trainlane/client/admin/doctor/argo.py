"""Checks of Argo: its version, the way to it, and what `trainlane install` puts there."""

import re
from collections.abc import Iterator

from trainlane.client.admin.doctor.check_result import CheckResult
from trainlane.client.admin.install import installation, installed, is_optional, newer_version
from trainlane.client.argo.argo_server import ArgoServer
from trainlane.client.argo.connection import connect, server_address
from trainlane.client.argo.transport import API_VERSION
from trainlane.configs.errors import TrainlaneError
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.version import VERSION
from trainlane.core.kube.client import ForbiddenError, Kube
from trainlane.core.kube.objects import holds
from trainlane.core.records.contracts import PIPELINE_LABEL

OLDEST = (3, 6)
_GET_ARGO = "install Argo Workflows 3.6 or later; on ACK it is the component ack-workflow"
# What the commands do with no Argo Server, as group, resource and verbs.
_USERS_RIGHTS = (
    ("argoproj.io", "workflows", ("create", "get", "list", "patch")),
    ("argoproj.io", "workflowtemplates", ("create", "get", "patch")),
    ("argoproj.io", "cronworkflows", ("create", "get", "list", "patch", "delete")),
    ("", "pods/log", ("get",)),
)


def check_server(cluster: Cluster) -> Iterator[CheckResult]:
    server = connect(cluster) if server_address(cluster) else None
    if not isinstance(server, ArgoServer):
        return
    try:
        server.find("Workflow", f"{PIPELINE_LABEL}=none")
        yield _check_version(server.version(), f"at {server.url}")
    except TrainlaneError as error:
        fix = "correct `argo.server` or the ARGO_* variables, or unset them to use the kubeconfig alone"
        yield CheckResult("failed", str(error), fix)


def check_controller(kube: Kube, cluster: Cluster) -> Iterator[CheckResult]:
    if not kube.served(API_VERSION, "workflows"):
        yield CheckResult("failed", "the cluster has no Workflow resource", _GET_ARGO)
        return
    try:
        controllers = [
            (deployment, container["image"])
            for deployment in kube.list("apps/v1", "deployments")
            for container in deployment["spec"]["template"]["spec"]["containers"]
            if "workflow-controller" in container["image"]
        ]
    except ForbiddenError:
        controllers = []
    if not controllers:
        yield CheckResult(
            "ok", "its resources are served; the controller is out of sight, as on a managed cluster"
        )
    for deployment, image in controllers:
        name, namespace = deployment["metadata"]["name"], deployment["metadata"]["namespace"]
        if deployment.get("status", {}).get("availableReplicas"):
            yield _check_version(image.partition("@")[0].rpartition(":")[2], f"in the namespace {namespace}")
        else:
            look = f"kubectl describe deployment {name} -n {namespace}"
            yield CheckResult(
                "failed", f"the controller {namespace}/{name} is not running", f"see why: {look}"
            )


def check_installation(kube: Kube, cluster: Cluster) -> Iterator[CheckResult]:
    if version := newer_version(kube, cluster):
        fix = f"upgrade this machine's trainlane, which is {VERSION}"
        yield CheckResult("warning", f"the namespace has trainlane {version}", fix)
        return
    for manifest in installation(cluster):
        name = f"{manifest['kind']} {manifest['metadata']['name']}"
        try:
            found = installed(kube, manifest)
        except ForbiddenError:
            yield CheckResult("unknown", f"you may not read the {name}")
            continue
        problem = f"{name} does not match this version and cluster file" if found else f"{name} is missing"
        if found and holds(found, manifest):
            yield CheckResult("ok", f"{name} is up to date")
        elif is_optional(manifest):
            yield CheckResult("warning", f"{problem}, so `prepare` cannot see the nodes", "trainlane install")
        else:
            yield CheckResult("failed", problem, "trainlane install")


def check_users_rights(kube: Kube, cluster: Cluster) -> Iterator[CheckResult]:
    if server_address(cluster):
        return
    denied = [
        f"{verb} {resource}"
        for group, resource, verbs in _USERS_RIGHTS
        for verb in verbs
        if not _allowed(kube, cluster.namespace, group, resource, verb)
    ]
    if denied:
        fix = f"have a Role with these verbs bound to you in {cluster.namespace}, or go through Argo Server"
        yield CheckResult("failed", f"you may not {', '.join(denied)}", fix)
    else:
        yield CheckResult("ok", "you may submit, apply, follow and stop runs")


def _check_version(version: str, where: str) -> CheckResult:
    numbers = re.match(r"v?(\d+)\.(\d+)", version)
    if not numbers or numbers[0] == "v0.0":
        return CheckResult("ok", f"a build with no version number {where}; it must be 3.6 or later")
    if (int(numbers[1]), int(numbers[2])) < OLDEST:
        return CheckResult("failed", f"version {version} {where} is too old", _GET_ARGO)
    return CheckResult("ok", f"version {version} {where}")


def _allowed(kube: Kube, namespace: str, group: str, resource: str, verb: str) -> bool:
    resource, _, subresource = resource.partition("/")
    asked = {
        "namespace": namespace,
        "group": group,
        "resource": resource,
        "subresource": subresource,
        "verb": verb,
    }
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "metadata": {},
        "spec": {"resourceAttributes": asked},
    }
    return bool(kube.create("selfsubjectaccessreviews", review)["status"]["allowed"])
