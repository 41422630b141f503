"""The base class of job kinds, and how a job's conditions are read. Nothing here does I/O."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from trainlane.configs.plan import JobSpec
from trainlane.core.kube.objects import dig
from trainlane.steps.train.attempt_spec import AttemptSpec

Manifest = dict[str, Any]
# What decides the result: every rank's exit, the launcher pod's exit, or the operator's condition.
SuccessRule = Literal["ranks", "launcher", "operator"]


@dataclass(frozen=True)
class ApiResource:
    """Where the API server serves a kind."""

    api_version: str
    kind: str
    plural: str


@dataclass(frozen=True)
class OperatorState:
    """What the job object itself says."""

    phase: Literal["active", "succeeded", "failed"]
    reason: str | None = None
    """Why it waits, or failed."""
    suspended: bool = False
    """A queue or a person holds it back, so that it has no pods or is losing them."""


class JobKind(ABC):
    """How one kind of Kubernetes object is written and read."""

    apis: ClassVar[tuple[ApiResource, ...]]
    """The versions that it can write, best first. The backend takes the first that the cluster serves."""
    companions: ClassVar[tuple[ApiResource, ...]] = ()
    """What it may create beside the job. The steps' RBAC and the clean-up cover these too."""
    operator: ClassVar[str] = "Kubernetes"
    """What to install to have it."""
    waits_for_node_0: ClassVar[str | None] = None
    """The init container, if the operator adds one, that holds a pod back until it finds node 0."""
    passing_refusals: ClassVar[tuple[str, ...]] = ()
    """Regular expressions for refusals of the job that end by themselves, so that it is sent again."""
    refusal_advice: ClassVar[Mapping[str, str]] = {}
    """A part of a refusal's message: what the user can do about it."""

    @abstractmethod
    def manifests(self, attempt: AttemptSpec, api: ApiResource) -> list[Manifest]:
        """Return the objects to create, in order, each with `attempt.labels`. The job is an `api.kind`."""

    @abstractmethod
    def rank(self, attempt: AttemptSpec, pod: Mapping[str, Any]) -> int | None:
        """Return the R of the node-R.log that a pod writes; None if it writes none, as an idle MPI worker."""

    def state(self, job: Mapping[str, Any]) -> OperatorState:
        """Read the job's status, by default from the conditions that Kubernetes' own Job has."""
        held = held_conditions(job)
        if failed := held.get("Failed") or held.get("FailureTarget"):
            return OperatorState("failed", condition_text(failed))
        if "Succeeded" in held or "Complete" in held:
            return OperatorState("succeeded")
        waiting = held.get("Suspended") or held.get("Restarting")
        return OperatorState("active", condition_text(waiting) if waiting else None, is_suspended(job))

    def unsupported(self, job: JobSpec, api: ApiResource) -> str | None:
        """Say why this version of the kind cannot run the job, if it cannot."""
        return None

    def success_rule(self, attempt: AttemptSpec) -> SuccessRule:
        """Return what decides the job's result.

        The operator decides only where it replaces failed pods: a PyTorchJob, for one, says Succeeded as
        soon as its Master exits 0, whatever the workers do.
        """
        if attempt.job.typed_options.reschedules:
            return "operator"
        return "launcher" if attempt.job.traits.runs_on_launcher else "ranks"


def is_suspended(job: Mapping[str, Any]) -> bool:
    return bool(dig(job, "spec", "suspend") or dig(job, "spec", "runPolicy", "suspend"))


def held_conditions(job: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Return the conditions that are true, by type. A new job may have no status at all."""
    conditions = (job.get("status") or {}).get("conditions") or []
    return {condition["type"]: condition for condition in conditions if condition.get("status") == "True"}


def condition_text(status: Mapping[str, Any]) -> str | None:
    return ": ".join(filter(None, (status.get("reason"), status.get("message")))) or None
