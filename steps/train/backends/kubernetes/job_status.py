"""The state of a Kubernetes job, from its pods: an operator's condition may speak for one rank only."""

import time
from dataclasses import replace

from trainlane.core.kube.client import Object, dig
from trainlane.core.records.results import Failure
from trainlane.steps.train import causes
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.backends.kubernetes import pod_status
from trainlane.steps.train.backends.protocol import Observation
from trainlane.steps.train.kinds.base import JobKind, OperatorState
from trainlane.steps.train.kinds.objects import index
from trainlane.steps.train.kinds.replicas import REPLICA_INDEX

# How long a registry or a kubelet gets to recover from an error that may pass.
_TIMEOUT_S = 300
# A pod that found node 0 just before it ended needs a moment to leave its init container.
_LEFT_BEHIND_S = 30


class JobStatusTracker:
    """One attempt's pods, with a memory of those that have gone. It does no I/O."""

    def __init__(self, attempt: AttemptSpec, kind: JobKind) -> None:
        self._attempt, self._kind = attempt, kind
        self._rule = kind.success_rule(attempt)
        self._expected = range(attempt.job.command_nodes)
        self._started: dict[str, Object] = {}
        self._blocked_since: dict[str, float] = {}
        self._left_behind_since: dict[str, float] = {}

    @property
    def started_pods(self) -> list[Object]:
        return [*self._started.values()]

    def observe(self, state: OperatorState | None, present: list[Object]) -> Observation:
        """Return the job's phase, hosts and failure. `state` is None if the job's object is gone."""
        if self._rule == "operator":
            self._started.clear()
        self._started |= {pod["metadata"]["uid"]: pod for pod in present if pod_status.has_started(pod)}
        known = [*self._started.values(), *present]
        ranked = {rank: pod for pod in known if (rank := self._rank(pod)) is not None}
        seen = (
            self._by_operator(state, present) if self._rule == "operator" else self._by_pods(state, present)
        )
        placed = self._mpi_workers(known) if self._rule == "launcher" else ranked
        hosts = tuple(
            dig(placed.get(node), "spec", "nodeName") or "" for node in range(self._attempt.job.nodes)
        )
        images = (pod_status.main_status(pod).get("imageID") for pod in ranked.values())
        digest = next((image.rpartition("@")[2] for image in images if image), None)
        return replace(seen, hosts=hosts if any(hosts) else (), image_digest=digest)

    def _mpi_workers(self, known: list[Object]) -> dict[int, Object]:
        """Return an MPI job's workers by index. They are its nodes, since the launcher has no device."""
        workers = (pod for pod in known if self._rank(pod) is None)
        return {node: pod for pod in workers if (node := index(pod, REPLICA_INDEX)) is not None}

    def _by_pods(self, state: OperatorState | None, present: list[Object]) -> Observation:
        done = {self._rank(pod) for pod in self._started.values() if pod_status.has_succeeded(pod)}
        unfinished = tuple(rank for rank in self._expected if rank not in done)
        if not unfinished:
            return Observation("succeeded")
        if failure := self._failed_pod(present):
            return Observation("failed", failure=failure)
        if state and state.phase == "succeeded" and not any(self._rank(pod) in unfinished for pod in present):
            return Observation("succeeded", unseen=unfinished)
        if failure := self._vanished(state, present) or _failed_job(state) or self._blocked(present):
            return Observation("failed", failure=failure)
        if 0 in done and (failure := self._left_behind(present)):
            return Observation("failed", failure=failure)
        return self._progress(present)

    def _by_operator(self, state: OperatorState | None, present: list[Object]) -> Observation:
        if state and state.phase == "succeeded":
            # Ascend Operator says so once a pod has succeeded and none is running, even with others pending.
            # Only elastic training may end on fewer nodes than it began with.
            done = {self._rank(pod) for pod in present if pod_status.has_succeeded(pod)}
            unseen = (
                ()
                if self._attempt.job.typed_options.may_shrink
                else tuple(rank for rank in self._expected if rank not in done)
            )
            return Observation("succeeded", recovers=True, unseen=unseen)
        if failure := _failed_job(state):
            return Observation("failed", failure=self._failed_pod(present) or failure, recovers=True)
        if failure := self._blocked(present):
            return Observation("failed", failure=failure, recovers=True)
        return replace(self._progress(present), recovers=True)

    def _progress(self, present: list[Object]) -> Observation:
        begun = {self._rank(pod) for pod in self._started.values()}
        if begun >= set(self._expected):
            return Observation("running")
        obstacles = (pod_status.obstacle(pod, None) for pod in present)
        return Observation("waiting", next((found[0].message for found in obstacles if found), None))

    def _failed_pod(self, present: list[Object]) -> Failure | None:
        """Return the earliest failure, but an eviction or OOM kill before the errors that it caused."""
        found = []
        for pod in present:
            failure = pod_status.failure(pod, self._rank(pod))
            # A pod that is replaced before it has run does no harm.
            if failure and (pod_status.has_started(pod) or dig(pod, "status", "phase") == "Failed"):
                sure = failure.cause not in (None, "killed")
                found.append(((not sure, pod_status.failed_at(pod), failure.cause is not None), failure))
        return min(found, key=lambda entry: entry[0])[1] if found else None

    def _vanished(self, state: OperatorState | None, present: list[Object]) -> Failure | None:
        here = {pod["metadata"]["uid"] for pod in present}
        for uid, pod in self._started.items():
            if uid not in here and not pod_status.has_succeeded(pod):
                node, why = self._rank(pod), f" ({state.reason})" if state and state.reason else ""
                return causes.failure(
                    "killed", f"the pod of {pod_status.name(pod, node)} was deleted{why}", node
                )
        return None

    def _blocked(self, present: list[Object]) -> Failure | None:
        earlier, self._blocked_since = self._blocked_since, {}
        for pod in present:
            if found := pod_status.obstacle(pod, self._rank(pod)):
                uid = pod["metadata"]["uid"]
                since = self._blocked_since[uid] = earlier.get(uid, time.monotonic())
                if found[1] or time.monotonic() - since > _TIMEOUT_S:
                    return found[0]
        return None

    def _left_behind(self, present: list[Object]) -> Failure | None:
        """Return a failure if a pod keeps waiting for node 0, which has finished."""
        for pod in present:
            container = pod_status.running_init_container(pod)
            if container and container == self._kind.waits_for_node_0:
                since = self._left_behind_since.setdefault(pod["metadata"]["uid"], time.monotonic())
                if time.monotonic() - since > _LEFT_BEHIND_S:
                    message = (
                        f"node 0 finished before {pod_status.name(pod, self._rank(pod))} had started, "
                        f"which would wait for it in its init container {container} for ever"
                    )
                    return causes.failure("node-ended", message, 0)
        return None

    def _rank(self, pod: Object) -> int | None:
        return self._kind.rank(self._attempt, pod)


def _failed_job(state: OperatorState | None) -> Failure | None:
    if state is None:
        return causes.failure("killed", "the job was deleted")
    if state.phase == "failed":
        return Failure(message=f"the job failed: {state.reason or 'its operator gave no reason'}")
    return None
