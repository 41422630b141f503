"""Where the time went, on runs whose every moment is scripted."""

import json
import random
from datetime import datetime, timezone
from itertools import pairwise

import pytest

from tests.analysis.metrics.test_trainer import bar
from tests.support.finished_runs import Trained, train
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.results import Attempt, TrainState
from trainlane.probe import layout
from trainlane.steps.collect.step import collect

BEGIN = 1_800_000_000


def own_line(step):
    return json.dumps({"step": step, "loss": 2, "tokens": 1000}) + "\n"


def trainer_line(step):
    logs = {"loss": 2, "grad_norm": 1 + step / 997, "epoch": step / 200}
    return bar(step, 2 * step) + (f"\r{' ' * 40}\r{logs}\n{bar(step, 2 * step)}" if step % 20 == 0 else "")


def epoch_line(step):
    return f"Epoch: [{(step - 1) // 25}][{(step - 1) % 25 + 1}/25]\tLoss 2.0 (2.0)\n"


def run(volume, attempts, line=own_line, *, step_s=2.0, every=1, pauses=None, owners="aaa", job=None):
    """Each attempt queues for 5 s, starts in 30, does its steps, and ends 10 s later, 4 before the next."""
    request = train(volume, Trained([""] * len(attempts), job=job or {}))
    rng, now, records = random.Random(0), BEGIN, []

    def stamp():
        return datetime.fromtimestamp(now, timezone.utc).isoformat()

    for number, steps in enumerate(attempts, 1):
        submitted, now = stamp(), now + 5
        started, text, size, arrivals = stamp(), ["starting\n"], 9, [f"0 {now:.3f}", f"9 {now + 1:.3f}"]
        now += 30
        for step in steps:
            now += step_s * rng.uniform(0.97, 1.03) + (pauses or {}).get(step - 1, 0)
            if step % every == 0:
                text.append(line(step))
                size += len(text[-1])
                arrivals.append(f"{size} {now + rng.uniform(0, 0.03):.3f}")
        now += 10
        records.append(
            Attempt(
                number=number,
                owner=owners[number - 1],
                submitted_at=submitted,
                started_at=started,
                finished_at=stamp(),
            )
        )
        now += 4
        attempt = AttemptDir.of(volume / request.folder, number)
        attempt.log(0).write_text("".join(text))
        (attempt.path / layout.FOLDER / "node-0").mkdir(parents=True)
        (attempt.path / layout.FOLDER / "node-0" / layout.ARRIVALS).write_text("\n".join(arrivals) + "\n")
    TrainState(status="succeeded", attempts=records).save(volume / request.folder / "training.json")
    return collect(request, volume, lambda line: None), now - 4 - BEGIN


KILLED_AT_120 = [range(1, 121), range(81, 201)]


@pytest.mark.parametrize(
    ("line", "every"), [(own_line, 1), (own_line, 10), (trainer_line, 1), (epoch_line, 1)]
)
def test_a_run_with_a_start_up_a_pause_a_kill_and_repeated_steps(tmp_path, line, every):
    result, wall_s = run(tmp_path, KILLED_AT_120, line, every=every, pauses={50: 25})
    truth = {
        "queue_s": 10,
        "startup_s": 60,
        "productive_s": 400,
        "repeated_s": 80,
        "paused_s": 25,
        "shutdown_s": 10,
        "lost_s": 14,
    }
    assert result.time.model_dump() == pytest.approx(truth, rel=0.02)
    assert sum(result.time.model_dump().values()) == pytest.approx(wall_s, abs=0.01)
    assert result.metrics["goodput"] == pytest.approx(400 / 585, rel=0.01)
    assert result.metrics["step_time_s"] == pytest.approx(2, rel=0.01)
    assert [[span.kind for span in each.spans] for each in result.timeline] == [
        ["queue", "startup", "productive", "paused", "productive", "lost"],
        ["queue", "startup", "repeated", "productive", "shutdown"],
    ]


