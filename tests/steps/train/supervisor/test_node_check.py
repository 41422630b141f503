import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.steps.train.supervisor.test_watch import SUCCEEDED, Scripted, failed
from tests.support.local_steps import train_locally
from tests.support.probed_jobs import nvidia_csv, printing, stand_in
from trainlane.steps.train.supervisor import node_check

GOOD = json.dumps({"devices": [{"tflops": 1, "checksum": "7", "expected": "7"}]})
PASSES = {"node-check/0.result": GOOD, "node-check/1.result": GOOD}
FAILS = PASSES | {"node-check/1.result": json.dumps({"tool_errors": {"3": "2 uncorrected ECC errors"}})}
FOLDER = "runs/demo-1/main/train"


def causes_of(training):
    return [attempt.failure and attempt.failure.cause for attempt in training.attempts]


def test_a_bad_node_spends_no_retry_and_the_run_keeps_off_its_host(tmp_path):
    backend = Scripted(tmp_path, FAILS, PASSES, failed(0, 137), PASSES, SUCCEEDED)
    training = backend.train(node_check=True, retries=1)
    assert causes_of(training) == ["unhealthy-node", "killed", None]
    assert (
        training.attempts[0].failure.message
        == "unhealthy-node: node 1, host-b: device 3: 2 uncorrected ECC errors"
    )
    assert "trainlane: restarting with no retry spent, keeping off host-b" in backend.said
    assert "trainlane: retry 1 of 1, keeping off host-b" in backend.said

    for owner, avoided in (("first", ("host-b",)), ("resumed", ())):
        shutil.rmtree(tmp_path / FOLDER)
        later = Scripted(tmp_path, SUCCEEDED)
        later.train(owner)
        assert later.specs[0].avoid_hosts == avoided


def test_the_fourth_bad_node_fails_the_job(tmp_path):
    assert causes_of(Scripted(tmp_path, FAILS).train(node_check=True)) == ["unhealthy-node"] * 4


def test_a_node_that_never_reports_is_bad_and_the_wait_is_no_stall(tmp_path, monkeypatch):
    monkeypatch.setattr(node_check, "_RESULTS_TIMEOUT_S", 0.2)
    backend = Scripted(tmp_path, {"node-check/0.result": GOOD})
    failure = backend.train(node_check=True, stall_timeout_s=0.05).failure
    assert failure.message == "unhealthy-node: node 1, host-b: no result within 0.2s"


def test_the_tools_health_is_checked_even_without_pytorch_or_the_probe(tmp_path):
    sick, well = (printing(nvidia_csv({"ecc": count})) for count in (2, 0))
    path = stand_in(
        tmp_path / "bin",
        "nvidia-smi",
        f"if [ $NODE_RANK$TRAINLANE_ATTEMPT = 11 ]; then {sick}\nelse {well}\nfi",
    )
    stand_in(tmp_path / "bin", "torch.py", "raise ImportError('not in this image')")
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{path}", "PYTHONPATH": str(tmp_path / "bin")}
    training, said = train_locally(
        tmp_path, "echo trained", nodes=2, node_check=True, probe=False, monitor="nvidia-smi", env=env
    )
    assert causes_of(training) == ["unhealthy-node", None]
    assert training.attempts[0].failure.message.startswith("unhealthy-node: node 1: device 0: 2 uncorrect")
    assert any("the devices were not tested: PyTorch cannot be imported" in line for line in said)
    assert sorted(line for line in said if line.startswith("[")) == ["[node-0] trained", "[node-1] trained"]


def test_a_check_that_cannot_run_costs_the_job_nothing(tmp_path):
    env = {"PATH": stand_in(tmp_path / "bin", "python3", "echo broken; exit 9")}
    training, said = train_locally(tmp_path, "echo trained", node_check=True, env=env)
    assert causes_of(training) == [None]
    assert (
        "trainlane: node check: the devices were not tested: the check's Python ended with status 9" in said
    )
    assert (tmp_path / FOLDER / "attempt-1/node-0.log").read_text() == "trained\n"


@pytest.mark.real
def test_a_slow_a_wrong_and_a_badly_linked_node_among_four_real_ones(tmp_path):
    shutil.copy(Path(__file__).parents[3] / "support/faulty_torch.py", tmp_path / "sitecustomize.py")
    fault = "case $TRAINLANE_ATTEMPT/$NODE_RANK in 1/1) echo slow;; 1/3) echo wrong;; 2/2) echo link;; esac"
    env = {"PYTHONPATH": str(tmp_path), "FAULT": fault}
    training, said = train_locally(tmp_path, "echo trained", nodes=4, node_check=True, env=env)
    print(*said, sep="\n")
    assert causes_of(training) == ["unhealthy-node", "unhealthy-node", None]
    first, second, _ = (attempt.failure and attempt.failure.message for attempt in training.attempts)
    slow, wrong = first.split("; ")
    assert slow.startswith("unhealthy-node: node 1: device 0 is slow")
    assert wrong.startswith("node 3: device 0 gave a wrong matrix product")
    assert second == "unhealthy-node: node 2: its all-reduce failed with both node 1 and node 3: a wrong sum"
    assert sum(line.endswith("] trained") for line in said) == 4
    [passed] = [line for line in said if "node check" in line and "testing" not in line]
    assert "TFLOP/s, all-reduce" in passed
