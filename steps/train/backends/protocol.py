"""What a place where jobs run provides: a Backend for the watch loop, and a Platform for all the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from trainlane.configs.errors import WorkError
from trainlane.configs.plan import JobSpec
from trainlane.core.records.contracts import Owner
from trainlane.core.records.results import Failure, Finding
from trainlane.steps.train.attempt_spec import AttemptSpec


class NotYetError(WorkError):
    """The backend cannot take the job now, as under a full quota. That counts as queueing."""


@dataclass(frozen=True)
class Observation:
    phase: Literal["waiting", "running", "succeeded", "failed"]
    reason: str | None = None
    """Why it waits."""
    failure: Failure | None = None
    """What the backend knows: the node that failed first, and a cause only if it is sure without the logs."""
    hosts: tuple[str, ...] = ()
    """By node rank."""
    image_digest: str | None = None
    recovers: bool = False
    """The platform restarts failed ranks, so a failed pod is not yet a failed job."""
    unseen: tuple[int, ...] = ()
    """With `succeeded`: ranks whose end the backend did not see, so the volume must have their exits."""
    findings: tuple[Finding, ...] = ()
    """What the backend has noticed that does not fail the job."""


class Backend(Protocol):
    """Submits, observes and deletes jobs.

    Any method may raise TransientError. Another error from `submit` fails the job with its message.
    """

    poll_s: float
    """How often to call `observe`."""

    def submit(self, attempt: AttemptSpec) -> None:
        """Start the job, or attach if it exists. Safe to repeat."""

    def observe(self, attempt: AttemptSpec) -> Observation:
        """Return the job's state. One that is not there has failed, as a restarted step does not submit."""

    def delete(self, attempt: AttemptSpec) -> None:
        """End the job by SIGTERM, then SIGKILL, and wait until its devices are free. Safe to repeat."""

    def last_output(self, attempt: AttemptSpec) -> dict[int, str]:
        """Return the end of the platform's own logs by node rank, for when the volume has none."""

    def run_is_over(self, signalled: bool) -> bool:
        """Return whether to end the job. After a signal, False means that the step will be restarted."""


@dataclass(frozen=True)
class Orphans:
    """Jobs that hold devices, or cost money, for runs that have ended."""

    names: list[str]
    remove: Callable[[], None]
    doubtful: Sequence[str] = ()
    """Others that may yet belong to a run on another cluster, so `remove` leaves them."""


class Platform(Protocol):
    """Where one cluster's jobs run. It connects to nothing until a method needs to."""

    uses_cluster_nodes: bool
    """Whether jobs run on the Kubernetes cluster's own nodes, so that those can be checked and avoided."""
    manual_clean_up: str
    """What to do with a run's jobs when `clean_up` cannot."""

    def backend(self, owner: Owner) -> Backend:
        """Return the backend that runs one Workflow's jobs."""

    def preview(self, attempt: AttemptSpec, deadline_s: float | None) -> list[dict[str, Any]]:
        """Return what `submit` would send, with no secret's value, for a run with that deadline. No I/O."""

    def problems(self, jobs: Sequence[JobSpec]) -> list[str]:
        """Return each reason why one of these jobs could never start, with its fix."""

    def clean_up(self, owner: Owner) -> list[str]:
        """End one Workflow's jobs, wait for them, and return their names."""

    def orphans(self) -> Orphans:
        """Return the jobs whose Workflow has finished or is gone."""
