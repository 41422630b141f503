"""Kubernetes as the platform of a cluster's jobs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

from trainlane.configs.plan import JobSpec
from trainlane.configs.problems import suggest
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.kube.client import ForbiddenError, Kube, Object
from trainlane.core.records.contracts import Owner
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.backends.kubernetes import capacity, cleanup
from trainlane.steps.train.backends.kubernetes.backend import KubernetesBackend, not_served, served_api
from trainlane.steps.train.backends.protocol import Orphans
from trainlane.steps.train.kinds.registry import KINDS


class KubernetesPlatform:
    uses_cluster_nodes = True
    manual_clean_up = "delete its Workflow, which owns them"

    def __init__(self, cluster: Cluster, kube: Kube | None = None) -> None:
        self._cluster, self._namespace, self._given_kube = cluster, cluster.namespace, kube

    @cached_property
    def _kube(self) -> Kube:
        return self._given_kube or Kube()

    def backend(self, owner: Owner) -> KubernetesBackend:
        return KubernetesBackend(self._kube, self._namespace, owner)

    def preview(self, attempt: AttemptSpec, deadline_s: float | None) -> list[Object]:
        kind = KINDS[attempt.job.kind]
        return kind.manifests(attempt, kind.apis[0])

    def problems(self, jobs: Sequence[JobSpec]) -> list[str]:
        problems = [*self._kind_problems(jobs), *self._priority_problems(jobs)]
        if nodes := capacity.fixed_nodes(self._kube):
            problems += filter(None, (capacity.shortfall(job, nodes) for job in jobs))
        return problems

    def clean_up(self, owner: Owner) -> list[str]:
        found = cleanup.owned_by(self._kube, self._namespace, owner)
        cleanup.remove(self._kube, self._namespace, found)
        return [str(leftover) for leftover in found]

    def orphans(self) -> Orphans:
        found = cleanup.orphans(self._kube, self._namespace)
        return Orphans([*map(str, found)], partial(cleanup.remove, self._kube, self._namespace, found))

    def _kind_problems(self, jobs: Sequence[JobSpec]) -> Iterator[str]:
        apis = {name: served_api(self._kube, KINDS[name]) for name in {job.kind for job in jobs}}
        for job in jobs:
            kind, api = KINDS[job.kind], apis[job.kind]
            if problem := kind.unsupported(job, api) if api else not_served(job.kind, kind):
                yield problem

    def _priority_problems(self, jobs: Sequence[JobSpec]) -> Iterator[str]:
        if not (wanted := {(job.name, job.priority_class) for job in jobs if job.priority_class}):
            return
        with suppress(ForbiddenError):
            known = [
                each["metadata"]["name"]
                for each in self._kube.list("scheduling.k8s.io/v1", "priorityclasses")
            ]
            for job, name in sorted(wanted):
                if name not in known:
                    yield f"jobs.{job}.priority: there is no PriorityClass {name}; {suggest(name, known)}"
