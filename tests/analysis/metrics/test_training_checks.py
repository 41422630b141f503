"""Trainings that are broken with a finite loss, and healthy ones that look like them."""

import random

import pytest

from tests.support.logs import json_lines, write_logs
from trainlane.analysis.metrics.api import collect_logs


def falling(step):
    return 1 + 20 / (9 + step)


def after(step, before, later):
    return lambda at: before if at <= step else later


def megatron(skipped):
    return "".join(
        f" iteration {step}/ 100 | elapsed time per iteration (ms): 9.0 | loss scale: 1.0 | "
        f"number of skipped iterations: {skipped(step)} |\n"
        for step in range(10, 101, 10)
    )


def trainer(seconds):
    text, clock = "", 0
    for step in range(1, 61):
        clock += seconds(step)
        text += f"\r 50%|#| {step}/60 [{clock // 60:02}:{clock % 60:02}<00:10, 9.00s/it]\n"
        text += f"{ {'loss': falling(step), 'epoch': step / 60} }\n"
    return text


def printed(line, *values):
    return "".join(f"step {n} {line.format(*(value(n) for value in values))}\n" for n in range(1, 151))


def fading(step):
    return 2 * 0.9**step


def ramp(label, factor):
    return printed(
        f"loss {{}} dt {{}}ms {label} {{}}", falling, after(70, 500, 500 * factor), after(70, 16, 32)
    )


FALLBACK = (
    "[W1] Warning: The operator '{}' is not supported on this backend and will fall back to run on the CPU.\n"
)
LOWERED = "step overflowed. Attempted loss scale: 2, reducing to {}\n"
BROKEN = {
    "a loss that drops to 0": ("no-learning", json_lines(30, loss=after(20, 1.5, 0))),
    "a loss that is always 0": ("no-learning", json_lines(8, loss=0)),
    "no gradient": ("no-learning", json_lines(20, loss=9, grad_norm=0)),
    "a gradient that ends": ("no-learning", json_lines(40, loss=after(9, 9, 5), grad_norm=after(9, 1, 0))),
    "Megatron skips all": ("no-learning", megatron(after(50, 0, 10))),
    "DeepSpeed skips all": ("no-learning", "".join(f"step={n}, skipped={n}, lr=0\n" for n in (20, 40, 60))),
    "the scale is at its floor": ("no-learning", LOWERED.format(1) * 12),
    "no entropy": ("no-learning", json_lines(30, loss=0, reward=after(5, 0.3, 0), entropy=after(5, 1, 1e-4))),
    "one reward": ("no-learning", json_lines(30, loss=0, reward=0, reward_std=0)),
    "an explosion": ("gradient-explosion", json_lines(40, loss=falling, grad_norm=after(30, 0.8, 5e3))),
    "slower steps": ("slowing-down", json_lines(60, loss=falling, step_time_s=after(45, 2, 3.2))),
    "slower from early on": ("slowing-down", json_lines(200, loss=falling, step_time_s=after(40, 2, 4))),
    "a lower rate": ("slowing-down", json_lines(60, loss=0, reward=float, tokens_per_s=after(30, 900, 400))),
    "a slower Trainer": ("slowing-down", trainer(after(30, 10, 25))),
    "two decimals that drop to 0": ("no-learning", printed("loss {:.2f}", after(99, 0.25, 0))),
    "a main loss of 0": ("no-learning", printed("aux loss {} lm loss 0.0", falling)),
    "slower than a larger batch explains": ("slowing-down", ramp("batch_size", 4)),
    "a fallback": ("cpu-fallback", FALLBACK.format("aten::a") + json_lines(3, loss=falling)),
}
HEALTHY = {
    "a loss that is learnt by heart": json_lines(40, loss=lambda step: round(2 * 0.6**step, 4)),
    "a loss with two decimals": printed("loss {:.2f}", fading),
    "a loss with one decimal": printed("loss {:.1f}", fading),
    "a norm with two decimals": printed("loss 0.5 grad_norm {:.2f}", fading),
    "an auxiliary loss of 0": printed("aux loss 0.0000 lm loss {}", falling),
    "an unknown term of 0": printed("mask loss 0.0000 box loss {}", falling),
    "a printed batch that grows": ramp("batch_size", 2),
    "more accumulation": ramp("grad accum", 2),
    "more tokens": ramp("tokens/step", 2),
    "longer sequences": ramp("seq_len", 3),
    "larger images": ramp("img_size", 4),
    "a norm that is not computed": json_lines(30, loss=falling, grad_norm=0),
    "a policy whose answers grow": json_lines(
        60, loss=0, reward=lambda step: step / 60, step_time_s=float, tokens=lambda step: 100 * step
    ),
    "the same with no count of tokens": json_lines(
        60, loss=0, reward=lambda step: step / 60, step_time_s=float
    ),
    "a policy that solves its task": json_lines(
        40, loss=0, reward=after(9, 0.2, 1), entropy=after(9, 1, 1e-4), grad_norm=after(9, 1, 0)
    ),
    "a batch that grows": json_lines(60, loss=falling, step_time_s=after(30, 1, 4), samples=after(30, 8, 32)),
    "a slow stretch": json_lines(90, loss=falling, step_time_s=lambda step: 9 if 40 < step < 70 else 2),
    "a delay of milliseconds": json_lines(60, loss=falling, step_time_s=after(30, 0.001, 0.004)),
    "a spike of the norm": json_lines(
        40, loss=falling, grad_norm=lambda step: 1e6 if step in (20, 40) else 1
    ),
    "FP16's first steps": megatron(after(20, 10, 0))
    + "".join(LOWERED.format(2**n) for n in range(30, 9, -1)),
    "a second training, slower and with a higher loss": json_lines(40, loss=0.2, step_time_s=1, grad_norm=0.1)
    + json_lines(40, loss=2.2, step_time_s=3, grad_norm=50),
    "other talk of the CPU": "no GPU for the tokenizer, falling back to CPU\n" + json_lines(3, loss=falling),
}


def findings(tmp_path, text):
    return collect_logs(write_logs(tmp_path, text)).findings


@pytest.mark.parametrize(("kind", "text"), BROKEN.values(), ids=BROKEN)
def test_a_broken_training_gets_its_finding(tmp_path, kind, text):
    assert [finding.kind for finding in findings(tmp_path, text)] == [kind]


@pytest.mark.parametrize("text", HEALTHY.values(), ids=HEALTHY)
def test_a_healthy_training_gets_none(tmp_path, text):
    assert findings(tmp_path, text) == []


def test_very_uneven_steps_are_no_slowdown(tmp_path):
    rng = random.Random(0)
    for steps in (20, 40, 100) * 30:
        assert findings(tmp_path, json_lines(steps, step_time_s=lambda _: rng.lognormvariate(1, 0.6))) == []


def test_a_fallback_names_each_operator_once(tmp_path):
    (finding,) = findings(
        tmp_path, "".join(map(FALLBACK.format, ["aten::a.out", "vision::b", "aten::a.out"]))
    )
    assert finding.message.endswith("on the CPU: aten::a.out, vision::b")
