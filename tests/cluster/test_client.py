"""The laptop's commands against the real Argo, through Argo Server and through the kubeconfig alone."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

KUBECONFIG_ALONE = {"ARGO_SERVER": None}
SERVER_ALONE = {"KUBECONFIG": "/absent"}

GATED = """
name: gated
jobs:
  train:
    nodes: 2
    run: |
      echo "started $NODE_RANK"
      until [ -e "$CHECKPOINT_DIR/go" ]; do sleep 0.2; done
      printf '1%%\\r100%%\\n'
      echo '{"step": 1, "loss": 0.5}'
"""
STOPPABLE = """
name: stoppable
jobs:
  train:
    run: |
      if [ -e "$CHECKPOINT_DIR/saved" ]; then echo "resumed"; exit; fi
      trap 'sleep 3; touch "$CHECKPOINT_DIR/saved"; echo "saved"; exit' TERM
      echo "started"
      sleep 600 & wait
"""
TEMPLATE = """
name: applied
params: {LOSS: 1}
jobs: {train: {run: 'echo "{\\"step\\": 1, \\"loss\\": $LOSS}"'}}
"""
# Two hundred steps that need no pod, whose inputs take the status past Argo's 1 MiB.
LARGE = """
from hera.workflows import DAG, Container, Parameter, Suspend, Workflow

with Workflow(generate_name="large-", entrypoint="all", service_account_name="trainlane") as w:
    hello = Container(name="hello", image={image!r}, command=["echo", "hello from Hera"])
    pad = Suspend(name="pad", duration="0", inputs=[Parameter(name="padding", default="x" * 8000)])
    with DAG(name="all"):
        pad(with_items=list(range(200))) >> hello()
