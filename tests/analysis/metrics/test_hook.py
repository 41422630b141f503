"""The step hook's records: joining ranks and attempts, and their place beside the logs."""

import json
import math

import pytest

from tests.support.hook_records import record, steps
from trainlane.analysis.metrics.api import collect_logs
from trainlane.analysis.metrics.hook_live import LiveHook
from trainlane.analysis.probe import training
from trainlane.analysis.probe.steps_allowed import steps_left
from trainlane.configs.schema.job import Metrics
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.results import Attempt
from trainlane.probe import layout
from trainlane.probe.steps import journal

LLAMA = {
    "model_type": "llama",
    "hidden_size": 100,
    "intermediate_size": 200,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "vocab_size": 1000,
}
WEIGHTS, SCORES = 2 * (4 * 100 * 100 + 3 * 100 * 200) + 100 * 1000, 2 * 200 * 50
TRAINER = (
    "".join(f"{{'loss': {3 - n / 10}, 'epoch': {n / 4}}}\n" for n in range(1, 5))
    + "{'train_runtime': 20, 'train_samples_per_second': 4, 'train_steps_per_second': 1, 'train_loss': 2.7}\n"
)


@pytest.fixture
def attempt(tmp_path):
    return tmp_path / "attempt-1"


@pytest.fixture
def collect(tmp_path):
    def collect(log="", most_steps=None, **rules):
        attempts = sorted(tmp_path.glob("attempt-*"))
        (tmp_path / "node-0.log").write_text(log)
        return collect_logs(
            [tmp_path / "node-0.log"],
            Metrics(**rules),
            devices=1,
            peak_tflops={"bf16": 1, "fp8": 2},
            earlier_attempts=[[] for _ in attempts[1:]],
            trainings=training.read_trainings(attempts, apart=False, most_steps=most_steps),
            most_steps=most_steps,
        )

    return collect


def lines(count, **fields):
    return "".join(json.dumps({"step": step, **fields}) + "\n" for step in range(1, count + 1))


def picked(found, *names):
    return pytest.approx([found.summary[name] for name in names], rel=1e-6)


def test_a_trainer_that_prints_nothing_gets_all_from_the_hook(attempt, collect):
    record(attempt, steps(20, unpadded=300, grad_norm=2))
    found = collect()
    assert picked(found, "steps", "first_loss", "loss", "grad_norm") == [20, 3, 2.05, 2]
    assert picked(found, "samples_per_s", "tokens_per_s", "seq_len", "padding") == [8, 600, 75, 0.25]
    assert found.sources == {"loss": "hook", "step_time_s": "hook", "tokens_per_s": "hook"}
    assert (found.summary["token_count"], found.notes, found.findings) == ("unpadded", [], [])


@pytest.mark.parametrize(("uncounted", "rate"), [(1, 800), (15, None)])
def test_a_step_whose_batch_is_unknown_has_a_note(attempt, collect, uncounted, rate):
    record(attempt, steps(20, tokens=lambda step: None if step == uncounted else 400))
    found = collect()
    assert found.summary.get("tokens_per_s") == rate
    assert "cannot tell the batch in 1 of 20 steps" in found.notes[0]


def test_a_stall_counts_and_an_evaluation_does_not(attempt, collect):
    seconds = {1: 60, 15: 9, 17: 100}
    record(attempt, steps(21, seconds=lambda n: seconds.get(n, 1), flags=lambda n: layout.PAUSED * (n == 17)))
    assert picked(collect(), "step_time_s", "tokens_per_s") == [26 / 18, 400 * 18 / 26]


@pytest.mark.parametrize("first", [0, 1])
def test_an_evaluation_that_the_hook_saw_leaves_a_logs_step_time_too(attempt, collect, first):
    record(attempt, steps(20, flags=lambda n: layout.PAUSED * (n == 11)))
    times = {10: 9000, 15: 2300}  # an evaluation, and a stall
    log = "".join(f"iter {n + first}: loss 2.5, time {times.get(n, 500)}ms\n" for n in range(20))
    found = collect(log)
    assert (found.sources["step_time_s"], found.summary["step_time_s"]) == ("log", pytest.approx(0.6))


def test_what_happens_in_every_step_is_no_pause(attempt, collect):
    record(attempt, steps(20, flags=layout.PAUSED))
    assert collect().summary["step_time_s"] == 0.5
    assert "counts those as training" in collect().notes[0]


