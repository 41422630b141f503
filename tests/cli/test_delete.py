"""`delete`, and `prune` for the store."""

import json
from datetime import timedelta

import pytest

from tests.support.argo_server import workflow
from tests.support.folder_buckets import buckets
from tests.support.laptop import argo, laptop, trainlane
from trainlane.client.admin.kept_runs import Policy
from trainlane.client.admin.prune_store import RunInStore, expired, read_store
from trainlane.configs.loading.cluster_file import require_cluster
from trainlane.configs.plan import Bundle
from trainlane.core.local_owner import this_process
from trainlane.core.records import bundle_codec
from trainlane.core.storage.open import open_store

__all__ = ["argo", "buckets", "laptop"]
PIPELINE = """
name: p
params: {CODE: 0}
jobs:
  train: {image: i, probe: false, run: 'echo model > $OUTPUT_DIR/m; exit $CODE'}
"""
READER = "name: q\nmodels: {M: run://p/train/output}\njobs: {train: {image: i, probe: false, run: 'true'}}"
CLUSTER = "name: c\nvolume: {claim: nas}\nstore: s3://b/store\n"


@pytest.fixture(autouse=True)
def _files(laptop, buckets):
    for name, text in {"p": PIPELINE, "q": READER, "c": CLUSTER}.items():
        (laptop / f"{name}.yaml").write_text(text)


def run(file="p.yaml", *flags, status=0):
    return json.loads(trainlane("run", file, "--cluster=c.yaml", "--json", *flags, status=status).stdout)[
        "run"
    ]


def refusal(name, *flags):
    return trainlane("delete", name, "--yes", *flags, status=2).stderr


def files(laptop):
    return {path for path in laptop.rglob("*") if path.is_file()}


def test_it_shows_first_then_takes_only_that_runs_files_and_the_failure_stays(laptop):
    run()
    failed = run("p.yaml", "--set=CODE=1", status=1)
    before = files(laptop)

    shown = trainlane("delete", failed).stdout
    assert files(laptop) == before
    assert all(text in shown for text in (f"store/runs/{failed}", "--yes goes ahead"))

    trainlane("delete", failed, "--yes")
    assert files(laptop) == {path for path in before if failed not in path.parent.parts}
    trainlane("history", "p", "--check", status=1)
    assert "there is no run" in refusal(failed)
    assert "is not the name of a run" in refusal("..", "--volume=.trainlane")


def test_what_is_in_use_or_cannot_be_made_again_is_refused(laptop):
    first, reader = run(), run("q.yaml")
    assert f"{reader} reads it" in refusal(first, "--force")
    trainlane("delete", reader, "--yes")
    assert "only copy of its pipeline's newest model" in refusal(first)

    second = run()
    folder = laptop / ".trainlane/runs" / second
    record = json.loads((folder / "run.json").read_text())
    compared = record | {"parity": {"baseline_run": first}}
    (laptop / "buckets/b/store/runs" / second / "run.json").write_text(json.dumps(compared))
    assert f"the parity baseline of {second}" in refusal(first, "--force")
    (folder / "results.json").unlink()
    (folder / "run.json").write_text(json.dumps(record | {"owner": this_process().model_dump()}))
    assert "still running" in refusal(second, "--force")
    (folder / "run.json").write_text(json.dumps(record | {"owner": {"uid": "another-machine:1:1:a"}}))
    assert "may be running" in refusal(second)

    trainlane("delete", second, "--yes", "--force")
    trainlane("delete", first, "--yes", "--force")
    assert not list(laptop.glob(".trainlane/runs/*"))


def test_on_argo_a_live_run_and_an_applied_pipelines_input_are_refused_before_any_pod(argo, laptop):
    argo.add(workflow("w", "Failed"), workflow("w-again", labels={"trainlane/run": "w"}))
    argo.add(workflow("made", "Succeeded"))
    trainlane("apply", "q.yaml", "--cluster=c.yaml", "--set=models.M=run://made/train/output")

    assert "w is still running" in refusal("w")
    assert "the applied pipeline q reads it" in refusal("made", "--force")
    assert len(argo.objects) == 4


def test_the_store_loses_only_what_the_volume_has_let_go_and_only_when_asked(laptop, monkeypatch):
    old, pruned_before, named, newest = (run() for _ in range(4))
    upload = laptop / "buckets/b/store/runs" / old / "model"
    upload.mkdir()
    (upload / "trainlane-upload.json").write_text("{}")
    flags = ["prune", "--older-than=0", "--keep=0", f"--keep-run={named}"]
    trainlane(*flags, f"--keep-run={old}", "--yes")
    before = files(laptop / "buckets")
    assert any(pruned_before in path.parts for path in before)
    assert "needs --cluster" in trainlane(*flags, "--store-older-than=0", status=2).stderr

    in_pod = Bundle(pipeline={}, profiles={}, cluster=require_cluster("c.yaml"))
    monkeypatch.setenv(bundle_codec.BUNDLE_VARIABLE, bundle_codec.encode(in_pod))
    assert trainlane(*flags, "--store-older-than=0").stdout.count("stored run") == 2
    assert "stored run" not in trainlane(*flags, "--store-older-than=1d").stdout
    assert files(laptop / "buckets") == before

    trainlane(*flags, "--store-older-than=0", "--yes")
    gone = {path for path in before if {old, pruned_before} & {*path.parts} and upload not in path.parents}
    assert files(laptop / "buckets") == before - gone
    assert any(newest in path.parts for path in before - gone)


def test_an_explained_run_does_not_replace_the_stores_newest_success():
    whole, _ = run(), run("p.yaml", "--explain")
    stored = read_store(open_store("s3://b/store", {}))
    assert [each.name for each in stored if each.succeeded] == [whole]


def test_the_store_keeps_the_newest_the_unfinished_baselines_and_other_clusters_runs():
    def stored(name, day, cluster="c", succeeded=False, baseline=()):
        at = f"2020-01-{day:02}T00:00:00Z"
        return RunInStore(name, cluster, "p", at, at, succeeded, baseline)

    runs = [
        stored("old", 1, baseline=("its-baseline",)),
        stored("its-baseline", 2),
        stored("baseline-of-baseline", 3),
        stored("baseline", 4, baseline=("baseline-of-baseline",)),
        stored("elsewhere", 5, "other", baseline=("baseline",)),
        stored("on-the-volume", 6),
        stored("older-success", 7, succeeded=True),
        stored("success", 8, succeeded=True),
        stored("newest", 9),
        RunInStore("unfinished", "c"),
        RunInStore("damaged"),
    ]
    policy = Policy(timedelta(0), 1, timedelta(0), store_older_than=timedelta(days=1))

    assert expired(runs, "c", policy, {"on-the-volume"}) == ["its-baseline", "old", "older-success"]
