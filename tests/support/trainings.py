"""Logs of trainings that go well or wrong in a known way, for a job that only prints one."""

import json
import math

STEPS = 40


def _healthy(step):
    return 1 + 4 * 0.9**step


LOSSES = {
    "healthy": _healthy,
    "slower": _healthy,
    "cut-short": _healthy,
    "nan": lambda step: _healthy(step) if step < STEPS - 1 else math.nan,
    "diverged": lambda step: _healthy(step) if step < 25 else 12.0,
    "drifting": lambda step: _healthy(step) * (1.4 if step > STEPS - 5 else 1),
    "no-loss": lambda step: None,
}


def training_log(kind):
    def line(step):
        record = {"step": step, "total_steps": STEPS, "loss": LOSSES[kind](step), "tokens": 100}
        record["step_time_s"] = 2 if kind == "slower" else 1
        return json.dumps({key: value for key, value in record.items() if value is not None}) + "\n"

    return "".join(map(line, range(1, 4 if kind == "cut-short" else STEPS + 1)))
