"""`doctor --run`: the checks that only a pod can make, and why that pod does not start."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress

from trainlane.client.admin.doctor.check_result import CheckResult
from trainlane.client.argo.connection import connect
from trainlane.client.argo.transport import Manifest, Transport
from trainlane.client.runs.stalls import IMAGE_FIX, Stalls
from trainlane.client.runs.states import (
    CONTROLLER_FIX,
    NO_CONTROLLER,
    PICK_UP_S,
    RunState,
    global_output,
    is_picked_up,
    run_state,
)
from trainlane.configs.errors import TrainlaneError, WorkError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.kube import refusals
from trainlane.core.kube.client import ForbiddenError, Kube
from trainlane.pipelines.argo.trial import trial_workflow
from trainlane.steps.prepare import trial
from trainlane.steps.prepare.requirements import claim_gap
from trainlane.steps.train.backends.kubernetes import wait_reason

START_S, TIMEOUT_S = 120, 300
POLL_S = 0.5
Named = tuple[str, CheckResult]


def trial_run(cluster: Cluster, kube: Kube | None) -> Iterator[Named]:
    """Run the trial, and yield each result with the name of its check. It leaves no pod waiting."""
    if kube and (claim := cluster.volume.claim):
        with suppress(ForbiddenError):
            if (gap := claim_gap(kube, claim, cluster.namespace)) and gap.fatal:
                yield "run", CheckResult("unknown", "no pod can start without the claim")
                return
    transport = connect(cluster)
    name = run_state(transport.create(trial_workflow(cluster))).name
    try:
        yield from _follow(transport, name, cluster, kube)
    finally:
        with suppress(TrainlaneError):
            workflow = _get(transport, name)
            if not is_picked_up(workflow):
                transport.delete("Workflow", name)
            elif not run_state(workflow).ended:
                transport.stop(name, terminate=True)


def _follow(transport: Transport, name: str, cluster: Cluster, kube: Kube | None) -> Iterator[Named]:
    began, stalls = time.monotonic(), Stalls()
    while not is_picked_up(workflow := _get(transport, name)):
        if time.monotonic() - began > PICK_UP_S:
            problem = f"a Workflow has waited for {PICK_UP_S} s, and {NO_CONTROLLER}"
            yield "controller", CheckResult("failed", problem, CONTROLLER_FIX)
            return
        time.sleep(POLL_S)
    yield "controller", CheckResult("ok", f"it serves the namespace {cluster.namespace}")
    while not (state := run_state(workflow)).ended:
        waited_s, is_pending = time.monotonic() - began, all(it.status == "pending" for it in state.steps)
        if stalls.is_stuck(state) and stalls.unpullable:
            problem = str(stalls.unpullable.message).removesuffix(f"; {IMAGE_FIX}")
            yield "image", CheckResult("failed", problem, IMAGE_FIX)
            return
        if refusals.FULL_QUOTA in _message(state):
            yield _named(trial.admission("a step", _message(state)))
            yield "run", CheckResult("unknown", "with no pod, the image, volume and store are not tried")
            return
        if waited_s > (START_S if is_pending else TIMEOUT_S):
            yield "run", _too_slow(state, cluster, kube)
            return
        time.sleep(POLL_S)
        workflow = _get(transport, name)
    yield from _outcomes(state, global_output(workflow, trial.OUTPUT), cluster)


def _outcomes(state: RunState, written: str | None, cluster: Cluster) -> Iterator[Named]:
    image, message = cluster.steps_image(), _message(state)
    if written:
        yield "image", CheckResult("ok", f"{image} is pulled and runs")
        yield from (_named(trial.Outcome(*each)) for each in json.loads(written))
    elif any(step.exit_status is not None for step in state.steps):
        fix = "it must be this version's: `trainlane image push` builds one"
        yield "image", CheckResult("failed", f"{image} is pulled, but its step fails: {message}", fix)
    else:
        yield _named(trial.admission("a step", message))


def _too_slow(state: RunState, cluster: Cluster, kube: Kube | None) -> CheckResult:
    reason, pod = _message(state), next((step.pods[-1] for step in state.steps), None)
    with suppress(TrainlaneError):
        if kube and pod and (found := kube.get("v1", "pods", pod, cluster.namespace)):
            reason = wait_reason.of_pod(kube, cluster.namespace, found)
    if any(step.status == "running" for step in state.steps):
        fix = "check that pods reach the volume's server and the store's endpoint"
        return CheckResult("failed", f"a step has not finished writing after {TIMEOUT_S} s", fix)
    fix = "check that the volume mounts, and that a node takes the steps: `steps_patch` gives tolerations"
    return CheckResult("failed", f"a step has not started after {START_S} s: {reason}", fix)


def _get(transport: Transport, name: str) -> Manifest:
    if workflow := transport.get("Workflow", name):
        return workflow
    raise WorkError(f"the Workflow {name} was deleted")


def _message(state: RunState) -> str:
    return (
        next((step.message for step in state.steps if step.message), state.message) or "Argo gives no reason"
    )


def _named(outcome: trial.Outcome) -> Named:
    return outcome.check, CheckResult(outcome.status, outcome.detail, outcome.fix)
