"""Jobs on Kubernetes, of any kind. The Workflow owns all that is created here."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from trainlane.configs.errors import TransientError, WorkError
from trainlane.core.kube import refusals, workflow
from trainlane.core.kube.client import (
    AlreadyExistsError,
    ForbiddenError,
    Kube,
    KubeError,
    NotFoundError,
    Object,
)
from trainlane.core.records.contracts import JOB_LABEL, Owner
from trainlane.core.records.results import Finding
from trainlane.steps.train import causes
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.backends.kubernetes import cleanup, pod_status, queueing, wait_reason
from trainlane.steps.train.backends.kubernetes.job_status import JobStatusTracker
from trainlane.steps.train.backends.protocol import NotYetError, Observation
from trainlane.steps.train.kinds.base import ApiResource, JobKind, OperatorState
from trainlane.steps.train.kinds.registry import KINDS, PODS

_ASK_WHY_S = 6
_TAIL_LINES, _LOGGED_NODES = 300, 16
# After an outage, an API server refuses for a while what it will then allow.
_START_UP_S = 30
# Refusals that pass: a full ResourceQuota, and an operator whose webhook is not up.
_NOT_YET = (refusals.FULL_QUOTA, "failed calling webhook")


@dataclass
class _Job:
    kind: JobKind
    api: ApiResource
    ranks: JobStatusTracker
    reason: str | None = None
    next_why: float = 0
    stored: Object | None = None
    """The job's object as it was last seen."""
    ignored_queue: Finding | None = None


