"""What a job costs, how the report ranks chips by it, and the most that `validate` says a sweep can cost."""

import json

import pytest
import yaml

from tests.support.finished_runs import OUT_OF_MEMORY, Trained, cluster, finish, joined, log
from tests.support.laptop import laptop, trainlane  # noqa: F401
from trainlane.analysis.report.page import page
from trainlane.analysis.report.render import render
from trainlane.analysis.report.tables import points_table
from trainlane.analysis.runs.rows import rows_of

IN_YUAN = cluster(currency="CNY")


def only_job(volume, trained):
    return finish(volume, [trained], on=IN_YUAN).points[0].jobs["train"]


def chip(name, per_device, price=None, watts=None, loss=2.5):
    own = json.dumps({"step": 8, "tokens_per_joule": per_device / watts}) if watts else ""
    job = {"accelerator": name, "devices": 2, "price_per_hour": price}
    lines = log(2 * per_device, loss=loss).splitlines()
    first = json.dumps(json.loads(lines[0]) | {"loss": 2.5})
    last = json.dumps(json.loads(lines[-1]) | json.loads(own or "{}"))
    return Trained(["\n".join([first, *lines[1:-1], last, ""])], job=job)


def test_every_attempt_is_paid_for_and_tokens_are_priced_at_the_steady_rate(tmp_path):
    spec = {"nodes": 2, "devices": 8, "price_per_hour": 36}
    job = only_job(tmp_path, Trained([log(100), log(16_000)], job=spec))  # each attempt lasts 90 s

    assert job.metrics["device_hours"] == pytest.approx(0.8)
    assert job.metrics["cost"] == pytest.approx(28.8)
    assert job.metrics["cost_per_million_tokens"] == pytest.approx(10)
    assert job.currency == "CNY"


def test_a_job_that_failed_at_once_still_has_a_cost(tmp_path):
    failed = Trained(["boom\n"], "failed", OUT_OF_MEMORY, job={"devices": 8, "price_per_hour": 10})
    result = finish(tmp_path, [failed], on=IN_YUAN)

    assert "cost_per_million_tokens" not in result.points[0].jobs["train"].metrics
    header, (row,) = points_table(rows_of(result), job=False).plain()
    assert (header[-1], row[-1]) == ("Cost", "2.00 CNY")


def test_without_a_price_there_are_only_device_hours(tmp_path):
    job = only_job(tmp_path, Trained(job={"devices": 4}))

    assert job.metrics["device_hours"] == pytest.approx(0.1)
    assert ("cost" in job.metrics, job.currency) == (False, None)


@pytest.mark.parametrize(
    ("measured", "share", "note"),
    [({"bf16": 400}, 0.25, None), ({"fp16": 400}, None, "has no bf16"), ({"bf16": 90}, None, "is above")],
)
def test_the_share_of_the_measured_peak_is_never_mfu(tmp_path, measured, share, note):
    line = json.dumps({"step": 1, "loss": 2.0, "tflops_per_device": 100})
    job = only_job(tmp_path, Trained([line + "\n"], job={"measured_tflops": measured}))

    assert (job.metrics.get("measured_peak_share"), job.metrics.get("mfu")) == (share, None)
    assert [note in each for each in job.notes if "measured" in each] == ([True] if note else [])


def test_the_fastest_chip_need_not_be_the_cheapest_and_a_wrong_one_wins_nothing(tmp_path):
    chips = [
        chip("fast", 4000, price=72, watts=800),
        chip("cheap", 1000, price=9, watts=400),
        chip("frugal", 2000, watts=200),
        chip("wrong", 8000, price=9, watts=100, loss=4),
    ]
    result = finish(tmp_path, chips, on=IN_YUAN)

    by_cost, by_energy = (each.table.plain() for each in page(result).jobs[0].rankings[1:])
    assert by_cost[0][1] == "CNY per million tokens"
    assert [row[:4] for row in by_cost[1]] == [
        ["cheap", "2.50 (2.48 to 2.52)", "100%", "1"],
        ["fast", "5.00 (4.95 to 5.05)", "50%", "2"],
        ["wrong", "0.312 (0.309 to 0.316)", "-", "not ranked: its loss differs"],
        ["frugal", "-", "-", "no price, or no tokens/s"],
    ]
    assert [row[0] for row in by_energy[1]] == ["frugal", "fast", "cheap", "wrong"]
    assert all("CNY per million tokens" in render(result, form) for form in ("html", "md"))


def test_two_currencies_are_never_ranked_together(tmp_path):
    east = finish(tmp_path / "east", [chip("a", 1000, price=36)], "r1", on=IN_YUAN)
    west = finish(tmp_path / "west", [chip("b", 1000, price=9)], "r2", on=cluster("west", currency="USD"))

    tables = [each.table.plain() for each in page(joined([east, west])).jobs[0].rankings[1:]]

    assert [(header[1][:3], [row[0] for row in rows]) for header, rows in tables] == [
        ("CNY", ["a"]),
        ("USD", ["b"]),
    ]


def validated(folder, *flags, prices=(10, 2.5), **train):
    profiles = {
        name: {"image": "torch", "price_per_hour": price}
        for name, price in zip(("h100", "a100"), prices, strict=True)
    }
    site = {"name": "lab", "volume": {"claim": "nas"}, "currency": "USD", "accelerators": profiles}
    jobs = {
        "prepare": {"run": "true", "accelerator": "cpu"},
        "build": {"run": "true", "once": True, "devices": 1, "timeout": "28m"},
        "train": {"run": "echo $LR", "nodes": 2, "retries": 1, **train},
    }
    sweep = {"grid": {"accelerator": ["h100", "a100"], "LR": [1, 2, 3]}, "repeats": 2}
    pipeline = {"name": "p", "accelerator": "h100", "params": {"LR": 1}, "sweep": sweep, "jobs": jobs}
    (folder / "lab.yaml").write_text(yaml.safe_dump(site))
    (folder / "p.yaml").write_text(yaml.safe_dump(pipeline, sort_keys=False))
    return trainlane("validate", "p.yaml", "--cluster", "lab.yaml", *flags).stdout


def test_validate_gives_the_most_that_a_sweep_can_cost(tmp_path):
    # On each chip, with the grace period: 6 runs x 16 devices x 2 attempts x 1 h, and one build of 0.5 h.
    assert "It can cost at most 2,406.25 USD" in validated(tmp_path, timeout="58m")
    document = json.loads(validated(tmp_path, "--json", timeout="58m"))
    assert (document["most_cost"], document["currency"]) == (pytest.approx(192.5 * 12.5), "USD")


def test_validate_says_why_the_cost_has_no_limit(tmp_path):
    assert "no known limit: the job train has no timeout" in validated(tmp_path)
    assert "no known limit: a100 has no price_per_hour" in validated(tmp_path, prices=(1, None), timeout="1h")
    assert json.loads(validated(tmp_path, "--json"))["most_cost"] is None
    assert "cost" not in validated(tmp_path, prices=(None, None))
