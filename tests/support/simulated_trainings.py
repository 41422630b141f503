"""Seeded trainings whose truth is known, with uneven steps, stalls, evaluations, epochs, kills and NaNs."""

import math
import random
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from itertools import groupby

from tests.support import hook_records
from tests.support.finished_runs import Trained, train
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.results import Attempt, TrainState
from trainlane.probe import layout

BEGIN = 1_800_000_000
SAMPLES, TOKENS, EPOCH_STEPS = 16, 32_768, 60
STARTUP_S, EVALUATION_S, SHUTDOWN_S = 40, 45, 8


@dataclass(frozen=True)
class Step:
    training: int
    number: int
    """From 1 in each training."""
    total: int
    loss: float
    seconds: float
    is_first: bool = False
    """Of its process or its training: it is slow, as for compilation."""
    evaluates: bool = False
    """An evaluation follows it."""

    @property
    def epoch(self):
        return (self.number - 1) // EPOCH_STEPS

    @property
    def in_epoch(self):
        return (self.number - 1) % EPOCH_STEPS + 1


@dataclass
class Simulation:
    attempts: list[list[Step]]
    every: int
    """The steps between two records."""
    traits: set[str] = field(default_factory=set)

    @property
    def curve(self):
        """The steps that led to the last one."""
        return list(
            {(step.training, step.number): step for steps in self.attempts for step in steps}.values()
        )

    def records(self, steps):
        """The steps of an attempt, in the groups that one record covers."""
        return [steps[at : at + self.every] for at in range(0, len(steps), self.every)]


def simulate(seed):
    rng = random.Random(seed)
    # By the seed's bits, so that a few seeds cover most pairs.
    traits = {name for bit, name in enumerate(("stalls", "evaluations", "sparse")) if seed >> bit & 1}
    traits |= {
        ("plain", "two trainings", "kill")[seed % 3],
        ("finite", "nan", "finite", "last nan", "finite")[seed % 5],
    }
    steps, usual_s = [], rng.uniform(2, 5)
    for training in range(1 + ("two trainings" in traits)):
        total = EPOCH_STEPS * (3 - training)
        for number in range(1, total + 1):
            stalls = "stalls" in traits and number % 37 == 30
            steps.append(
                Step(
                    training,
                    number,
                    total,
                    round(1 + 3 * training + 60 / (20 + number) + rng.uniform(0, 0.02), 4),
                    usual_s * (1 + training / 4) * (rng.uniform(5, 9) if stalls else rng.uniform(0.9, 1.1)),
                    evaluates="evaluations" in traits and number % EPOCH_STEPS == 0,
                )
            )
    for at in [99] * ("nan" in traits) + [-1] * ("last nan" in traits):
        steps[at] = replace(steps[at], loss=math.nan)
    attempts = [steps[:90], steps[70:]] if "kill" in traits else [steps]
    attempts = [
        [
            replace(it, seconds=it.seconds + 30, is_first=True) if 1 in (it.number, at + 1) else it
            for at, it in enumerate(own)
        ]
        for own in attempts
    ]
    return Simulation(attempts, 5 if "sparse" in traits else 1, traits)


def write_job(volume, simulation, printer, job):
    """Lay out the job as the train step and the probe leave it. Returns its request and its attempts' pieces.

    A piece is text, and the time at which it arrived.
    """
    request = train(volume, Trained([""] * len(simulation.attempts), job=job))
    now, records, all_pieces = BEGIN, [], []
    for number, steps in enumerate(simulation.attempts, 1):
        started, pieces = now, [("starting\n", now + 1)]
        lines = printer()
        for covered in simulation.records(steps):
            if covered[0].is_first:
                now += STARTUP_S
                pieces.append((lines.begin(covered[0]), now))
            now += sum(step.seconds for step in covered)
            pieces.append((lines.record(covered), now))
            if covered[-1].evaluates:
                now += EVALUATION_S
                pieces.append((lines.evaluation(covered[-1]), now))
            if covered[-1].number == covered[-1].total:
                pieces.append((lines.end(covered[-1]), now + 0.01))
        now += SHUTDOWN_S
        all_pieces.append(pieces := [(text, at) for text, at in pieces if text])
        _write_attempt(AttemptDir.of(volume / request.folder, number), started, pieces)
        began, ended = (datetime.fromtimestamp(at, timezone.utc).isoformat() for at in (started, now))
        records.append(
            Attempt(number=number, owner="a", submitted_at=began, started_at=began, finished_at=ended)
        )
    TrainState(status="succeeded", attempts=records).save(volume / request.folder / "training.json")
    return request, all_pieces


def _write_attempt(attempt, started, pieces):
    size, arrivals = 0, [f"0 {started:.3f}\n"]
    for text, at in pieces:
        size += len(text.encode())
        arrivals.append(f"{size} {at:.3f}\n")
    attempt.log(0).write_bytes("".join(text for text, _ in pieces).encode())
    (attempt.path / layout.FOLDER / "node-0").mkdir(parents=True)
    (attempt.path / layout.FOLDER / "node-0" / layout.ARRIVALS).write_text("".join(arrivals))


def record_by_hook(attempt, steps, started):
    """Leave the records of an attempt that `write_job` has laid out."""
    now = started
    for _, group in groupby(steps, lambda step: step.training):
        own, began, rows, pause_s = list(group), now + STARTUP_S, [], 0
        for step in own:
            fields = {"loss": step.loss, "samples": SAMPLES, "tokens": TOKENS}
            rows.append({"seconds": step.seconds + pause_s, "flags": layout.PAUSED * bool(pause_s), **fields})
            pause_s = EVALUATION_S * step.evaluates
        hook_records.record(attempt, rows, began=began, steps_before=own[0].number - 1)
        now = began + sum(row["seconds"] for row in rows) + pause_s
