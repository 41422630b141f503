"""What the client needs from Argo, which Argo Server and the Kubernetes API can each provide."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal, Protocol

Manifest = dict[str, Any]
Kind = Literal["Workflow", "WorkflowTemplate", "CronWorkflow"]
API_VERSION = "argoproj.io/v1alpha1"
# A quiet log and a connection that died unnoticed look alike, so a stream ends after this much silence.
LOG_SILENCE_S = 20


class Transport(Protocol):
    """Argo's objects in one namespace. Each call is one attempt."""

    namespace: str

    def get(self, kind: Kind, name: str) -> Manifest | None:
        """Return the object, or None if it is absent. A Workflow comes with `status.nodes` unpacked."""

    def find(self, kind: Kind, selector: str) -> list[Manifest]:
        """Return the objects whose labels match, possibly without their spec and nodes."""

    def create(self, manifest: Manifest) -> Manifest: ...

    def replace(self, manifest: Manifest) -> Manifest: ...

    def delete(self, kind: Kind, name: str) -> None:
        """Delete the object. A Workflow's pods go with it, and a CronWorkflow's Workflows stay."""

    def stop(self, workflow: str, *, terminate: bool = False) -> None:
        """End a Workflow. To terminate it is to end it without its exit handler."""

    def log(self, workflow: str, pod: str, since: datetime | None, follow: bool) -> Iterator[str]:
        """Yield the main container's lines, each after its timestamp. There are none if the pod is gone."""

    def link(self, kind: Kind, name: str) -> str | None:
        """Return the object's page in the UI, where the UI's address is known."""