@pytest.mark.parametrize(
    ("log", "rules", "sources", "figures"),
    [
        (lines(20, loss=7), {}, "given hook hook", [7, 0.5, 800]),
        (lines(20, loss=7, tokens=50), {}, "given hook given", [7, 0.5, 100]),
        (lines(20, step_time_s=0.25), {}, "hook given hook", [2.05, 0.25, 800]),
        (lines(80, loss=7, step_time_s=0.125), {}, "given given hook", [7, 0.125, 800]),
        (TRAINER, {}, "log hook hook", [2.6, 0.5, 800]),
        (TRAINER, {"seq_len": 10}, "log hook given", [2.6, 0.5, 80]),
        ("val 3\n", {"patterns": {"val_loss": r"val (\S+)"}}, "hook hook hook", [2.05, 0.5, 800]),
        ("got 90\n", {"patterns": {"tokens_per_step": r"got (\S+)"}}, "hook hook given", [2.05, 0.5, 180]),
        ("", {"tokens_per_step": 1000}, "hook hook given", [2.05, 0.5, 2000]),
        ("Epoch 0: 100%|##| 20/20 [00:02<00:00, 9.0it/s, loss=9]\n", {}, "hook hook hook", [2.05, 0.5, 800]),
    ],
)
def test_the_user_comes_first_then_a_logs_steps_then_the_hook(attempt, collect, log, rules, sources, figures):
    record(attempt, steps(20))
    found = collect(log, **rules)
    assert " ".join(found.sources.values()) == sources
    assert picked(found, "loss", "step_time_s", "tokens_per_s") == figures


def test_a_log_of_other_steps_gets_rates_and_no_step_time(attempt, collect):
    record(attempt, steps(80))
    found = collect(lines(5, loss=1, tokens=9))
    assert "step_time_s" not in found.summary
    assert found.steps[0]["step_time_s"] is None


def test_a_nan_that_the_log_hides_is_fatal(attempt, collect):
    record(attempt, steps(20, loss=lambda step: 1 if step < 15 else math.nan))
    found = collect(TRAINER)
    assert "since step 15" in found.nan_loss.message
    assert math.isnan(found.summary["loss"])
    assert (found.summary["nonfinite_losses"], found.sources["loss"]) == (6, "hook")
    live = LiveHook(attempt)
    assert (live.poll(), live.poll(), live.latest.step, live.nonfinite.length) == (20, 0, 20, 6)


def test_the_hook_replaces_a_loss_that_is_a_guess_among_several(attempt, collect):
    record(attempt, steps(20))
    found = collect("".join(f"step {n} mask loss 0.000 box loss 0.5\n" for n in range(1, 21)))
    assert picked(found, "first_loss", "loss") == [3, 2.05]
    assert (found.sources["loss"], found.steps[-1]["loss"]) == ("hook", pytest.approx(2.05))


def test_a_nan_between_a_logs_records_is_counted(attempt, collect):
    record(attempt, steps(20, loss=lambda step: math.nan if step == 7 else 1))
    assert picked(collect(TRAINER), "loss", "nonfinite_losses") == [2.6, 1]


def test_a_loss_of_0_with_a_nan_gradient_counts_while_the_job_runs(attempt):
    record(attempt, steps(20, loss=0, grad_norm=lambda step: None if step < 15 else math.nan))
    live = LiveHook(attempt)
    assert (live.poll(), live.nonfinite.length) == (20, 6)


@pytest.mark.parametrize(
    ("count", "is_stuck", "kinds"), [(10, True, ["no-learning"]), (0, True, ["no-learning"]), (10, False, [])]
)
def test_passes_with_no_update_at_the_end_are_a_finding_or_a_note(attempt, collect, count, is_stuck, kinds):
    record(attempt, steps(count), idle_passes=30, is_stuck=is_stuck)
    found = collect(lines(count, loss=1, step_time_s=1))
    assert [finding.kind for finding in found.findings] == kinds
    assert any("the last 30 forward passes" in note for note in found.notes) != is_stuck


@pytest.mark.parametrize(("most_steps", "loss"), [(5, 2.2), (25, 2.04), (35, 7)])
def test_epochs_after_max_steps_are_left_out(attempt, collect, most_steps, loss):
    record(attempt, steps(40))
    log = "".join(f"epoch {epoch} loss {10 - epoch}.0\n" for epoch in range(1, 5))
    assert picked(collect(log, most_steps=most_steps), "loss") == [loss]


def test_steps_that_are_all_skipped_learn_nothing(attempt, collect):
    record(attempt, steps(50, flags=layout.SKIPPED))
    assert [finding.kind for finding in collect().findings] == ["no-learning"]


def test_a_hook_that_gave_up_gives_only_its_reason(attempt, collect):
    record(attempt, steps(3), off="its steps are replayed")
    assert (dict(collect().summary), LiveHook(attempt).poll()) == ({}, 0)
    assert collect().notes[-1].endswith("its steps are replayed")


def test_trainings_side_by_side_are_not_taken_for_one(attempt, collect):
    for _ in range(2):
        record(attempt, steps(20))
    assert not collect().summary
    assert "side by side" in collect().notes[-1]


def test_a_short_training_of_another_model_changes_no_speed_and_hides_no_nan(attempt, collect):
    record(attempt, steps(20), began=100, weights=1000)
    record(attempt, steps(9, seconds=0.01, tokens=None, loss=math.nan), began=200, weights=1)
    found = collect()
    assert picked(found, "steps", "step_time_s", "tokens_per_s") == [29, 0.5, 800]
    assert "since step 21" in found.nan_loss.message
    assert "do not count for speed" in found.notes[-1]


