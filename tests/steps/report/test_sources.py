"""Figures are compared only with those that were measured in the same way."""

import pytest

from tests.support.finished_runs import Trained, finish, log, nights
from tests.support.hook_records import steps
from trainlane.analysis.compare import compare
from trainlane.analysis.report.page import page
from trainlane.configs.schema.pipeline import ParityRule

MAX_DROP = {"expect": {"tokens_per_s": {"max_drop": 0.05}}}


def silent(job, **fields):
    return Trained([""], job=job, hooked=steps(20, **fields))


def test_another_source_starts_a_new_level_which_is_then_guarded(tmp_path):
    before = nights(tmp_path, [1000] * 11, job=MAX_DROP)
    for night in (11, 12):
        after = finish(tmp_path, [silent(MAX_DROP)], f"n{night}", night)
        assert (after.status, after.trends[0].alert) == ("succeeded", False)
    assert after.trends[0].values == [800, 800]
    assert "the source of tokens_per_s differs: given → hook" in compare(before, after).warnings
    assert finish(tmp_path, [silent(MAX_DROP, seconds=0.6)], "n13", 13).status == "failed"


def test_a_metric_with_no_source_keeps_its_level(tmp_path):
    job = {"expect": {"mean_token_accuracy": {"max_drop": 0.05}}}
    finish(tmp_path, [Trained([log() + '{"mean_token_accuracy": 0.9}\n'], job=job)], "n0")
    worse = Trained(['{"mean_token_accuracy": 0.5}\n'], job=job, hooked=steps(20))
    (check,) = finish(tmp_path, [worse], "n1", 1).points[0].jobs["train"].checks
    assert (check.rule, check.passed) == ("max_drop", False)


@pytest.mark.parametrize(
    ("unpadded", "metrics"),
    [(100, ["tokens_per_s_per_device", "cost_per_million_tokens"]), (None, ["samples_per_s_per_device"])],
)
def test_padding_wins_no_ranking(tmp_path, unpadded, metrics):
    def chip(name, **fields):
        return silent({"accelerator": name, "devices": 1, "price_per_hour": 1}, **fields)

    result = finish(tmp_path, [chip("slow", seconds=1, unpadded=unpadded), chip("fast", unpadded=100)])
    assert [(each.metric, each.rows[0].accelerator) for each in result.rankings] == [
        (metric, "fast") for metric in metrics
    ]
    assert ("padding" in page(result).jobs[0].rankings[0].title) == (unpadded is None)


@pytest.mark.parametrize(("factor", "verdict"), [(1, "matches"), (1.05, "differs")])
def test_silent_trainers_have_a_parity_whatever_their_warm_up(tmp_path, factor, verdict):
    uneven = {"samples": lambda step: 1 if step % 4 == 0 else 8, "unpadded": lambda step: 10 * step}
    slow_start = {"seconds": lambda step: 9 if step < 8 else 1, "loss": lambda step: factor * (2 + 1 / step)}
    chips = [silent({"accelerator": "a"}, **uneven), silent({"accelerator": "b"}, **uneven, **slow_start)]
    result = finish(tmp_path, chips, parity=ParityRule(baseline={"accelerator": "a"}))
    assert result.points[1].jobs["train"].parity.verdict == verdict
