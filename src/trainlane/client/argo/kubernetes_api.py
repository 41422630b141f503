"""Argo through the Kubernetes API alone, for a cluster with no Argo Server."""

import functools
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from trainlane.client.argo.transport import API_VERSION, LOG_SILENCE_S, Kind, Manifest
from trainlane.configs.errors import WorkError
from trainlane.core.kube.client import Kube, KubeError, NotFoundError
from trainlane.core.kube.workflow import nodes_of

PLURALS = {"Workflow": "workflows", "WorkflowTemplate": "workflowtemplates", "CronWorkflow": "cronworkflows"}
INSTANCE_LABEL = "workflows.argoproj.io/controller-instanceid"


class KubernetesApi:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube = kube
        self.namespace = namespace

    def get(self, kind: Kind, name: str) -> Manifest | None:
        with self._asking():
            found = self._kube.get(API_VERSION, PLURALS[kind], name, self.namespace)
        return found and unpack_nodes(found)

    def find(self, kind: Kind, selector: str) -> list[Manifest]:
        with self._asking():
            return self._kube.list(API_VERSION, PLURALS[kind], self.namespace, labels=selector)

    def create(self, manifest: Manifest) -> Manifest:
        with self._asking():
            return self._kube.create(PLURALS[manifest["kind"]], for_instance(manifest), self.namespace)

    def replace(self, manifest: Manifest) -> Manifest:
        plural, name = PLURALS[manifest["kind"]], manifest["metadata"]["name"]
        with self._asking():
            old = self._kube.get(API_VERSION, plural, name, self.namespace) or {}
            patch = _patch(old, for_instance(manifest))
            return self._kube.patch(API_VERSION, plural, name, self.namespace, patch)

    def delete(self, kind: Kind, name: str) -> None:
        with self._asking():
            self._kube.delete(
                API_VERSION,
                PLURALS[kind],
                name,
                self.namespace,
                propagation="Background" if kind == "Workflow" else "Orphan",
            )

    def stop(self, workflow: str, *, terminate: bool = False) -> None:
        shutdown = {"shutdown": "Terminate" if terminate else "Stop"}
        with self._asking():
            self._kube.patch(API_VERSION, "workflows", workflow, self.namespace, {"spec": shutdown})

    def log(self, workflow: str, pod: str, since: datetime | None, follow: bool) -> Iterator[str]:
        try:
            yield from self._kube.logs(
                pod,
                self.namespace,
                container="main",
                follow=follow,
                timestamps=True,
                since=since,
                silence_s=LOG_SILENCE_S,
            )
        except KubeError as error:
            if error.status not in (400, 404):  # 400: its container has not started
                raise

    def link(self, kind: Kind, name: str) -> str | None:
        return None

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except NotFoundError as error:
            raise WorkError(
                f"{error}; {self._kube.server} may lack Argo Workflows or the namespace {self.namespace}, "
                "which `trainlane doctor` checks"
            ) from None


def unpack_nodes(workflow: Manifest) -> Manifest:
    """Return the Workflow with `status.nodes`, which Argo may have compressed.

    If only Argo Server can read them, a warning says so: stopping a run and reading its result need none.
    """
    try:
        nodes = nodes_of(workflow)
    except WorkError as error:
        _warn_once(str(error))
        return workflow
    return {**workflow, "status": {**workflow["status"], "nodes": nodes}} if nodes else workflow


@functools.cache
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning("%s", message)


def for_instance(manifest: Manifest) -> Manifest:
    """Return the manifest with the label for ARGO_INSTANCEID, if that is set.

    A controller that has an instance id ignores objects without it. Argo Server adds its own.
    """
    if instance := os.environ.get("ARGO_INSTANCEID"):
        labels = {**(manifest["metadata"].get("labels") or {}), INSTANCE_LABEL: instance}
        return {**manifest, "metadata": {**manifest["metadata"], "labels": labels}}
    return manifest


def _patch(old: Manifest, new: Manifest) -> Manifest:
    """Return the JSON merge patch that turns `old` into `new`."""
    patch: Manifest = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        both_mappings = isinstance(value, dict) and isinstance(old.get(key), dict)
        patch[key] = _patch(old[key], value) if both_mappings else value
    return patch
