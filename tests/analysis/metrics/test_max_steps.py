"""A job goes on for a moment after its `max_steps`. Nothing that it prints then counts."""

import pytest

from tests.support.logs import write_logs
from trainlane.analysis.metrics.api import collect_logs

TRAINER = (
    "{step}/900 [00:01<00:01, 9.00it/s]\n{{'loss': {loss}, 'learning_rate': 1e-05, 'epoch': 0.{step:02}}}"
)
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
