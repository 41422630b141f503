"""The Workflow that owns a job. SIGTERM does not say why it came, but the Workflow does."""

import base64
import gzip
import json
import time
from collections.abc import Mapping
from typing import Any

from trainlane.configs.errors import TransientError, WorkError
from trainlane.core import clock
from trainlane.core.kube.client import Kube, KubeError, Object, dig
from trainlane.core.records.contracts import Owner

API_VERSION, PLURAL = "argoproj.io/v1alpha1", "workflows"
# The controller that enforces a deadline reads another clock than we do.
_SKEW_S = 5
_ENDED = ("Succeeded", "Failed", "Error")
_USE_SERVER = "only Argo Server can read: set ARGO_SERVER, or `argo.server` in the cluster file"


def reference(owner: Owner) -> Object:
    """Return the `ownerReferences` entry by which deleting the Workflow deletes the job."""
    return {"apiVersion": API_VERSION, "kind": "Workflow", "name": owner.workflow, "uid": owner.uid}


def is_ending(workflow: Mapping[str, Any], skew_s: float = 0) -> bool:
    """Return whether a Workflow is stopped, being deleted, finished or past its deadline."""
    left_s = time_left_s(workflow)
    return bool(
        dig(workflow, "spec", "shutdown")
        or dig(workflow, "metadata", "deletionTimestamp")
        or has_finished(workflow)
        or (left_s is not None and left_s <= skew_s)
    )


def time_left_s(workflow: Mapping[str, Any]) -> float | None:
    """Return the time until the Workflow's deadline, or None if it has none."""
    limit, started = dig(workflow, "spec", "activeDeadlineSeconds"), dig(workflow, "status", "startedAt")
    return max(clock.epoch(started) + float(limit) - time.time(), 0) if limit and started else None


def has_finished(workflow: Mapping[str, Any]) -> bool:
    return dig(workflow, "status", "phase") in _ENDED


def nodes_of(workflow: Mapping[str, Any]) -> dict[str, Object]:
    """Return a Workflow's nodes by id. Past 1 MiB, Argo compresses them or moves them to its database."""
    status, name = workflow.get("status") or {}, workflow["metadata"]["name"]
    if status.get("offloadNodeStatusVersion"):
        raise WorkError(f"the steps of {name} are in Argo's database, which {_USE_SERVER}")
    if not (packed := status.get("compressedNodes")):
        return status.get("nodes") or {}
    try:
        return dict(json.loads(gzip.decompress(base64.b64decode(packed))))
    except (OSError, EOFError, ValueError):
        raise WorkError(
            f"the steps of {name} are not packed with gzip, but in a way that {_USE_SERVER}"
        ) from None


def ended_points(kube: Kube, namespace: str, owner: Owner) -> set[str]:
    """Return the points of a sweep whose steps have all ended; none if the Workflow does not say."""
    try:
        found = kube.get(API_VERSION, PLURAL, owner.workflow or "", namespace)
        nodes = nodes_of(found).values() if found else ()
    except WorkError:
        return set()
    return {
        parameter["value"]
        for node in nodes
        if node.get("type") == "DAG" and node.get("phase") in _ENDED
        for parameter in dig(node, "inputs", "parameters") or []
        if parameter["name"] == "point"
    }


def run_is_over(kube: Kube, namespace: str, owner: Owner, signalled: bool) -> bool:
    """Return whether the owner's Workflow is ending or gone.

    In doubt it is not: the exit handler or `doctor` can still remove a job, but nothing brings one back.
    """
    for pause_s in (0, 1, 2) if signalled else (0,):
        time.sleep(pause_s)
        try:
            workflow = kube.get(API_VERSION, PLURAL, owner.workflow or "", namespace)
            if workflow is None:
                # An API server that is starting answers 404 for kinds that it has not loaded yet.
                return kube.served(API_VERSION, PLURAL)
        except (KubeError, TransientError):
            continue
        return workflow["metadata"]["uid"] != owner.uid or is_ending(workflow, _SKEW_S if signalled else 0)
    return False
