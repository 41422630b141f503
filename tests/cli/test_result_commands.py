import json
from datetime import timedelta

import pytest
from click.testing import CliRunner

from tests.support.finished_runs import FIRST_NIGHT, OUT_OF_MEMORY, Trained, cluster, finish, log, nights
from tests.support.folder_buckets import FolderBuckets
from trainlane.cli.main import main
from trainlane.cli.show_result import show_result
from trainlane.configs.schema.pipeline import Schedule
from trainlane.core import clock
from trainlane.core.records.results import Environment, RunResult
from trainlane.steps.report.argo_outputs import bounded_summary


@pytest.fixture
def volume(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRAINLANE_CONFIG", str(tmp_path / "config"))
    return tmp_path / ".trainlane"


def trainlane(*arguments, status=0):
    outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome


def test_the_closing_table_has_only_columns_with_values_and_says_what_failed(volume, capsys):
    points = [Trained(params={"MBS": "1"}), Trained(["x"], "failed", OUT_OF_MEMORY, params={"MBS": "8"})]
    show_result(finish(volume, points), False, "runs/r1")
    assert capsys.readouterr().out.splitlines() == [
        "Job    Accelerator  Nodes×devices  MBS  Status               Loss   Step time (s)  Tokens/s",
        "train  cpu          1×1            1    succeeded            2.136  4.096          1,000",
        "train  cpu          1×1            8    failed (device-oom)  -      -              -",
        "",
        "train failed: device-oom (MBS=8)",
        "  node 0 ran out of device memory",
        f"  Evidence: {OUT_OF_MEMORY.evidence}",
        "  Last lines of node 0:",
        "  | Traceback (most recent call last):",
        "  | torch.OutOfMemoryError: out of memory.",
        f"  What to do: {OUT_OF_MEMORY.advice}",
        "",
        "r1: 1 of 2 points failed",
        "Report: runs/r1/report.html",
    ]


def test_a_long_sweep_shows_its_fastest_rows_and_counts_all(volume, capsys):
    result = finish(volume, [Trained([log(100 + n, steps=2)], params={"N": str(n)}) for n in range(40)])
    show_result(result, False, "")
    lines = capsys.readouterr().out.splitlines()
    assert (len(lines), lines[1].split()[3]) == (34, "39")
    show_result(RunResult.model_validate(bounded_summary(result, 3000)), False, "")
    assert "All 40 points succeeded" in capsys.readouterr().out


def test_the_json_document_of_a_run(volume, capsys):
    show_result(finish(volume, [Trained(params={"MBS": "1"})]), True, "runs/r1")
    document = json.loads(capsys.readouterr().out)
    (point,) = document["points"]
    job = point["jobs"]["train"]
    assert (document["run"], document["status"], document["folder"]) == ("r1", "succeeded", "runs/r1")
    assert (point["params"], point["status"]) == ({"MBS": "1"}, "succeeded")
    assert (job["status"], job["attempts"], job["cause"], job["metrics"]["steps"]) == (
        "succeeded",
        1,
        None,
        8,
    )


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["n1"],
        [".trainlane/runs/n1"],
        [".trainlane/runs/n1/results.json"],
        ["n1", "--volume", ".trainlane/runs"],
        ["n1", "--volume", ".trainlane/runs/n1"],
    ],
)
def test_report_finds_a_run(volume, arguments):
    nights(volume, [1000, 900])
    assert json.loads(trainlane("report", *arguments, "--json").stdout)["run"] == "n1"


def test_report_writes_each_form(volume):
    nights(volume, [1000])
    trainlane("report")
    trainlane("report", "-o", "out/r.csv")
    assert (volume.parent / "n0.html").read_bytes() == (volume / "runs/n0/report.html").read_bytes()
    assert (volume.parent / "out/r.csv").read_bytes() == (volume / "runs/n0/results.csv").read_bytes()
    assert trainlane("report", "--format", "md").stdout.startswith("# sft: Succeeded")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["report", "n9"], "(it has n0)"),
        (["report", "no/such"], "give a run's name"),
        (["report", "--volume", "empty"], "there are no runs in"),
        (["report", "--store", "https://example.invalid/x"], "must be oss://"),
        (["report", "--json", "--format", "md"], "give one of them"),
        (["compare", "n0", "n9"], "there is no run n9"),
        (["history", "other"], "has sft"),
        (["history", "--metric", "los"], "the latest has"),
        (["history", "--series", "abc", "--accept"], "there is no series abc"),
    ],
)
def test_bad_input_says_what_would_work(volume, arguments, words):
    nights(volume, [1000])
    assert words in trainlane(*arguments, status=2).stderr


def test_history_prints_the_limit_checks_and_accepts(volume):
    nights(volume, [1000] * 10 + [900, 900])
    assert trainlane("history").stdout.splitlines()[1].split()[-5:] == [
        "900.0",
        "1,000",
        "-10.0%",
        "980.0",
        "regressed",
    ]
    assert "regressed: Tokens/s per device -10.0%" in trainlane("history", "sft", "--check", status=1).stderr
    (series,) = json.loads(trainlane("history", "--metric", "step_time_s", "--json").stdout)["series"]
    assert (series["verdict"], series["better"], series["runs"][-1]["run"]) == ("regressed", "lower", "n11")
    assert "not enough history (2 of 7 runs)" in trainlane("history", "--accept", "--check").stdout


