"""Hugging Face's Trainer and what builds on it: speed counts only the work of the session that was timed."""

import json

import pytest

from tests.support.logs import write_logs
from trainlane.analysis.metrics.api import collect_logs
from trainlane.analysis.metrics.live import LiveLog
from trainlane.configs.schema.job import Metrics

TOTAL, STEP_S, BATCH, TOKENS = 200, 2.0, 8, 4000


def bar(step, seconds, title=""):
    return (
        f"\r{title}{step * 100 // TOTAL:3}%|###| {step}/{TOTAL} "
        f"[{seconds // 60:02.0f}:{seconds % 60:02.0f}<00:10,  2.00s/it]"
    )


def trainer(start=0, end=TOTAL, *, old=True, bars=True, says="", tokens=None, finished=True, every=10):
    """A session as the Trainer prints it. An `old` one divides the whole schedule by the session's time."""
    text, losses = says + (bar(0, 0) if bars else ""), []

    def printed(logs, step):
        drawn = bar(step, (step - start) * STEP_S)
        return f"\r{' ' * 60}\r{logs}\n{drawn}" if bars else f"{logs}\n"

    for step in range(start + 1, end + 1):
        runtime = (step - start) * STEP_S
        # After a resume tqdm skips most redraws.
        text += bar(step, runtime) if bars and (not start or step == start + 1) else ""
        if step % every == 0:
            losses.append(round(2 - step / 1000, 4))
            logs = {"loss": losses[-1], "grad_norm": 1 + step / 997, "epoch": step / TOTAL}
            if tokens == "trl":
                logs["num_tokens"] = float((step - start) * TOKENS)
            elif tokens:
                rate = (step if old else step - start) * TOKENS / runtime
                logs |= {
                    "num_input_tokens_seen": step * TOKENS,
                    "train_runtime": runtime,
                    "train_tokens_per_second": rate,
                }
            text += printed(logs, step)
    runtime, credited = (end - start) * STEP_S, TOTAL if old else end - start
    totals = {
        "train_runtime": runtime,
        "train_samples_per_second": round(credited * BATCH / runtime, 3),
        "train_steps_per_second": round(credited / runtime, 3),
        "train_loss": sum(losses) / len(losses) * ((end - start) / end if old else 1),
        "epoch": end / TOTAL,
    }
    return text + (printed(totals, end) if finished else "")


@pytest.fixture
def collect(tmp_path):
    return lambda text, *rules, **options: collect_logs(write_logs(tmp_path, text), *rules, **options)


@pytest.mark.parametrize("tokens", ["seen", "trl"])
@pytest.mark.parametrize("bars", [True, False], ids=["bars", "no bars"])
@pytest.mark.parametrize("old", [True, False], ids=["4.57", "5.27"])
@pytest.mark.parametrize("start", [0, 20, 150])
def test_speed_is_of_the_steps_after_the_checkpoint(collect, start, old, bars, tokens):
    summary = collect(trainer(start, old=old, bars=bars, tokens=tokens)).summary
    speeds = [summary[name] for name in ("step_time_s", "samples_per_s", "tokens_per_s", "seq_len")]
    assert speeds == pytest.approx([STEP_S, BATCH / STEP_S, TOKENS / STEP_S, TOKENS / BATCH], rel=0.005)


@pytest.mark.parametrize("bars", [True, False])
def test_a_checkpoint_between_two_logged_steps(collect, bars):
    says = "" if bars else "  Total optimization steps = 200\n  Continuing training from global step 175\n"
    assert collect(trainer(175, says=says, bars=bars)).summary["samples_per_s"] == pytest.approx(4)


def test_a_run_that_stops_early_is_not_credited_with_the_rest(collect):
    result = collect(trainer(end=50))
    assert (result.summary["step_time_s"], result.summary["samples_per_s"]) == (2, 4)
    assert "at step 50 of the 200" in result.early_end.message


@pytest.mark.parametrize("bars", [True, False])
def test_a_log_whose_start_is_cut_off_is_no_resume(collect, bars):
    end = "\n".join(trainer(bars=bars, tokens="seen").split("\n")[-6:])
    summary = collect(end).summary
    assert (summary["samples_per_s"], summary["tokens_per_s"]) == (4, 2000)


