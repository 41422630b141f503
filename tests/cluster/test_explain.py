"""An explained run and `trainlane trace` on Argo, with real PyTorch in the pods."""

import gzip
import json

import pytest

from tests.cluster.faults import Run
from tests.support.hooked_trainers import TRAINERS

pytestmark = pytest.mark.slow


def training(site, **keys):
    script = (TRAINERS / "planted.py").read_text()
    start = f'RANK=0 WORLD_SIZE=1 OMP_NUM_THREADS=1 {site.rig.torch}/bin/python "$OUTPUT_DIR/train.py"'
    keys |= {key: site.accelerator()[key] for key in ("image", "patch")}
    return {"run": f"cat >\"$OUTPUT_DIR/train.py\" <<'END'\n{script}END\n{start}", **keys}


def test_an_explained_run_is_read_from_the_store(site):
    jobs = {"train": training(site), "export": {"run": "false", "needs": ["train"]}}
    sweep = {"grid": {"SLOW": ["none", "operator"]}, "parallel": 2}
    keys = {"params": {"SLOW": "none"}, "sweep": sweep, "parity": {"baseline": {"SLOW": "none"}}}
    run = Run(site, jobs, "--explain", **keys)

    assert run.await_end() == "Succeeded"

    _, slow = json.loads(site.trainlane("explain", run.name, "--json").stdout)["jobs"]
    assert (slow["baseline"], slow["speed"]["gap"][0]["name"]) == ("p1-slow-none", "aten::native_layer_norm")
    assert (slow["numbers"]["verdict"], slow["first_nonfinite"]) == ("same", None)
    assert slow["setup"] == [{"name": "SLOW", "baseline": "none", "value": "operator"}]
    again = json.loads(site.trainlane("explain", run.name, run.name, "--json").stdout)["jobs"]
    assert [job["speed"]["baseline_step_ms"] for job in again] == [job["speed"]["step_ms"] for job in again]
    stored = [entry["Key"] for entry in site.rig.s3.list_objects_v2(Bucket=site.bucket)["Contents"]]
    assert not [key for key in stored if "/traces/" in key or "/history/" in key]


def test_a_running_job_is_traced(site):
    run = Run(site, {"train": training(site, env={"STEPS": 10**6})})
    run.until(lambda: run.read("train", "output/losses-0").count("\n") > 40, "some steps")

    done = site.trainlane("trace", run.name, "--steps", "2", "-o", site.folder / "got", "--json")

    (file,) = json.loads(done.stdout)["files"]
    with gzip.open(file) as trace:
        assert [event["name"] for event in json.load(trace)["traceEvents"]].count(
            "aten::native_layer_norm"
        ) == 2
    run.file("train", "output/finish").touch()
    assert run.await_end() == "Succeeded"
    assert any("was traced" in note for note in json.loads(run.read("train", "result.json"))["notes"])
