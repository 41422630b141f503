"""The requests that a running job takes, on this machine and on a cluster."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from trainlane.analysis.probe.stacks import JobStacks
from trainlane.client.runs.job_states import JobSpecs, job_spec
from trainlane.client.runs.states import RunState
from trainlane.client.runs.step_pods import ask_pod
from trainlane.client.runs.terminal import run_attached, run_in_foreground
from trainlane.configs.credentials import credential_in
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.plan import JobSpec
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.kube.client import Kube, dig
from trainlane.core.kube.exec import Container
from trainlane.core.records.contracts import JOB_LABEL, RUN_LABEL, JobRequest, Owner
from trainlane.core.records.results import Attempt
from trainlane.steps.train.attempt_spec import FOLDER_ANNOTATION, attempt_spec, job_name
from trainlane.steps.train.backends.local.processes import MARK
from trainlane.steps.train.job_stacks import job_stacks
from trainlane.steps.train.job_traces import TraceRequest, Traces, trace_job
from trainlane.steps.train.kinds.registry import KINDS

_SILENCE_S = 120
_PACKING_S = 900  # of traces, during which the pod says nothing
# The job's initial environment is read from the wrapper's `tee` process, which this variable identifies.
_EXPORTED = "PET_NODE_RANK"
_WITH_THE_JOBS_VARIABLES = rf"""
for _tl_process in /proc/[0-9]*; do
  {{ read -r _tl_name <"$_tl_process/comm"; }} 2>/dev/null && [ "$_tl_name" = tee ] || continue
  _tl_all=() _tl_found=
  while IFS= read -r -d '' _tl_one; do
    _tl_all+=("$_tl_one")
    [[ $_tl_one != {_EXPORTED}=* ]] || _tl_found=1
  done 2>/dev/null <"$_tl_process/environ"
  [ -z "$_tl_found" ] || {{ export "${{_tl_all[@]}}" 2>/dev/null; exec "$@"; }}
done
echo "warning: the job's command has not started here, so NODE_RANK and MASTER_ADDR are not set" >&2
exec "$@"
"""


@dataclass
class LocalJob:
    point: str | None
    job: str
    request: JobRequest
    attempt: Attempt
    volume: Path

    def stacks(self) -> JobStacks:
        return job_stacks(self.request, self.volume)

    def trace(self, wanted: TraceRequest) -> Traces:
        """The run may have been started from another shell, with secrets that this one lacks."""
        names, variables = self.request.job.secrets, self._environment(0)[0]
        held = (value if name in names else credential_in(name, value) for name, value in variables.items())
        return trace_job(self.request, self.volume, wanted, [*filter(None, held)], lambda: None)

    def execute(self, node: int | None, command: Sequence[str]) -> int:
        rank = _check_node(self.request.job, node)
        variables, folder = self._environment(0 if self.request.job.traits.runs_on_launcher else rank)
        del variables[MARK]  # else the job's end would also end the processes of this terminal
        try:
            status = run_in_foreground(command, variables, folder)
        except OSError as error:
            raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
        return 128 - status if status < 0 else status

    def _environment(self, rank: int) -> tuple[dict[str, str], str]:
        """Return a node's variables and working folder."""
        name = job_name(self.request, Owner(uid=self.attempt.owner), self.attempt.number)
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                variables = process.environ() if process.name() == "tee" else {}
                if (variables.get(MARK), variables.get(_EXPORTED)) == (name, str(rank)):
                    return dict(variables), process.cwd()
        raise _not_running(rank)


@dataclass
class ClusterJob:
    point: str | None
    job: str
    step_pod: str
    """The train step's pod. It has the volume, our code and the secrets to mask, also for a job on DLC."""
    cluster: Cluster
    run: RunState
    specs: Callable[[], JobSpecs]

    def stacks(self) -> JobStacks:
        return JobStacks.model_validate_json(
            ask_pod(self.cluster, self.step_pod, "stacks", silence_s=_SILENCE_S)
        )

    def trace(self, wanted: TraceRequest) -> Traces:
        answer = ask_pod(self.cluster, self.step_pod, "trace", wanted, silence_s=_PACKING_S)
        return Traces.model_validate_json(answer)

    def execute(self, node: int | None, command: Sequence[str]) -> int:
        if self.cluster.pai:
            raise InputError(
                "a job on PAI-DLC has no pod in this cluster; open its terminal in PAI's console"
            )
        kube = Kube(context=self.cluster.context)
        words = ["bash", "-c", _WITH_THE_JOBS_VARIABLES, "trainlane", *command]
        return run_attached(kube, self._container(kube, node), words)

    def _container(self, kube: Kube, node: int | None) -> Container:
        run, namespace = self.run.run, self.cluster.namespace
        job = job_spec(self.specs(), self.point, self.job)
        if job is None or self.point is None:
            raise InputError(f"{run} was not made from a pipeline file; use kubectl exec on its pods")
        rank = _check_node(job, node)
        request = JobRequest(run=run, pipeline="", point=self.point, job=job, cluster=self.cluster)
        spec = attempt_spec(request, Owner(uid="", workflow=self.run.workflow), 1, self.cluster.volume.mount)
        labels = f"{RUN_LABEL}={run},{JOB_LABEL}"
        for pod in kube.list("v1", "pods", namespace, labels=labels, fields="status.phase=Running"):
            name = pod["metadata"]["name"]
            folder = dig(pod, "metadata", "annotations", FOLDER_ANNOTATION) or ""
            if not folder.startswith(f"{request.folder}/") or pod["metadata"].get("deletionTimestamp"):
                continue
            wants_worker = job.traits.runs_on_launcher and node is not None
            if name.endswith(f"-worker-{rank}") if wants_worker else KINDS[job.kind].rank(spec, pod) == rank:
                for container in pod["spec"]["containers"]:
                    if any(each["name"] == "TRAINLANE_ATTEMPT" for each in container.get("env") or []):
                        return Container(namespace, name, container["name"])
        raise _not_running(rank)


def _check_node(job: JobSpec, node: int | None) -> int:
    if node is not None and node >= job.nodes:
        raise InputError(f"--node is {node}, and the last node of the job {job.name} is {job.nodes - 1}")
    return node or 0


def _not_running(node: int) -> WorkError:
    return WorkError(f"node {node} has not started, or has ended; `trainlane status` shows the job's state")
