"""`history` and `board` read one history, and must come to one answer."""

import json
import random
from datetime import timedelta

import pytest
from click.testing import CliRunner

from tests.support.finished_runs import FIRST_NIGHT, OUT_OF_MEMORY, Trained, cluster, finish, log, nights
from tests.support.laptop import laptop, trainlane  # noqa: F401
from trainlane.analysis.history.store import open_history
from trainlane.cli.main import main
from trainlane.configs.schema.pipeline import Schedule
from trainlane.core import clock
from trainlane.steps.report.notify import failed_start

EAST, WEST = cluster("east"), cluster("west")


def crash(**params):
    return Trained(["Traceback"], "failed", OUT_OF_MEMORY, params)


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Return whether both checks pass, and each cluster's states. It fails if the two commands differ."""

    def check(day=25):
        with monkeypatch.context() as patch:
            patch.setattr(clock, "now", lambda: FIRST_NIGHT + timedelta(days=day))
            flags = ["--volume", str(tmp_path), "--check", "--json"]
            history = CliRunner().invoke(main, ["history", *flags])
            board = CliRunner().invoke(main, ["board", "--since=60d", *flags])
        assert history.exit_code == board.exit_code < 2, history.stderr + board.stderr
        rows = {(row["series"], row["cluster"]): row["state"] for row in json.loads(board.stdout)["rows"]}
        for series in json.loads(history.stdout)["series"]:
            state = rows[series["series"], series["cluster"]]
            assert bool(series["failure"]) == (state == "failed")
            assert (series["verdict"] == "overdue") == (state == "overdue")
            assert state in ("failed", "overdue") or series["alert"] == (state == "regressed")
        return history.exit_code == 0, sorted((cluster, state) for (_, cluster), state in rows.items())

    return check


def test_a_lasting_drop_on_one_of_two_clusters_is_found_there_and_only_there(check, tmp_path):
    for night in range(22):
        nights(tmp_path, [1000 if night < 12 else 700], night, EAST)
        finish(tmp_path, [Trained()], f"w{night}", night + 0.1, WEST)
    assert check() == (False, [("east", "regressed"), ("west", "ok")])

    trainlane("history", "--volume", tmp_path, "--accept")
    assert check() == (True, [("east", "ok"), ("west", "ok")])
    series = json.loads(trainlane("history", "--volume", tmp_path, "--json").stdout)["series"]
    assert {each["cluster"]: len(each["runs"]) for each in series} == {"east": 10, "west": 22}


def test_a_failed_experiment_fails_no_check_after_a_good_run(check, tmp_path):
    finish(tmp_path, [crash(MBS="64")], "experiment", 23)
    assert check() == (False, [("lab", "failed")])
    nights(tmp_path, [1000], 24)
    assert check() == (True, [("lab", "failed"), ("lab", "ok")])


def test_a_good_experiment_does_not_hide_a_failed_night(check, tmp_path):
    weekly = {"schedule": Schedule(cron="0 2 * * 2")}
    finish(tmp_path, [crash()], "sft-1795485600", 23, **weekly)
    finish(tmp_path, [Trained(params={"MBS": "1"})], "sft-x7k2p", 24, **weekly)
    assert check() == (False, [("lab", "failed"), ("lab", "ok")])


def test_a_pipeline_that_only_stages_fails_and_recovers(check, tmp_path):
    history = open_history(str(tmp_path), {}, "sft", print)
    history.record(failed_start("a", "sft", "lab", FIRST_NIGHT.isoformat(), ["no data"]))
    assert check() == (False, [("lab", "failed")])
    later = failed_start("b", "sft", "lab", (FIRST_NIGHT + timedelta(days=1)).isoformat(), [])
    history.record(later.model_copy(update={"status": "succeeded"}))
    assert check() == (True, [("lab", "ok")])


def test_a_file_from_the_future_hides_no_failure(check, tmp_path):
    nights(tmp_path, [1000])
    (file,) = tmp_path.glob("history/sft/runs/*")
    moved = file.rename(file.with_name(file.name.replace("2026", "2036", 1)))
    finish(tmp_path, [crash()], "crash", 1)
    assert check() == (False, [("lab", "failed")])
    nights(tmp_path, [1000], 2)
    assert f"{moved} is left out" in trainlane("board", "--volume", tmp_path, "--check", status=1).stderr


def test_a_damaged_file_passes_no_check(check, tmp_path):
    finish(tmp_path, [crash()])
    next(tmp_path.glob("history/sft/runs/*")).write_text("")
    assert check() == (False, [])


@pytest.mark.parametrize("seed", range(4))
def test_they_agree_on_any_history(seed, check, tmp_path):
    chance = random.Random(seed)
    for night in range(20):
        params = {"MBS": chance.choice("1112")}
        speed = chance.choice([1000, 1000, 1000, 800] if night < 14 else [1000, 800, 800])
        job = crash(**params) if chance.random() < 0.15 else Trained([log(speed)], params=params)
        schedule = chance.choice([None, Schedule(cron="0 2 * * *")])
        finish(
            tmp_path, [job], f"n{night}", night, chance.choice([EAST, EAST, EAST, WEST]), schedule=schedule
        )
        assert check(night + chance.choice([0.1, 3]))[1]


def test_runs_stored_under_a_key_that_then_started_a_series_stay_its_baseline(check, tmp_path, monkeypatch):
    params = {"jobs.train.progress_timeout": "10m", "notify": "null"}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("trainlane.analysis.runs.series.keeps_series", lambda *_: False)
        for night in range(12):
            finish(tmp_path, [Trained(params=params)], f"old{night}", night)
    nights(tmp_path, [700, 700], 23)
    assert check() == (False, [("lab", "regressed")])
