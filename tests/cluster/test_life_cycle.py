"""What operations see of a run, and how runs, pipelines and the installation come to their end."""

import json
import re
import urllib.request

import pytest

PIPELINE = """
name: watched
params: {CODE: 0}
code: {SRC: ./src}
jobs:
  train:
    accelerator: ppu-810e
    metrics: {skip: 0}
    run: |
      cat $SRC/file
      printf '{"step": %s, "step_time_s": 0.5, "tokens_per_s": 100}\\n' 1 2 3
      exit $CODE
"""
FIRST = {"TRAINLANE_USER": "first@example.com"}
KUBECONFIG_ALONE = {"ARGO_SERVER": None}


@pytest.fixture
def lab(site):
    (site.folder / "p.yaml").write_text(PIPELINE)
    (site.folder / "src").mkdir()
    (site.folder / "src/file").write_text("as it was\n")
    return site


def document(site, *arguments, **options):
    return json.loads(site.trainlane(*arguments, "--json", **options).stdout)


def published(site, name, **labels):
    """The values of a metric of the site's namespace, at the controller's endpoint."""
    with urllib.request.urlopen(f"http://{site.rig.gateway}:9090/metrics") as answer:
        samples = re.findall(rf"(?m)^argo_workflows_trainlane_{name}{{(.*)}} (\S+)", answer.read().decode())
    wanted = [f'{key}="{value}"' for key, value in {"namespace": site.namespace, **labels}.items()]
    return [float(value) for has, value in samples if all(pair in has.split(",") for pair in wanted)]


def metric_errors(site):
    conditions = (each for one in site.get("workflows") for each in one["status"].get("conditions", []))
    return [each["message"] for each in conditions if each["type"] == "MetricsError"]


def stored(site, run):
    return site.rig.s3.list_objects_v2(Bucket=site.bucket, Prefix=f"store/runs/{run}/")["KeyCount"]


def test_pods_have_their_labels_and_the_controller_has_the_runs_metrics(lab):
    lasting = PIPELINE.replace("exit $CODE", "sleep 5; exit $CODE")  # a job's pods are deleted when it ends
    (lab.folder / "p.yaml").write_text(lasting + "sweep: {grid: {CODE: [0, 3]}, parallel: 2}")
    lab.trainlane("install")
    run = lab.trainlane("submit", "p.yaml", "--tag=a", env=FIRST).stdout.strip()
    job = lab.rig.wait_for(lambda: lab.get("pods", "--selector=trainlane/job"), "a job's pod")[0]
    result = document(lab, "status", run, "--wait", status=1)["result"]

    pods = [job, *lab.get("pods")]
    labels = [
        {key.removeprefix("trainlane/"): it for key, it in pod["metadata"]["labels"].items()} for pod in pods
    ]
    assert {(it["pipeline"], it["run"], it["user"]) for it in labels} == {
        ("watched", run, "first.at.example.com")
    }
    of_points = [(it["point"], it["accelerator"]) for it in labels if "point" in it]
    assert set(of_points) == {(point["id"], "ppu-810e") for point in result["points"]}
    assert len(of_points) >= 3

    assert not metric_errors(lab)
    assert lab.get("workflow", run)["spec"]["ttlStrategy"] == {"secondsAfterCompletion": 7 * 86400}
    for way in (None, KUBECONFIG_ALONE):
        (listed,) = document(lab, "list", "--tag=a", env=way)["runs"]
        assert (listed["origin"]["user"], listed["main_result"]) == (
            FIRST["TRAINLANE_USER"],
            "1 of 2 points: error",
        )

    chip = {"pipeline": "watched", "job_name": "train", "accelerator": "ppu-810e"}
    hours = sum(point["jobs"]["train"]["metrics"]["device_hours"] for point in result["points"])
    assert published(lab, "runs_total") == published(lab, "runs_total", status="Failed", cause="error") == [1]
    assert published(lab, "run_duration_seconds_count", pipeline="watched") == [1]
    assert published(lab, "job_failures_total", **chip, cause="error") == [1]
    assert published(lab, "job_duration_seconds_count", **chip) == [2]
    assert published(lab, "job_speed", **chip, metric="tokens_per_s_per_device") == [100]
    assert published(lab, "device_hours_total", **chip) == [pytest.approx(hours)]


