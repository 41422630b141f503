"""A job goes on for a moment after its `max_steps`. Nothing that it prints then counts."""

import pytest

from tests.support.logs import write_logs
from trainlane.analysis.metrics.api import collect_logs
from trainlane.analysis.metrics.rules import Rules

BAR = "  1%| | {step}/900 [00:01<00:01, 9.00it/s]"
TRAINER = BAR + "\n{{'loss': {loss}, 'learning_rate': 1e-05, 'epoch': 0.{step:02}}}"
FORMATS = {
    "json": ('{{"step": {step}, "loss": {loss}}}', '{{"eval_loss": {loss}}}'),
    "generic": ("step {step} | loss {loss}", '{{"eval_loss": {loss}}}'),
    "trainer": (TRAINER, "{{'eval_loss': {loss}, 'eval_runtime': 1.0, 'epoch': 0.{step:02}}}"),
}


@pytest.mark.parametrize("padding", [0, 20_000], ids=["one block", "several"])
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("nan_at", "is_fatal"), [(20, True), (21, False)])
def test_no_later_evaluation_or_nan_counts(tmp_path, padding, name, nan_at, is_fatal):
    (record, evaluation), lines = FORMATS[name], []
    for step in range(1, 61):
        lines += [record.format(step=step, loss="nan" if step == nan_at else 100.5 - step), "." * padding]
        lines += [evaluation.format(step=step, loss=100.0 - step)] * (step % 10 == 0)

    found = collect_logs(write_logs(tmp_path, "no steps here\n", "\n".join(lines) + "\n"), most_steps=20)

    assert (found.summary["steps"], found.summary["eval_loss"]) == (20, 80)
    assert (found.nan_loss and found.nan_loss.node, found.findings) == (1 if is_fatal else None, [])


def test_an_evaluation_between_two_printed_losses_is_placed_by_the_bar(tmp_path):
    (bar, record), evaluation, lines = TRAINER.split("\n"), FORMATS["trainer"][1], []
    for step in range(1, 28):
        shown = [bar, *[record] * (step % 10 == 0), *[evaluation] * (step % 5 == 0)]
        lines += [line.format(step=step, loss=100.0 - step) for line in shown]
    found = collect_logs(write_logs(tmp_path, "\n".join(lines) + "\n"), most_steps=20)
    assert (found.summary["loss"], found.summary["eval_loss"]) == (80, 80)


@pytest.mark.parametrize("more", [0, 1, 30])
def test_the_figures_do_not_depend_on_how_far_it_went_on(tmp_path, more):
    """It has three trainings with a slow first step each, and a score that only a pattern reads."""
    steps = [(at // 20, at % 20 + 1) for at in range(60 + more)]
    log = "".join(
        f'{{"step": {step}, "loss": {21 - step}, "step_time_s": {1 if step > 1 else 9}}}\n'
        + f"got {number}!\n" * (step == 20)
        for number, step in steps
    )
    found = collect_logs(write_logs(tmp_path, log), Rules(patterns={"score": r"got (\d+)!"}), most_steps=60)
    assert [found.summary[name] for name in ("steps", "step_time_s", "score")] == [60, 1, 2]
    assert found.went_on == bool(more)


def test_an_evaluation_in_a_log_with_no_steps_is_absent_if_the_job_went_on(tmp_path):
    def collected(count):
        steps = "".join(f'{{"step": {step + 1}, "loss": 1}}\n' for step in range(count))
        return collect_logs(write_logs(tmp_path, steps, '{"eval_loss": 3}\n'), most_steps=20)

    assert collected(20).summary["eval_loss"] == 3
    assert "eval_loss" not in collected(21).summary
    assert collected(21).notes[-1].startswith("eval_loss is left out")


def test_a_log_whose_first_step_is_past_the_limit_gives_no_loss(tmp_path):
    found = collect_logs(write_logs(tmp_path, "step 50 | loss 2\nstep 100 | loss 1\n"), most_steps=20)
    assert "loss" not in found.summary
    assert (found.notes, found.went_on) == (
        ["the log shows none of the first 20 steps: print them more often"],
        True,
    )


@pytest.mark.parametrize(("most_steps", "is_fatal"), [(20, True), (50, False), (70, True)])
def test_a_nan_that_may_have_begun_within_the_limit_counts(tmp_path, most_steps, is_fatal):
    log = "step 50 | loss 2\nstep 100 | loss nan\nstep 150 | loss nan\n"
    assert bool(collect_logs(write_logs(tmp_path, log), most_steps=most_steps).nan_loss) == is_fatal
