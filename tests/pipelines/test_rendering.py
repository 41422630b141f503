import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support import both_engines
from tests.support.documents import cluster_with, loaded
from trainlane.components import installation
from trainlane.configs.errors import InputError
from trainlane.configs.resolve.resolver import resolve
from trainlane.core.records import bundle_codec
from trainlane.core.storage import packed_folders
from trainlane.pipelines.argo.manifest_yaml import dump
from trainlane.pipelines.argo.workflow import bundle_of
from trainlane.pipelines.packing import pack
from trainlane.pipelines.recipe_index import load_pipeline, recipe_files
from trainlane.pipelines.rendering import render

__all__ = ["loaded"]
EXAMPLES = Path(__file__).parents[2] / "examples"
SWEPT = """
name: a
params: {MBS: 1}
jobs: {train: {run: x, nodes: 2}, test: {run: x}}
per_accelerator: {h100: {params: {MBS: 8}}}
sweep: {grid: {accelerator: [cpu, h100]}}
"""


def template(document, name):
    return next(each for each in document["spec"]["templates"] if each["name"] == name)


def test_a_thousand_points_render_to_about_the_size_of_one(loaded):
    one = "name: a\nparams: {A: 0, B: 0, C: 0}\njobs: {train: {run: x}}\n"
    many = loaded(one + f"sweep: {{grid: { {axis: list(range(10)) for axis in 'ABC'} }}}")

    assert len(many.plan.points) == 1000
    assert len(dump(render(many))) < 1.05 * len(dump(render(loaded(one))))


def test_no_user_text_is_left_for_argo_or_kubernetes_to_expand(loaded):
    (workflow,) = render(loaded(both_engines.text_pipeline()), workflow=True)

    assert "$" not in json.dumps(workflow["spec"]["templates"])
    assert "{{" not in json.dumps(workflow["spec"]["arguments"])
    params = resolve(bundle_of(workflow)).points[0].params
    assert params == both_engines.AWKWARD | both_engines.SPELLED | {"FLAG": "unset"}


def test_rendering_depends_on_content_alone(tmp_path):
    def rendered(folder, mtime):
        folder.mkdir()
        both_engines.write_chain(folder)
        os.utime(folder / "src/word", (mtime, mtime))
        return dump(render(load_pipeline(folder / "chain.yaml")))

    assert rendered(tmp_path / "here", 1e9) == rendered(tmp_path / "there", 2e9)


def test_a_field_left_alone_overrides_nothing(loaded):
    (workflow,) = render(loaded(SWEPT), workflow=True)
    fields = {each["name"]: each for each in workflow["spec"]["arguments"]["parameters"]}

    def points():
        found = resolve(bundle_of(workflow)).points
        return [(point.accelerator, point.params["MBS"], point.jobs["train"].nodes) for point in found]

    assert list(fields) == ["accelerator", "nodes", "test-nodes", "explain", "MBS"]
    assert fields["MBS"]["description"].startswith("In the file: 1, 8")
    assert points() == [("cpu", "1", 2), ("h100", "8", 2)]
    fields["accelerator"]["value"], fields["nodes"]["value"] = "h100", "4"
    assert points() == [("h100", "8", 4)]


@pytest.mark.parametrize(
    ("more", "flags"),
    [
        ("", {"params.NEW": "1"}),
        ("", {"sweep.grid.NEW": "[1, 2]"}),
        ("sweep: {grid: {params.NEW: [1, 2]}}", {}),
        ("params: {NEW: 0}", {"NEW": "1", "params.NEW": "2"}),
    ],
)
def test_every_field_of_the_form_can_be_filled_in(loaded, more, flags):
    (workflow,) = render(loaded(f"name: a\njobs: {{train: {{run: x}}}}\n{more}", flags), workflow=True)

    workflow["spec"]["arguments"]["parameters"][-1]["value"] = "7"

    assert [point.params for point in resolve(bundle_of(workflow)).points] == [{"NEW": "7"}]


def test_a_schedule_adds_a_cron_workflow_that_cannot_overlap_or_last_for_ever(loaded):
    text = SWEPT + "schedule: {cron: 0 2 * * *, timezone: Asia/Shanghai, deadline: 6h}"

    published, cron = render(loaded(text))

    assert (cron["spec"]["schedules"], cron["spec"]["timezone"]) == (["0 2 * * *"], "Asia/Shanghai")
    assert cron["spec"]["concurrencyPolicy"] == "Forbid"
    assert cron["spec"]["workflowSpec"] == {
        "activeDeadlineSeconds": 6 * 3600,
        "synchronization": {"mutexes": [{"name": "trainlane-cron-a"}]},
        "workflowMetadata": {"labels": {"trainlane/pipeline": "a"}},
        "workflowTemplateRef": {"name": published["metadata"]["name"]},
    }
    assert render(loaded(text, cluster=cluster_with(store="oss://b/p")))[1]["metadata"]["name"] == "a-site"


