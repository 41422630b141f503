"""Choosing the transport and the namespace, by the rules of `argo` and `kubectl`."""

import os
import re
from contextlib import suppress
from functools import partial

from trainlane.client.argo.transport import Transport
from trainlane.configs.errors import InputError, TrainlaneError
from trainlane.configs.loading.cluster_file import clusters_folder, require_cluster
from trainlane.configs.schema.cluster import Cluster, default_cluster
from trainlane.configs.user_dirs import yaml_files


def server_address(cluster: Cluster | None) -> str | None:
    """Return Argo Server's address. A file that names its context is not led elsewhere by ARGO_SERVER."""
    if cluster and (cluster.argo.server or cluster.context):
        return cluster.argo.server
    return os.environ.get("ARGO_SERVER", "").strip() or None


def with_namespace(cluster: Cluster | None) -> Cluster:
    """Return the cluster with a namespace: the file's, else ARGO_NAMESPACE, else the context's."""
    if cluster is None and yaml_files(clusters_folder()):
        cluster = require_cluster()
    if cluster and "namespace" in cluster.model_fields_set:
        return cluster
    namespace = os.environ.get("ARGO_NAMESPACE", "").strip()
    if namespace and not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", namespace):
        raise InputError(f"ARGO_NAMESPACE is {namespace!r}, which is not a namespace: use a-z, 0-9 and -")
    if not namespace and cluster:
        namespace = _kubeconfig_namespace(cluster.context) if cluster.context else cluster.namespace
    namespace = namespace or _kubeconfig_namespace(None)
    return (cluster or default_cluster()).model_copy(update={"namespace": namespace})


def connect(cluster: Cluster) -> Transport:
    """Return the transport to the cluster's Argo. It sends nothing yet."""
    if address := server_address(cluster):
        from trainlane.client.argo.argo_server import ArgoServer

        login = partial(_kubeconfig_login, cluster.context) if cluster.context else None
        return ArgoServer(address, cluster.namespace, login, _known_servers)

    from trainlane.client.argo.kubernetes_api import KubernetesApi
    from trainlane.core.kube.client import Kube

    try:
        return KubernetesApi(Kube(context=cluster.context), cluster.namespace)
    except InputError as error:
        if cluster.context:
            raise
        raise InputError(f"{error}, or ARGO_SERVER to the address of Argo Server") from None


def _known_servers() -> set[str]:
    servers = set()
    for path in yaml_files(clusters_folder()):
        with suppress(InputError):  # another cluster's broken file must not stop this one's commands
            servers.add(require_cluster(path).argo.server)
    return set(filter(None, servers))


def _kubeconfig_namespace(context: str | None) -> str:
    from trainlane.core.kube.client import Kube

    try:
        return Kube(context=context).namespace
    except InputError:
        return "default"


def _kubeconfig_login(context: str) -> str | None:
    from trainlane.core.kube.client import Kube

    try:
        return Kube(context=context).authorization()
    except TrainlaneError:
        return None