def test_step_times_from_arrivals_give_tokens_per_second_and_a_curve(tmp_path):
    result, _ = run(tmp_path, [range(1, 41)], pauses={20: 30})
    assert result.metrics["tokens_per_s"] == pytest.approx(36_000 / (72 + 30), rel=0.01)  # a stall counts
    rows = [row.split(",") for row in (tmp_path / "runs/r1/p0/train/steps.csv").read_text().split()]
    assert [round(float(row[2])) for row in rows[20:23]] == [2, 32, 2]
    assert result.checkpoint_advice is None


@pytest.mark.parametrize("says", ["Saving a checkpoint", "step 20: val loss 2.5", "Evaluating: 5%|#| 1/20"])
def test_an_evaluation_or_a_save_that_the_log_shows_is_no_stall(tmp_path, says):
    result, _ = run(
        tmp_path, [range(1, 41)], lambda n: own_line(n) + f"{says}\n" * (n == 20), pauses={20: 30}
    )
    assert result.metrics["tokens_per_s"] == pytest.approx(500, rel=0.01)


def millisecond_line(step):
    return "val 3.5\n" * (step == 1) + f"n={step} cost=2.0 took 2000ms\n"


@pytest.mark.parametrize(("scale", "notes"), [(1, 1), (0.001, 0)])
def test_a_patterns_step_time_in_milliseconds_is_scaled_or_not_used(tmp_path, scale, notes):
    step_time = {"pattern": r"took (\d+)ms", "scale": scale}
    patterns = {"step": r"n=(\d+)", "loss": r"cost=(\S+)", "val_loss": r"val (\S+)", "step_time_s": step_time}
    result, _ = run(tmp_path, [range(1, 9)], millisecond_line, job={"metrics": {"patterns": patterns}})
    assert (result.metrics["steps"], result.metrics["val_loss"]) == (8, 3.5)
    assert result.metrics["step_time_s"] == pytest.approx(2, rel=0.02)
    assert sum("give its scale" in note for note in result.notes) == notes


def test_a_printed_step_time_wins_over_arrivals(tmp_path):
    result, _ = run(tmp_path, [range(1, 21)], lambda step: f'{{"step": {step}, "step_time_s": 1.5}}\n')
    assert result.metrics["step_time_s"] == 1.5


def test_steps_too_quick_to_time_have_no_step_time(tmp_path):
    assert "step_time_s" not in run(tmp_path, [range(1, 21)], step_s=0.001)[0].metrics


def test_the_advice_follows_from_the_pauses_and_the_time_between_failures(tmp_path):
    result, _ = run(tmp_path, KILLED_AT_120, pauses={50: 25})
    assert "Retries repeated 1m20s of work, 14% of the job's time" in result.checkpoint_advice
    assert any(
        f"about every {steps} steps" in result.checkpoint_advice for steps in (85, 86)
    )  # √(2 * 25 * 585) s


def test_the_wait_for_a_resume_by_hand_is_not_the_jobs_time(tmp_path):
    assert run(tmp_path, KILLED_AT_120, owners="ab")[0].time.lost_s == pytest.approx(10, abs=0.1)


def test_a_long_run_is_sampled_and_keeps_its_pauses_in_a_bounded_timeline(tmp_path):
    pauses = dict.fromkeys(range(200, 30_000, 200), 60)
    result, _ = run(
        tmp_path, [range(1, 30_001)], lambda step: "." * 300 + "\n" + own_line(step), pauses=pauses
    )
    found = result.time.productive_s, result.time.paused_s, result.time.startup_s
    assert found == pytest.approx((60_000, 149 * 60, 30), rel=0.02)
    spans = result.timeline[0].spans
    assert len(spans) <= 120
    assert all(earlier.end == later.start for earlier, later in pairwise(spans))


def test_without_arrival_times_nothing_is_guessed(tmp_path):
    result = collect(train(tmp_path, Trained()), tmp_path, print)
    assert (result.time, result.timeline, "goodput" in result.metrics) == (None, [], False)
