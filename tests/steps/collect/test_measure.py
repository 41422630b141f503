"""No false green: what the collect step makes of NaN, divergence, early ends, lost logs and retries."""

import gzip
import json
import math
import random

import pytest

from tests.support.finished_runs import OUT_OF_MEMORY, Trained, train
from tests.support.logs import json_lines
from trainlane.analysis.runs.expectations import Medians, judge_expectations
from trainlane.configs.schema.job import Expectation
from trainlane.configs.schema.metrics import direction
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.results import Finding, TrainState
from trainlane.steps.collect.step import collect

NAN = math.nan
GAP = f"\n{AttemptDir.GAP_LINE}\n"


def losses(*values, first=1, **fields):
    return "".join(
        json_lines(
            first + len(values) - 1, loss=lambda step: values[step - first] if step >= first else 0, **fields
        ).splitlines(True)[first - 1 :]
    )


def trainer(*pairs):
    return "".join(
        f"{{'loss': '{loss}', 'grad_norm': '{norm}', 'epoch': '{n}'}}\n"
        for n, (loss, norm) in enumerate(pairs)
    )


@pytest.fixture
def collected(tmp_path):
    def run(*logs, files=None, status="succeeded", failure=None, **job):
        request = train(tmp_path, Trained(list(logs), status, failure, job=job))
        for name, content in (files or {}).items():
            (tmp_path / request.folder / name).write_bytes(
                content.encode() if isinstance(content, str) else content
            )
        return collect(request, tmp_path, lambda line: None)

    return run


def kinds(result):
    return [finding.kind for finding in result.findings]


ENDS_IN_NAN = {
    "JSON": losses(2, 1, NAN, NAN, NAN),
    "an f-string": losses(2, 1)
    + "".join(f'{{"step": {n}, "loss": {text}}}\n' for n, text in enumerate(["nan", "-nan", "inf"], 3)),
    "the Trainer's zero": trainer((2, 1), *[(0, "nan")] * 3),
    "Megatron's missing loss": "".join(
        f" iteration {n}/ 3 | elapsed time per iteration (ms): 9.0 | grad norm: nan | number "
        "of skipped iterations:   0 |\n"
        for n in (1, 2, 3)
    ),
}


@pytest.mark.parametrize("text", ENDS_IN_NAN.values(), ids=ENDS_IN_NAN)
def test_a_job_that_ends_on_three_nonfinite_losses_fails(collected, text):
    result = collected(text)
    assert (result.status, result.cause, result.findings) == ("failed", "nan-loss", [])
    assert result.metrics["nonfinite_losses"] == 3


def test_nan_on_another_node_fails_the_job_and_names_the_node(collected):
    result = collected(losses(2, 2, 2, 2, 2), files={"attempt-1/node-1.log": ENDS_IN_NAN["JSON"]})
    assert (result.cause, result.failure.node) == ("nan-loss", 1)


def test_with_on_nan_warn_it_is_a_finding(collected):
    result = collected(ENDS_IN_NAN["JSON"], on_nan="warn")
    assert (result.status, kinds(result), result.metrics["findings"]) == ("succeeded", ["nonfinite-loss"], 1)


def test_another_failure_keeps_its_cause(collected):
    result = collected(ENDS_IN_NAN["JSON"], status="failed", failure=OUT_OF_MEMORY)
    assert (result.cause, kinds(result)) == ("device-oom", ["nonfinite-loss"])


@pytest.mark.parametrize("text", [losses(2, 1, NAN), trainer((2, 1), (0, "nan")), '{"loss": NaN}\n'])
def test_one_nonfinite_loss_at_the_end_is_enough(collected, text):
    assert collected(text).cause == "nan-loss"


def test_with_on_nan_warn_a_hidden_nan_passes_no_bound(collected):
    result = collected(trainer((2, 1), (0, "nan")), expect={"loss": {"max": 2}}, on_nan="warn")
    assert (result.failure.message, kinds(result)) == ("loss is NaN", ["nonfinite-loss"])
    assert "diverged" in result.failure.advice


NOTHING_LEFT = {
    "silent": "already trained\n",
    "an evaluation": '{"step": 3, "eval_loss": 1.5}\n',
    "the Trainer": "{'train_runtime': 0.01, 'train_samples_per_second': 9e5, 'train_loss': 0.0}\n",
}


@pytest.mark.parametrize("text", NOTHING_LEFT.values(), ids=NOTHING_LEFT)
def test_an_attempt_with_no_step_left_keeps_the_earlier_metrics(collected, tmp_path, text):
    result = collected(losses(9, 8, 7, step_time_s=2), text, expect={"loss": {"max": 11}})
    assert (result.status, curve(tmp_path)) == ("succeeded", [(1, 9), (2, 8), (3, 7)])
    assert [result.metrics[name] for name in ("loss", "steps", "step_time_s")] == [7, 3, 2]
    assert result.metrics.get("eval_loss") == (1.5 if "eval" in text else None)


