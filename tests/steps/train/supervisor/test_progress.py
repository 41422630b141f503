"""Live steps: progress, `progress_timeout` and `on_nan`."""

import math
from types import SimpleNamespace

import pytest

from tests.steps.train.supervisor.test_watch import RUNNING, SUCCEEDED, Scripted
from trainlane.configs.schema.job import Metrics
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.progress import JobProgress
from trainlane.steps.train.backends.protocol import Observation
from trainlane.steps.train.supervisor import live_steps, progress, watch

FOLDER = "runs/demo-1/main/train"
FORMATS = {
    "trainlane": '{{"step": {0}, "total_steps": 20, "loss": {1}}}',
    "megatron": " iteration {0}/ 20 | elapsed time per iteration (ms): 2000.0 | lm loss: {1} |",
}


@pytest.fixture
def play(tmp_path, monkeypatch):
    """Runs a job that appends one of the texts to a file before each poll. The polls are 2 s apart."""
    polls = []
    clock = SimpleNamespace(monotonic=lambda: 2.0 * len(polls), time=watch.time.time)
    for module in (live_steps, progress, watch):
        monkeypatch.setattr(module, "time", clock)

    def play(texts, file="attempt-1/node-1.log", **job):
        def append(text):
            with (tmp_path / FOLDER / file).open("a") as log:
                log.write(f"{text}\n")
            polls.append(text)

        backend = Scripted(
            tmp_path, *[lambda _, text=text: append(text) for text in texts], RUNNING, SUCCEEDED
        )
        backend.poll_s = 0
        play.said = backend.said
        return backend.train(**job)

    return play


def steps(losses, form="trainlane"):
    return [FORMATS[form].format(step, loss) for step, loss in enumerate(losses, 1)]


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_shows_its_progress(play, form, tmp_path, monkeypatch):
    monkeypatch.setenv("ARGO_PROGRESS_FILE", str(tmp_path / "progress"))
    play([*steps([3.5] * 6 + [2.5], form), "other words"])
    assert (tmp_path / "progress").read_text() == "7/20\n"
    saved = JobProgress.load(tmp_path / FOLDER / "progress.json")
    assert (saved.step, saved.total_steps, saved.loss) == (7, 20, 2.5)
    assert (saved.step_time_s, saved.remaining_s) == (2, 26)


def test_a_burst_of_output_is_parsed_only_at_its_ends(tmp_path):
    live = live_steps.LiveSteps(Metrics(), AttemptDir(tmp_path))
    later = b"".join(b'{"step": %d, "loss": 1.5}\n' % step for step in range(2, 100_000))
    live.feed(0, b'{"step": 1, "total_steps": 200000, "loss": 2}\n' + later)
    assert (live.latest.step, live.total_steps) == (99_999, 200_000)
    assert live.count < 10_000


def test_a_restarted_step_counts_from_the_recorded_start(tmp_path):
    live = live_steps.LiveSteps(Metrics(), AttemptDir(tmp_path), steps_before=500)
    live.feed(0, b'{"step": 2416, "loss": 1}\n{"step": 2417, "loss": 1}\n')
    assert (live.steps_before, live.steps_done) == (500, 1917)


def test_a_laptop_can_read_the_progress_from_the_steps_log(play):
    play(steps([1.5] * 11 + ["NaN"]) + ["evaluating"] * 40)
    records = list(filter(None, map(JobProgress.from_line, play.said)))
    assert [record.step for record in records] == [None, 1, 6, 11, 12, 12]
    assert math.isnan(records[-1].loss)
    assert JobProgress.from_line("trainlane-progress: {cut") is None


@pytest.mark.parametrize(
    ("file", "job", "node"),
    [("attempt-1/node-1.log", {}, 1), ("output/steps.jsonl", {"metrics": Metrics(files=["*.jsonl"])}, None)],
)
def test_a_loss_that_stays_nan_stops_the_job(play, file, job, node):
    training = play(steps([2.0, 1.9] + ["NaN"] * 15), file, retries=2, **job)
    [attempt] = training.attempts
    assert (attempt.failure.cause, attempt.failure.node) == ("nan-loss", node)
    assert "in the last 10 records, since step 3" in attempt.failure.message


def test_a_loss_that_recovers_in_time_does_not(play):
    assert play(steps((["NaN"] * 9 + [2.0]) * 2)).status == "succeeded"


def test_on_nan_warn_lets_it_run_on_and_says_so_once(play):
    assert play(steps(["NaN"] * 15), on_nan="warn").status == "succeeded"
    assert sum(line.startswith("trainlane: nonfinite-loss: on node 1") for line in play.said) == 1


@pytest.mark.parametrize(
    ("count", "message"), [(8, "no new step for 10s after step 8"), (0, "no step has been logged in 10s")]
)
def test_progress_timeout_ends_a_job_that_still_prints(play, count, message):
    failure = play(steps([2.0] * count) + ["a warning"] * 9, progress_timeout_s=10).failure
    assert (failure.message, failure.retryable) == (f"stall-timeout: {message}", True)
    assert "progress_timeout" in failure.advice


def test_progress_timeout_spares_a_job_whose_log_cannot_be_written(play, tmp_path):
    assert play([""] * 9, "attempt-1/node-0.cut", progress_timeout_s=10).status == "succeeded"


def test_why_a_job_waits_reaches_a_laptop_at_once_and_so_does_its_start(tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "_SAVE_EVERY_S", 0)
    waits = [Observation("waiting", reason) for reason in ("no pods", None, "no devices")]
    backend = Scripted(tmp_path, *waits, RUNNING, RUNNING, SUCCEEDED)
    backend.train()
    records = filter(None, map(JobProgress.from_line, backend.said))
    assert [record.waiting for record in records] == ["no pods", "no devices", None]


def epochs(*losses, length=12):
    return [line for loss in losses for line in steps([loss] * length)]


def test_a_counter_that_starts_again_is_progress(play, tmp_path):
    assert play(epochs(3, 2, 1), progress_timeout_s=9).status == "succeeded"
    assert JobProgress.load(tmp_path / FOLDER / "progress.json").step == 36


def test_steps_done_again_after_a_rollback_are_progress(play):
    lines = steps([2] * 20)
    assert play([*lines, *lines[8:]], progress_timeout_s=9).status == "succeeded"


def test_nan_in_a_later_epoch_stops_the_job(play):
    assert "since step 13" in play(epochs(3, "NaN", 2)).failure.message
