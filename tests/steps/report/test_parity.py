import json

import pytest

from tests.support.finished_runs import OUT_OF_MEMORY, Trained, cluster, finish, joined
from trainlane.analysis.report.headlines import tone
from trainlane.analysis.report.page import page
from trainlane.analysis.report.render import render
from trainlane.configs.schema.pipeline import ParityRule
from trainlane.core.records.results import Failure, Finding
from trainlane.steps.report.step import report

ON_A = ParityRule(baseline={"accelerator": "a"})
NAN = {"status": "failed", "failure": Failure(message="NaN", cause="nan-loss")}


def chip(
    name, factor=lambda step: 1, *, speed=1000, steps=range(1, 21), tokens=4096, job=None, scale=20, **more
):
    """A job whose loss is that of the baseline times `factor`."""
    lines = (
        {
            "step": step,
            "loss": (3 - step / scale) * factor(step),
            "step_time_s": tokens / speed,
            "tokens": tokens,
        }
        for step in steps
    )
    text = "".join(json.dumps(line) + "\n" for line in lines)
    return Trained([text], job={"accelerator": name, "devices": 1, **(job or {})}, **more)


def drifting(step):
    return 1 if step <= 10 else 1.1


def jobs(result):
    return [point.jobs["train"] for point in result.points]


def test_a_loss_that_differs_fails_the_job_and_the_run(tmp_path):
    result = finish(tmp_path, [chip("a"), chip("b", drifting), chip("c", lambda _: 1.01)], parity=ON_A)
    a, b, c = jobs(result)
    assert (result.status, [point.status for point in result.points]) == (
        "failed",
        ["succeeded", "failed", "succeeded"],
    )
    assert (a.parity, b.cause, b.parity.verdict, b.parity.baseline) == (None, "parity", "differs", "p0")
    assert (b.parity.mean_error, b.parity.max_error, b.parity.first_step_over) == pytest.approx(
        (0.05, 0.1, 11)
    )
    assert (c.parity.verdict, c.parity.first_step_over) == ("matches", None)
    assert report("r1", tmp_path, print).points == result.points


def test_without_the_key_it_is_a_finding_and_the_chip_is_not_ranked(tmp_path):
    result = finish(tmp_path, [chip("a"), chip("b", drifting, speed=2000)])
    b = jobs(result)[1]
    assert (tone(result), [each.kind for each in b.findings], b.metrics["findings"]) == (
        "warned",
        ["parity"],
        1,
    )
    ranking = page(result).jobs[0].rankings[0].table.plain()[1]
    assert [(row[0], row[3]) for row in ranking] == [("a", "1"), ("b", "not ranked: its loss differs")]
    assert page(result).jobs[0].fastest == "fastest per device: a"
    assert "Loss error against the baseline" in render(result, "html")


def test_expect_makes_that_finding_fatal(tmp_path):
    strict = {"expect": {"findings": {"max": 0}}}
    result = finish(tmp_path, [chip("a", job=strict), chip("b", drifting, job=strict)])
    assert [job.cause for job in jobs(result)] == [None, "expectation"]


@pytest.mark.parametrize(
    ("other", "reason", "with_the_key"),
    [
        (chip("b", lambda _: 1.09), "even the first losses differ", "differs"),
        (chip("b", lambda step: 1.01 if step == 1 else (0.95, 1.05)[step % 2]), "another seed", "differs"),
        (chip("b", drifting, tokens=8192), "the batch size differs", "unknown"),
        (chip("b", steps=range(21, 30)), "no step", "unknown"),
        (chip("b", steps=range(1, 4)), "3 of the baseline's 20 steps", "unknown"),
        (chip("b", steps=range(1, 18)), "17 of the baseline's 20 steps", "unknown"),
        (chip("b", steps=()), "the job has no loss", "unknown"),
        (chip("b", params={"MBS": "2"}), "no baseline point", "unknown"),
    ],
)
def test_what_cannot_be_judged_says_why(tmp_path, other, reason, with_the_key):
    result = finish(tmp_path, [chip("a"), other])
    assert (jobs(result)[1].parity.verdict, tone(result)) == ("unknown", "succeeded")
    assert reason in jobs(result)[1].parity.reason
    asked = finish(tmp_path, [chip("a"), other], "r2", parity=ON_A)
    assert jobs(asked)[1].parity.verdict == with_the_key
    assert (asked.status, jobs(asked)[1].cause) == ("failed", "parity")


