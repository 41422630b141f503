"""What `trainlane install` puts in a namespace: an account with the least rights, and the components."""

from typing import Any

from hera.workflows import WorkflowTemplate

from trainlane.components import standalone
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.version import VERSION
from trainlane.core.records.labels import VERSION_LABEL
from trainlane.steps.train.kinds import rbac

TEMPLATE_NAME = "trainlane-components"
_RBAC = "rbac.authorization.k8s.io"
PART_OF_LABEL = "app.kubernetes.io/part-of"
LABELS = {PART_OF_LABEL: "trainlane", VERSION_LABEL: VERSION}
_EXECUTOR_RULE = {
    "apiGroups": ["argoproj.io"],
    "resources": ["workflowtaskresults"],
    "verbs": ["create", "patch"],
}
_COMPONENTS = (
    standalone.download_model,
    standalone.sync_dataset,
    standalone.fetch_code,
    standalone.train,
    standalone.collect,
)


def manifests(cluster: Cluster) -> list[dict[str, Any]]:
    """Return the objects to install.

    The ClusterRole only lets `prepare` look at nodes and queues; runs work without it.
    """
    account, namespace = cluster.service_account, cluster.namespace
    here = {"name": account, "namespace": namespace, "labels": LABELS}
    everywhere = {"name": f"{account}-{namespace}", "labels": LABELS}
    subject = {"kind": "ServiceAccount", "name": account, "namespace": namespace}
    template = WorkflowTemplate(
        name=TEMPLATE_NAME,
        namespace=namespace,
        labels=LABELS,
        templates=[component(cluster) for component in _COMPONENTS],
    )
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": here},
        *_granted("Role", here, [_EXECUTOR_RULE, *rbac.namespaced_rules()], subject),
        *_granted("ClusterRole", everywhere, rbac.cluster_rules(), subject),
        template.to_dict(),
    ]


def _granted(
    kind: str, metadata: dict[str, Any], rules: list[Any], subject: dict[str, str]
) -> list[dict[str, Any]]:
    common = {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata}
    role = {"apiGroup": _RBAC, "kind": kind, "name": metadata["name"]}
    return [
        common | {"rules": rules},
        common | {"kind": f"{kind}Binding", "roleRef": role, "subjects": [subject]},
    ]
