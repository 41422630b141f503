"""One sweep, several runs in one report, and the shards of a sweep over clusters give the same verdicts."""

import json
from pathlib import Path

import pytest

from tests.support.chat_robot import chat_robot
from tests.support.folder_buckets import buckets  # noqa: F401
from tests.support.laptop import laptop, trainlane  # noqa: F401
from trainlane.client.clusters.sharding import load_shards
from trainlane.configs.errors import InputError
from trainlane.configs.schema.cluster import Cluster
from trainlane.pipelines.local import LocalEngine, make_volume
from trainlane.steps.pin_inputs.step import create_run

PIPELINE = """
name: chips
params: {SLOPE: -1}
jobs:
  train:
    devices: 1
    probe: false
    run: |
      for step in $(seq 20)
      do loss=$((100 + SLOPE * (step - 1)))
        echo "{\\"step\\": $step, \\"loss\\": $loss, \\"step_time_s\\": 1, \\"tokens\\": 9}"
      done
      echo weights > $OUTPUT_DIR/model
per_accelerator: {a100: {params: {SLOPE: %d}}}
sweep: {grid: {accelerator: [h100, a100]}}
"""
KEY = "parity: {baseline: {accelerator: h100}}\n"


def printed(*arguments, status=0):
    return json.loads(trainlane(*arguments, "--json", status=status).stdout)


def verdicts(result):
    jobs = [point["jobs"]["train"] for point in result["points"] if point["jobs"]]
    return [
        (
            job["accelerator"],
            job["status"],
            job["parity"] and (job["parity"]["verdict"], job["parity"]["mean_error"]),
        )
        for job in jobs
    ]


@pytest.mark.parametrize(("slope", "verdict"), [(-1, "matches"), (3, "differs")])
def test_a_report_of_two_runs_agrees_with_one_sweep(slope, verdict):
    Path("p.yaml").write_text(PIPELINE % slope)
    sweep = printed("report", printed("run", "p.yaml")["run"])
    runs = [printed("run", "p.yaml", "--set", f"accelerator={chip}")["run"] for chip in ("h100", "a100")]

    both = printed("report", *runs)

    assert verdicts(both) == verdicts(sweep)
    assert verdicts(both)[1][2][0] == verdict
    assert ("not ranked" in trainlane("report", *runs, "--format=md").stdout) == (verdict == "differs")
    assert [curve["parity_error"] for curve in both["curves"]] == [
        curve["parity_error"] for curve in sweep["curves"]
    ]


@pytest.fixture
def shards(buckets, monkeypatch):  # noqa: F811
    """Run one cluster's shard of a sweep on the local engine, under the name that Argo would give."""

    def run(name, slope, time=1795485600, sweep=None, overrides=None):
        scheduled = 'schedule: {cron: "0 2 * * *"}\nnotify: {to: [on-call], when: [failed]}\n'
        Path("p.yaml").write_text(PIPELINE % slope + KEY + scheduled)
        settings = {"store": "s3://store", "volume": {"claim": "nas"}, "namespace": "team"}
        settings["notify"] = {"on-call": {"type": "slack", "secret": "team"}}
        clusters = [
            Cluster(name=each, accelerators={chip: {"image": "trainer"}}, **settings)
            for each, chip in (("east", "h100"), ("west", "a100"))
        ]
        (loaded,) = (
            it
            for it in load_shards("p.yaml", clusters, overrides or {}, print)
            if it.bundle.cluster.name == name
        )
        bundle = loaded.bundle.model_copy(
            update={"sharding": loaded.bundle.sharding.model_copy(update={"sweep": sweep})}
        )
        engine = LocalEngine(Path(name).absolute(), print)
        run = f"{sweep}-{name}" if sweep else f"chips-{name}-{time}"
        make_volume(engine.volume)
        create_run(run, bundle, loaded.plan, engine.volume, engine.owner, print)
        return engine.resume(run)

    with chat_robot(monkeypatch) as robot:
        run.robot = robot
        yield run


@pytest.mark.parametrize("order", [("east", "west"), ("west", "east")])
@pytest.mark.parametrize(("slope", "verdict"), [(-1, "matches"), (3, "differs")])
@pytest.mark.parametrize("sweep", [None, "chips-a1b2c3"])
def test_the_shard_that_ends_last_judges_and_alerts(shards, order, slope, verdict, sweep):
    results = {name: shards(name, slope, sweep=sweep) for name in order}
    status = int(verdict == "differs")

    stored = printed("report", results["west"].run, "--store=s3://store")
    board = printed("board", "--store=s3://store", "--check", status=status)

    assert verdicts(stored)[0][2][0] == verdict
    assert [(row["cluster"], row["parity"]) for row in board["rows"]] == [("west", verdict), ("east", None)]
    trainlane("history", "--store=s3://store", "--check", status=status)
    assert [b"differs" in body for _, _, body in shards.robot.posts] == [True] * status
    both = printed("report", *(results[name].run for name in ("east", "west")), "--store=s3://store")
    assert [point["id"] for point in both["points"]] == ["p1-h100", "p2-a100"]
    assert verdicts(both)[1:] == verdicts(stored)


def test_parity_is_pending_and_not_red_until_the_baseline_of_the_same_night_has_ended(shards):
    shards("east", 3, time=1795485600 - 86400)

    result = shards("west", 3)

    assert (result.status, result.points[1].jobs["train"].parity.verdict) == ("succeeded", "pending")
    assert printed("board", "--store=s3://store", "--check")["rows"][0]["reason"] == "parity is pending"


@pytest.mark.parametrize(("slope", "status"), [(-1, 0), (3, 1)])
def test_a_shards_upload_waits_for_parity_and_resume_completes_it(shards, buckets, slope, status):  # noqa: F811
    uploading = {"jobs.train.upload": "{.: s3://models/m}"}
    west = shards("west", slope, overrides=uploading)
    assert west.points[1].jobs["train"].waiting_uploads == ["s3://models/m/p2-a100"]
    east = shards("east", slope, overrides=uploading)
    assert "models/m/p2-a100/model" not in buckets.files()
    (buckets.root / "store/runs" / east.run / "results.json").unlink()  # the verdict does not need it again

    trainlane("resume", west.run, "--volume=west", status=status)

    assert ("models/m/p2-a100/model" in buckets.files()) == (status == 0)


def test_parity_across_clusters_needs_their_stores():
    Path("p.yaml").write_text(PIPELINE % -1 + KEY)
    clusters = [
        Cluster(
            name=name, accelerators={name: {"image": "trainer"}}, volume={"claim": "nas"}, namespace="team"
        )
        for name in ("h100", "a100")
    ]
    with pytest.raises(InputError, match="give h100 a `store`"):
        load_shards("p.yaml", clusters, {}, print)
