"""PAI-DLC as the platform of a cluster's jobs. Their Workflows still run on Kubernetes."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial

from trainlane.configs.errors import TransientError
from trainlane.configs.plan import JobSpec
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.schema.pai import Pai
from trainlane.core.kube import workflow
from trainlane.core.kube.client import Kube, KubeError, dig
from trainlane.core.pai.client import Body
from trainlane.core.pai.jobs import Jobs
from trainlane.core.records.contracts import PIPELINE_LABEL, Owner
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.backends.dlc.backend import DlcBackend
from trainlane.steps.train.backends.dlc.request import CLAIM_TAG, RunContext, cluster_tags, create_job_request
from trainlane.steps.train.backends.protocol import Orphans


class DlcPlatform:
    uses_cluster_nodes = False
    manual_clean_up = "stop them in PAI's console"

    def __init__(self, cluster: Cluster, pai: Pai, kube: Kube | None = None) -> None:
        self._cluster, self._pai, self._jobs, self._given_kube = cluster, pai, Jobs(pai), kube

    @cached_property
    def _kube(self) -> Kube:
        return self._given_kube or Kube()

    def backend(self, owner: Owner) -> DlcBackend:
        run_is_over = partial(workflow.run_is_over, self._kube, self._cluster.namespace, owner)
        return DlcBackend(self._pai, run_is_over, partial(self._run_context, owner))

    def preview(self, attempt: AttemptSpec, deadline_s: float | None) -> list[Body]:
        secrets = dict.fromkeys(attempt.job.secrets, "<from the cluster's secrets.jobs>")
        return [create_job_request(attempt, self._pai, secrets, RunContext(deadline_s))]

    def problems(self, jobs: Sequence[JobSpec]) -> list[str]:
        """Return none: the resolver has applied DLC's rules, and only CreateJob can say more."""
        return []

    def clean_up(self, owner: Owner) -> list[str]:
        live = self._jobs.paid_for_by(owner.uid)
        self._jobs.end(live)
        return [f"DLC job {job_id}" for job_id in live]

    def orphans(self) -> Orphans:
        """Return the paid jobs of Workflows that have failed or are gone.

        Clusters may share a workspace, and a kubeconfig may point at the wrong one. So a job whose Workflow
        is not here is stopped only if it was tagged with this very cluster's claim.
        """
        # Jobs first: one that appears meanwhile must not be judged by an older list of Workflows.
        tagged = self._jobs.live_with(cluster_tags(self._cluster))
        runs = self._kube.list(workflow.API_VERSION, workflow.PLURAL, self._cluster.namespace)
        found, doubtful = {}, []
        for run in runs:
            if dig(run, "status", "phase") in ("Failed", "Error") and PIPELINE_LABEL in (
                dig(run, "metadata", "labels") or {}
            ):
                for job_id in self._jobs.paid_for_by(run["metadata"]["uid"]):
                    found[job_id] = f"DLC job {job_id} of the Workflow {run['metadata']['name']}"
        known, claim_uid = {run["metadata"]["uid"] for run in runs}, self._claim_uid()
        for job in tagged:
            if job["DisplayName"].rpartition(".")[2] not in known:
                tags = dig(self._jobs.get(job["JobId"]), "Settings", "Tags") or {}
                name = f"DLC job {job['JobId']} of the run {tags.get('trainlane-run', '?')}"
                if claim_uid and tags.get(CLAIM_TAG) == claim_uid:
                    found[job["JobId"]] = name
                elif cluster_tags(self._cluster).items() <= tags.items():
                    doubtful.append(name)
        return Orphans([*found.values()], partial(self._jobs.end, [*found]), doubtful)

    def _run_context(self, owner: Owner) -> RunContext:
        try:
            run = self._kube.get(
                workflow.API_VERSION, workflow.PLURAL, owner.workflow or "", self._cluster.namespace
            )
        except KubeError as error:  # an API server that is starting refuses what it will then allow
            raise TransientError(str(error)) from None
        return RunContext(workflow.time_left_s(run or {}), self._claim_uid())

    def _claim_uid(self) -> str | None:
        uid: str | None = None
        if name := self._cluster.volume.claim:
            with suppress(KubeError):
                claim = self._kube.get("v1", "persistentvolumeclaims", name, self._cluster.namespace)
                uid = dig(claim, "metadata", "uid")
        return uid
