"""The step hook's files, written by its own code with no PyTorch."""

import tempfile
import time
from unittest import mock

from trainlane.probe import layout
from trainlane.probe.step_files import StepMover
from trainlane.probe.steps.journal import Journal


def steps(count, **fields):
    """Each field is a value, or a function of the step."""
    fields = {"seconds": 0.5, "loss": lambda step: 2 + 1 / step, "samples": 4, "tokens": 400} | fields
    return [
        {name: value(step) if callable(value) else value for name, value in fields.items()}
        for step in range(1, count + 1)
    ]


def record(attempt, steps, rank=0, world_size=1, node=0, began=None, **facts):
    """Leave a rank's steps in an attempt's folder. A field that is None was not seen."""
    with tempfile.TemporaryDirectory() as scratch:
        now = began or time.time()
        with mock.patch("time.time_ns", return_value=int(now * 1e9)):
            journal = Journal(scratch, rank, world_size)
        journal.note(**facts)
        for number, step in enumerate(steps, 1):
            now += step["seconds"]
            known = {name: value for name, value in step.items() if value is not None}
            journal.add(number, now, step.get("flags", 0), known)
        StepMover(scratch, f"{attempt}/{layout.FOLDER}/node-{node}/{layout.STEP_FOLDER}").move()