def test_a_baseline_that_crashed_leaves_it_unknown(tmp_path):
    result = finish(tmp_path, [chip("a", status="failed", failure=OUT_OF_MEMORY), chip("b")], parity=ON_A)
    assert jobs(result)[1].parity.reason == "the baseline's training did not finish"


def test_each_point_meets_the_baseline_that_is_equal_in_the_other_axes(tmp_path):
    points = [
        chip("a", (lambda _: 1) if rate == "1" else drifting, params={"LR": rate, "PRECISION": precision})
        for rate in "12"
        for precision in ("bf16", "fp32")
    ]
    result = finish(tmp_path, points, parity=ParityRule(baseline={"params.PRECISION": "fp32"}))
    judged = [job.parity and (job.parity.baseline, job.parity.verdict) for job in jobs(result)]
    assert judged == [("p1", "matches"), None, ("p3", "matches"), None]


def test_a_loss_that_is_not_finite_is_a_whole_error(tmp_path):
    result = finish(
        tmp_path, [chip("a"), chip("b", lambda step: float("nan") if step == 5 else 1)], parity=ON_A
    )
    assert (jobs(result)[1].parity.max_error, jobs(result)[1].parity.first_step_over) == (1, 5)


def test_the_baseline_may_be_another_clusters_run(tmp_path, buckets):
    finish(tmp_path / "east", [chip("a")], "golden", on=cluster("east", store="s3://s"))
    west = cluster("west", store="s3://s")
    result = finish(
        tmp_path / "west", [chip("b", drifting)], on=west, parity=ParityRule(baseline_run="golden")
    )
    assert (result.status, jobs(result)[0].parity.baseline) == ("failed", "golden/p0")
    result = finish(tmp_path / "west", [chip("b")], "r2", on=west, parity=ParityRule(baseline_run="gold"))
    assert "there is no run gold" in jobs(result)[0].parity.reason


def test_chips_are_ranked_only_within_one_pipeline(tmp_path):
    a, b = finish(tmp_path, [chip("a")]), finish(tmp_path, [chip("b")], "r2")
    assert [row.accelerator for row in joined([a, b]).rankings[0].rows] == ["a", "b"]
    sections = page(joined([a, b.model_copy(update={"pipeline": "tiny"})])).jobs
    assert [(each.name, each.rankings) for each in sections] == [
        ("sft/train", []),
        ("tiny/train", []),
    ]
    assert all(each.curves for each in sections)


@pytest.mark.parametrize("rule", [None, ON_A])
def test_a_drift_at_the_end_differs_though_the_mean_is_within_the_tolerance(tmp_path, rule):
    long = {"steps": range(1, 1001), "scale": 1000}
    late = chip("b", lambda step: 1 + 0.4 * max(0, step - 920) / 80, **long)
    parity = jobs(finish(tmp_path, [chip("a", **long), late], parity=rule))[1].parity
    assert parity.verdict == "differs"
    assert (parity.mean_error, parity.end_error) == pytest.approx((0.0162, 0.162))


def test_curves_that_are_far_apart_differ_whatever_the_seed(tmp_path):
    assert jobs(finish(tmp_path, [chip("a"), chip("b", lambda _: 1.5)]))[1].parity.verdict == "differs"


def test_with_the_key_a_point_fails_if_none_of_its_jobs_was_judged(tmp_path):
    result = finish(tmp_path, [chip("a", steps=()), chip("b", steps=())], parity=ON_A)
    assert [job.cause for job in jobs(result)] == [None, "parity"]