@pytest.mark.slow
def test_a_run_is_repeated_and_deleted_and_the_namespace_is_emptied(lab):
    lab.write_cluster(prune={"cron": "0 0 29 2 *", "keep": 0, "older_than": "1s", "store_older_than": "1s"})
    lab.trainlane("install")
    first = document(lab, "submit", "p.yaml", "--wait")
    (lab.folder / "src/file").write_text("edited\n")
    again = document(lab, "rerun", first["run"])["run"]
    assert "have not ended" in lab.trainlane("uninstall", status=2).stderr
    assert "is still" in lab.trainlane("delete", again, "--yes", status=2).stderr
    assert lab.trainlane("logs", again, "-f").stdout.count("as it was") == 1
    assert not metric_errors(lab)

    pruning = lab.argo("submit", "--from=cronworkflow/trainlane-prune", "--output=name").strip()
    lab.trainlane("status", pruning, "--wait")
    assert [path.name for path in (lab.volume / "runs").iterdir()] == [again]
    assert (stored(lab, first["run"]), bool(stored(lab, again))) == (0, True)

    deleted = document(lab, "delete", again, "--yes", env=KUBECONFIG_ALONE)["items"]
    assert [item["what"] for item in deleted] == ["run", "stored run", "Workflow"]
    assert (list((lab.volume / "runs").iterdir()), stored(lab, again)) == ([], 0)
    lab.rig.wait_for(lambda: not lab.get("pods", f"--selector=trainlane/run={again}"), "its pods to go")

    lab.write_cluster()
    assert [change["action"] for change in document(lab, "uninstall")["changes"]] == ["deleted"] * 7
    assert not lab.get("roles,cronworkflows,workflowtemplates")
    assert lab.namespace not in lab.rig.kubectl("get", "clusterroles,clusterrolebindings")
    assert lab.get("pvc")
    assert document(lab, "uninstall")["changes"] == []


@pytest.mark.slow
def test_a_removed_night_ends_and_outlives_its_limit_until_the_store_has_it(lab):
    def use_key(key):
        patch = json.dumps({"stringData": {"AWS_SECRET_ACCESS_KEY": key}})
        lab.kubectl("patch", "secret", lab.storage_secret, "--patch", patch)

    (lab.folder / "p.yaml").write_text(PIPELINE + "schedule: {cron: '@every 10s'}")
    lab.write_cluster(keep_workflows="15s")
    lab.trainlane("install")
    use_key("wrong")
    lab.trainlane("apply", "p.yaml")
    for way in (None, KUBECONFIG_ALONE):
        foreseen = document(lab, "apply", "p.yaml", "--dry-run", env=way)
        assert ([it["action"] for it in foreseen["changes"]], foreseen["diff"]) == (["unchanged"] * 2, "")
    lab.rig.wait_for(lambda: lab.get("pods", "--selector=trainlane/pipeline"), "the night")
    assert "goes on" in lab.trainlane("remove", "watched").stderr
    night = lab.get("workflows")[0]["metadata"]["name"]

    assert document(lab, "status", night, "--wait")["result"]["warnings"]
    assert lab.get("workflow", night)["spec"]["ttlStrategy"] == {}
    assert not lab.get("cronworkflows")

    use_key(lab.rig.s3_keys["AWS_SECRET_ACCESS_KEY"])
    lab.trainlane("resume", night, "--wait")
    lab.rig.wait_for(lambda: not lab.get("workflows"), "both Workflows to expire")
    assert document(lab, "status", night)["status"] == "succeeded"
    assert document(lab, "history", "watched", "--check")["latest_runs"] == []


@pytest.mark.slow
def test_a_run_that_fails_in_its_first_step_is_counted(lab):
    lab.write_cluster(volume={"claim": "absent"})
    lab.trainlane("install")
    lab.trainlane("submit", "p.yaml", "--wait", status=1)

    assert not metric_errors(lab)
    assert published(lab, "runs_total") == published(lab, "runs_total", cause="not-started") == [1]