def test_the_clusters_side_reaches_every_step(loaded):
    cluster = cluster_with(
        volume={"nfs": {"server": "nas", "path": "/x"}, "mount": "/data"},
        pull_secrets=["pull"],
        secrets={"storage": "keys"},
        env={"MIRROR": "a$b"},
        steps_patch={"metadata": {"labels": {"a": 1}}, "spec": {"nodeSelector": {"pool": "cpu"}}},
    )

    (published,) = render(loaded(SWEPT, cluster=cluster))

    staging, train = template(published, "sync-dataset"), template(published, "train")
    assert train["volumes"] == [{"name": "trainlane", "nfs": {"server": "nas", "path": "/x"}}]
    assert train["container"]["volumeMounts"] == [{"name": "trainlane", "mountPath": "/data"}]
    assert {"name": "MIRROR", "value": "a$$b"} in train["container"]["env"]
    assert train["metadata"]["labels"] == {
        "a": "1",
        "trainlane/pipeline": "a",
        "trainlane/run": "{{workflow.name}}",
    }
    spec = json.loads(train["podSpecPatch"])
    assert (spec["imagePullSecrets"], spec["nodeSelector"]) == ([{"name": "pull"}], {"pool": "cpu"})
    assert spec["terminationGracePeriodSeconds"] == 960
    assert "keys" in str(staging["container"]["envFrom"])
    assert [each.get("prefix") for each in train["container"]["envFrom"]] == ["TRAINLANE_COLLECTING_"]


@pytest.mark.parametrize(
    ("more", "reporting"),
    [
        ("jobs: {train: {run: x}}", ["train"]),
        ("jobs: {a: {run: x, once: true}, b: {run: x}, c: {run: x}}", ["train-c"]),
        ("jobs: {a: {run: x}, b: {run: x, needs: []}}", []),
        ("jobs: {a: {run: x, once: true}}", []),
        ("jobs: {train: {run: x}}\nsweep: {repeats: 2}", []),
    ],
)
def test_only_a_job_that_follows_all_others_may_take_the_place_of_the_report(loaded, more, reporting):
    (published,) = render(loaded(f"name: a\n{more}"))

    tasks = [task for each in published["spec"]["templates"] for task in each.get("dag", {}).get("tasks", [])]
    reports = [
        task for task in tasks if "summary" in str(template(published, task["template"]).get("outputs"))
    ]
    assert [task["name"] for task in reports] == ["report", *reporting]
    assert ("when" in reports[0]) == bool(reporting)


def test_a_packed_folder_leaves_out_what_git_would_and_keeps_modes(loaded, tmp_path):
    for name in ("run.sh", "debug.log", ".env", ".git/HEAD", "data/big", "包/a b.py"):
        (tmp_path / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "src" / name).write_text(name)
    (tmp_path / "src/.gitignore").write_text("*.log\n")
    (tmp_path / "src/run.sh").chmod(0o755)
    pipeline = loaded("name: a\ncode: {SRC: {source: ./src, exclude: [data]}}")
    (tmp_path / "out").mkdir()

    bundle = bundle_codec.decode(bundle_codec.encode(pack(pipeline, upload=False)))
    folder = packed_folders.unpack(pipeline.plan.points[0].inputs["SRC"], bundle, tmp_path / "out")

    files = {
        str(path.relative_to(folder)): os.access(path, os.X_OK)
        for path in folder.rglob("*")
        if path.is_file()
    }
    assert files == {".gitignore": False, "run.sh": True, "包/a b.py": False}
    assert str(tmp_path) not in bundle.model_dump_json()


