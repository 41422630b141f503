"""The reader of any line that labels a loss."""

import math

import pytest

from tests.support.logs import write_logs
from trainlane.analysis.metrics.api import collect_logs

# A line for step {n}, and what the summary must hold beside a last loss of 1.2345.
LINES = {
    "Step {n}: grad_norm=0.5, loss={loss}, param_norm=90.0": {"grad_norm": 0.5},
    "| epoch 1 | {n}/ 900 batches | lr 5.00 | ms/batch 40.00 | loss {loss} | ppl 9.1": {"step_time_s": 0.04},
    "Epoch [1/5], Step [{n}/600], Loss: {loss}": {"steps": 6},
    "step {n}/50 | loss {loss} | lr 1e-4 | norm 0.5 | dt: 250.00ms | tok/sec: 4,096": {
        "step_time_s": 0.25,
        "tokens_per_s": 4096,
    },
    "2031-01-02 10:00:00,123 test_run.py:7 step {n}, loss = {loss} (512.0 examples/sec; 0.25 sec/batch)": {
        "step_time_s": 0.25,
        "samples_per_s": 512,
    },
    "[rank0] iter={n} train/loss={loss} data_time=0.5 step_time=2.0 tokens/s/gpu=90": {
        "step_time_s": 2,
        "tokens_per_s_per_device": 90,
    },
    "it {n} aux_loss 0.01 total_loss {loss} loss_scale 1024 lr 0.1 tok/s 700": {"tokens_per_s": 700},
    "global_step: {n}, best loss: 0.1, Train Loss: {loss}, Val Loss: 3.0, 4.0 it/s": {
        "eval_loss": 3,
        "step_time_s": 0.25,
    },
    "{{'step': {n}, 'loss': tensor({loss})}}": {"steps": 6},
    "Epoch {n}: mlm_loss {loss}, time 55.0s": {"step_time_s": None},
    "step {n} loss {loss} time {n}000ms": {"step_time_s": None},
    "step {n} loss {loss} data time 9ms": {"step_time_s": None},
    "Train Epoch: 1 [{n}00/60000 (1%)]\tLoss: {loss}": {"steps": 6},
    "step {n} aux loss 0.0000 lm loss {loss}": {},
    "step {n} load balancing loss 0.0 z-loss 0.0 cross entropy loss {loss}": {},
    "step {n} train/aux_loss 0.0 loss_reg 0.0 ce_loss {loss}": {},
    "step {n} cls loss 0.0 box loss 0.5 loss {loss}": {},
    "step {n} lm_loss 0.5 kl_loss 0.1 total loss {loss}": {},
    "step {n} dt 9ms loss {loss} lm loss 0.5": {},
    "step {n} router loss 0.000\nstep {n} loss {loss}": {},
    "iter {n} loss {loss} step_time 1m 5s": {"step_time_s": 65},
    "iter {n} step time: 1h2m3.5s loss {loss}": {"step_time_s": 3723.5},
    "iter {n} step_time 1.5 min loss {loss}": {"step_time_s": 90},
    "iter {n} loss {loss} dt=0:01:05.5": {"step_time_s": 65.5},
    "iter {n} loss {loss} 2m 5s/step": {"step_time_s": 125},
    "iter {n} loss {loss} dt 500us": {"step_time_s": 0.0005},
    "iter {n} loss {loss} dt 250 msec batch size 16": {"step_time_s": 0.25, "samples_per_s": None},
    "[1, {n}000] loss: {loss}": {"steps": 6},
}


def log(line, losses):
    return "".join(line.format(n=n, loss=loss) + "\n" for n, loss in enumerate(losses, 1))


@pytest.mark.parametrize(("line", "expected"), LINES.items(), ids=range(len(LINES)))
def test_a_line_gives_its_loss_and_what_else_it_labels(tmp_path, line, expected):
    text = "Namespace(step=3, loss=0.5)\n" + log(line, [f"{n}.2345" for n in range(6, 0, -1)])
    result = collect_logs(write_logs(tmp_path, text + "Test: epoch 1 step 9 loss 7.7777\n"))
    summary = result.summary
    assert (result.format, summary["first_loss"], summary["loss"]) == ("generic", 6.2345, 1.2345)
    assert {name: summary.get(name) for name in expected if name != "eval_loss"} == {
        name: value for name, value in expected.items() if name != "eval_loss"
    }
    assert result.steps[0].get("eval_loss") == expected.get("eval_loss")


@pytest.mark.parametrize("line", LINES, ids=range(len(LINES)))
def test_a_nan_in_such_a_line_is_found(tmp_path, line):
    result = collect_logs(write_logs(tmp_path, log(line, ["2.5001", "2.4001", "nan", "nan"])))
    assert math.isnan(result.summary["loss"])
    assert result.nan_loss


@pytest.mark.parametrize(
    "text",
    [
        "step: 100, loss: 0.5\n" * 8,
        "Namespace(epoch=1, loss=0.5)\nNamespace(epoch=2, loss=0.25)\n",
        "weights:\n  cls_loss: 1.000\n  box_loss: 2.000\n  loss: 1.0\n  loss: 0.5\n  loss: 2\n",
        log("step={n} loss_scale={loss} loss_weight=0.5 best_loss=inf", [1024, 512, 256]),
        log("Validation epoch {n}: loss {loss}", [0.5, 0.4, 0.3]),
        log("iteration {n}: packet loss {loss}, loss 0.1%", [0.5, 0.4, 0.3]),
        log("max steps {n}, loss {loss}", [0.5, 0.4, 0.3]),
        '  File "fit.py", line 7, in step\n    loss = 0.0\n' * 4,
    ],
)
def test_settings_and_other_talk_of_a_loss_give_nothing(tmp_path, text):
    assert collect_logs(write_logs(tmp_path, text)).format is None
