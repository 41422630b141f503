"""What release 792d440 stored still opens, is reused and can be resumed.

`792d440/project.tar.xz` holds three pipelines, and the volume and bucket after that release ran the commands
of `made-by.sh`. `printed/` has what it then printed. No file was changed afterwards.
"""

import json
from pathlib import Path

import pytest

from tests.releases.formats import keys
from tests.releases.stored import STORE, VOLUME, lost, printed, stored, unpacked
from tests.support.laptop import laptop, trainlane

__all__ = ["laptop"]
FIRST, LAST_GOOD, FAILED = "nightly-1106-065238-dc07", "nightly-1118-065305-d3d1", "nightly-1126-065342-86e3"
REPEATED, SWEEP = "adaptive-1124-065319-51a5", "chips-1125-065321-692b"
NIGHTLY_SERIES = "bbe07c8aa973"
WITH_TIMEOUT = "6fc26c1d15f5"  # a time limit started a series then, and no longer does
HERE = ("--cluster=cluster.yaml", *VOLUME)
both_places = pytest.mark.parametrize("place", [VOLUME, STORE], ids=["volume", "store"])


@pytest.fixture(autouse=True)
def bucket(laptop, monkeypatch):
    with unpacked("792d440", monkeypatch) as server:
        yield server


def printed_then(name):
    return json.loads(Path(f"printed/{name}.json").read_text())


def statuses(listing):
    return [(run["run"], run["status"]) for run in listing["runs"]]


def measurements(history):
    return {
        it["series"]: [(run["run"], run["cluster"], run["value"]) for run in it["runs"]]
        for it in history["series"]
    }


@both_places
def test_every_run_opens_whole(place):
    runs = [path.name for path in Path("volume/runs").iterdir()]

    assert len(runs) == 21
    assert {run: lost(stored(run), printed("report", run, *place)) for run in runs} == {
        run: [] for run in runs
    }


def test_runs_are_listed_with_their_logs():
    assert statuses(printed("list", *VOLUME)) == statuses(printed_then("list"))
    assert "the power is gone" in trainlane("status", FAILED, *VOLUME, status=1).stdout
    assert '"step": 8' in trainlane("logs", FIRST, "--job=train", *VOLUME).stdout


@both_places
@pytest.mark.parametrize("pipeline", ["nightly", "adaptive", "chips"])
def test_history_has_the_same_series_from_the_accepted_level_on(place, pipeline):
    then, now = printed_then(f"history-{pipeline}"), printed("history", pipeline, *place)

    expected = measurements(then)
    if joined := expected.pop(WITH_TIMEOUT, None):
        expected[NIGHTLY_SERIES] = sorted(expected[NIGHTLY_SERIES] + joined)
    assert measurements(now) == expected
    assert keys(then) - keys(now) <= {".series..params.jobs.train.progress_timeout"}


@both_places
def test_the_board_shows_each_series_with_or_without_its_kept_summary(place, bucket):
    def rows(board):
        return {(row["pipeline"], row["series"]): (row["state"], row["trend"]) for row in board["rows"]}

    then = printed_then("board")
    now = json.loads(trainlane("board", "--format=json", "-o-", *place).stdout)

    assert "store/board/nightly.json" in bucket.files
    expected = rows(then)
    state, trend = expected["nightly", NIGHTLY_SERIES]
    expected["nightly", NIGHTLY_SERIES] = (state, [*trend, 70.0])  # and the run of WITH_TIMEOUT
    assert {key: rows(now).get(key) for key in expected} == expected
    assert keys(then["rows"]) - keys(now["rows"]) == set()


@both_places
def test_the_sweep_keeps_its_parity_finding_cost_and_devices(place):
    jobs = [point["jobs"]["train"] for point in printed("report", SWEEP, *place)["points"]]
    page = trainlane("report", SWEEP, "--format=html", "-o-", *place).stdout

    assert [job["parity"] and job["parity"]["verdict"] for job in jobs] == [None, "matches", "differs"]
    assert [finding["kind"] for finding in jobs[2]["findings"]] == ["nonfinite-loss"]
    assert [text for text in ("48.33%", "CNY", "Chip-b") if text not in page] == []


def test_the_probes_files_give_the_same_result_again():
    result = Path(f"volume/runs/{SWEEP}/p1-chip-a/train/result.json")
    then = json.loads(result.read_text())
    result.unlink()

    trainlane("resume", SWEEP, *VOLUME, status=1)

    now = json.loads(result.read_text())
    assert then["metrics"]["power_w"] == 300
    assert sum(now["time"].values()) == pytest.approx(sum(then["time"].values()), abs=0.01)
    del then["time"]["lost_s"], then["timeline"][0]["spans"][-1]["kind"]  # the clean exit counted as lost
    for part in ("attempts", "metrics", "time", "timeline", "environment"):
        assert lost(then[part], now[part], part) == []


def test_repeats_that_were_not_needed_stay_out_and_are_not_run_by_resume():
    assert len(json.loads(Path(f"volume/runs/{REPEATED}/run.json").read_text())["points"]) == 3

    trainlane("resume", REPEATED, *VOLUME)

    assert [point["id"] for point in printed("report", REPEATED, *VOLUME)["points"]] == ["p1"]
    assert list(Path("volume/runs", REPEATED).glob("p[23]/train/attempt-*")) == []


def test_a_new_run_reuses_inputs_and_the_once_output_and_continues_the_accepted_level(bucket, monkeypatch):
    def kept():
        return sorted(
            path for path in Path("volume").glob("*/*/*") if path.parts[1] not in ("runs", "history")
        )

    before = kept()
    monkeypatch.setenv("SPEED", "70")

    result = printed("run", "nightly.yaml", *HERE)

    jobs, (trend,) = result["points"][0]["jobs"], result["trends"]
    assert (jobs["tokenize"]["reused"], jobs["tokenize"]["run"]) == (True, FIRST)
    assert kept() == before
    (listed,) = (json.loads(path.read_text()) for path in Path("volume/once").glob("*/files.json"))
    assert listed["sha256"].keys() == {"tokens-0", "tokens-1"}
    assert trend["series"] == NIGHTLY_SERIES
    assert set(trend["values"]) == {70}
    assert len(trend["values"]) > 4
    assert keys(stored(LAST_GOOD)) - keys(stored(result["run"])) == set()
    assert f"store/runs/{result['run']}/results.json" in bucket.files


@pytest.mark.parametrize("flags", [(), ("--set=jobs.train.progress_timeout=20m",)])
def test_max_drop_is_judged_by_the_stored_history(monkeypatch, flags):
    monkeypatch.setenv("SPEED", "50")

    train = printed("run", "nightly.yaml", *flags, *HERE, status=1)["points"][0]["jobs"]["train"]

    assert [(check["rule"], check["limit"]) for check in train["checks"] if not check["passed"]] == [
        ("max_drop", pytest.approx(63))
    ]


def test_the_failed_run_resumes_from_its_checkpoint_and_replaces_the_upload(bucket, monkeypatch):
    assert bucket.files["trained/origin"] == b"from step 0\n"
    monkeypatch.setenv("SPEED", "70")

    train = printed("resume", FAILED, *VOLUME)["points"][0]["jobs"]["train"]

    assert (train["status"], train["attempts"]) == ("succeeded", 2)
    assert bucket.files["trained/origin"] == b"from step 4\n"
    assert printed("report", FAILED, *STORE)["status"] == "succeeded"
