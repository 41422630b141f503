"""Starts a pod that mounts the cluster's volume, for a machine that does not."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.states import RunState
from trainlane.configs.errors import TrainlaneError, WorkError

_START_TIMEOUT_S = 600
_POLL_S = 1.0


@contextmanager
def volume_pod(
    runs: ArgoRuns,
    name: str,
    arguments: Sequence[str],
    log: Callable[[str], None],
    *,
    read_only: bool,
    kept_s: int,
) -> Iterator[RunState]:
    """Run `trainlane ARGUMENTS` in a Workflow, and yield its state once its pod has started or it has ended.

    The Workflow is stopped when the block ends, also by Ctrl-C.
    """
    from trainlane.pipelines.argo.volume_task import volume_task

    workflow = runs.create(volume_task(name, arguments, runs.cluster, read_only=read_only, kept_s=kept_s))
    try:
        log(f"starting the Workflow {workflow}, which mounts the volume")
        yield _started(runs, workflow, log)
    finally:
        with suppress(TrainlaneError):  # its pod also ends by itself
            runs.stop(workflow)


def _started(runs: ArgoRuns, workflow: str, log: Callable[[str], None]) -> RunState:
    deadline, reason = time.monotonic() + _START_TIMEOUT_S, None
    while time.monotonic() < deadline:
        state = runs.state(workflow)
        if state.ended or any(step.status != "pending" for step in state.steps):
            return state
        message = state.steps[0].message if state.steps else state.message
        if message and message not in (reason, "PodInitializing"):
            log(f"its pod waits: {message}")
            reason = message
        time.sleep(_POLL_S)
    raise WorkError(
        f"the pod of {workflow} did not start within {_START_TIMEOUT_S // 60} minutes"
        f"{f': {reason}' if reason else ''}; `trainlane doctor` checks Argo, the image and the volume"
    )


def failure_of(state: RunState) -> str:
    """Return why such a Workflow ended, as far as Argo says."""
    reason = next((step.message for step in state.steps if step.message), state.message)
    return f"the Workflow {state.run} {state.status}: {reason}; `trainlane doctor` checks the installation"
