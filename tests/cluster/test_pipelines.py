"""Whole pipelines on real Argo, as a user runs them."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import both_engines
from trainlane.pipelines.recipe_index import RECIPES

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def installed(site):
    site.trainlane("install")
    return site


def submit(site, *arguments, status=0):
    return json.loads(site.trainlane("submit", *arguments, "--wait", "--json", status=status).stdout)


def stored(site, key):
    return site.rig.s3.get_object(Bucket=site.bucket, Key=key)["Body"].read()


def outputs_of(node):
    return {each["name"]: each.get("value") for each in node["outputs"]["parameters"]}


def pod_nodes(workflow, template):
    nodes = workflow["status"]["nodes"].values()
    return [node for node in nodes if node["type"] == "Pod" and node.get("templateName") == template]


def test_the_reference_recipe_trains_on_two_ppu_nodes(installed):
    site = installed
    for text in (RECIPES / "reference/data").iterdir():
        site.rig.s3.upload_file(str(text), site.bucket, f"text/{text.name}")
    settings = ["accelerator=ppu-810e", f"datasets.DATA=s3://{site.bucket}/text/", "STEPS=8", "SEQ_LEN=32"]
    settings.append("jobs.train.env.OMP_NUM_THREADS=1")  # both nodes are this one machine
    waiting = site.start("submit", "reference", *(f"--set={each}" for each in settings), "--wait", "--json")

    def placed():
        pods = site.get("pods", "--selector=trainlane/job")
        return pods if len({pod["spec"].get("nodeName") for pod in pods} - {None}) == 2 else None

    pods = site.rig.wait_for(placed, "training pods on two nodes", timeout=400)
    stdout, stderr = waiting.communicate(timeout=900)

    assert waiting.returncode == 0, stdout + stderr
    assert [pod["spec"]["containers"][0]["resources"]["limits"]["alibabacloud.com/ppu"] for pod in pods] == [
        "1",
        "1",
    ]
    assert [pod["spec"]["automountServiceAccountToken"] for pod in pods] == [False, False]
    run = json.loads(stdout)["run"]
    metrics = json.loads(stored(site, f"store/runs/{run}/results.json"))["points"][0]["jobs"]["train"][
        "metrics"
    ]
    assert metrics["steps"] == 8
    assert metrics["loss"] < metrics["first_loss"]
    outputs = outputs_of(site.get("workflow", run)["status"])
    assert float(outputs["loss"]) == pytest.approx(metrics["loss"], rel=1e-3)
    assert float(outputs["tokens_per_s"]) == pytest.approx(metrics["tokens_per_s"], rel=1e-3)
    logs = site.volume / "runs" / run / "main/train/attempt-1"
    assert sorted(log.name for log in logs.glob("*.log")) == ["node-0.log", "node-1.log"]
    (weights,) = site.volume.glob("models/*/*/model.safetensors")
    assert weights.stat().st_size > 250e6
    assert site.get("jobs,pods,services", "--selector=trainlane/job") == []


def test_jobs_chain_and_upload(installed):
    both_engines.write_chain(installed.folder, upload=f"s3://{installed.bucket}/models/latest")

    document = submit(installed, "chain.yaml")

    both_engines.check_chain(document, installed.volume)
    assert stored(installed, "models/latest/rank-1-of-2").endswith(b"hello\n")


def test_text_stays_text_and_inputs_are_read_only(installed):
    text = both_engines.text_pipeline() + "code: {SRC: {source: ./src, mount: /opt/fixed}}\n"
    text = text.replace(
        "printf %s", 'test -e /opt/fixed/big; if touch \\"$SRC/x\\"; then exit 9; fi; printf %s', 1
    )
    (installed.folder / "text.yaml").write_text(text)
    (installed.folder / "src").mkdir()
    with Path("/dev/urandom").open("rb") as noise:  # too large to travel in the Workflow
        (installed.folder / "src/big").write_bytes(noise.read(200_000))

    document = submit(installed, "text.yaml", f"--set=FLAG={both_engines.BY_FLAG}")

    both_engines.check_text(installed.volume / "runs" / document["run"])
    (staged,) = installed.volume.glob("code/*/*/big")
    assert staged.read_bytes() == (installed.folder / "src/big").read_bytes()


def test_a_failed_point_fails_the_run_stops_no_other_and_can_be_resumed(installed):
    (installed.folder / "flaky.yaml").write_text(both_engines.FLAKY_SWEEP)

    failed = submit(installed, "flaky.yaml", status=1)

    both_engines.check_flaky_failed(failed, installed.volume / "runs" / failed["run"])
    assert installed.get("workflow", failed["run"])["status"]["phase"] == "Failed"
    assert "the last words" in installed.trainlane("status", failed["run"], status=1).stdout

    resumed = json.loads(installed.trainlane("resume", failed["run"], "--wait", "--json").stdout)

    assert resumed["run"] == failed["run"]
    both_engines.check_flaky_resumed(resumed)


@pytest.mark.slow
def test_a_chain_whose_first_job_fails_is_red_and_reported_though_its_last_job_would_report(installed):
    site, cause = installed, "exited with status 3: KeyError: 'labels'"
    jobs = {"tokenize": {"run": "echo \"KeyError: 'labels'\"; exit 3"}, "train": {"run": "true"}}
    (site.folder / "chain.yaml").write_text(json.dumps({"name": "chain", "jobs": jobs}))

    run = submit(site, "chain.yaml", status=1)["run"]

    status = site.get("workflow", run)["status"]
    assert (status["phase"], outputs_of(status)["cause"]) == ("Failed", "error")
    assert status["message"].startswith("train-tokenize: ") and cause in status["message"]
    assert cause in site.trainlane("status", run, status=1).stdout
    assert cause in site.trainlane("report", run, "--format=md").stdout
    assert b"tokenize failed" in stored(site, f"store/runs/{run}/report.html")
    (point,) = json.loads(stored(site, f"store/runs/{run}/results.json"))["points"]
    assert [job["status"] for job in point["jobs"].values()] == ["failed", "skipped"]


def test_components_work_in_a_hand_written_dag(installed):
    site = installed
    site.rig.s3.put_object(Bucket=site.bucket, Key="text/part-0.txt", Body=b"words")
    shutil.copy(EXAMPLES / "own_dag.py", site.folder)
    sources = {"MODEL": f"hf://{site.rig.tiny_model}", "DATA": f"s3://{site.bucket}/text/"}

    site.trainlane("submit", "own_dag.py", "--wait", env=sources)

    (workflow,) = site.get("workflows")
    (download,), (collect,) = pod_nodes(workflow, "download-model"), pod_nodes(workflow, "collect")
    assert len(outputs_of(download)["revision"]) == 40
    assert json.loads(outputs_of(collect)["metrics"])["loss"] == 2.5
    logs = [log.read_text() for log in site.volume.glob("runs/*/*/train/attempt-1/node-*.log")]
    assert len(logs) == 2
    assert all("config.json" in log and "part-0.txt" in log for log in logs)

    run = workflow["metadata"]["name"]
    for _ in ("with its Workflow", "without"):
        (point,) = json.loads(site.trainlane("status", run, "--json").stdout)["result"]["points"]
        assert (point["status"], point["jobs"]["train"]["metrics"]["loss"]) == ("succeeded", 2.5)
        site.kubectl("delete", "workflow", run, "--ignore-not-found")
    assert "part-0.txt" in site.trainlane("logs", run).stdout


def test_the_installed_train_gives_each_accelerator_a_job_of_its_own(installed):
    installed.argo("submit", "--wait", EXAMPLES / "template_ref.yaml")

    requests = [json.loads(path.read_text()) for path in installed.volume.glob("runs/*/*/train/request.json")]
    assert sorted(str(request["job"]["resource"]) for request in requests) == ["None", "alibabacloud.com/ppu"]
    logs = {log.read_text() for log in installed.volume.glob("runs/*/*/train/attempt-1/node-0.log")}
    assert len(logs) == 2
    assert all(log.startswith("1 x cpu on custom-train-") for log in logs)


def test_prepare_names_a_missing_claim_and_secret_before_anything_is_staged(site):
    site.write_cluster(volume={"claim": "absent"}, secrets={"hub": "no-token"})
    site.trainlane("install")
    (site.folder / "lost.yaml").write_text(f"name: lost\nmodels: {{MODEL: hf://{site.rig.tiny_model}}}\n")

    failed = site.trainlane("submit", "lost.yaml", "--wait", status=1)

    assert "absent" in failed.stderr
    assert "no-token" in failed.stderr
    (workflow,) = site.get("workflows")
    assert pod_nodes(workflow, "pin-inputs") == []


def test_a_second_run_needs_two_pods_and_a_claim_that_has_gone_is_still_named(installed):
    site, kubeconfig = installed, {"ARGO_SERVER": None}
    (site.folder / "short.yaml").write_text("""name: short\njobs: {train: {run: 'echo "loss: 0.5"'}}\n""")

    def run(status=0):
        done = site.trainlane("submit", "short.yaml", "--wait", "--json", env=kubeconfig, status=status)
        result = json.loads(done.stdout)
        nodes = site.get("workflow", result["run"])["status"]["nodes"].values()
        return result, sorted(node["templateName"] for node in nodes if node["type"] == "Pod")

    assert run()[1] == ["pin-inputs", "prepare", "train"]
    result, pods = run()
    assert (result["status"], pods) == ("succeeded", ["pin-inputs", "train"])
    assert json.loads(stored(site, f"store/runs/{result['run']}/results.json"))["status"] == "succeeded"

    site.kubectl("delete", "pvc", site.claim, "--wait=false")
    result, pods = run(status=1)
    assert (pods, f"PersistentVolumeClaim {site.claim}" in result["errors"][0]) == (
        ["clean-up", "prepare"],
        True,
    )