def test_a_laptop_needs_only_the_store(volume, tmp_path, monkeypatch):
    FolderBuckets(tmp_path / "buckets", monkeypatch)
    nights(tmp_path / "nas", [1000, 800], on=cluster(store="s3://s/team"))
    (tmp_path / "lab.yaml").write_text("name: lab\nvolume: {claim: nas}\nstore: s3://s/team\n")
    assert "-20.0%" in trainlane("compare", "n0", "latest", "--cluster", "lab.yaml").stdout
    assert "800.0" in trainlane("history", "--store", "s3://s/team").stdout
    assert "<svg" in trainlane("report", "s3://s/team/runs/n1", "-o", "-").stdout


def test_compare_check_fails_on_a_loss_that_differs_and_on_a_slower_run(volume):
    lines = log(steps=20).splitlines(keepends=True)
    finish(volume, [Trained([log(steps=20)])], "a")
    finish(volume, [Trained([log(steps=20)])], "same", 1)
    finish(
        volume,
        [Trained(["".join(lines[:10] + log(steps=20, loss=2.75).splitlines(True)[10:])])],
        "drifted",
        2,
    )
    finish(volume, [Trained([log(800, steps=20)])], "slow", 3)
    assert "the loss matches that of a/p0" in trainlane("compare", "a", "same", "--check").output
    assert "first over it at step 11" in trainlane("compare", "a", "drifted", "--check", status=1).output
    trainlane("compare", "a", "drifted", "--check", "--tolerance", "0.1")
    assert "worse in step_time_s" in trainlane("compare", "a", "slow", "--check", status=1).output
    (pair,) = json.loads(trainlane("compare", "a", "drifted", "--json").stdout)["pairs"]
    assert pair["parity"]["mean_error"] == pytest.approx(0.05)


def with_torch(version, speed):
    environment = Environment(device="H100", driver="570.1", packages={"torch": version})
    return [Trained([log(speed)], job={"env": {"ALGO": version}}, result={"environment": environment})]


def test_compare_and_a_regression_name_what_changed_in_the_environment(volume):
    for night in range(12):
        result = finish(
            volume, with_torch(*(("2.7", 1000) if night < 10 else ("2.8", 900))), f"n{night}", night
        )
    assert result.trends[0].changes == ["ALGO 2.7 → 2.8", "torch 2.7 → 2.8"]
    assert (
        "; changed with it: ALGO 2.7 → 2.8, torch 2.7 → 2.8" in trainlane("report", "--format", "md").output
    )
    assert "changed: ALGO 2.7 → 2.8, torch 2.7 → 2.8" in trainlane("history").output
    assert (
        "The environment changed: ALGO 2.7 → 2.8, torch 2.7 → 2.8\n"
        in trainlane("compare", "n0", "n11").output
    )
    assert "environment" not in trainlane("compare", "n0", "n1").output


def test_a_failed_night_is_never_steady(volume):
    nights(volume, [1000] * 8)
    finish(volume, [Trained(["x"], "failed", OUT_OF_MEMORY)], "crashed", 8)
    output = trainlane("history", "--check", status=1).output
    assert ("steady" in output, "2026-11-09" in output, "failed (device-oom)" in output) == (
        False,
        True,
        True,
    )
    (series,) = json.loads(trainlane("history", "--json").stdout)["series"]
    assert (series["verdict"], series["failed_runs"][0]["run"]) == ("failed", "crashed")
    assert "crashed" in trainlane("history", "--series", series["series"], "--check", status=1).stdout
    nights(volume, [1000], 9)
    assert "steady" in trainlane("history", "--check").output


def test_a_pipeline_that_never_gave_a_result_fails_the_check(volume):
    finish(volume, [Trained(["x"], "failed", OUT_OF_MEMORY)])
    assert "failed: device-oom" in trainlane("history", "--check", status=1).output


def test_an_accepted_drop_no_longer_fails_the_check(volume):
    nights(volume, [1000, 500], job={"expect": {"tokens_per_s": {"max_drop": 0.05}}})
    trainlane("history", "--check", status=1)
    trainlane("history", "--accept", "--check")


@pytest.mark.parametrize(
    ("schedule", "hours", "overdue"),
    [
        ({"cron": "0 2 * * *"}, 35, False),
        ({"cron": "0 2 * * *"}, 37, True),
        ({"cron": "0 10 * * *", "timezone": "Asia/Shanghai"}, 35, False),
        ({"cron": "0 10 * * *", "timezone": "Asia/Shanghai"}, 37, True),
        ({"cron": "0 2 ? * sun"}, 24 * 10, False),
        ({"cron": "@daily"}, 35, True),
        ({"cron": "@every 1h"}, 3.9, False),  # a usual run takes longer than half its period
        ({"cron": "@every 1h"}, 4.1, True),
        ({"cron": "0 2 30 2 *"}, 9000, False),
    ],
)
def test_a_missing_night_is_overdue(volume, monkeypatch, schedule, hours, overdue):
    monkeypatch.setattr(clock, "now", lambda: FIRST_NIGHT + timedelta(hours=1.5))
    nights(volume, [1000], schedule=Schedule(**schedule))
    monkeypatch.setattr(clock, "now", lambda: FIRST_NIGHT + timedelta(hours=hours))
    document = json.loads(trainlane("history", "--check", "--json", status=int(overdue)).stdout)
    assert (document["series"][0]["verdict"] == "overdue") == overdue
    assert bool(document["latest_runs"][0]["overdue_since"]) == overdue