@pytest.mark.parametrize("text", NOTHING_LEFT.values(), ids=NOTHING_LEFT)
def test_an_attempt_with_no_step_left_keeps_a_nan(collected, text):
    assert collected(ENDS_IN_NAN["JSON"], text).cause == "nan-loss"


def test_earlier_metrics_pass_no_expect_if_the_last_attempts_steps_may_be_lost(collected):
    result = collected(losses(2), GAP, files={"attempt-2/node-0.gap": ""}, expect={"loss": {"max": 5}})
    assert result.failure.message == "loss cannot be judged: the end of node-0.log is lost"


def noisy(level, spread, count=400):
    rng = random.Random(0)
    return [level(step / count) * rng.lognormvariate(0, spread) for step in range(count)]


HEALTHY = [(2, 1 + n / 100) for n in range(30)]
FINDINGS = {
    "a NaN that recovers": (losses(3, 2, NAN, 2, 2), ["nonfinite-loss"]),
    "an evaluation's NaN beside a healthy loss": (losses(3, 2) + '{"eval_loss": nan}\n', []),
    "an evaluation's NaN alone": ('{"eval_loss": nan}\n', ["nonfinite-loss"]),
    "a norm that recovers": (trainer(*HEALTHY[:15], (2, "inf"), *HEALTHY[15:]), ["nonfinite-loss"]),
    "a norm that stays NaN": (trainer(*HEALTHY, *[(2, "nan")] * 12), ["nonfinite-loss"]),
    "FP16's first steps": (trainer((2, "inf"), (2, "nan"), (2, 5), (2, "inf"), *HEALTHY), []),
    "a later overflow under loss scaling": ("fp16=True,\n" + trainer(*HEALTHY, (2, "inf"), (2, 7)), []),
    "a loss of zero with a norm": (trainer(*[(0, 1 + n) for n in range(9)]), []),
    "a climb": (losses(*(1.8 + n * 8.9 / 39 for n in range(40))), ["diverged"]),
    "a short climb": (losses(1.8, 3, 5, 8, 10.7), ["diverged"]),
    "a late jump in a noisy run": (losses(*noisy(lambda at: 3 - at if at < 0.9 else 8, 0.1)), ["diverged"]),
    "a small loss that returns to chance": (losses(*[0.7] * 5, *[0.1] * 20, *[0.69] * 9), ["diverged"]),
    "a spike": (losses(*[2] * 20, 9, 8, 5, *[2] * 20), []),
    "a spike in the last record": (losses(*[2] * 20, 9), []),
    "batches of one sample": (losses(*noisy(lambda at: 2 - at, 0.8, 60)), []),
    "a policy's objective": (losses(*[-0.1, 0.01] * 10, *[1.5] * 10), []),
    "an exit at step 7 of 40": (losses(*[2] * 7, total_steps=40), ["ended-early"]),
    "an end between two logged steps": (
        '{"step": 0, "loss": 2}\n{"step": 25, "loss": 2, "total_steps": 49}\n',
        [],
    ),
}


@pytest.mark.parametrize(("text", "expected"), FINDINGS.values(), ids=FINDINGS)
def test_findings(collected, text, expected):
    result = collected(text)
    assert (result.status, kinds(result), result.metrics["findings"]) == (
        "succeeded",
        expected,
        len(expected),
    )


def test_a_job_that_failed_did_not_end_early(collected):
    assert collected(losses(2, 2, total_steps=40), status="failed", failure=OUT_OF_MEMORY).findings == []


@pytest.mark.parametrize(("text", "status"), [(losses(3, 2), "succeeded"), (losses(3, NAN, 2), "failed")])
@pytest.mark.parametrize("metric", ["findings", "nonfinite_losses"])
def test_counts_can_be_bounded_at_zero(collected, metric, text, status):
    assert collected(text, expect={metric: {"max": 0}}).status == status


@pytest.mark.parametrize(
    ("text", "mark", "judged"),
    [
        (losses(2, 1, total_steps=40), "cut", False),
        (losses(2, 1) + GAP + "done\n", "gap", False),
        (losses(2) + '{"step": 2, "loss": 1}' + GAP + losses(1, first=9), "gap", True),
    ],
    ids=["the end is lost", "no record after the gap", "records after the gap"],
)
def test_a_value_from_a_log_whose_end_is_lost_passes_no_expect(collected, text, mark, judged):
    result = collected(text, files={f"attempt-1/node-0.{mark}": ""}, expect={"loss": {"max": 5}})
    assert (kinds(result), result.status == "succeeded") == (["incomplete-log"], judged)
    if judged:
        assert result.metrics["steps"] == 2  # the line before the gap may be cut
    else:
        assert result.failure.message == "loss cannot be judged: the end of node-0.log is lost"


