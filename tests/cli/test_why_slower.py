"""`--explain` and `trace` on real training with PyTorch, on the CPU."""

import gzip
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.support.hooked_trainers import VARIABLES, command

pytestmark = pytest.mark.real
SECRET = "a-planted-s3cret"
PROGRAM = [sys.executable, "-m", "trainlane"]
FIRST = {"operator": "aten::native_layer_norm", "data": "data", "collective": "communication"}


def trainlane(folder, *arguments, status=0):
    variables = os.environ | VARIABLES
    done = subprocess.run([*PROGRAM, *arguments], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def write(folder, job, **keys):
    document = {"name": "p", "jobs": {"train": {"run": command("planted.py"), **job}}, **keys}
    (folder / "p.yaml").write_text(yaml.safe_dump(document))


@pytest.mark.parametrize(
    ("causes", "nodes"),
    [(["operator"], 1), pytest.param(["operator", "data", "collective"], 2, marks=pytest.mark.slow)],
)
def test_a_planted_cause_comes_first(tmp_path, causes, nodes):
    sweep = {"grid": {"SLOW": ["none", *causes]}}
    write(
        tmp_path,
        {"nodes": nodes},
        params={"SLOW": "none"},
        sweep=sweep,
        parity={"baseline": {"SLOW": "none"}},
    )
    result = json.loads(trainlane(tmp_path, "run", "p.yaml", "--explain", "--json").stdout)
    for cause, point in zip(causes, result["points"][1:], strict=True):
        job = point["jobs"]["train"]
        speed, first = job["explanation"]["speed"], job["explanation"]["speed"]["gap"][0]
        difference = speed["step_ms"] - speed["baseline_step_ms"]
        assert (first["name"], first["share"]) == (FIRST[cause], pytest.approx(1, abs=0.15))
        assert sum(part["ms"] for part in speed["gap"]) == pytest.approx(difference, abs=0.01)
        assert job["cut_short"]
        assert {each["rank"] for each in job["findings"]} <= ({1} if cause == "collective" else set())
    said = trainlane(tmp_path, "explain", "latest").stdout
    assert "ms longer a step than SLOW=none" in said and "of that is `aten::native_layer_norm`" in said
    assert 'id="why"' in Path(result["folder"], "report.html").read_text()
    trainlane(tmp_path, "cp", "latest", "train/traces", "got", "--point", "p1-slow-none")
    (file,) = tmp_path.glob("got/traces/explain/train-step-10-rank-0.json.gz")
    assert json.loads(trainlane(tmp_path, "explain", file, "--json").stdout)["traces"][0]["steps"] == 3


@pytest.mark.slow
def test_an_explained_run_has_the_losses_of_an_ordinary_one(tmp_path):
    write(tmp_path, {"nodes": 2, "env": {"STEPS": 14}})
    runs = [
        json.loads(trainlane(tmp_path, "run", "p.yaml", "--json", *flags).stdout)
        for flags in ([], ["--explain"])
    ]
    ordinary, explained = (Path(run["folder"], "main/train") for run in runs)
    for name in ("output/losses-0", "output/losses-1"):
        assert (explained / name).read_text().split()[:11] == (ordinary / name).read_text().split()[:11]
    assert (explained / "traces").exists() and not list(ordinary.rglob("traces"))


@contextmanager
def running(folder):
    """Yield the job's output folder once it has made 40 steps. Only the run's own shell has the secret."""
    variables = os.environ | VARIABLES | {"PLANTED": SECRET}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            [*PROGRAM, "run", "p.yaml"], cwd=folder, env=variables, stdout=log, stderr=log
        ) as run,
    ):
        try:
            while not (found := [it for it in folder.rglob("losses-0") if it.read_text().count("\n") > 40]):
                assert run.poll() is None, (folder / "log").read_text()
                time.sleep(0.2)
            yield found[0].parent
        except BaseException:
            run.terminate()
            raise


@pytest.mark.slow
def test_a_running_job_is_traced_and_never_beside_its_own_profiler(tmp_path):
    write(
        tmp_path,
        {"secrets": ["PLANTED"], "env": {"AFTERWARDS": "data"}, "expect": {"step_time_s": {"max": 0.1}}},
    )
    with running(tmp_path) as output:
        assert "last rank is 0" in trainlane(tmp_path, "trace", "latest", "--rank", "1", status=2).stderr
        done = trainlane(tmp_path, "trace", "latest", "--steps", "2", "-o", "got")
        assert "stay slower" in done.stderr
        (file,) = (tmp_path / "got").iterdir()
        names = [event["name"] for event in json.loads(gzip.decompress(file.read_bytes()))["traceEvents"]]
        assert (names.count("aten::native_layer_norm"), names.count("login ***")) == (2, 2)
        (output / "collide").touch()
        assert "the job started its own profiler" in trainlane(tmp_path, "trace", "latest", status=1).stderr
        assert "own profiler is running" in trainlane(tmp_path, "trace", "latest", status=1).stderr
        (output / "finish").touch()
    result = json.loads((output.parent / "result.json").read_text())
    assert (result["status"], result["findings"]) == ("succeeded", [])
    assert any("was traced" in note for note in result["notes"])
    assert result["metrics"]["steps"] == (output / "losses-0").read_text().count("\n")
    assert "own profiler saw ['aten::sum']" in (tmp_path / "log").read_text()


@pytest.mark.slow
def test_several_ranks_trace_the_same_steps(tmp_path):
    write(tmp_path, {"nodes": 2, "max_steps": 5000})
    with running(tmp_path):
        done = trainlane(tmp_path, "trace", "latest", "--rank", "0", "--rank", "1", "--json")
        trainlane(tmp_path, "stop", "latest")
    first, second = json.loads(done.stdout)["files"]
    assert first.replace("rank-0", "rank-1") == second