def test_workers_that_their_launcher_restarts_have_one_curve(attempt, collect):
    for rank in range(2):
        for began, before, loss in ((100, 0, 9), (200, 10, 1 + rank)):
            record(attempt, steps(15, loss=loss), rank, 2, began=began, steps_before=before, replicas=2)
    assert [(row["step"], row["loss"]) for row in collect().steps] == [
        (step, 9 if step <= 10 else 1.5) for step in range(1, 26)
    ]


@pytest.mark.parametrize(
    ("before", "first_loss", "numbers"),
    [(4, 9, [*range(1, 11)]), (None, 3, [*range(1, 7)]), (None, 9, [*range(1, 7), *[None] * 6])],
    ids=["resumed", "began again", "unknown"],
)
def test_a_retry_goes_on_from_the_optimizers_count(tmp_path, collect, before, first_loss, numbers):
    record(tmp_path / "attempt-1", steps(6))
    record(tmp_path / "attempt-2", steps(6, loss=first_loss), steps_before=before)
    collect().curve.write_csv(tmp_path / "steps.csv")
    cells = [line.split(",")[0] for line in (tmp_path / "steps.csv").read_text().splitlines()[1:]]
    assert [int(cell) if cell else None for cell in cells] == numbers


def test_ranks_of_a_pipeline_with_tensor_parallelism_count_each_batch_once(attempt, collect, monkeypatch):
    monkeypatch.setattr(journal, "_RECORDS_OF_ALL_RANKS", 32 * 15)
    for rank in range(32):
        last_stage = {"samples": None, "tokens": None, "loss": 3}
        own = steps(40, **last_stage if rank >= 16 else {"loss": None})
        record(attempt, own, rank, 32, rank // 8, fingerprint=None if rank >= 16 else str(rank // 4))
    found = collect()
    assert picked(found, "loss", "tokens_per_step", "samples_per_step") == [3, 1600, 16]
    assert "estimated from some of the ranks" in found.notes[-1]
    assert sum(path.stat().st_size == 40 * layout.STEP_BYTES for path in attempt.rglob("*.steps")) == 8


def test_a_long_job_is_thinned_and_keeps_its_rate_and_its_end(attempt, collect, monkeypatch):
    monkeypatch.setattr(training, "MOST_RECORDS", 2000)
    record(attempt, steps(9001, seconds=lambda n: 11 if n % 10 == 5 else 1), steps_before=4)
    found = collect()
    numbers = [step["step"] for step in found.steps]
    assert numbers == [*range(9, 8996, 9), *range(8996, 9006)]
    assert found.summary["step_time_s"] == pytest.approx(2, rel=0.002)


@pytest.mark.parametrize(
    ("began", "resumed", "allowed"),
    [(0, 10, 10), (500, 510, 10), (0, 0, 20), (0, 25, -5), (None, None, 20), (None, 510, 20)],
)
def test_max_steps_counts_the_steps_of_earlier_attempts(tmp_path, began, resumed, allowed):
    first, second = AttemptDir.of(tmp_path, 1), AttemptDir.of(tmp_path, 2)
    record(first.path, steps(15), steps_before=began)
    record(second.path, steps(15), steps_before=resumed)
    hooked = [Attempt(number=number, owner="", submitted_at="") for number in (1, 2)]
    assert [steps_left(20, first, hooked[:1]), steps_left(20, second, hooked)] == [20, allowed]


@pytest.mark.parametrize("log", ["", lines(27, loss=1)])
def test_steps_after_max_steps_are_left_out(attempt, collect, log):
    record(attempt, steps(26))
    found = collect(log, most_steps=20)
    assert (found.steps[-1]["step"], found.sources["step_time_s"]) == (20, "hook")


@pytest.mark.parametrize(
    ("facts", "flops"),
    [
        ({"trained_weights": 400_000}, 6 * (WEIGHTS + SCORES)),
        (
            {"trained_weights": 900, "adapter_weights": 900, "adapted_layers": 2},
            4 * WEIGHTS + 6 * (900 + SCORES),
        ),
        ({"trained_weights": 900, "adapter_weights": 900, "adapted_layers": 1}, None),
        ({"trained_weights": 200_000}, None),
    ],
    ids=["all", "LoRA", "LoRA on one layer", "half frozen"],
)
def test_mfu_counts_what_trains(attempt, collect, facts, flops):
    record(attempt, steps(20), config=LLAMA, weights=400_000, precision="fp8", **facts)
    found = collect()
    assert found.summary.get("mfu") == (flops and pytest.approx(flops * 800 / 2e12))
    assert bool(found.notes) == (flops is None)


@pytest.mark.parametrize(
    ("rules", "mfu"), [({"flops_per_token": 1e9}, 0.8), ({"flops_per_sample": 1e10}, 0.08)]
)
def test_given_flops_give_mfu_for_any_model(attempt, collect, rules, mfu):
    record(attempt, steps(20))
    assert collect(**rules).summary["mfu"] == pytest.approx(mfu)
