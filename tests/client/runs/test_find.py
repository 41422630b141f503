"""Which run a name means, when there are runs on this machine and on Argo."""

import json
from pathlib import Path

import pytest

import trainlane as api
from tests.support.argo_server import workflow
from tests.support.laptop import trainlane
from trainlane.analysis.load_results import find_run


def run_here():
    Path("p.yaml").write_text("name: p\njobs: {train: {run: echo hello}}")
    return api.run(api.load("p.yaml"), echo=len).run


def shown(*arguments):
    return json.loads(trainlane(*arguments, "--json").stdout)["run"]


def test_latest_works_for_every_command_that_takes_a_run(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert "there are no runs in" in trainlane("status", "latest", status=2).stderr
    _, newest = run_here(), run_here()

    for command in ("status", "logs", "stop", "resume", "report"):
        assert shown(command, "latest") == newest


def test_no_command_takes_an_older_run_for_the_latest_because_that_has_no_result():
    _, newest = run_here(), run_here()
    Path(".trainlane/runs", newest, "results.json").unlink()
    next(Path(".trainlane/history/p/runs").glob(f"*{newest}.json")).unlink()

    assert shown("status", "latest") == newest
    assert f"{newest} has no results yet" in trainlane("report", status=1).stderr


def test_results_are_read_from_the_place_that_has_the_latest_run():
    run_here()
    newer = api.run(api.load("p.yaml"), volume="other", echo=len).run

    assert find_run("latest", [".trainlane", "other"], {}).result.run == newer
    assert find_run("latest", ["other", ".trainlane"], {}).result.run == newer


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        ("resume", 2, "run its pipeline again"),
        ("status", 2, "was killed before"),
        ("report", 1, "no results"),
    ],
)
def test_a_run_that_was_killed_before_its_record_is_not_called_a_typo(command, status, said, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    Path(".trainlane/runs/k-1/main/train").mkdir(parents=True)
    Path(".trainlane/runs/k-1/main/train/request.json").write_text("{}")

    assert said in trainlane(command, "k-1", status=status).stderr
    assert "k-1" in trainlane(command, "k-2", status=2).stderr


def test_latest_is_the_newer_of_this_machines_and_argos(argo):
    here = run_here()
    argo.add(workflow("old-1", startedAt="2001-01-01T00:00:00Z"))
    assert shown("status", "latest") == here

    argo.add(workflow("new-1", startedAt="2999-01-01T00:00:00Z"))
    assert shown("status", "latest") == "new-1"
    assert shown("status", "latest", "--volume=.trainlane") == here
    assert shown("status", "old-1") == "old-1"


@pytest.mark.parametrize("mistype", [lambda run: run[:-1], lambda run: f"q{run[1:]}", lambda run: run[:6]])
def test_a_mistyped_local_run_is_not_answered_by_kubernetes(monkeypatch, mistype):
    run = run_here()
    Path("kubeconfig").write_text("not: a kubeconfig")
    monkeypatch.setenv("KUBECONFIG", "kubeconfig")

    message = trainlane("status", mistype(run), status=2).stderr

    assert f"did you mean `{run}`?" in message
    assert "kube" not in message.replace(str(Path.cwd()), "").lower()


def test_a_run_on_argo_is_found_whatever_its_name_looks_like(argo):
    lookalike = f"{run_here()[:-4]}zzzz"
    argo.add(workflow(lookalike))

    assert json.loads(trainlane("status", lookalike, "--json").stdout)["workflow"] == lookalike
