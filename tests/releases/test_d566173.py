"""What release d566173 stored still opens, is reused and can be resumed.

`d566173/project.tar.gz` holds a pipeline, and the volume and bucket after that release ran it three times.
The last run failed at step 4 of 8. Only the folder's path and the year were changed afterwards.
"""

import functools
import json
import operator
from pathlib import Path

import pytest

from tests.releases.formats import keys
from tests.releases.stored import STORE, VOLUME, lost, printed, stored, unpacked
from tests.support.laptop import laptop, trainlane

__all__ = ["laptop"]
FIRST, SECOND, FAILED = "nightly-1225-171456-9602", "nightly-1225-171505-b59c", "nightly-1225-171516-0aa8"


@pytest.fixture(autouse=True)
def bucket(laptop, monkeypatch):
    with unpacked("d566173", monkeypatch) as server:
        yield server


@pytest.mark.parametrize("place", [VOLUME, STORE], ids=["volume", "store"])
def test_results_and_history_open_whole(place):
    for run in (FIRST, SECOND, FAILED):
        assert lost(stored(run), printed("report", run, *place)) == []
    assert "the power is gone" in trainlane("report", FAILED, "--format=html", "-o-", *place).stdout
    assert printed("compare", FIRST, SECOND, *place)["pairs"][0]["metrics"]["tokens_per_s"]["change"] == 0
    (series,) = printed("history", "nightly", *place)["series"]
    assert [(run["run"], run["value"]) for run in series["runs"]] == [(FIRST, 100), (SECOND, 100)]


def test_runs_are_listed_with_their_logs():
    states = [(run["run"], run["status"]) for run in printed("list", *VOLUME)["runs"]]

    assert states == [(FIRST, "succeeded"), (SECOND, "succeeded"), (FAILED, "failed")]
    assert "the power is gone" in trainlane("status", FAILED, *VOLUME, status=1).stdout
    assert '"step": 8' in trainlane("logs", FIRST, "--job=train", *VOLUME).stdout


def test_a_new_run_reuses_inputs_and_once_outputs_and_continues_the_history(bucket):
    def kept():
        return sorted(
            path for path in Path("volume").glob("*/*/*") if path.parts[1] not in ("runs", "history")
        )

    before = kept()

    result = printed("run", "pipeline.yaml", "--cluster=cluster.yaml", *VOLUME)

    jobs, (trend,) = result["points"][0]["jobs"], result["trends"]
    assert [(job["reused"], job["run"]) for job in (jobs["tokenize"], jobs["index"])] == [(True, FIRST)] * 2
    assert {path.name for path in set(kept()) ^ set(before)} == {"files.json"}
    lists = [json.loads(path.read_text())["sizes"] for path in Path("volume/once").glob("*/files.json")]
    assert sorted(map(sorted, lists)) == [["index"], ["tokens-0", "tokens-1"]]
    assert (trend["series"], trend["values"]) == (stored(SECOND)["trends"][0]["series"], [100, 100, 100])
    assert keys(stored(SECOND)) - keys(stored(result["run"])) == set()
    assert f"store/runs/{result['run']}/results.json" in bucket.files


def test_a_once_output_of_another_size_is_not_reused_and_stays():
    def reused(*flags):
        jobs = printed("run", "pipeline.yaml", "--cluster=cluster.yaml", *VOLUME, *flags)["points"][0]["jobs"]
        return jobs["tokenize"]["reused"], jobs["index"]["reused"]

    assert [reused("--set=jobs.tokenize.nodes=1"), reused()] == [(False, False), (True, True)]


def test_the_failed_run_resumes_from_its_checkpoint(bucket):
    train = printed("resume", FAILED, *VOLUME)["points"][0]["jobs"]["train"]

    assert (train["status"], train["attempts"], train["metrics"]["loss"]) == ("succeeded", 2, 1.1)
    assert bucket.files["trained/origin"] == b"from step 4\n"
    assert bucket.files["trained/weights"] == b"tiny\nONE TWO\nONE TWO\n"
    assert printed("report", FAILED, *STORE)["status"] == "succeeded"


def test_prune_keeps_the_newest_success_and_what_the_newest_run_needs():
    removed = printed("prune", *VOLUME, "--older-than=0", "--keep=1")["items"]

    assert {item["path"] for item in removed} - {f"runs/{SECOND}/main/train/checkpoints"} == {f"runs/{FIRST}"}


def test_keys_of_a_later_release_are_ignored_at_any_depth_but_refused_in_a_users_file():
    def add_key(path, *places):
        document = json.loads(path.read_text())
        for place in places:
            functools.reduce(operator.getitem, filter(None, place.split(".")), document)["later"] = {"a": 1}
        path.write_text(json.dumps(document))

    run = Path("volume/runs", FAILED)
    add_key(
        run / "run.json", "", "owner", "bundle", "bundle.cluster.volume", "bundle.profiles.cpu.multi_node"
    )
    add_key(run / "main/train/request.json", "job", "job.metrics", "job.expect.loss", "cluster", "inputs.SRC")
    add_key(run / "main/train/training.json", "", "failure")
    add_key(run / "results.json", "")

    assert printed("resume", FAILED, *VOLUME)["status"] == "succeeded"
    Path("cluster.yaml").write_text(Path("cluster.yaml").read_text() + "later: 1\n")
    assert (
        "later: unknown key"
        in trainlane("validate", "pipeline.yaml", "--cluster=cluster.yaml", status=2).stderr
    )
