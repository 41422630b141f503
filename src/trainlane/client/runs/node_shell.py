"""Runs a command in a running job's node, with the variables that the job's own command has."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TypeVar

import psutil

from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.job_specs import JobSpecs
from trainlane.client.runs.logs import Selection
from trainlane.client.runs.protocol import Runs
from trainlane.client.runs.states import RunState
from trainlane.client.runs.terminal import run_attached, run_in_foreground
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.plan import JobSpec
from trainlane.core.kube.client import Kube, Object, dig
from trainlane.core.kube.exec import Container
from trainlane.core.records import contracts
from trainlane.core.records.contracts import JobRequest, Owner, RunRecord
from trainlane.core.records.results import TrainState
from trainlane.steps.train.backends.local.processes import MARK
from trainlane.steps.train.kinds.registry import KINDS
from trainlane.steps.train.launch import job_name, make_launch

_T = TypeVar("_T")
# The wrapper exports this with the node's place. Its `tee` has all that, and none of the command's changes.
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


def run_in_node(runs: Runs, run: str, selection: Selection, command: Sequence[str]) -> int:
    """Run the command on this process's input and output, and return its exit status."""
    state = runs.state(run)
    if state.ended:
        raise WorkError(
            f"{state.run} has ended, so it has no running node; `trainlane cp` fetches what it wrote"
        )
    if runs.volume:
        return _run_locally(runs.volume, state.run, selection, command)
    assert isinstance(runs, ArgoRuns)
    if runs.cluster.pai:
        raise InputError("a job on PAI-DLC has no pod in this cluster; open its terminal in PAI's console")
    kube = Kube(context=runs.cluster.context)
    container = _container(kube, runs, state, selection)
    return run_attached(kube, container, ["bash", "-c", _WITH_THE_JOBS_VARIABLES, "trainlane", *command])


def _run_locally(volume: Path, run: str, selection: Selection, command: Sequence[str]) -> int:
    root = volume / contracts.run_folder(run)
    owner, running = RunRecord.require(root / contracts.RUN_FILE).owner, {}
    for path in sorted(root.glob(f"*/*/{contracts.TRAINING_FILE}")):
        attempts = TrainState.require(path).attempts
        if attempts and not attempts[-1].finished_at:
            request = JobRequest.require(path.with_name(contracts.REQUEST_FILE))
            running[request.point, request.job.name] = request, attempts[-1].number
    request, attempt = _only_job(running, run, selection)
    node = _check_node(request.job, selection.node)
    rank = 0 if request.job.traits.runs_on_launcher else node
    variables, folder = _local_node(job_name(request, owner, attempt), rank)
    del variables[MARK]  # else the job's end would also end the processes of this terminal
    try:
        status = run_in_foreground(command, variables, folder)
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
    return 128 - status if status < 0 else status


def _local_node(name: str, rank: int) -> tuple[dict[str, str], str]:
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            variables = process.environ() if process.name() == "tee" else {}
            if (variables.get(MARK), variables.get(_EXPORTED)) == (name, str(rank)):
                return dict(variables), process.cwd()
    raise _not_running(rank)


def _container(kube: Kube, runs: ArgoRuns, state: RunState, selection: Selection) -> Container:
    namespace, running = runs.cluster.namespace, dict[tuple[str, str], list[Object]]()
    labels = f"{contracts.RUN_LABEL}={state.run},{contracts.JOB_LABEL}"
    for pod in kube.list("v1", "pods", namespace, labels=labels, fields="status.phase=Running"):
        folder = PurePosixPath(dig(pod, "metadata", "annotations", "trainlane/folder") or "")
        if len(folder.parts) > 3 and not pod["metadata"].get("deletionTimestamp"):
            running.setdefault((folder.parts[-3], folder.parts[-2]), []).append(pod)
    (point, name), pods = _only_job({key: (key, pods) for key, pods in running.items()}, state.run, selection)
    job = JobSpecs(runs, state).get(point, name)
    if job is None:
        raise InputError(f"{state.run} was not made from a pipeline file; use kubectl exec on its pods")
    node = _check_node(job, selection.node)
    if job.traits.runs_on_launcher and selection.node is not None:
        found = [pod for pod in pods if pod["metadata"]["name"].endswith(f"-worker-{node}")]
    else:
        request = JobRequest(run=state.run, pipeline="", point=point, job=job, cluster=runs.cluster)
        launch = make_launch(request, Owner(uid="", workflow=state.workflow), 1, runs.cluster.volume.mount)
        found = [pod for pod in pods if KINDS[job.kind].rank(launch, pod) == node]
    for pod in found:
        for container in pod["spec"]["containers"]:
            if any(variable["name"] == "TRAINLANE_ATTEMPT" for variable in container.get("env") or []):
                return Container(namespace, pod["metadata"]["name"], container["name"])
    raise _not_running(node)


def _only_job(running: dict[tuple[str, str], _T], run: str, selection: Selection) -> _T:
    chosen = [key for key in running if selection.has(*key)]
    if len(chosen) == 1:
        return running[chosen[0]]
    choices = "".join(f"\n  --point {point} --job {job}" for point, job in sorted(chosen or running))
    if not running:
        raise WorkError(f"no job of {run} has a running node now; `trainlane status {run}` shows why")
    problem = f"{len(chosen)} jobs of {run} are running" if chosen else f"no such job of {run} is running"
    raise InputError(f"{problem}; choose among:{choices}")


def _check_node(job: JobSpec, node: int | None) -> int:
    if node is not None and node >= job.nodes:
        raise InputError(f"--node is {node}, and the last node of the job {job.name} is {job.nodes - 1}")
    return node or 0


def _not_running(node: int) -> WorkError:
    return WorkError(f"node {node} has not started, or has ended; `trainlane status` shows the job's state")