def test_a_session_that_was_killed_has_its_speed_so_far(collect):
    summary = collect(trainer(100, 150, tokens="seen", finished=False)).summary
    assert (summary["step_time_s"], summary["tokens_per_s"]) == (2, 2000)


def test_the_tokens_that_a_user_gives_win_over_trls_count(collect):
    assert collect(trainer(tokens="trl"), Metrics(tokens_per_step=100)).summary["tokens_per_s"] == 50


def test_the_csv_has_the_bars_step_numbers_also_where_tqdm_skipped_redraws(collect, tmp_path):
    collect(trainer(170)).curve.write_csv(tmp_path / "steps.csv")
    assert [row.split(",")[0] for row in (tmp_path / "steps.csv").read_text().split()] == [
        "step",
        "180",
        "190",
        "200",
    ]


def test_a_live_log_follows_the_bar_between_records():
    log = LiveLog()
    log.feed(trainer(end=17, finished=False).encode())
    assert (log.latest.step, log.latest.loss, log.total_steps) == (17, 1.99, 200)
    assert [record.step for record in log.feed(bar(18, 36).encode())] == [18]


def test_an_evaluation_gives_metrics_and_its_bar_is_not_the_trainings(collect):
    evaluation = (
        "\n 50%|#| 1/2 [00:00<00:00, 9.0it/s]\n{'eval_loss': 1.25, 'eval_runtime': 3.0, 'epoch': 1.0}\n"
    )
    result = collect(trainer(finished=False) + evaluation)
    assert (result.summary["eval_loss"], result.early_end) == (1.25, None)
    assert "eval_runtime" not in result.summary
    assert collect(evaluation).summary["eval_loss"] == 1.25


SWIFT = {"loss": 1.5, "grad_norm": 0.5, "elapsed_time": "1m 0s", "memory(GiB)": 14.5}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            str(SWIFT | {"global_step/max_steps": "20/60", "train_speed(s/it)": 3.0}),
            {"step_time_s": 3, "peak_reserved_memory_gib": 14.5, "peak_memory_gib": None, "grad_norm": 0.5},
        ),
        (str(SWIFT | {"global_step/max_steps": "20/60", "train_speed(iter/s)": 0.25}), {"step_time_s": 4}),
        (str(SWIFT | {"iteration": "20/60", "train_speed(s/it)": 3.0}), {"step_time_s": 3}),
        (
            json.dumps(SWIFT | {"global_step/max_steps": "20/60", "train_speed(s/it)": 3.0}),
            {"step_time_s": 3},
        ),
        (
            json.dumps(
                {"current_steps": 20, "total_steps": 60, "loss": 1.5, "epoch": 1, "elapsed_time": "0:01:00"}
            ),
            {"step_time_s": 3},
        ),
    ],
    ids=["ms-swift 4", "ms-swift 3", "megatron-swift", "logging.jsonl", "trainer_log.jsonl"],
)
def test_a_record_with_its_own_step_and_speed(collect, line, expected):
    result = collect(line + "\n")
    assert (result.steps[0]["step"], result.log.records.total_steps) == (20, 60)
    assert {name: result.summary.get(name) for name in expected} == expected


def test_axolotls_tokens_and_memory(collect):
    logs = {"loss": 1, "memory/max_allocated (GiB)": 3, "memory/device_reserved (GiB)": 4, "epoch": 0.5}
    summary = collect(f"{logs | {'tokens/train_per_sec_per_gpu': 900}}\n").summary
    names = ("tokens_per_s_per_device", "peak_memory_gib", "peak_reserved_memory_gib")
    assert [summary[name] for name in names] == [900, 3, 4]


def test_a_session_that_resumes_at_its_last_step_has_no_speed(collect):
    totals = {"train_runtime": 0.01, "train_samples_per_second": 160000.0, "train_loss": 0.0, "epoch": 1.0}
    result = collect(f"{bar(0, 0)}\n{totals}\n")
    assert "samples_per_s" not in result.summary
    assert "did no step" in result.notes[0]


@pytest.mark.parametrize("title", ["Map (num_proc=1): ", ""])
def test_an_earlier_bar_of_the_same_length_does_not_hide_a_resume(collect, title):
    summary = collect(bar(TOTAL, 0, title) + "\n" + trainer(150, tokens="seen")).summary
    assert (summary["samples_per_s"], summary["tokens_per_s"]) == (4, 2000)
