import base64
import gzip
import json

import pytest

from tests.support.argo_server import pod_node, workflow
from trainlane.client.argo.kubernetes_api import unpack_nodes
from trainlane.client.runs.states import run_state


def retried_training(*phases):
    point = {"id": "w-7", "name": "w.sweep.point(0:p3)", "displayName": "point(0:p3)", "type": "DAG"}
    name = "w.sweep.point(0:p3).train-sft"
    retry = {"id": "w-8", "name": name, "displayName": "train-sft", "type": "Retry", "boundaryID": "w-7"}
    tries = [
        pod_node("w", "train", phase, 100 + number, message=f"main: Error (exit code 1): try {number}")
        | {"name": f"{name}({number})"}
        for number, phase in enumerate(phases)
    ]
    return workflow("w", nodes=[point, retry | {"phase": "Running"}, *reversed(tries)])


def test_the_tries_of_a_step_are_one_step_with_its_point_and_pods():
    (step,) = run_state(retried_training(*["Error"] * 10, "Running")).steps
    assert (step.name, step.job, step.point, step.status) == ("train-sft", "sft", "p3", "running")
    assert step.message == "try 10"
    assert step.pods == tuple(f"w-train-{100 + number}" for number in range(11))


def test_a_step_whose_pod_waits_is_pending():
    assert run_state(retried_training("Error", "Pending")).steps[0].status == "pending"


@pytest.mark.parametrize(
    ("phase", "shutdown", "status", "exit_status"),
    [
        ("", None, "pending", 0),
        ("Pending", None, "pending", 0),
        ("Running", "Stop", "running", 0),
        ("Succeeded", None, "succeeded", 0),
        ("Failed", None, "failed", 1),
        ("Error", None, "failed", 1),
        ("Failed", "Terminate", "stopped", 1),
    ],
)
def test_phases(phase, shutdown, status, exit_status):
    state = run_state(workflow("w", phase) | {"spec": {"shutdown": shutdown}})
    assert (state.status, state.exit_status) == (status, exit_status)


def test_a_workflow_that_the_controller_has_not_seen_is_pending():
    assert run_state({"metadata": {"name": "w"}, "status": None}).status == "pending"


@pytest.mark.parametrize(("step", "exit_status"), [("prepare", 2), ("train-a", 1)])
def test_only_a_value_that_prepare_refuses_is_bad_input(step, exit_status):
    node = pod_node("w", step, "Failed", outputs={"exitCode": "2"})
    assert run_state(workflow("w", "Failed", [node])).exit_status == exit_status


def test_compressed_nodes_read_like_plain_ones():
    plain = retried_training("Running")
    packed = base64.b64encode(gzip.compress(json.dumps(plain["status"]["nodes"]).encode())).decode()
    assert run_state(unpack_nodes(workflow("w", compressedNodes=packed))) == run_state(plain)


@pytest.mark.parametrize("status", [{"compressedNodes": "KLUv/QAA"}, {"offloadNodeStatusVersion": "fnv:1"}])
def test_nodes_that_only_argo_server_can_read_leave_a_run_that_can_be_stopped(status, caplog):
    states = [run_state(unpack_nodes(workflow("w", "Running", **status))) for _ in range(2)]
    assert {(state.workflow, state.status, state.steps) for state in states} == {("w", "running", ())}
    assert caplog.text.count("ARGO_SERVER") == 1
