import csv
import io
import json
from datetime import timedelta

import pytest

from tests.support.finished_runs import FIRST_NIGHT, OUT_OF_MEMORY, Trained, cluster, finish, log, nights
from tests.support.laptop import laptop, trainlane  # noqa: F401
from trainlane.analysis.board import stored
from trainlane.analysis.history.store import open_history
from trainlane.configs.schema.pipeline import Schedule
from trainlane.core import clock
from trainlane.core.records.results import Finding
from trainlane.core.storage.open import open_store
from trainlane.steps.report.notify import failed_start

NIGHTLY = Schedule(cron="0 2 * * *")
CRASH = Trained(["Traceback"], status="failed", failure=OUT_OF_MEMORY)


@pytest.fixture
def board(tmp_path, monkeypatch):
    def board(day, *flags, status=0):
        monkeypatch.setattr(clock, "now", lambda: FIRST_NIGHT + timedelta(days=day))
        return trainlane(
            "board", "--volume", tmp_path, "--check", *(flags or ["--json"]), status=status
        ).stdout

    return board


def states(text):
    return [(row["cluster"], row["state"], row["reason"]) for row in json.loads(text)["rows"]]


def test_a_healthy_series_has_its_speed_cost_and_trend(board, tmp_path):
    nights(tmp_path, [1000, 1001, 999], job={"price_per_hour": 3.6}, on=cluster(currency="CNY"))
    (row,) = json.loads(board(2.1))["rows"]
    assert (row["pipeline"], row["accelerator"], row["state"]) == ("sft", "cpu", "ok")
    assert (row["last_run_at"], row["trend"], row["speed"]) == (
        "2026-11-03T02:00:00Z",
        [1000, 1001, 999],
        999,
    )
    assert (row["cost_per_million_tokens"], row["currency"]) == (pytest.approx(1, rel=0.01), "CNY")


@pytest.mark.parametrize(("last", "state", "status"), [([900], "warned", 0), ([900, 900], "regressed", 1)])
def test_one_slow_night_warns_and_two_fail_the_check(last, state, status, board, tmp_path):
    nights(tmp_path, [1000] * 11 + last)
    ((_, found, reason),) = states(board(13, status=status))
    assert (found, "-10.0%" in reason) == (state, True)


def test_a_finding_warns(board, tmp_path):
    finish(tmp_path, [Trained(result={"findings": [Finding(kind="straggler", message="rank 1")]})])
    assert states(board(0.1)) == [("lab", "warned", "straggler")]


def test_a_failure_on_one_cluster_is_not_hidden_by_a_later_success_on_another(board, tmp_path):
    nights(tmp_path, [1000, 1000])
    finish(tmp_path, [CRASH], "crash", 2)
    nights(tmp_path, [1000], first=3, on=cluster("other"))
    assert states(board(3.1, status=1)) == [("lab", "failed", "device-oom"), ("other", "ok", None)]


@pytest.mark.parametrize("speeds", [[], [1000]])
def test_a_run_that_failed_before_any_job_is_failed_until_one_succeeds(speeds, board, tmp_path):
    if speeds:
        nights(tmp_path, speeds)
    started = (FIRST_NIGHT + timedelta(days=1)).isoformat()
    open_history(str(tmp_path), {}, "sft", print).record(
        failed_start("early", "sft", "lab", started, ["no data"])
    )
    assert states(board(1.1, status=1)) == [("lab", "failed", "no data")]
    nights(tmp_path, [1000], first=2)
    assert states(board(2.1)) == [("lab", "ok", None)]


@pytest.mark.parametrize(
    ("day", "state", "status"), [(2.4, "ok", 0), (2.6, "overdue", 1), (90, "overdue", 1)]
)
def test_a_missing_night_is_overdue_after_half_a_period(day, state, status, board, tmp_path, monkeypatch):
    for night in range(2):
        monkeypatch.setattr(clock, "now", lambda night=night: FIRST_NIGHT + timedelta(days=night, minutes=5))
        nights(tmp_path, [1000], first=night, schedule=NIGHTLY)
    assert states(board(day, status=status))[0][1] == state


def test_the_period_decides_which_changes_and_old_series_are_shown(board, tmp_path):
    finish(tmp_path, [Trained(params={"MBS": "9"})], "once", -1)
    nights(tmp_path, [1000] * 10, job={"image": "a:1"})
    finish(tmp_path, [CRASH], "crash", 10)
    nights(tmp_path, [1200], first=11, job={"image": "a:2"})
    week, month = (json.loads(board(11.1, "--json", f"--since={period}")) for period in ("7d", "30d"))
    assert {change["what"] for change in week["changes"]} == {
        "failed: device-oom",
        "succeeded again",
        "image a:1 → a:2",
        "Tokens/s per device 1,000 → 1,200 (+20.0%)",
    }
    assert (len(week["rows"]), len(month["rows"])) == (1, 2)


def test_users_text_stays_text_and_the_page_has_no_remote_part(board, tmp_path):
    finish(tmp_path, [Trained(params={"=A": value}) for value in ("<script>|", "b")])
    page, markdown, table = (board(0.1, "--format", form, "-o", "-") for form in ("html", "md", "csv"))
    assert ("<script" in page, "&lt;script&gt;" in page, "http" in page.replace("http-equiv", "")) == (
        False,
        True,
        False,
    )
    assert r"\<script\>\|" in markdown
    assert {row["params"][:3] for row in csv.DictReader(io.StringIO(table))} == {"'=A"}


def test_the_report_step_refreshes_the_stores_board_for_all_its_clusters(tmp_path, monkeypatch, buckets):
    for name, night in (("east", 0), ("west", 1)):
        site = cluster(name, store="s3://store")
        finish(
            tmp_path / name, [Trained([log(1000)], job={"accelerator": f"{name}-chip"})], name, night, site
        )
    page = (buckets.root / "store/board.html").read_text()
    assert ("east-chip" in page, "west-chip" in page) == (True, True)

    store = open_store(str(buckets.root / "store"))
    first = min((buckets.root / "store/history/sft/runs").iterdir())
    first.write_text("not read, since the summary is kept")
    assert len(stored.read_summaries(store, pytest.fail)[0].rows) == 2
    first.unlink()
    assert len(stored.read_summaries(store, pytest.fail)[0].rows) == 1


def test_no_history_is_an_error_and_never_a_green_check(board):
    assert board(0, status=2) == ""