def test_a_baseline_that_failed_a_check_is_no_evidence(tmp_path):
    result = finish(tmp_path, [chip("a", job={"expect": {"loss": {"max": 1}}}), chip("b")], parity=ON_A)
    assert jobs(result)[1].cause == "parity"
    assert jobs(result)[1].parity.reason == "the baseline failed (expectation)"


def ranks(result):
    return [(row.accelerator, row.rank, row.parity) for row in result.rankings[0].rows]


def test_a_chip_that_differs_at_one_point_has_no_rank_at_any(tmp_path):
    points = [
        chip("a", params={"MBS": "8"}),
        chip("b", drifting, params={"MBS": "8"}),
        chip("a", params={"MBS": "16"}, status="failed", failure=OUT_OF_MEMORY),
        chip("b", params={"MBS": "16"}, speed=5000),
    ]
    assert ranks(finish(tmp_path, points)) == [("a", 1, None), ("b", None, "differs")]


@pytest.mark.parametrize(("of_a", "rank"), [({}, None), (NAN, 1)])
def test_a_nan_where_another_chip_has_none_costs_the_rank(tmp_path, of_a, rank):
    points = [
        chip("a"),
        chip("b", speed=5000),
        chip("a", params={"K": "2"}, **of_a),
        chip("b", params={"K": "2"}, **NAN),
    ]
    assert {name: rank for name, rank, _ in ranks(finish(tmp_path, points))}["b"] == rank


def test_a_chip_that_ran_on_another_device_has_no_rank_and_no_history(tmp_path):
    on_cpu = {"findings": [Finding(kind="wrong-device", message="it used no device")]}
    result = finish(tmp_path, [chip("a"), chip("b", speed=5000, result=on_cpu)])
    assert ranks(result) == [("a", 1, None), ("b", None, "matches")]
    assert [trend.accelerator for trend in result.trends] == ["a"]


def test_a_loss_that_was_not_compared_is_marked_wherever_the_rank_shows(tmp_path):
    result = finish(tmp_path, [chip("a"), chip("b", speed=2000, tokens=8192)])
    assert ranks(result) == [("b", 1, "unknown"), ("a", 2, None)]
    assert "1 (loss not verified)" in render(result, "md").replace("\\", "")
    assert page(result).jobs[0].fastest == "fastest per device: b (b: loss not verified)"


def test_chips_within_each_others_noise_share_a_rank(tmp_path):
    speeds = {"a": (900, 1000, 1100), "b": (1000, 1100, 1200), "c": (300, 310, 320)}
    result = finish(tmp_path, [chip(name, speed=each) for name, own in speeds.items() for each in own])
    assert [(name, rank) for name, rank, _ in ranks(result)] == [("b", 1), ("a", 1), ("c", 3)]
    first = result.rankings[0].rows[0]
    assert (first.value, first.low, first.high) == pytest.approx((1100, 851.7, 1348.3), abs=0.1)
    assert "too close to call between b and a" in render(result, "html")


def test_with_no_known_noise_chips_rank_by_value(tmp_path):
    points = [
        chip(name, result={"metrics": {"tokens_per_s_per_device": it}})
        for name, it in (("a", 99), ("b", 100))
    ]
    rows = finish(tmp_path, points).rankings[0].rows
    assert [(row.accelerator, row.rank, row.low, row.high) for row in rows] == [
        ("b", 1, None, None),
        ("a", 2, None, None),
    ]


def test_long_curves_are_paired_by_step_where_each_lacks_some(tmp_path):
    baseline = chip("a", steps=[step for step in range(1, 3001) if step % 7], scale=3000)
    other = chip("b", lambda step: 1.5 if step == 2000 else 1, steps=range(20, 3100), scale=3000)
    parity = jobs(finish(tmp_path, [baseline, other], parity=ON_A))[1].parity
    shared = sum(step % 7 > 0 for step in range(20, 3001))
    assert (parity.verdict, parity.steps, parity.first_step_over) == ("matches", shared, 2000)
    assert (parity.max_error, parity.mean_error) == pytest.approx((0.5, 0.5 / shared))
