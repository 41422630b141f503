"""The least that the steps' service account needs to submit, watch and remove jobs. `install` renders it."""

from collections.abc import Iterable
from typing import Any

from trainlane.steps.train.kinds.base import ApiResource
from trainlane.steps.train.kinds.registry import COMPANIONS, JOB_APIS

Rule = dict[str, Any]

# Where a queue says why a job has no pods.
QUEUE_ENTRIES = (
    ApiResource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups"),
    ApiResource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups"),
    ApiResource("kueue.x-k8s.io/v1beta2", "Workload", "workloads"),
    ApiResource("kueue.x-k8s.io/v1beta1", "Workload", "workloads"),
)


def namespaced_rules() -> list[Rule]:
    """Return the Role's rules. None is about Secrets, and Argo's executor needs its own too."""
    return [
        *_rules(JOB_APIS, ["create", "get", "list", "delete"]),
        *_rules(COMPANIONS, ["create", "list", "delete"]),
        *_rules(QUEUE_ENTRIES, ["list"]),
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["patch"]},  # a launcher labels its own
        {"apiGroups": [""], "resources": ["events"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["pods/log", "persistentvolumeclaims"], "verbs": ["get"]},
        {"apiGroups": ["argoproj.io"], "resources": ["workflows"], "verbs": ["get", "list", "patch"]},
        {"apiGroups": ["argoproj.io"], "resources": ["workflowtemplates"], "verbs": ["get", "list"]},
    ]


def cluster_rules() -> list[Rule]:
    """Return the rules of the optional ClusterRole, by which `prepare` checks nodes and priorities.

    Without them, a request that no node can hold waits until its `queue_timeout`.
    """
    return [
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]},
        {"apiGroups": ["scheduling.k8s.io"], "resources": ["priorityclasses"], "verbs": ["list"]},
        {
            "apiGroups": [""],
            "resources": ["configmaps"],
            "resourceNames": ["cluster-autoscaler-status"],
            "verbs": ["get"],
        },
    ]


def _rules(apis: Iterable[ApiResource], verbs: list[str]) -> list[Rule]:
    groups: dict[str, set[str]] = {}
    for api in apis:
        groups.setdefault(api.api_version.rpartition("/")[0], set()).add(api.plural)
    return [
        {"apiGroups": [group], "resources": sorted(plurals), "verbs": list(verbs)}
        for group, plurals in sorted(groups.items())
    ]
