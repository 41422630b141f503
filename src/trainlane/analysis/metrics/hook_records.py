"""The step hook's trainings as step records, and their place beside the records of the logs."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from trainlane.analysis.metrics.attempt_logs import AttemptLogs
from trainlane.analysis.metrics.column import Column
from trainlane.analysis.metrics.curve import ParsedLog
from trainlane.analysis.metrics.progress import Progress
from trainlane.analysis.metrics.records import Records
from trainlane.analysis.metrics.rules import LogFinding

if TYPE_CHECKING:
    from trainlane.analysis.probe.training import Training

GIVEN_FORMATS = ("trainlane", "patterns")
_FILLED = ("loss", "step_time_s", "samples", "tokens", "grad_norm", "skipped")
_FEWEST_LOSSES = 3  # fewer are a summary, as of a progress bar that is drawn once
_SLACK = 2  # steps that a kill may take from one source and not from the other


class HookedAttempt:
    """What the step hook recorded in one attempt."""

    def __init__(self, training: "Training", steps_before: int | None) -> None:
        """`steps_before` is None for a retry that does not know where it resumed. It has no step numbers."""
        self.training, self.records = training, Records()
        self._is_numbered = steps_before is not None
        columns = dict(training.columns)
        tokens, unpadded = columns.get("tokens"), columns.pop("unpadded", None)
        self.is_padded = not (tokens and unpadded and unpadded.count(None) == tokens.count(None))
        if tokens and unpadded and not self.is_padded:
            columns |= {"tokens": unpadded, "padded_tokens": tokens}
        unit = next((name for name in ("tokens", "samples") if name in columns), None)
        if unit and "step_time_s" in columns:
            pairs = zip(columns[unit], columns["step_time_s"], strict=True)
            columns[f"{unit}_per_s"] = [
                round(work / time, 3) if work and time else None for work, time in pairs
            ]
        before, self._numbers = steps_before or 0, []
        for index, (step, *values) in enumerate(zip(training.steps, *columns.values(), strict=True)):
            before = training.later.get(index, before)
            self.records.add_step(before + step, dict(zip(columns, values, strict=True)))
            self._numbers.append(self.records.last("step") or 0)
        self.records.settle()
        if not self._is_numbered:
            for name in ("step", "epoch_step"):
                self.records.columns.pop(name, None)
        self.log = ParsedLog(self.records, unit and f"{unit}_per_s")

    @property
    def notes(self) -> list[str]:
        unnumbered = (
            "the step hook cannot tell at which step the retry resumed, since the optimizer counts none"
        )
        return [] if self._is_numbered else [unnumbered]

    def progress(self) -> list[Progress]:
        own, shift = self.training.steps, self.records.steps_before
        counts = (step - before if step > before else step for before, step in pairwise([0, *own]))
        return [
            Progress(ended, count, (number + shift,) if self._is_numbered else (), True)
            for ended, count, number in zip(self.training.ended, counts, self._numbers, strict=True)
        ]

    def counts_other_steps(self, log: Records) -> bool:
        """Return whether a log's steps are not the optimizer's, as in reinforcement learning."""
        steps = log.values("step" if "step" in log.columns else "bar_step")
        if not steps or not self._is_numbered:
            return False
        interval = steps[-1] - steps[-2] if len(steps) > 1 else steps[-1] or math.inf
        skipped = sum(self.records.values("skipped"))
        return not -_SLACK - skipped <= self._numbers[-1] - steps[-1] <= interval + _SLACK

    def mark_pauses(self, logs: AttemptLogs) -> None:
        """Tell a framework's log which of its step times hold an evaluation or a save."""
        log = logs.main.records
        steps = log.values("step")
        if logs.format in GIVEN_FORMATS or not self._is_numbered or self.counts_other_steps(log) or not steps:
            return
        times = self.training.columns.get("step_time_s", ())
        for number, time in zip(self._numbers, times, strict=False):
            if time is None and 0 < (index := bisect_left(steps, number - (steps[0] == 0))) < len(steps):
                log.before_evaluation.add(log.columns["step"].keys[index - 1])

    def fill(self, log: Records) -> None:
        """Give a log's records the fields that they lack."""
        steps = log.step_numbers()
        if self._is_numbered and steps and not self.counts_other_steps(log):
            shift = steps[0] == 0
            if log.loss_is_guess and "loss" in self.records.columns:
                log.loss_is_guess = False
                log.columns.pop("loss", None)
            for name in [
                name for name in _FILLED if name in self.records.columns and name not in log.columns
            ]:
                known = dict(zip(self.records.step_numbers(), self.records.aligned(name), strict=True))
                values = (None if step is None else known.get(step + shift) for step in steps)
                if (column := _column(log.keys, values)).keys:
                    log.put(name, column)


def hooked_attempts(trainings: Sequence["Training"]) -> list[HookedAttempt | None]:
    hooked: list[HookedAttempt | None] = []
    first: Training | None = None
    for training in trainings:
        before = training.facts.steps_before
        if before is None and (first is None or _begin_alike(first, training)):
            before = 0
        hooked.append(HookedAttempt(training, before) if training.steps else None)
        first = first or (training if training.steps else None)
    return hooked


def hook_leads(attempts: Sequence[AttemptLogs], hooked: Sequence[HookedAttempt | None]) -> bool:
    """Return whether the job's curve is the hook's, because the logs have none of their own."""
    pairs = [(logs, hook) for logs, hook in zip(attempts, hooked, strict=True) if hook]
    return bool(pairs) and not any(_has_curve(logs, hook) for logs, hook in pairs)


def idle_end(trainings: Sequence["Training"]) -> tuple[list[LogFinding], list[str]]:
    """Return a finding, or a note if it may be an evaluation, where a trainer went on without learning."""
    if not trainings or not (facts := trainings[-1].idle).idle_passes:
        return [], []
    seen = f"the last {facts.idle_passes} forward passes in training mode had no backward pass and no update"
    if facts.is_stuck:
        return [LogFinding(kind="no-learning", message=f"{seen}: every batch is skipped, as for a NaN")], []
    return [], [f"{seen}: batches were skipped, as for a NaN, or an evaluation lacks model.eval()"]


def _has_curve(logs: AttemptLogs, hook: HookedAttempt) -> bool:
    records = logs.main.records
    if logs.format in GIVEN_FORMATS and records.columns.keys() & {"step", "loss"}:
        return True
    if "loss" not in hook.records.columns:
        return logs.has_steps
    return len(records.values("loss")) >= min(_FEWEST_LOSSES, len(hook.records))


def _begin_alike(first: "Training", later: "Training") -> bool:
    losses = [each.columns.get("loss", [None])[0] for each in (first, later)]
    return (
        losses[0] is not None and losses[1] is not None and math.isclose(losses[0], losses[1], rel_tol=1e-3)
    )


def _column(keys: Sequence[int], values: Iterable[float | None]) -> Column:
    known = [(key, value) for key, value in zip(keys, values, strict=True) if value is not None]
    return Column((key for key, _ in known), (value for _, value in known))
