"""What the kinds' manifests and statuses have in common."""

import zlib
from collections.abc import Mapping
from typing import Any

from trainlane.core.kube.objects import dig
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.kinds.base import ApiResource, Manifest

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"

# Below Kubernetes' node ports and Linux's ephemeral ones, and clear of the usual 23456 and 29500.
_HOST_PORTS = range(24000, 29000, 2)


def manifest(
    attempt: AttemptSpec,
    api: ApiResource,
    body: Manifest,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
) -> Manifest:
    """Return an object named after the attempt. The job's labels and annotations win over the kind's."""
    metadata = {
        "name": attempt.name,
        "namespace": attempt.cluster.namespace,
        "labels": {**(labels or {}), **attempt.labels},
        "annotations": {**(annotations or {}), **attempt.annotations},
    }
    return {"apiVersion": api.api_version, "kind": api.kind, "metadata": metadata, **body}


def on_host_network(attempt: AttemptSpec) -> bool:
    return dig(attempt.job.patch, "spec", "hostNetwork") is True


def port(attempt: AttemptSpec, usual: int) -> int:
    """Return the rendezvous port: `usual`, or on the host's network one of the attempt's own.

    The next port up is the attempt's too, so jobs can share a host. A declared port is a host port there, so
    the scheduler keeps apart two pods that would still clash.
    """
    if not on_host_network(attempt):
        return usual
    return _HOST_PORTS[zlib.crc32(attempt.name.encode()) % len(_HOST_PORTS)]


def mark(pod: Mapping[str, Any], key: str) -> str | None:
    """Return a pod's label or annotation, since controllers have moved some keys between the two."""
    value: str | None = dig(pod, "metadata", "labels", key) or dig(pod, "metadata", "annotations", key)
    return value


def index(pod: Mapping[str, Any], key: str, first: int = 0) -> int | None:
    value = mark(pod, key)
    return first + int(value) if value and value.isdecimal() else None