def test_a_truncated_gzip_file_is_reported_and_passes_no_expect(collected):
    packed = gzip.compress(losses(*noisy(lambda at: 2, 0.01)).encode())
    result = collected(
        "", files={"output/a.gz": packed[:-200]}, metrics={"files": ["*.gz"]}, expect={"loss": {"max": 5}}
    )
    assert (result.status, kinds(result)) == ("failed", ["incomplete-log"])


@pytest.mark.parametrize(
    "line",
    [
        '{"step": 3, "loss": tensor(2.5)}',
        '{"step": "3", "loss": 2}',
        '{"step": 3, "loss": "2.5"}',
        '{"step": 3, "lo',
    ],
)
def test_a_dropped_record_gets_a_note(collected, line):
    assert "1 line of node-0.log looked like a record" in collected(losses(3, 3) + line + "\n").notes[0]


def test_a_log_of_python_dicts_says_why_it_has_no_metrics(collected):
    assert "not be valid JSON" in collected("{'step': 1, 'loss': 2.5}\n").notes[1]


def test_a_result_that_expect_names_is_found_without_a_step(collected):
    assert collected('{"mmlu": 0.6}\n', expect={"mmlu": {"min": 0.5}}).status == "succeeded"


@pytest.mark.parametrize(
    "name",
    ["eval_loss", "valLoss", "perplexity", "wikitext_ppl", "top1_error", "p99_latency", "p99_ttft_ms", "wer"],
)
def test_a_rise_in_a_loss_an_error_or_a_latency_is_a_drop(name):
    passed = [
        judge_expectations({name: Expectation(max_drop=0.05)}, {name: value}, Medians({name: 2}))[0].passed
        for value in (1, 4)
    ]
    assert passed == [True, False]


@pytest.mark.parametrize("name", ["accuracy", "lossless_ratio", "loss_scale", "requests_per_ms", "terror"])
def test_other_names_are_not_taken_for_losses(name):
    assert direction(name) != "lower"


def curve(tmp_path):
    rows = (tmp_path / "runs/r1/p0/train/steps.csv").read_text().split()[1:]
    return [tuple(map(float, row.split(",")[:2])) for row in rows]


def test_the_curve_and_first_loss_cover_all_attempts_and_speed_only_the_last(collected, tmp_path):
    attempts = losses(9, 8, 7, 6, step_time_s=5), "no step\n", losses(7.5, 6.5, 5, first=3, step_time_s=1)
    metrics = collected(*attempts).metrics
    assert curve(tmp_path) == [(1, 9), (2, 8), (3, 7.5), (4, 6.5), (5, 5)]
    assert (metrics["first_loss"], metrics["loss"], metrics["step_time_s"]) == (9, 5, 1)


def test_an_attempt_that_starts_afresh_replaces_the_curve_and_its_nan(collected, tmp_path):
    result = collected(ENDS_IN_NAN["JSON"], losses(3, 2))
    assert (curve(tmp_path), result.status, result.findings) == ([(1, 3), (2, 2)], "succeeded", [])


def test_a_divergence_across_a_retry_is_found(collected):
    assert kinds(collected(losses(*[2] * 10), losses(*[9] * 10, first=11))) == ["diverged"]


def test_what_the_train_step_found_is_in_the_result_once(tmp_path):
    request = train(tmp_path, Trained([losses(2), losses(2)]))
    path = tmp_path / request.folder / "training.json"
    state = TrainState.load(path)
    hangs = [Finding(kind="hang", message=f"in attempt {number}", node=0) for number in (1, 2)]
    attempts = [each.model_copy(update={"findings": [hangs[each.number - 1]]}) for each in state.attempts]
    state.model_copy(update={"attempts": attempts}).save(path)
    result = collect(request, tmp_path, print)
    assert (result.findings, result.metrics["findings"]) == (hangs[1:], 1)


def test_an_attempt_that_ended_before_it_started_has_no_duration(tmp_path):
    request = train(tmp_path, Trained())
    path = tmp_path / request.folder / "training.json"
    state = json.loads(path.read_text())
    state["attempts"][-1]["finished_at"] = "2001-01-01T00:00:00Z"
    path.write_text(json.dumps(state))

    result = collect(request, tmp_path, print)

    assert result.status == "succeeded"
    assert result.duration_s is None
