"""Using the steps' image from a laptop: starting a pod that mounts the volume, and asking a step's pod."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from trainlane.client.argo.transport import Transport
from trainlane.client.runs.protocol import Log
from trainlane.client.runs.states import RunState, run_state
from trainlane.configs.errors import InputError, TrainlaneError, WorkError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.kube.client import Kube
from trainlane.core.kube.exec import Container, run_in_pod
from trainlane.core.records.contracts import EXIT_BAD_INPUT, Record
from trainlane.steps.entrypoint.context import steps_command

_START_TIMEOUT_S = 600
_POLL_S = 1.0


def ask_pod(
    cluster: Cluster,
    pod: str,
    step: str,
    request: Record | None = None,
    stream: Callable[[bytes], object] | None = None,
    silence_s: float | None = None,
) -> bytes:
    """Run `trainlane step STEP` in a step's pod, and return its output unless `stream` takes that.

    The request is one line of JSON on its standard input.
    """
    output, errors = bytearray(), bytearray()
    stdin = [request.model_dump_json().encode() + b"\n"] if request else None
    kube, container = Kube(context=cluster.context), Container(cluster.namespace, pod)
    command = steps_command("step", step)
    status = run_in_pod(
        kube, container, command, stream or output.extend, errors.extend, silence_s, stdin=stdin
    )
    last = errors.decode(errors="replace").strip().rpartition("\n")[2]
    if status and last.startswith("error: "):
        raise (InputError if status == EXIT_BAD_INPUT else WorkError)(last.removeprefix("error: "))
    if status:
        raise WorkError(
            f"`{step}` ended with the status {status} in the pod {pod}; it may have been stopped, "
            f"or its image may be an older trainlane's: {last}"
        )
    return bytes(output)


@contextmanager
def volume_pod(
    transport: Transport,
    cluster: Cluster,
    name: str,
    arguments: Sequence[str],
    log: Log,
    *,
    read_only: bool,
    kept_s: int,
    with_store: bool = False,
) -> Iterator[RunState]:
    """Run `trainlane ARGUMENTS` in a Workflow, and yield its state once its pod has started or it has ended.

    The Workflow is stopped when the block ends, also by Ctrl-C.
    """
    from trainlane.pipelines.argo.volume_task import volume_task

    task = volume_task(name, arguments, cluster, read_only=read_only, kept_s=kept_s, with_store=with_store)
    workflow = run_state(transport.create(task)).name
    try:
        log(f"starting the Workflow {workflow}, which mounts the volume")
        yield _started(transport, workflow, log)
    finally:
        with suppress(TrainlaneError):  # its pod also ends by itself
            if not _state(transport, workflow).ended:
                transport.stop(workflow)


def _state(transport: Transport, workflow: str) -> RunState:
    if found := transport.get("Workflow", workflow):
        return run_state(found)
    raise WorkError(f"the Workflow {workflow} is gone; `trainlane doctor` checks the installation")


def _started(transport: Transport, workflow: str, log: Log) -> RunState:
    deadline, reason = time.monotonic() + _START_TIMEOUT_S, None
    while time.monotonic() < deadline:
        state = _state(transport, workflow)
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
