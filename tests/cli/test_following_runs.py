"""submit, apply, list, status, logs and stop, against a small Argo Server and against a volume."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import trainlane as api
from tests.support.argo_server import PIPELINE, pod_node, workflow
from tests.support.laptop import argo, laptop, trainlane  # noqa: F401
from trainlane.client.argo import reconnect
from trainlane.client.runs.argo_runs import ArgoRuns
from trainlane.pipelines.argo.workflow import bundle_of

RUN = "demo-abcde"
FILE = "name: demo\nparams: {LR: 1}\njobs: {train: {run: 'echo step $NODE_RANK', nodes: 2}}\n"
HERA_FILE = "from hera.workflows import Workflow\nw = Workflow(generate_name='mine-', namespace='lab')\n"


@pytest.fixture
def server(argo):  # noqa: F811
    Path("demo.yaml").write_text(FILE)
    Path("cluster.yaml").write_text("name: c\nvolume: {claim: nas}\n")
    return argo


def ended(phase, *nodes, **status):
    verdict = "succeeded" if phase == "Succeeded" else "failed"
    summary = {"run": RUN, "pipeline": "demo", "cluster": "c", "status": verdict, "points": []}
    summary |= {"started_at": "2026-01-01T00:00:00Z", "finished_at": "2026-01-01T00:01:00Z"}
    outputs = {"parameters": [{"name": "summary", "value": json.dumps(summary)}]}
    return workflow(RUN, phase, nodes, **{"outputs": outputs} | status)


def training(phase, **fields):
    return pod_node(RUN, "train", phase, **fields)


def test_submit_prints_the_name_alone_and_the_link_beside_it(server):
    result = trainlane("submit", "demo.yaml", "--cluster", "cluster.yaml", "--set", "LR=1e-5")
    assert result.stdout == f"{RUN}\n"
    assert f"{server.url}/workflows/team/{RUN}" in result.stderr
    bundle = bundle_of(server.objects["workflows", RUN])
    assert (bundle.overrides, bundle.cluster.namespace) == ({"LR": "1e-5"}, "team")


def test_a_bad_file_sends_nothing(server):
    assert (
        "jobs.train.nodes" in trainlane("submit", "demo.yaml", "--set", "jobs.train.nodes=0", status=2).stderr
    )
    assert server.requests == []


@pytest.mark.parametrize(("phase", "status"), [("Succeeded", 0), ("Failed", 1)])
def test_waiting_rides_out_pending_drops_and_a_busy_proxy(phase, status, server):
    running = workflow(RUN, nodes=[training("Running", progress="3/10")])
    server.script = [workflow(RUN, ""), workflow(RUN, "Pending"), 503, "drop", running, 502, 403]
    server.script.append(ended(phase, training(phase)))
    result = trainlane("submit", "demo.yaml", "--wait", "--json", status=status)
    assert json.loads(result.stdout)["status"] == phase.lower()
    assert "train: running 3/10" in result.stderr


def test_waiting_gives_up_in_the_end_and_says_that_the_run_goes_on(server, monkeypatch):
    monkeypatch.setattr(reconnect, "TIMEOUT_S", 0.02)
    server.script = [workflow(RUN), *[503] * 50]
    assert "the run goes on" in trainlane("status", RUN, "--wait", status=1).stderr


def test_an_address_that_never_answered_is_not_tried_for_long(server, monkeypatch):
    monkeypatch.setattr(reconnect, "SHORT_TIMEOUT_S", 0.02)
    server.__exit__()
    assert "cannot reach" in trainlane("status", RUN, "--wait", status=1).stderr


def test_a_value_that_prepare_refuses_is_bad_input(server):
    refused = pod_node(RUN, "prepare", "Failed", message="nodes is 0", outputs={"exitCode": "2"})
    server.script = [workflow(RUN, "Failed", [refused])]
    document = json.loads(trainlane("submit", "demo.yaml", "--wait", "--json", status=2).stdout)
    assert (document["status"], document["errors"]) == ("failed", ["prepare: nodes is 0"])


def test_a_failed_workflow_is_never_shown_green(server):
    server.script = [ended("Succeeded") | {"status": ended("Succeeded")["status"] | {"phase": "Error"}}]
    assert json.loads(trainlane("submit", "demo.yaml", "-w", "--json", status=1).stdout)["status"] == "failed"


def test_a_workflow_that_is_deleted_meanwhile_ends_the_wait(server):
    server.add(workflow(RUN))
    states = ArgoRuns().watch(RUN)
    assert next(states).status == "running"
    server.objects.clear()
    assert [(state.status, state.message) for state in states] == [("stopped", "its Workflow was deleted")]


def test_ctrl_c_leaves_the_run_going(server, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ArgoRuns, "watch", interrupted)
    assert f"trainlane stop {RUN}" in trainlane("submit", "demo.yaml", "--wait", status=130).stderr
    assert [request[0] for request in server.requests] == ["POST"]


def test_a_resumed_run_is_known_by_its_first_name(server):
    again = PIPELINE | {"trainlane/run": RUN}
    server.add(workflow(RUN, "Failed"), workflow("mine-1", labels={}))
    server.add(workflow("demo-third", labels=again, created="2026-01-03T00:00:00Z"))
    server.add(workflow("demo-second", "Failed", labels=again, created="2026-01-02T00:00:00Z"))
    assert json.loads(trainlane("status", RUN, "--json").stdout)["workflow"] == "demo-third"
    assert [
        (run["run"], run["status"]) for run in json.loads(trainlane("list", "--json").stdout)["runs"]
    ] == [(RUN, "running")]
    assert "still running" in trainlane("resume", RUN, status=2).stderr


def test_stop_then_resume(server):
    trainlane("submit", "demo.yaml", "--set", "LR=0010")
    first = server.objects["workflows", RUN]
    first["status"] = workflow(RUN, nodes=[pod_node(RUN, "clean-up", "Succeeded")])["status"]
    assert trainlane("stop", RUN).stdout == f"{RUN} stopped\n"
    assert "had ended already" in trainlane("stop", RUN).stderr
    trainlane("resume", RUN)
    bundle = bundle_of(server.requests[-1][3]["workflow"])
    assert (bundle.resumes, bundle.overrides) == (RUN, {"LR": "0010"})


def test_a_long_sweeps_status_shows_what_needs_a_look(server):
    nodes = [pod_node(RUN, f"train-j{number}", "Succeeded", number) for number in range(100)]
    server.add(
        workflow(RUN, nodes=[*nodes, pod_node(RUN, "train-z", "Failed", 100, message="out of memory")])
    )
    shown = trainlane("status", RUN).stdout
    assert "failed: out of memory" in shown
    assert "and 61 more succeeded" in shown


@pytest.mark.parametrize("name", ["absent", "../x", "a,b=c", ""])
def test_an_unknown_run_is_bad_input(name, server):
    assert "trainlane list" in trainlane("status", name, status=2).stderr


def test_following_logs_over_dropped_connections_gives_each_line_once(server):
    texts = ["waiting", "[node-0] a", "[node-1] same", "[node-1] same", "[node-10] x", "[node-1] 50%\r100%"]
    server.logs[f"{RUN}-train-1"] = [f"2026-01-01T00:00:0{n // 3}.1Z {text}" for n, text in enumerate(texts)]
    executors = 'time=2026-01-01T00:00:09Z level=INFO msg="sub-process exited" argo=true error=<nil>'
    server.logs[f"{RUN}-train-1"].append(f"2026-01-01T00:00:09.1Z {executors}")
    server.cut_logs_after = [2, 4, 1]
    server.script = [workflow(RUN, nodes=[training("Running")])] * 3 + [ended("Failed", training("Failed"))]
    assert trainlane("logs", RUN, "-f", status=1).stdout_bytes.decode() == "\n".join([*texts, ""]).replace(
        "\r", "\n"
    )
    assert trainlane("logs", RUN, "--node", 1).stdout_bytes == b"same\nsame\n50%\n100%\n"
    assert "no training log for that" in trainlane("logs", RUN, "--job", "other").stderr


@pytest.mark.parametrize("refusal", [(403, "forbidden"), (404, f'workflows.argoproj.io "{RUN}" not found')])
def test_following_logs_outlasts_the_refusals_of_an_api_server_that_is_starting(server, refusal):
    server.logs[f"{RUN}-train-1"] = ["2026-01-01T00:00:00.1Z step 1"]
    server.log_refusals = [refusal]
    server.script = [workflow(RUN, nodes=[training("Running")])] * 9
    server.script.append(ended("Succeeded", training("Succeeded")))
    assert trainlane("logs", RUN, "-f").stdout == "step 1\n"


def test_a_workflow_that_is_deleted_meanwhile_ends_its_log(server):
    server.log_refusals = [(404, f'workflows.argoproj.io "{RUN}" not found')]
    assert list(ArgoRuns().transport.log(RUN, "pod", None, follow=True)) == []


def test_apply_says_that_a_folder_is_frozen(server):
    Path("src").mkdir()
    Path("src/main.py").write_text("print(1)")
    Path("demo.yaml").write_text(FILE + "code: {SRC: ./src}\nschedule: {cron: '0 2 * * *'}\n")
    result = trainlane("apply", "demo.yaml", "--cluster", "cluster.yaml")
    assert "./src is frozen" in result.stderr
    assert f"CronWorkflow demo created  {server.url}/cron-workflows/team/demo" in result.stdout


def test_install_prints_its_yaml_without_a_cluster(server):
    assert "kind: ServiceAccount" in trainlane("install", "--print", "--cluster", "cluster.yaml").stdout
    assert "needs a cluster file" in trainlane("install", status=2).stderr


def test_hera_submits_a_python_file_and_passes_the_rest_to_hera(server):
    def hera(*arguments):
        script = Path(sys.executable).with_name("hera")
        return subprocess.run([script, *arguments], capture_output=True, text=True, check=True).stdout

    Path("flow.py").write_text(HERA_FILE)
    assert hera("submit", "flow.py") == "mine-abcde\n"
    assert server.requests[-1][:2] == ("POST", "/api/v1/workflows/lab")
    assert "generateName: mine-" in hera("generate", "yaml", "flow.py")


def test_every_workflow_of_a_python_file_is_submitted(server):
    Path("flow.py").write_text(HERA_FILE + "v = Workflow(name='other')\n")
    runs = json.loads(trainlane("submit", "flow.py", "--json").stdout)["runs"]
    assert [(run["run"], run["namespace"]) for run in runs] == [("mine-abcde", "lab"), ("other", "team")]


def test_a_local_run_is_listed_followed_and_stopped():
    Path("demo.yaml").write_text(FILE.replace("$NODE_RANK", "$NODE_RANK; sleep 300"))
    with subprocess.Popen(
        [sys.executable, "-m", "trainlane", "run", "demo.yaml"], stderr=subprocess.PIPE
    ) as process:
        try:
            steps = (line for line in process.stderr if b"] step " in line)
            next(steps), next(steps)
            (run,) = json.loads(trainlane("list", "--json").stdout)["runs"]
            assert run["status"] == "running"
            assert "step 1" in trainlane("logs", run["run"], "--node", 1).stdout.splitlines()
            assert trainlane("stop", run["run"]).stdout == f"{run['run']} failed\n"
        finally:
            process.kill()
    assert {"step 0", "step 1"} <= set(trainlane("logs", run["run"], "-f", status=1).stdout.splitlines())
    assert (
        json.loads(trainlane("status", run["run"], "--json", status=1).stdout)["result"]["run"] == run["run"]
    )


def test_the_logs_of_one_point_as_json():
    Path("demo.yaml").write_text("name: demo\njobs: {t: {run: echo $LR}}\nsweep: {grid: {LR: [a, b]}}")
    run = api.run(api.load("demo.yaml"), echo=len).run

    document = json.loads(trainlane("logs", run, "--point", "p2-lr-b", "--json").stdout)

    (lines,) = document["logs"].values()
    assert (document["status"], "b" in lines, "a" in lines) == ("succeeded", True, False)


def test_python_submits_to_the_pipelines_cluster_and_waits(server):
    with pytest.raises(api.InputError, match="load_cluster"):
        api.submit(api.load("demo.yaml"))
    cluster = api.load_cluster("cluster.yaml")
    server.script = [ended("Failed")]

    result = api.wait(api.submit(api.load("demo.yaml", cluster=cluster)), cluster=cluster)

    assert (result.run, result.status) == (RUN, "failed")
    assert bundle_of(server.requests[0][3]["workflow"]).cluster.namespace == "team"
    server.script = [workflow(RUN, "Failed", [pod_node(RUN, "prepare", "Failed", message="no claim")])]
    with pytest.raises(api.WorkError, match="prepare: no claim"):
        api.wait(RUN, cluster=cluster)


def test_the_cluster_files_server_wins_over_the_variable(server, monkeypatch):
    Path("cluster.yaml").write_text(f"name: c\nvolume: {{claim: nas}}\nargo: {{server: '{server.url}'}}")
    monkeypatch.setenv("ARGO_SERVER", f"{server.url}/elsewhere")

    assert trainlane("submit", "demo.yaml", "--cluster", "cluster.yaml").stdout == f"{RUN}\n"


def test_a_damaged_run_hides_no_other():
    for name, content in (
        ("a", "{"),
        ("b", ended("Succeeded")["status"]["outputs"]["parameters"][0]["value"]),
    ):
        Path("nas/runs", name).mkdir(parents=True)
        Path("nas/runs", name, "results.json").write_text(content)
    runs = json.loads(trainlane("list", "--volume", "nas", "--json").stdout)["runs"]
    assert [(run["run"], run["status"]) for run in runs] == [("a", "unfinished"), ("b", "succeeded")]
