import json
import shutil
import subprocess

import pytest

from tests.support.folder_buckets import buckets
from tests.support.laptop import argo, laptop, trainlane
from trainlane.pipelines.argo.workflow import bundle_of

__all__ = ["argo", "buckets", "laptop"]
PIPELINE = """
name: p
params: {LR: 1}
code: {SRC: ./src}
jobs:
  train: {image: i, probe: false, run: 'echo $LR $(cat $SRC/file) | tee $OUTPUT_DIR/saw'}
"""
CLUSTER = "name: c\nvolume: {claim: nas}\nstore: s3://b/store\n"


@pytest.fixture(autouse=True)
def _files(laptop):
    (laptop / "p.yaml").write_text(PIPELINE)
    (laptop / "c.yaml").write_text(CLUSTER)
    for name in ("src", "other"):
        (laptop / name).mkdir()
        (laptop / name / "file").write_text(name)


def ran(*arguments):
    result = json.loads(trainlane(*arguments, "--json").stdout)
    return result | {"saw": trainlane("logs", result["run"]).stdout.splitlines()[-1]}


def git(*arguments):
    subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments], check=True)


def test_it_has_the_code_and_settings_of_then(laptop):
    git("init", "-q")
    git("add", "src")
    git("commit", "-qm", "first")
    first = ran("run", "p.yaml", "--set=LR=2", "--tag=a")
    (laptop / "src/file").write_text("edited")
    (laptop / "p.yaml").unlink()

    again = ran("rerun", first["run"])
    changed = ran("rerun", again["run"], "--set=LR=3", "--set=code.SRC=./other", "--tag=b")

    assert again["run"] != first["run"]
    assert (again["saw"], again["inputs"]) == ("2 src", first["inputs"])
    assert again["origin"] == first["origin"] | {"note": f"rerun of {first['run']}"}
    assert (changed["saw"], changed["origin"]["tags"], changed["origin"]["commits"]) == ("3 other", ["b"], {})

    shutil.rmtree(laptop / ".trainlane/code")
    assert "./src has changed since" in trainlane("rerun", first["run"], status=1).stderr


def test_a_pipelines_output_stays_the_one_that_was_read_and_a_changed_one_is_refused(laptop):
    (laptop / "q.yaml").write_text(
        "name: q\nmodels: {M: run://p/train/output}\njobs: {train: {probe: false, run: cat $M/saw}}"
    )
    made, reader = ran("run", "p.yaml"), ran("run", "q.yaml")
    ran("run", "p.yaml", "--set=LR=2")

    assert ran("rerun", reader["run"])["saw"] == "1 src"

    (laptop / ".trainlane/runs" / made["run"] / "main/train/output/saw").write_text("9 src\n")
    assert "has changed since" in trainlane("rerun", reader["run"], status=1).stderr


def test_on_argo_it_takes_the_packed_code_of_then_and_the_image_of_today(argo, laptop, buckets):
    trainlane("submit", "p.yaml", "--cluster=c.yaml")
    first = argo.objects.pop(("workflows", "p-abcde"))
    first["metadata"]["name"] = "p-first"
    argo.add(first)
    (laptop / "src/file").write_text("edited")
    (laptop / "c.yaml").write_text(CLUSTER + "image: newer:1\n")

    refused = trainlane("rerun", "p-first", "--cluster=c.yaml", "--set=code.SRC=./other", status=2)
    trainlane("rerun", "p-first", "--cluster=c.yaml", "--set=LR=2")

    assert "was not sent with p-first" in refused.stderr
    again = bundle_of(argo.objects["workflows", "p-abcde"])
    assert (again.reruns, again.resumes, again.overrides) == ("p-first", None, {"LR": "2"})
    assert (again.folders, again.cluster.image) == (bundle_of(first).folders, "newer:1")
