"""Running the trainers of tests/probe/trainers under the probe, and comparing its records with their own."""

import csv
import json
import os
import socket
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import pytest
import yaml

from tests.cluster.rig.layout import TORCH
from tests.support.probed_jobs import ProbedJob
from trainlane.analysis.explain.numbers import judge_numbers
from trainlane.analysis.explain.rank_files import first_nonfinite, read_layers, unwatched_notes
from trainlane.analysis.probe.training import read_trainings

TRAINERS = Path(__file__).parents[1] / "probe/trainers"
COUNTS = ("samples", "tokens", "unpadded")
VARIABLES = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DS_ACCELERATOR": "cpu",
}


def command(script, environment=TORCH):
    """Each node is one rank."""
    place = "RANK=$NODE_RANK LOCAL_RANK=0 WORLD_SIZE=$NNODES"
    return f"{place} env -u PYTHONDONTWRITEBYTECODE {environment}/bin/python {TRAINERS}/{script}"


def run(folder, script, environment=TORCH, **job):
    started = ProbedJob(folder, command(script, environment), **job)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    status, log = started.run(port=port, PATH=f"{environment}/bin:{os.environ['PATH']}", **VARIABLES)
    assert status == 0, log
    return started


def trainlane(folder, *arguments):
    program = [sys.executable, "-m", "trainlane", *arguments]
    return subprocess.run(program, cwd=folder, env=os.environ | VARIABLES, capture_output=True, text=True)


def run_job(folder, script, status=0, **job):
    """Run a pipeline of one job. Return its result, its rows of steps.csv, and its folder."""
    (folder / "p.yaml").write_text(yaml.safe_dump({"name": "p", "jobs": {"train": {"run": script, **job}}}))
    done = trainlane(folder, "run", "p.yaml", "--json")
    assert done.returncode == status, done.stderr
    own = Path(json.loads(done.stdout)["folder"], "main/train")
    rows = list(csv.DictReader((own / "steps.csv").read_text().splitlines()))
    return json.loads((own / "result.json").read_text()), rows, own


def truth_in(folder, *, shared=False):
    """Return each field's value for the whole job, by step. With `shared`, the ranks had one batch."""
    ranks = [[*map(json.loads, path.read_text().splitlines())] for path in sorted(folder.glob("truth-*"))]
    truth = {}
    for name in {name for steps in ranks for name in steps[0]}:
        steps = zip(*([step[name] for step in steps] for steps in ranks if name in steps[0]), strict=True)
        truth[name] = list(map(sum if name in COUNTS and not shared else fmean, steps))
    return truth


def recorded(folder, script, environment=TORCH, *, shared=False, uncounted=0, **job):
    """Return what the hook recorded, having checked that it is all that the trainer knows, and no more."""
    started = run(folder, script, environment, **job)
    (training,), truth = read_trainings([started.attempt], apart=False), truth_in(started.work, shared=shared)
    bounds = pairwise([0, *training.later, len(truth["step_time_s"])])
    assert training.steps == [n + 1 for start, stop in bounds for n in range(stop - start)], training.notes
    columns = training.columns
    for name in truth.keys() & COUNTS:  # the first `uncounted` steps must have no counts
        truth[name][:uncounted] = [None] * uncounted
    for name in (*COUNTS, "skipped"):
        assert columns.get(name) == truth.get(name), name
    assert columns.get("loss") == (pytest.approx(truth["loss"], rel=1e-5) if "loss" in truth else None)
    if "grad_norm" in truth:
        assert columns["grad_norm"] == pytest.approx(truth["grad_norm"], rel=1e-5)
    return training


def paused_steps(training):
    return [
        step for step, time in zip(training.steps, training.columns["step_time_s"], strict=True) if not time
    ]


def check_harmless(folder, ways, environment=TORCH):
    script = f"harmless.py {' '.join(ways)}"
    without, probed = (run(folder / str(probe), script, environment, probe=probe) for probe in (False, True))
    assert probed.log() == without.log()
    assert probed.log().count(" graphs ") == len(ways)
    return probed


def check_explained(folder, monkeypatch, script, environment=TORCH, nodes=1):
    """Check that every rank's first pass is recorded whole, and that no NaN is seen."""
    monkeypatch.setenv("TRAINLANE_EXPLAIN_STEPS", "100")
    attempt = run(folder, script, environment, nodes=nodes).attempt
    assert (unwatched_notes(attempt), first_nonfinite(attempt, 100)) == ([], None)
    ranks = read_layers(attempt).ranks
    assert [judge_numbers({0: each}, {0: each}).verdict for each in ranks.values()] == ["same"] * nodes
