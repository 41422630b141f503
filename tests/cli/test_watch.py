"""Each job's progress in `status` and `watch`, from a volume and from a laptop that reaches only Argo."""

import itertools
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import trainlane as api
from tests.support.argo_server import pod_node, workflow
from tests.support.laptop import argo, laptop, trainlane
from tests.support.training import wait_until
from trainlane.cli.show_jobs import job_table
from trainlane.client.argo.argo_server import ArgoServer
from trainlane.client.runs import job_states, local_runs
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.client.runs.job_states import JobState
from trainlane.core import clock
from trainlane.core.records.progress import JobProgress
from trainlane.core.records.repeats import NOT_NEEDED
from trainlane.core.records.results import Finding

__all__ = ["argo", "laptop"]
FILE = """
name: p
jobs:
  train:
    run: |
      echo '{"step": 5, "total_steps": 20, "loss": 2.5, "step_time_s": 4}'
      until [ -e "$GO" ]; do sleep 0.05; done
  evaluate: {run: exit 3}
"""
JUDGED = """
name: p
params: {LOSS: 1}
jobs:
  train:
    probe: false
    run: |
      for step in 1 2 3 4; do echo "{\\"step\\": $step, \\"loss\\": $LOSS}"; done
      [ "$LOSS" != 3 ]
  evaluate: {probe: false, run: "true"}
sweep: {grid: {LOSS: [1, 2, 3]}}
parity: {baseline: {LOSS: 1}}
"""
HANG = Finding(kind="hang", message="rank 5 is in [bold]load_batch")


@pytest.fixture
def local_run(laptop):
    Path("p.yaml").write_text(FILE)
    command = [sys.executable, "-m", "trainlane", "run", "p.yaml"]
    with subprocess.Popen(command, env=os.environ | {"GO": f"{laptop}/go"}, stderr=subprocess.DEVNULL):
        try:
            wait_until(lambda: any('"loss": 2.5' in it.read_text() for it in laptop.rglob("progress.json")))
            yield
        finally:
            Path("go").touch()


def test_status_shows_a_local_jobs_progress_and_watch_follows_it_in_a_terminal(local_run):
    train, evaluate = json.loads(trainlane("status", "latest", "--json").stdout)["jobs"]
    wanted = {"step": 5, "total_steps": 20, "loss": 2.5, "step_time_s": 4, "remaining_s": 60}
    assert (train["status"], evaluate["status"], evaluate["progress"]["step"]) == ("running", "pending", None)
    assert wanted.items() <= train["progress"].items()
    assert "██░░░░░░░░ 5/20  2.500  4 s/step  1m00s" in trainlane("status", "latest").stdout

    screen, terminal = pty.openpty()
    command, shown = [sys.executable, "-m", "trainlane", "watch", "latest"], b""
    with subprocess.Popen(command, stdout=terminal, env=os.environ | {"TERM": "xterm"}) as watching:
        os.close(terminal)
        with suppress(OSError):
            while output := os.read(screen, 4096):
                shown += output
                if b"5/20" in shown:
                    Path("go").touch()
    os.close(screen)
    assert (watching.returncode, b"exited with status 3" in shown) == (1, True)


def test_a_laptop_reads_progress_from_the_train_steps_log(argo):
    now = f"{clock.now():%Y-%m-%dT%H:%M:%S}Z"
    progress = JobProgress(attempt=2, step=7, loss=1.5, device_utilization=0.93, power_w=410, findings=[HANG])
    argo.logs["w-train-1"] = [
        f"{now} {line}" for line in (JobProgress(step=1).to_line(), progress.to_line(), "hi")
    ]
    trained = pod_node("w", "train", "Succeeded")
    argo.add(workflow("w", nodes=[pod_node("w", "train", "Running")]))

    (job,) = json.loads(trainlane("status", "w", "--json").stdout)["jobs"]
    assert (job["job"], job["status"], job["progress"]["step"]) == ("train", "running", 7)
    assert "train: hang: rank 5 is in [bold]load_batch" in trainlane("status", "w").stdout
    assert trainlane("logs", "w").stdout == "hi\n"

    missed = pod_node("w", "collect", "Failed", 2, message="loss is above 1")
    collecting = pod_node("w", "collect", "Pending", 2)  # in a pod of its own, as earlier releases ran it
    argo.script = [workflow("w", nodes=[trained, collecting])] * 3 + [
        workflow("w", "Failed", [trained, missed])
    ]
    lines = [line[10:] for line in trainlane("watch", "w", status=1).stderr.splitlines()]
    assert [line for line in lines if "hang" not in line] == [
        "train: running, attempt 2, step 7, loss 1.500, devices 93% 410 W",
        "collect: failed: loss is above 1",
        "train: failed, attempt 2, step 7, loss 1.500",
    ]


