"""The lines with which a comparison of chips opens, and what each may claim."""

import json
import re

import pytest

from tests.support.finished_runs import OUT_OF_MEMORY, Trained, cluster, finish, joined, log
from tests.support.laptop import laptop, trainlane  # noqa: F401
from trainlane.analysis.report.answer import answer_of
from trainlane.analysis.report.page import page
from trainlane.analysis.report.render import render
from trainlane.core.records.results import Finding, InputRevision, RunResult, Trial, Tuning
from trainlane.steps.report.argo_outputs import bounded_summary
from trainlane.steps.report.notify import message

PPU = "ppu: 52% (51 to 53) of h100's speed, 19% dearer a token, same loss"


def chip(name, speed, price=None, *, loss=2.5, devices=1, result=None, currency=None, **params):
    job = {"accelerator": name, "price_per_hour": price, "devices": devices, "currency": currency}
    return Trained([log(speed * devices, 12, loss=loss)], job=job, params=params, result=result or {})


def tuned(gain, **best):
    trials = [Trial(params=best, outcome="measured", speed=1)] * 9
    return {"tuning": Tuning(best=best, gain=gain, trials=trials, unit="tokens/s", same_work=True)}


def test_every_form_leads_with_the_same_lines_and_says_what_they_rest_on(tmp_path):
    points = [
        chip("h100", 1000, 20, result=tuned(1.22, MBS="8"), MBS="1"),
        chip("ppu", 520, 12.376, result=tuned(None, MBS="2"), MBS="1"),
        Trained(["x"], "failed", OUT_OF_MEMORY, job={"accelerator": "small"}, params={"MBS": "1"}),
    ]
    result = finish(tmp_path / ".trainlane", points, on=cluster(currency="CNY"))
    lines = ["h100: the reference, 1,000 tokens/s/device, 5.56 CNY a million tokens", PPU]
    lines.append("small: failed (device-oom)")

    assert answer_of(result).lines == lines
    assert answer_of(result).assumptions[:3] == [
        "h100 ran at 1×1 MBS=8: tuning gained 22% in 9 trials.",
        "ppu ran at 1×1 MBS=2: tuned in 9 trials, with no speed for the file's own values.",
        "Prices assumed for one device and hour: h100 20.00 CNY, ppu 12.38 CNY.",
    ]
    assert render(result, "md").splitlines()[2:5] == [f"- {line}" for line in lines]
    assert message(result).splitlines()[1:4] == lines
    assert "\n".join(lines) in trainlane("status", "r1", status=1).stdout
    text = re.sub(r"<[^>]*>", "", render(result, "html").partition("<body>")[2]).replace("&#39;", "'")
    assert text.index(PPU) < text.index("1 of 3 points failed")
    assert "MBS=1" not in text


@pytest.mark.parametrize(
    ("other", "line"),
    [
        (chip("b", 2000, 10), "200% (196 to 204) of a's speed, 50% cheaper a token, same loss"),
        (
            chip("b", 990, 10),
            "99% (97 to 101) of a's speed, too close to call, no clear difference in cost a token, same loss",
        ),
        (chip("b", 500), "50% (49 to 51) of a's speed, same loss"),
        (chip("b", 500, 10, currency="USD"), "50% (49 to 51) of a's speed, same loss"),
        (chip("b", 500, devices=2), "50% (49 to 51) of a's speed per device, same loss"),
        (chip("b", 500, loss=2.6), "50% (49 to 51) of a's speed, loss not verified"),
        (chip("b", 9000, 1, loss=5), "not ranked: its loss differs"),
        (
            chip("b", 500, result={"findings": [Finding(kind="throttled", message="hot")]}),
            "50% (49 to 51) of a's speed, same loss, with findings (throttled)",
        ),
        (
            Trained(['{"step": 1, "tokens_per_s": 500}\n'], job={"accelerator": "b"}),
            "50% (noise unknown) of a's speed, loss not verified",
        ),
        (Trained(["done\n"], job={"accelerator": "b"}), "no speed that can be compared"),
    ],
)
def test_a_line_claims_no_more_than_was_measured(tmp_path, other, line):
    assert answer_of(finish(tmp_path, [chip("a", 1000, 10), other])).lines[1] == f"b: {line}"


def test_without_its_baseline_no_loss_is_called_the_same(tmp_path):
    failed = Trained(["x"], "failed", OUT_OF_MEMORY, job={"accelerator": "a"})
    assert answer_of(finish(tmp_path, [failed, chip("b", 1000), chip("c", 500)])).lines == [
        "b: the reference, 1,000 tokens/s/device, loss not verified",
        "a: failed (device-oom)",
        "c: 50% (49 to 51) of b's speed, loss not verified",
    ]


def test_noise_as_large_as_the_speed_is_too_close_to_call(tmp_path):
    points = [chip("a", 1000), chip("b", 500), chip("a", 600), chip("b", 300)]
    assert (
        answer_of(finish(tmp_path, points))
        .lines[1]
        .startswith("b: 50% (0 to ∞) of a's speed, too close to call")
    )


def test_one_chip_has_no_answer(tmp_path):
    assert answer_of(finish(tmp_path, [chip("a", 1, MBS="1"), chip("a", 2, MBS="2")])).lines == []