def test_a_folder_that_is_code_and_data_is_never_packed_without_its_data(loaded, tmp_path):
    for name in (".git/HEAD", "both/main.py", "both/set.bin"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    pipeline = loaded("name: a\ndatasets: {DATA: ./both}\ncode: {SRC: ./both}")
    (tmp_path / ".gitignore").write_text("*.bin\n")
    bundle = pack(pipeline, upload=False)

    unpacked = {
        name: sorted(path.name for path in packed_folders.unpack(planned, bundle, tmp_path / name).iterdir())
        for name, planned in pipeline.plan.points[0].inputs.items()
    }
    assert unpacked == {"DATA": ["main.py", "set.bin"], "SRC": ["main.py"]}


def test_a_large_folder_needs_the_store(loaded, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/noise").write_bytes(os.urandom(100_000))

    with pytest.raises(InputError, match="give the cluster a `store`"):
        render(loaded("name: a\ncode: {SRC: ./src}"))
    (folder,) = pack(
        loaded("name: a\ncode: {SRC: ./src}", cluster=cluster_with(store="s3://b/p")), False
    ).folders.values()
    assert (folder.data, folder.key) == (None, f"folders/{folder.sha256}.tar.gz")


def test_an_older_image_says_that_it_does_not_understand_a_newer_bundle(loaded):
    newer = loaded(SWEPT).bundle.model_copy(update={"format_version": 2, "version": "9.0"})

    with pytest.raises(InputError, match=r"comes from trainlane 9\.0"):
        bundle_codec.decode(bundle_codec.encode(newer))


@pytest.mark.real
def test_argo_lint_passes_what_we_render(loaded, tmp_path):
    cluster = cluster_with(argo={"artifacts": True}, store="s3://b/p", secrets={"jobs": "j"})
    files = [*recipe_files().values(), EXAMPLES / "chain.yaml", EXAMPLES / "nightly.yaml"]
    documents = [document for file in files for document in render(load_pipeline(file, cluster))]
    documents += render(loaded(both_engines.text_pipeline()), workflow=True) + render(
        loaded("name: only-stages")
    )
    documents.append(installation.manifests(cluster)[-1])
    (tmp_path / "all.yaml").write_text(dump(documents))

    linted = subprocess.run(
        ["argo", "lint", "--offline", tmp_path / "all.yaml"], capture_output=True, text=True
    )

    assert linted.returncode == 0, linted.stdout + linted.stderr


@pytest.mark.real
def test_go_reads_our_yaml_as_the_same_strings():
    texts = [
        *both_engines.AWKWARD.values(),
        *both_engines.SPELLED.values(),
        "08",
        "0o17",
        "y",
        "~",
        "-1e3",
        "a\x85b",
    ]
    data = {f"key{number}": text for number, text in enumerate(texts)}
    written = dump([{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data}])

    command = ["kubectl", "label", "--local", "--filename=-", "--output=json", "a=b"]
    read = subprocess.run(command, input=written, capture_output=True, text=True, check=True)

    assert json.loads(read.stdout)["data"] == data == yaml.safe_load(written)["data"]


def test_the_folders_of_every_accelerator_in_the_form_are_packed(loaded, tmp_path):
    for name in ("plain", "special"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    special = {"h100": {"code": {"SRC": "./special"}}, "amd": {"code": {"SRC": "./not-on-this-machine"}}}
    text = f"name: a\naccelerator: h100\ncode: {{SRC: ./plain}}\nper_accelerator: {special}"

    bundle = pack(loaded(text), upload=False)

    specs = [resolve(bundle, {"accelerator": name}).points[0].inputs["SRC"] for name in ("h100", "a100")]
    assert list(bundle.folders) == list(map(packed_folders.key_of, specs))


def test_a_schedule_sets_only_what_a_controller_of_templates_allows(loaded):
    cluster = cluster_with(argo={"templates_only": True})

    _, cron = render(loaded(SWEPT + "schedule: {cron: 0 2 * * *}", cluster=cluster))

    assert set(cron["spec"]["workflowSpec"]) == {
        "activeDeadlineSeconds",
        "workflowMetadata",
        "workflowTemplateRef",
    }


def test_argos_containers_are_confined_and_sized_too_and_a_patch_may_name_them(loaded):
    wait = {"name": "wait", "resources": {"limits": {"memory": "1Gi"}}}
    cluster = cluster_with(steps_patch={"spec": {"containers": [wait]}})

    (published,) = render(loaded(SWEPT, cluster=cluster))

    spec = json.loads(template(published, "prepare")["podSpecPatch"])
    containers = {each["name"]: each for each in spec["containers"] + spec["initContainers"]}
    assert spec["securityContext"]["runAsNonRoot"]
    assert set(containers) == {"main", "wait", "init"}
    assert all(each["securityContext"]["capabilities"] == {"drop": ["ALL"]} for each in containers.values())
    assert containers["wait"]["resources"]["limits"] == {"cpu": "500m", "memory": "1Gi"}
    assert containers["init"]["resources"]["requests"].keys() == {"cpu", "memory"}


@pytest.mark.parametrize(
    "spec",
    [
        {"securityContext": {"runAsUser": 0}},
        {"containers": [{"name": "main", "securityContext": {"privileged": True}}]},
        {"initContainers": [{"name": "chown", "image": "busybox"}]},
    ],
)
def test_steps_whose_patch_may_need_root_are_not_confined(loaded, spec):
    (published,) = render(loaded(SWEPT, cluster=cluster_with(steps_patch={"spec": spec})))

    assert "runAsNonRoot" not in template(published, "train")["podSpecPatch"]