class KubernetesBackend:
    poll_s = 2.0

    def __init__(self, kube: Kube, namespace: str, owner: Owner) -> None:
        self._kube, self._namespace, self._owner = kube, namespace, owner
        self._jobs: dict[str, _Job] = {}
        self._refused: set[str] = set()
        self._outage_at = -math.inf

    def submit(self, attempt: AttemptSpec) -> None:
        kind = KINDS[attempt.job.kind]
        try:
            if not (job := self._job(attempt)):
                raise WorkError(not_served(attempt.job.kind, kind))
            if problem := kind.unsupported(attempt.job, job.api):
                raise WorkError(problem)
            for api, manifest in _objects(attempt, job):
                if (created := self._create(attempt, api, manifest)) and api == job.api:
                    job.stored, job.ignored_queue = created, queueing.ignored_by_kueue(created)
        except WorkError as error:
            if any(re.search(pattern, str(error)) for pattern in (*_NOT_YET, *kind.passing_refusals)):
                raise NotYetError(str(error).partition("forbidden: ")[2] or str(error)) from None
            if _is_outage(error):
                self._outage_at = time.monotonic()
            elif time.monotonic() - self._outage_at >= _START_UP_S:
                self._refused.add(attempt.name)
                for text, advice in kind.refusal_advice.items():
                    if text in str(error):
                        raise WorkError(f"{advice}. {error}") from None
                if fix := refusals.fix_for(str(error)):
                    raise WorkError(f"{error}; {fix}") from None
                raise
            raise TransientError(str(error)) from None

    def observe(self, attempt: AttemptSpec) -> Observation:
        with _refusals_as_transient():
            if not (job := self._job(attempt)):
                raise TransientError(f"the cluster no longer serves the kind {attempt.job.kind}")
            # The job first: pods that are read later explain whatever it says.
            stored = self._kube.get(job.api.api_version, job.api.plural, attempt.name, self._namespace)
            if stored is None and not self._kube.served(job.api.api_version, job.api.plural):
                raise TransientError(f"the cluster does not serve {job.api.plural} at present")
            state = job.kind.state(stored) if stored else None
            present = self._list(attempt, PODS)
            seen = self._with_preemption(job, stored, state, job.ranks.observe(state, present))
            job.stored = stored or job.stored
            if stored and (
                finding := job.ignored_queue or queueing.ignored_by_volcano(attempt, stored, present)
            ):
                seen = replace(seen, findings=(finding,))
            if seen.phase != "waiting" or seen.reason or not (stored and state):
                return seen
            if time.monotonic() >= job.next_why:
                job.reason = wait_reason.why(self._kube, self._namespace, stored, present, state.reason)
                job.next_why = time.monotonic() + _ASK_WHY_S
            if fix := refusals.fix_for(job.reason or ""):
                refused = causes.failure("cannot-start", f"its pods are refused: {job.reason}; {fix}")
                return replace(seen, phase="failed", failure=refused)
            return replace(seen, reason=job.reason)

    def delete(self, attempt: AttemptSpec) -> None:
        try:
            for api, manifest in reversed(_objects(attempt, job) if (job := self._job(attempt)) else []):
                self._kube.delete(api.api_version, api.plural, manifest["metadata"]["name"], self._namespace)
            cleanup.end_pods(self._kube, self._namespace, f"{JOB_LABEL}={attempt.name}")
        except KubeError as error:
            # Without the right to create a job we have none to delete it, and no need.
            if error.status != 403 or attempt.name not in self._refused:
                raise TransientError(str(error)) from None

    def last_output(self, attempt: AttemptSpec) -> dict[int, str]:
        kind, output = KINDS[attempt.job.kind], {}
        with _refusals_as_transient():
            present = self._list(attempt, PODS)
        ranked = [
            (rank, pod)
            for pod in filter(pod_status.has_started, present)
            if (rank := kind.rank(attempt, pod)) is not None
        ]
        # Trainers print on their first or last node.
        ends = (0, attempt.job.nodes - 1)
        ranked.sort(key=lambda each: (not pod_status.failure(each[1], each[0]), each[0] not in ends, each[0]))
        for rank, pod in ranked[:_LOGGED_NODES]:
            with suppress(KubeError, TransientError):  # a lost node has no log to give
                name, container = pod["metadata"]["name"], pod_status.main_container(pod)
                lines = self._kube.logs(name, self._namespace, container=container, tail_lines=_TAIL_LINES)
                output[rank] = "".join(f"{line}\n" for line in lines)
        return output

    def run_is_over(self, signalled: bool) -> bool:
        return workflow.run_is_over(self._kube, self._namespace, self._owner, signalled)

    def _with_preemption(
        self, job: _Job, stored: Object | None, state: OperatorState | None, seen: Observation
    ) -> Observation:
        """Return `seen`, or the preemption that lies behind it."""
        known, started = stored or job.stored, job.ranks.started_pods
        explained = seen.failure and not causes.spec_of(seen.failure).symptom
        if not known or seen.phase == "succeeded" or seen.recovers or explained:
            return seen
        suspended = bool(state and state.suspended and started)
        # A train step that attaches has not seen the pods that the job lost before.
        attaching = job.stored is None and bool(queueing.kueue_queue(known))
        if not (suspended or attaching or seen.phase == "failed"):
            return seen
        failure = queueing.preemption(self._kube, self._namespace, known, [] if attaching else started)
        if suspended and not failure:
            by_queue = queueing.kueue_queue(known)
            failure = causes.failure("preempted" if by_queue else "evicted", "the job was suspended")
        return replace(seen, phase="failed", failure=failure) if failure else seen

    def _create(self, attempt: AttemptSpec, api: ApiResource, manifest: Object) -> Object | None:
        """Return the object as it was stored, or None if it was there already."""
        manifest["metadata"]["ownerReferences"] = [workflow.reference(self._owner)]
        try:
            return self._kube.create(api.plural, manifest, self._namespace)
        except AlreadyExistsError:
            return None
        except (KubeError, TransientError):
            # Admission comes before the check of the name, so a pod that fills its quota refuses itself.
            if not self._exists(attempt, api):
                raise
            return None

    def _exists(self, attempt: AttemptSpec, api: ApiResource) -> bool:
        try:
            return bool(self._list(attempt, api))
        except (ForbiddenError, NotFoundError):
            return False

    def _job(self, attempt: AttemptSpec) -> _Job | None:
        """Return what is known of an attempt's job, or None if the cluster does not serve its kind."""
        if attempt.name not in self._jobs:
            kind = KINDS[attempt.job.kind]
            if not (api := served_api(self._kube, kind)):
                return None
            self._jobs[attempt.name] = _Job(kind, api, JobStatusTracker(attempt, kind))
        return self._jobs[attempt.name]

    def _list(self, attempt: AttemptSpec, api: ApiResource) -> list[Object]:
        return self._kube.list(
            api.api_version, api.plural, self._namespace, labels=f"{JOB_LABEL}={attempt.name}"
        )


def _objects(attempt: AttemptSpec, job: _Job) -> list[tuple[ApiResource, Object]]:
    apis = {(api.api_version, api.kind): api for api in (*job.kind.companions, job.api)}
    return [(apis[each["apiVersion"], each["kind"]], each) for each in job.kind.manifests(attempt, job.api)]


def served_api(kube: Kube, kind: JobKind) -> ApiResource | None:
    return next((api for api in kind.apis if kube.served(api.api_version, api.plural)), None)


def not_served(name: str, kind: JobKind) -> str:
    versions = " or ".join(api.api_version for api in kind.apis)
    return (
        f"this cluster has no {kind.apis[0].kind} ({versions}), which kind: {name} needs; "
        f"install {kind.operator}, or use kind: job, which needs none"
    )


def _is_outage(error: WorkError) -> bool:
    return isinstance(error, TransientError) or (isinstance(error, KubeError) and error.status in (401, 409))


@contextmanager
def _refusals_as_transient() -> Iterator[None]:
    """Turn Kubernetes' refusals into TransientError.

    An API server that is starting refuses even what it will allow in a moment.
    """
    try:
        yield
    except KubeError as error:
        raise TransientError(str(error)) from None