def test_step_times_are_not_compared_where_tuning_may_have_changed_the_work(tmp_path):
    def timed(name, seconds, size):
        steps = "".join(json.dumps({"step": step, "step_time_s": seconds}) + "\n" for step in range(1, 9))
        return Trained([steps], job={"accelerator": name}, result={"tuning": Tuning(best={"MBS": size})})

    alike = finish(tmp_path, [timed("a", 1, "2"), timed("b", 2, "2")], "r1")
    unlike = finish(tmp_path, [timed("a", 1, "2"), timed("b", 2, "8")], "r2")

    assert answer_of(alike).lines[1].startswith("b: 50% (49 to 51) of a's speed")
    assert (answer_of(unlike).lines[1], unlike.rankings) == ("b: no speed that can be compared", [])


def test_a_baseline_that_was_tuned_is_not_taken_to_do_the_work_of_the_files_values(tmp_path):
    def timed(name, seconds, size, steps):
        lines = (json.dumps({"step": step, "loss": 2, "step_time_s": seconds}) for step in range(1, steps))
        result = {"tuning": Tuning(best={"MBS": size})}
        return Trained(
            ["\n".join(lines) + "\n"], job={"accelerator": name}, params={"MBS": "8"}, result=result
        )

    result = finish(tmp_path, [timed("a", 1, "2", 41), timed("b", 2, "8", 11)])

    assert (answer_of(result).lines[1], result.rankings) == ("b: no speed that can be compared", [])


def test_several_pipelines_give_one_table_and_a_mean_over_those_that_all_ran(tmp_path):
    failed = Trained(["x"], "failed", OUT_OF_MEMORY, job={"accelerator": "b"})
    others = {"sft": chip("b", 250, 4), "dpo": chip("b", 1000, 4), "moe": failed}
    results = [
        finish(tmp_path / name, [chip("a", 1000, 10), other], name).model_copy(update={"pipeline": name})
        for name, other in others.items()
    ]

    answer = answer_of(joined(results))

    assert answer.lines == [
        "a: the reference",
        "b: 50% (49 to 51) of a's speed over 2 of 3 workloads, 20% cheaper a token, same loss there; "
        "in moe/train, failed (device-oom)",
    ]
    assert [row[1:] for row in answer.table.plain()[1]] == [
        ["100%", "25% (25 to 26)"],
        ["100%", "100% (98 to 102)"],
        ["100%", "failed (device-oom)"],
        ["100%", "50% (49 to 51)"],
    ]


def test_a_chip_with_no_rank_anywhere_leaves_the_others_their_mean(tmp_path):
    points = [chip("a", 1000), chip("b", 500), chip("c", 9000, loss=5)]
    results = [
        finish(tmp_path / name, points[:count], name).model_copy(update={"pipeline": name})
        for name, count in {"sft": 3, "dpo": 2}.items()
    ]

    answer = answer_of(joined(results))

    assert answer.lines[1:] == [
        "b: 50% (49 to 51) of a's speed over 2 workloads, same loss",
        "c: no mean; in sft/train, not ranked: its loss differs; in dpo/train, did not run",
    ]
    assert answer.table.plain()[1][-1][1:] == ["100%", "50% (49 to 51)", "-"]


def code(revision):
    return {"inputs": {"SRC": InputRevision(source="./src", revision=revision)}}


@pytest.mark.parametrize(
    ("second", "speed", "settings"),
    [
        (code("old"), "1,500", "1×1: not tuned"),
        (code("new"), "2,000", "1×1 run=r2: the best of its 2 points"),
        (code("old") | {"command": "train --fused"}, "2,000", "1×1 run=r2: the best of its 2 points"),
        (code("old") | tuned(2, MBS="8"), "2,000", "1×1 run=r2 MBS=8: the best of its 2 points, and tuning"),
    ],
)
def test_two_runs_are_repeats_only_if_they_ran_the_same_way(tmp_path, second, speed, settings):
    runs = [
        finish(tmp_path / "1", [chip("a", 1000, result=code("old")), chip("b", 500)], "r1"),
        finish(tmp_path / "2", [chip("a", 2000, result=second)], "r2"),
    ]
    answer = answer_of(joined(runs))
    assert answer.lines[0] == f"a: the reference, {speed} tokens/s/device"
    assert answer.assumptions[0].startswith(f"a ran at {settings}")


@pytest.mark.parametrize("revision", ["old", "new"])
def test_it_says_when_the_chips_got_other_code(tmp_path, revision):
    runs = [
        finish(tmp_path / "1", [chip("a", 1000, result=code("old"))], "r1"),
        finish(tmp_path / "2", [chip("b", 500, result=code(revision))], "r2"),
    ]
    said = "The chips did not get the same SRC." in answer_of(joined(runs)).assumptions
    assert said == (revision == "new")


def test_a_summary_that_lacks_the_best_point_still_has_the_whole_answer(tmp_path):
    points = [chip(name, 100 + size, MBS=str(size)) for size in range(6) for name in "ab"]
    result = finish(tmp_path, [*points, chip("b", 900, MBS="9")])

    summary = RunResult.model_validate(bounded_summary(result, 4000))

    assert "p12" not in [point.id for point in summary.points]
    assert answer_of(summary).lines == answer_of(result).lines


def test_less_is_worse_in_every_ranking(tmp_path):
    rankings = page(finish(tmp_path, [chip("a", 1000, 10), chip("b", 500, 10)])).jobs[0].rankings
    shares = [(each.table.header[2], [row[2].text for row in each.table.rows]) for each in rankings]
    assert shares == [("Of the best", ["100%", "50%"])] * 2
