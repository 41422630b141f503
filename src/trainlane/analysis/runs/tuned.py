"""Saying in words what a job's `tune` did."""

from trainlane.analysis.runs.formatting import counted
from trainlane.configs.schema.pipeline import ParityRule
from trainlane.core.records.results import Tuning

_WORK = {
    True: "its trials all did the same work a step, and were compared by {}",
    False: "its trials did different work a step, so the choice changes the batch, and were compared by {}",
    None: "its trials were compared by {}; the logs do not show whether each did the same work a step",
}


def describe_gain(tuning: Tuning) -> str:
    """Return a phrase such as `tuning gained 22% in 9 trials`."""
    ran = sum(each.outcome != "skipped" for each in tuning.trials)
    trials = f" in {counted(ran, 'trial')}{' of an earlier search' * tuning.reused}" if ran else ""
    error = max((each.loss_error or 0 for each in tuning.trials if each.params == tuning.best), default=0)
    if error > ParityRule().tolerance:
        trials += f", but moved the loss by {error:.1%}"
    if tuning.gain is None:
        return f"tuned{trials}, with no speed for the file's own values"
    if abs(change := tuning.gain - 1) < 0.005:
        return f"tuning gained nothing{trials}"
    return f"tuning {'gained' if change > 0 else 'lost'} {abs(change):.0%}{trials}"


def describe_basis(tuning: Tuning) -> str | None:
    return _WORK[tuning.same_work].format(tuning.unit) if tuning.unit else None