def test_a_job_that_has_waited_for_hours_says_why(argo):
    argo.add(workflow("w", nodes=[pod_node("w", "train", "Running")]))
    waiting = JobProgress(waiting="0/2 nodes have a free device")
    argo.logs["w-train-1"] = [
        f"2020-01-01T00:00:00.123456789Z {waiting.to_line()}",
        "2020-01-01T00:00:01Z trainlane: in touch again after 5s",
    ]

    assert "train  pending\ntrain: waiting: 0/2 nodes have a free device" in trainlane("status", "w").stdout

    argo.logs["w-train-1"].append(f"2020-01-01T00:00:02Z {JobProgress().to_line()}")
    assert trainlane("status", "w").stdout.endswith("train  running\n")


@pytest.mark.parametrize("line", ["trainlane: waiting: for data", f"trainlane: {NOT_NEEDED.message}"])
def test_no_sentence_in_a_jobs_log_changes_its_state(argo, line):
    argo.add(workflow("w", nodes=[pod_node("w", "train", "Running")]))
    argo.logs["w-train-1"] = [f"2020-01-01T00:00:00Z {line}"]

    assert trainlane("status", "w").stdout.endswith("train  running\n")


def test_a_repeat_that_is_not_needed_is_not_listed(argo):
    argo.add(workflow("w", nodes=[pod_node("w", "train", "Running")]))
    argo.logs["w-train-1"] = [f"2020-01-01T00:00:00Z {JobProgress(needed=False).to_line()}"]

    assert json.loads(trainlane("status", "w", "--json").stdout)["jobs"] == []


def test_watch_shows_progress_while_the_workflow_stays_the_same(argo, monkeypatch):
    monkeypatch.setattr(job_states, "_READ_AGAIN_AFTER_S", 0)
    steps, now = itertools.count(1), "2020-01-01T00:00:00Z"
    monkeypatch.setattr(
        ArgoServer, "log", lambda *_, **__: [f"{now} {JobProgress(step=next(steps)).to_line()}"]
    )
    argo.script = [workflow("w", nodes=[pod_node("w", "train", "Running")])] * 3 + [workflow("w", "Failed")]

    assert "train: running, step 3" in trainlane("watch", "w", status=1).stderr


def test_watch_ends_when_the_workflow_is_deleted(argo, monkeypatch):
    argo.add(workflow("w"))
    monkeypatch.setattr(ArgoRuns, "jobs", lambda *_: argo.objects.clear() or [])

    shown = json.loads(trainlane("watch", "w", "--json", status=1).stdout)

    assert (shown["status"], shown["message"]) == ("stopped", "its Workflow was deleted")


def test_watch_outlasts_the_404_of_an_api_server_that_is_starting(argo, monkeypatch):
    answers = iter([workflow("w"), None])
    monkeypatch.setattr(ArgoServer, "get", lambda *_: next(answers, workflow("w", "Succeeded")))

    assert json.loads(trainlane("watch", "w", "--json").stdout)["status"] == "succeeded"


def test_watch_sees_a_local_run_that_ends_between_two_reads(laptop, monkeypatch):
    Path("p.yaml").write_text("name: p\njobs: {train: {run: 'true'}}")
    run = api.run(api.load("p.yaml"), echo=len).run
    results = Path(".trainlane/runs", run, "results.json")
    aside = results.rename("aside.json")

    def exits_now(_owner):  # asked after its results were found to be absent
        aside.rename(results)

    monkeypatch.setattr(local_runs, "living_process", exits_now)

    assert json.loads(trainlane("watch", run, "--json").stdout)["status"] == "succeeded"


def test_status_and_results_json_agree(laptop):
    """Parity fails a job after its result.json is written, and a job after a failure has its own status."""
    Path("p.yaml").write_text(JUDGED)
    run = api.run(api.load("p.yaml"), echo=len).run
    stored = json.loads(Path(".trainlane/runs", run, "results.json").read_text())
    verdicts = [
        (it["id"], name, job["status"]) for it in stored["points"] for name, job in it["jobs"].items()
    ]

    shown = json.loads(trainlane("status", run, "--json", status=1).stdout)

    assert stored["points"][1]["jobs"]["train"]["cause"] == "parity"
    assert {status for _, _, status in verdicts} == {"succeeded", "failed", "skipped"}
    assert [(job["point"], job["job"], job["status"]) for job in shown["jobs"]] == verdicts
    assert shown["status"] == stored["status"]
    assert shown["result"]["points"] == stored["points"]


def test_status_works_without_the_right_to_read_logs(argo):
    argo.add(workflow("w", nodes=[pod_node("w", "train", "Running")]))
    argo.log_refusals = [(403, "forbidden")]

    assert json.loads(trainlane("status", "w", "--json").stdout)["jobs"][0]["progress"]["step"] is None


def test_of_a_long_sweep_the_running_and_failed_jobs_are_shown():
    states = ["succeeded", "failed", "succeeded", "running", "pending"]

    table = job_table([JobState(f"p{n}", "train", status) for n, status in enumerate(states)], most_rows=2)

    assert table.rows == [["train (p1)", "failed"], ["train (p3)", "running"]]
    assert table.left_out == "and 1 more pending, 2 more succeeded"
