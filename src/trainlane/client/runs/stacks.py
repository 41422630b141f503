"""Asking a run's running jobs for their stacks: through the volume locally, and through pods/exec on Argo."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from trainlane.analysis.probe.stacks import JobStacks
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.logs import Selection
from trainlane.client.runs.protocol import Runs
from trainlane.configs.errors import WorkError
from trainlane.core.kube.client import Kube
from trainlane.core.kube.exec import Container, run_in_pod
from trainlane.core.records.contracts import REQUEST_FILE, TRAINING_FILE, JobRequest, run_folder
from trainlane.core.records.results import TrainState
from trainlane.steps.train.job_stacks import job_stacks

_JOBS_AT_ONCE = 8
_SILENCE_S = 120


def run_stacks(runs: Runs, run: str, selection: Selection) -> list[JobStacks]:
    """Return the stacks of each selected job that is running now."""
    state = runs.state(run)
    if state.ended:
        raise WorkError(
            f"{state.run} has ended, so it has no stacks; `trainlane status {state.run}` shows how"
        )
    if runs.volume:
        requests = _running_locally(runs.volume, state.run)
        asks = [
            partial(job_stacks, each, runs.volume)
            for each in requests
            if selection.has(each.point, each.job.name)
        ]
    else:
        assert isinstance(runs, ArgoRuns)
        cluster = runs.cluster
        # The train step's own pod has the volume, our code and the secrets to mask, also for a job on DLC.
        asks = [
            partial(_ask_launcher, Container(cluster.namespace, step.pods[-1]), Kube(context=cluster.context))
            for step in state.steps
            if step.job and step.status == "running" and step.pods and selection.has(step.point, step.job)
        ]
    if not asks:
        raise WorkError(
            f"no such job of {state.run} is running now; `trainlane status {state.run}` shows its steps"
        )
    with ThreadPoolExecutor(_JOBS_AT_ONCE) as pool:
        return list(pool.map(lambda ask: ask(), asks))


def _running_locally(volume: Path, run: str) -> list[JobRequest]:
    return [
        JobRequest.require(path.with_name(REQUEST_FILE))
        for path in sorted((volume / run_folder(run)).glob(f"*/*/{TRAINING_FILE}"))
        if (training := TrainState.require(path)).attempts and not training.attempts[-1].finished_at
    ]


def _ask_launcher(container: Container, kube: Kube) -> JobStacks:
    output, errors = bytearray(), bytearray()
    run_in_pod(kube, container, ["trainlane", "step", "stacks"], output.extend, errors.extend, _SILENCE_S)
    try:
        return JobStacks.model_validate_json(output)
    except ValidationError:
        said = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise WorkError(
            f"the pod {container.pod} gave no stacks; its image may be an older trainlane's: {said}"
        ) from None