"""


@pytest.fixture(scope="module")
def lab(module_site):
    module_site.trainlane("install")
    return module_site


def submit(lab, text, *options, env=None):
    (lab.folder / "pipeline.yaml").write_text(text)
    return lab.trainlane("submit", "pipeline.yaml", *options, env=env)


def read_until(stream, *wanted):
    lines = []
    while not set(wanted) <= set(lines):
        lines.append(stream.readline())
        assert lines[-1], f"it ended without {wanted}: {lines}"
        lines[-1] = lines[-1].rstrip("\n")
    return lines


def hera(lab, *arguments, **variables):
    env = {name: value for name, value in os.environ.items() if name != "ARGO_SERVER"}
    env |= {"TRAINLANE_CONFIG": str(lab.folder), **variables}
    command = [Path(sys.executable).with_name("hera"), *arguments, "--json"]
    done = subprocess.run(command, cwd=lab.folder, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def as_json(lab, *arguments, **options):
    return json.loads(lab.trainlane(*arguments, "--json", **options).stdout)


def test_a_run_is_followed_live_both_ways_and_outlives_its_workflow(lab):
    submitted = submit(lab, GATED, env=SERVER_ALONE)
    run = submitted.stdout.strip()
    assert f"{lab.rig.argo_url}/workflows/{lab.namespace}/{run}" in submitted.stderr

    ways = (SERVER_ALONE, KUBECONFIG_ALONE)
    followers = [lab.start("logs", run, "-f", env=way) for way in ways]
    seen = [read_until(one.stdout, "[node-0] started 0", "[node-1] started 1") for one in followers]
    for way in ways:
        state = as_json(lab, "status", run, env=way)
        running = [(step["name"], step["point"]) for step in state["steps"] if step["status"] == "running"]
        assert (state["status"], running) == ("running", [("train", "main")])
        assert (run, "running") in [
            (one["run"], one["status"]) for one in as_json(lab, "list", env=way)["runs"]
        ]

    (lab.volume / "runs" / run / "main/train/checkpoints/go").touch()
    for lines, follower in zip(seen, followers, strict=True):
        lines += follower.stdout.read().splitlines()
        assert follower.wait() == 0
    assert seen[0] == seen[1]
    assert sum('"loss"' in line for line in seen[0]) == 2

    lab.argo("delete", run)
    lab.rig.wait_for(
        lambda: not lab.get("workflows", f"--field-selector=metadata.name={run}"), "its deletion"
    )
    state = as_json(lab, "status", run)
    assert (state["status"], state["workflow"]) == ("succeeded", None)
    assert state["result"]["points"][0]["jobs"]["train"]["metrics"]["loss"] == 0.5
    assert lab.trainlane("logs", run, "--node", 1).stdout.startswith("started 1\n")
    assert run in lab.trainlane("list", "gated", "--all").stdout


@pytest.mark.parametrize(
    "way",
    [
        pytest.param(KUBECONFIG_ALONE, id="kubeconfig"),
        pytest.param(SERVER_ALONE, id="server", marks=pytest.mark.slow),
    ],
)
def test_ctrl_c_then_stop_then_resume(lab, way):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell passes on "ignore"
    run = submit(lab, STOPPABLE, env=way).stdout.strip()
    follower = lab.start("logs", run, "-f", env=way)
    read_until(follower.stdout, "started")
    follower.send_signal(signal.SIGINT)
    assert follower.wait() == 130
    assert f"trainlane stop {run}" in follower.stderr.read()
    assert "still running" in lab.trainlane("resume", run, env=way, status=2).stderr

    assert lab.trainlane("stop", run, env=way).stdout == f"{run} stopped\n"
    assert (lab.volume / "runs" / run / "main/train/checkpoints/saved").exists()
    assert lab.get("pods,jobs", f"--selector=trainlane/run={run},trainlane/job") == []

    lab.argo("delete", run)
    lab.rig.wait_for(
        lambda: not lab.get("workflows", f"--field-selector=metadata.name={run}"), "its deletion"
    )
    assert lab.trainlane("logs", run, env=way).stdout.split() == ["started", "saved"]
    result = as_json(lab, "resume", run, "--wait", env=way)
    assert (result["run"], result["status"]) == (run, "succeeded")
    assert lab.trainlane("logs", run, env=way).stdout.split() == ["started", "saved", "resumed"]
    listed = as_json(lab, "list", "stoppable", env=way)["runs"]
    assert [one["status"] for one in listed if one["run"] == run] == ["succeeded"]


@pytest.fixture(scope="module")
def applied(lab):
    (lab.folder / "applied.yaml").write_text(TEMPLATE)
    lab.trainlane("apply", "applied.yaml")
    return "applied"


def test_the_sdk_and_the_argo_command_submit_an_applied_template(lab, applied):
    import argo_workflows
    from argo_workflows.api.workflow_service_api import WorkflowServiceApi
    from argo_workflows.model.io_argoproj_workflow_v1alpha1_submit_opts import (
        IoArgoprojWorkflowV1alpha1SubmitOpts as Options,
    )
    from argo_workflows.model.io_argoproj_workflow_v1alpha1_workflow_submit_request import (
        IoArgoprojWorkflowV1alpha1WorkflowSubmitRequest as Request,
    )

    service = WorkflowServiceApi(
        argo_workflows.ApiClient(argo_workflows.Configuration(host=lab.rig.argo_url))
    )
    options = Options(parameters=["LOSS=0.25"])
    request = Request(resource_kind="WorkflowTemplate", resource_name=applied, submit_options=options)
    by_sdk = service.submit_workflow(lab.namespace, request, _check_return_type=False).metadata["name"]
    by_argo = lab.argo("submit", "--from", f"workflowtemplate/{applied}", "--output=name").strip()

    for run, loss in ((by_sdk, 0.25), (by_argo, 1)):
        result = as_json(lab, "status", run, "--wait")["result"]
        assert result["points"][0]["jobs"]["train"]["metrics"]["loss"] == loss
    assert {one["run"] for one in as_json(lab, "list", applied)["runs"]} >= {by_sdk, by_argo}


def test_a_wrong_value_fails_in_prepare_as_bad_input(lab, applied):
    run = lab.argo(
        "submit", "--from", f"workflowtemplate/{applied}", "-p", "nodes=two", "--output=name"
    ).strip()
    steps = as_json(lab, "status", run, "--wait", status=2)["steps"]
    assert [step["name"] for step in steps if step["status"] == "failed"] == ["prepare"]
    assert "jobs.train.nodes" in steps[0]["message"]
    assert "two" in steps[0]["message"]


def test_hera_submits_a_pipeline_file(lab):
    (lab.folder / "by-hera.yaml").write_text(TEMPLATE.replace("applied", "by-hera"))
    result = hera(
        lab, "submit", "by-hera.yaml", "--cluster", lab.cluster_file, "--set", "LOSS=0.125", "--wait"
    )
    assert result["points"][0]["jobs"]["train"]["metrics"]["loss"] == 0.125


def test_hera_submits_a_python_file_whose_status_argo_compresses(lab):
    (lab.folder / "large.py").write_text(LARGE.format(image=lab.rig.busybox_image))
    run = hera(lab, "submit", "large.py", "--wait", ARGO_NAMESPACE=lab.namespace)["run"]
    assert "compressedNodes" in lab.get("workflow", run)["status"]
    for way in (KUBECONFIG_ALONE, SERVER_ALONE):
        assert "hello from Hera" in lab.trainlane("logs", run, env=way).stdout.splitlines()


def test_a_token_has_the_rights_of_its_owner(lab):
    lab.kubectl("create", "serviceaccount", "reader")
    as_reader = SERVER_ALONE | {"ARGO_TOKEN": f"Bearer {lab.kubectl('create', 'token', 'reader').strip()}"}
    assert "the token's roles" in lab.trainlane("list", env=as_reader, status=1).stderr
    lab.kubectl("create", "role", "reader", "--verb=get,list", "--resource=workflows")
    lab.kubectl(
        "create", "rolebinding", "reader", "--role=reader", f"--serviceaccount={lab.namespace}:reader"
    )
    assert as_json(lab, "list", "none", env=as_reader) == {"runs": []}
    assert "there is no run" in lab.trainlane("status", "absent", env=as_reader, status=2).stderr


def test_progress_reaches_a_laptop_both_ways(lab):
    record = """echo '{"step": 7, "total_steps": 20, "loss": 1.5, "step_time_s": 2}'"""
    run = submit(lab, GATED.replace('echo "started $NODE_RANK"', record)).stdout.strip()
    watching = lab.start("watch", "latest", env=SERVER_ALONE)

    def progress(way):
        jobs = as_json(lab, "status", run, env=way)["jobs"]
        return jobs and jobs[0]["progress"]["step"] and jobs[0]["progress"]

    for way in (SERVER_ALONE, KUBECONFIG_ALONE):
        seen = lab.rig.wait_for(lambda way=way: progress(way), "the job's progress")
        assert [seen[key] for key in ("step", "total_steps", "loss", "remaining_s")] == [7, 20, 1.5, 26]
    (lab.volume / "runs" / run / "main/train/checkpoints/go").touch()

    results, changes = watching.communicate(timeout=600)
    assert (watching.returncode, f"{run}: Succeeded" in results) == (0, True)
    assert "train: running, step 7/20, loss 1.500, speed 2 s/step, left 26s" in changes
    assert "trainlane-progress" not in lab.trainlane("logs", run).stdout


@pytest.mark.slow
def test_status_says_why_a_job_waits(lab):
    patch = "{spec: {containers: [{name: main, resources: {limits: {rig.test/none: 1}}}]}}"
    run = submit(lab, f"name: waits\njobs: {{train: {{run: 'true', patch: {patch}}}}}").stdout.strip()

    def reasons():
        return "".join(job["waiting"] or "" for job in as_json(lab, "status", run)["jobs"])

    lab.rig.wait_for(lambda: "rig.test/none" in reasons(), "the reason")
    lab.trainlane("stop", run)


@pytest.mark.slow
def test_a_pipeline_reads_what_another_made(lab):
    (lab.folder / "base.yaml").write_text(
        "name: maker\nenv: {W: made}\njobs: {train: {run: echo $W > $OUTPUT_DIR/w}}"
    )
    made = json.loads(submit(lab, "extend: base.yaml\nname: maker", "--wait", "--json").stdout)["run"]
    reader = """
        extend: base.yaml
        name: reader
        accelerator: ppu-810e
        models: {M: run://maker/train/output}
        jobs: {train: {accelerator: cpu, run: 'test "$(cat $M/w)" = made && ! touch $M/x'}}
    """

    job = json.loads(submit(lab, reader, "--wait", "--json").stdout)["points"][0]["jobs"]["train"]

    assert (job["accelerator"], job["inputs"]["M"]["source"]) == ("cpu", f"run://{made}/train/output")
