"""Keys as a user writes them, followed to what they change. The steps' own tests begin at their requests."""

import hashlib
import shutil
import sys

import pytest

import trainlane
from tests.support.attempts import env_of, main_container, templates
from tests.support.documents import cluster_with
from tests.support.loopback import FileServer
from tests.support.staging import open_lab, read_tree, write_tree
from trainlane.steps.train.turns import turn_order

JOB = "name: a\njobs: {train: {run: x}}\n"
PROFILE = """
name: chip
resource: example.com/chip
devices_per_node: 4
kind: pytorchjob
single_node_kind: job
image: example/chip
resources: {ephemeral-storage: 100G}
labels: {a: all}
annotations: {a: all}
node_selector: {a: all}
env: {A: all}
patch: {spec: {hostIPC: true}}
multi_node:
  labels: {b: many}
  annotations: {b: many}
  node_selector: {b: many}
  env: {B: many}
  patch: {spec: {hostPID: true}}
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    yield from open_lab(tmp_path, monkeypatch)


@pytest.fixture
def run(loaded, tmp_path):
    def run(text, echo=len):
        return trainlane.run(loaded(text), volume=tmp_path / "nas", echo=echo)

    return run


def argo_templates(pipeline):
    return {each["name"]: each for each in trainlane.render(pipeline)[0]["spec"]["templates"]}


@pytest.mark.parametrize(("nodes", "kind", "many"), [(1, "Job", None), (2, "PyTorchJob", "many")])
def test_a_profile_reaches_the_pod(loaded, tmp_path, nodes, kind, many):
    (tmp_path / "chip.yaml").write_text(PROFILE)
    pipeline = loaded(
        JOB + "accelerator: ./chip.yaml", {"jobs.train.nodes": str(nodes), "jobs.train.devices": "2"}
    )

    manifests = trainlane.render(pipeline, job="train")

    pod = templates(manifests)[0]
    main = main_container(pod)
    assert (manifests[-1]["kind"], main["image"]) == (kind, "example/chip")
    assert main["resources"]["limits"] == {"example.com/chip": 2, "ephemeral-storage": "50G"}
    for marks in (pod["metadata"]["labels"], pod["metadata"]["annotations"], pod["spec"]["nodeSelector"]):
        assert (marks["a"], marks.get("b")) == ("all", many)
    assert (env_of(pod)["A"], env_of(pod).get("B")) == ("all", many)
    assert (pod["spec"]["hostIPC"], pod["spec"].get("hostPID", False)) == (True, bool(many))


def test_an_mpi_jobs_ssh_folder_and_an_ascend_jobs_rank_table_root(loaded):
    def manifest(keys):
        text = f"name: a\naccelerator: ascend-910\njobs: {{t: {{run: x, nodes: 2, {keys}}}}}"
        return trainlane.render(loaded(text), job="t")[-1]

    mpi = manifest("kind: mpijob, options: {ssh_folder: /home/me/.ssh}")
    ascend = manifest("options: {rank_table: true, rank_table_root: /tables}")

    assert mpi["spec"]["sshAuthMountPath"] == "/home/me/.ssh"
    assert "/root/.ssh" not in str(mpi)
    (table,) = [each for each in templates(ascend)[0]["spec"]["volumes"] if each["name"] == "ranktable"]
    assert table["hostPath"]["path"].startswith("/tables/")


def test_each_step_gets_the_clusters_account_and_image_and_only_the_secrets_it_needs(loaded):
    names = ("storage", "hub", "pai", "jobs")
    cluster = cluster_with(
        service_account="robot",
        image="public.test/steps:7",
        registries={"public.test": "vpc.test"},
        secrets=dict(zip(names, names, strict=True)),
        notify={"team": {"type": "slack", "secret": "hook"}},
    )

    steps = argo_templates(loaded(JOB + "notify: {to: team}", cluster=cluster))

    for name, secrets in {
        "download-model": {"storage", "hub"},
        "train": {"pai", "jobs", "storage", "hook"},
        "report": {"storage", "jobs", "hook"},
    }.items():
        container = steps[name]["container"]
        assert (steps[name]["serviceAccountName"], container["image"]) == ("robot", "vpc.test/steps:7")
        assert {source["secretRef"]["name"] for source in container["envFrom"]} == secrets


@pytest.mark.parametrize(
    ("more", "at_once", "started"), [("", 1, 3), ("sweep: {repeats: 5, parallel: 3}", 3, 6)]
)
def test_argo_starts_as_many_points_as_may_run_and_more_to_wait(loaded, more, at_once, started):
    plan = loaded(JOB + more).plan
    assert turn_order(plan, [point.id for point in plan.points]).parallel == at_once
    assert argo_templates(loaded(JOB + more))["sweep"]["parallelism"] == started


def test_a_local_run_has_parallel_points_at_work_together(run, tmp_path):
    meet = f"touch {tmp_path}/$ME; until [ -e {tmp_path}/a -a -e {tmp_path}/b ]; do sleep 0.05; done"
    sweep = "sweep: {grid: {ME: [a, b]}, parallel: 2}"

    result = run(f"name: a\njobs: {{t: {{run: '{meet}', timeout: 30s}}}}\n{sweep}")

    assert result.status == "succeeded"


def test_a_schedule_is_in_utc_unless_it_says_otherwise(loaded):
    _, cron = trainlane.render(loaded(JOB + "schedule: {cron: '@daily'}"))

    assert (cron["spec"]["schedules"], cron["spec"]["timezone"]) == (["@daily"], "UTC")


def test_each_time_limit_reaches_the_job_in_seconds(loaded):
    def limits(keys):
        job = loaded(f"name: a\njobs: {{t: {{run: x, {keys}}}}}").plan.points[0].jobs["t"]
        return job.timeout_s, job.queue_timeout_s, job.stall_timeout_s

    assert limits("timeout: 12h, queue_timeout: 30m, stall_timeout: 90s") == (43200, 1800, 90)
    assert limits("") == (None, 86400, 3600)


def test_the_keys_of_an_input_choose_what_the_job_sees(run, lab, tmp_path):
    files = {"a.txt": b"old", "b.txt": b"b", "c.bin": b"c"}
    hub = lab.serve("hf", files)
    first = hub.refs["main"]
    hub.push({"a.txt": b"new"})
    archive = shutil.make_archive(str(tmp_path / "set"), "zip", write_tree(tmp_path / "set", {"d": b"d"}))
    content = tmp_path.joinpath(archive).read_bytes()
    web = lab.servers.enter_context(FileServer({"set.zip": content}))

    def pipeline(sha256):
        return f"""
            name: a
            models: {{M: {{source: 'hf://team/model', revision: {first}, include: '*.txt', exclude: b.*}}}}
            datasets: {{D: {{source: '{web.url}/set.zip', sha256: {sha256}, extract: true}}}}
            jobs: {{t: {{run: 'cp "$M"/* "$D"/* "$OUTPUT_DIR"'}}}}
        """

    result = run(pipeline(hashlib.sha256(content).hexdigest()))

    assert read_tree(tmp_path / "nas/runs" / result.run / "main/t/output") == {"a.txt": b"old", "d": b"d"}
    assert run(pipeline("a" * 64)).status == "failed"


def test_the_keys_of_metrics_shape_the_figures(run):
    result = run("""
        name: a
        jobs:
          t:
            devices: 2
            run: |
              for time in 50 1 2 2 2 9; do
                echo "{\\"step\\": $((++step)), \\"step_time_s\\": $time}"
                echo "accuracy=$step"
              done > "$OUTPUT_DIR/figures"
            metrics:
              format: trainlane
              files: fig*
              skip: 1
              trim: 1
              patterns: {accuracy: 'accuracy=(\\d+)'}
              tokens_per_step: 1000
              seq_len: 10
    """)

    expected = {"step_time_s": 2, "tokens_per_s_per_device": 250, "samples_per_s": 50, "accuracy": 6}
    assert result.points[0].jobs["t"].metrics.items() >= expected.items()


def test_a_local_run_first_says_what_it_ignores_and_lacks(run, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    lines = []

    with pytest.raises(trainlane.TrainlaneError, match="absent"):
        run("name: a\ndatasets: {D: 'volume://absent'}\njobs: {t: {run: torchrun x, image: i}}", lines.append)

    assert "ignores `image` and `mount`" in lines[0]
    assert "pip install torch" in lines[1]
