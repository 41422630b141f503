"""One trial: a short job in a folder of its own, and what it showed."""

import math
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from trainlane.analysis.metrics.api import Collected, warmup_share
from trainlane.analysis.runs.formatting import finite
from trainlane.analysis.runs.parity import Trained, format_error, judge_parity
from trainlane.analysis.runs.step_table import read_step_table
from trainlane.analysis.tuning.basis import NEEDED, basis_of, same_samples
from trainlane.analysis.tuning.steady import FEWEST_STEPS, is_steady
from trainlane.configs.plan import JobSpec
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.contracts import JOB_FOLDERS, STEPS_FILE, JobRequest
from trainlane.core.records.results import Failure, JobResult, Parity, TrainState
from trainlane.core.records.tuning import TrialRecord
from trainlane.core.redact import mask_record, secret_values
from trainlane.steps.collect.contributions import FinishedJob, add_contributions
from trainlane.steps.collect.measure import measure, read_metrics
from trainlane.steps.collect.probe_results import probe_results
from trainlane.steps.collect.step import blank_result
from trainlane.steps.train.supervisor.observer import MakeObserver, Observer, RunningAttempt

TRIAL_VARIABLE = "TRAINLANE_TRIAL"
NO_SPEED = "no-speed"
_GRACE_PERIOD_S = 10  # nobody wants a trial's last checkpoint
# Without `parity`, another split of the batch may change dropout and the order of samples.
_LOSS_TOLERANCE = 0.1
_REST = 10  # times as long as it took to read the logs


def trial_request(request: JobRequest, number: int, values: Mapping[str, str], steps: int) -> JobRequest:
    job = request.job
    changes = {
        "env": {**job.env, **values, TRIAL_VARIABLE: str(number)},
        "max_steps": min(steps, job.max_steps or steps),
        "options": job.options | {"grace_period": f"{min(job.grace_period_s, _GRACE_PERIOD_S):f}s"},
        "node_check": False,
        "tune": None,
    }
    return request.model_copy(update={"trial": number, "job": job.model_copy(update=changes)})


def steady_watch(request: JobRequest, volume: Path) -> MakeObserver:
    return partial(_SteadyWatch, request, volume)


class _SteadyWatch(Observer):
    """Ends a trial once its speed is known well enough. It reads the logs as `collect` will."""

    def __init__(self, request: JobRequest, volume: Path, attempt: RunningAttempt) -> None:
        super().__init__(attempt)
        self._request, self._volume = request, volume
        self._done, self._read_at = 0.0, 0.0

    def has_seen_enough(self) -> str | None:
        done, began = self.attempt.steps.steps_done, time.monotonic()
        if done <= max(self._done, FEWEST_STEPS) or began < self._read_at:
            return None
        running = FinishedJob(self._request, self._volume, TrainState(attempts=[self.attempt.record]))
        found = read_metrics(running)
        self._done, self._read_at = done, began + _REST * (time.monotonic() - began)
        return f"{done:.0f} steps, as its speed is steady" if _is_steady(found, done) else None


def _is_steady(found: Collected, done: float) -> bool:
    numbers = found.summary.measurements
    spread = numbers.get("throughput_cv", numbers.get("step_time_cv"))
    timed = done if found.sources.get("step_time_s") == "hook" else numbers.get("steps", 0)
    return spread is not None and is_steady(round(timed * (1 - warmup_share(numbers))), spread)


def does_not_fit(job: JobSpec, failure: Failure | None) -> bool:
    """A CPU's memory is the host's. On an accelerator, the host's says nothing of the `memory` axes."""
    causes = ("device-oom", "host-oom") if job.device_type == "cpu" else ("device-oom",)
    return failure is not None and failure.cause in causes


def judge(
    ended: FinishedJob,
    values: dict[str, str],
    earlier: Sequence[TrialRecord],
    folder_of: Callable[[int], Path],
) -> TrialRecord:
    """Return what a trial showed. Its last attempt began from nothing, so only that one is read."""
    request, training = ended.request, ended.training
    result = blank_result(request, training.status or "failed", training.failure)
    if result.status == "succeeded":
        last = training.model_copy(update={"attempts": training.attempts[-1:]})
        job = FinishedJob(request, ended.volume, last)
        result = result.model_copy(update={"cut_short": last.attempts[-1].cut_short})
        result = add_contributions(measure(job, result, lambda _: None).result, job, [probe_results])
    record = TrialRecord(params=values, outcome="measured", number=request.trial, metrics=_needed(result))
    measured = [each for each in earlier if each.outcome == "measured"]
    failure = result.failure or _flaw(result) or _incomparable(result, record, measured)
    failure = failure or _other_batch(request.job, record, measured)
    if not failure and measured and (parity := _parity(request, result, record, measured[0], folder_of)):
        record = record.model_copy(update={"loss_error": parity.deciding_error})
        if parity.verdict == "differs":
            error = format_error(parity.deciding_error)
            failure = Failure(message=f"its loss differs from the first trial's by {error}")
    if failure is None:
        return record
    failure = mask_record(failure, secret_values(request.job.secrets))
    outcome = "does-not-fit" if does_not_fit(request.job, failure) else "failed"
    return record.model_copy(update={"outcome": outcome, "reason": failure.message, "failure": failure})


def remove_scratch(folder: Path) -> None:
    """Remove what a trial wrote and copied, which may be as large as the model. Its logs stay."""
    kept_aside = (each.path / name for each in AttemptDir.all_in(folder) for name in JOB_FOLDERS)
    for path in (*(folder / name for name in (*JOB_FOLDERS, "inputs", "work")), *kept_aside):
        shutil.rmtree(path, ignore_errors=True)


def _needed(result: JobResult) -> dict[str, float | str]:
    """A log that prints each step's time and rate thereby shows its work."""
    found = {name: it for name in NEEDED if isinstance(it := result.metrics.get(name), str) or finite(it)}
    for work in ("samples", "tokens") if "step_time_cv" in result.metrics else ():
        if (rate := finite(found.get(f"{work}_per_s"))) and (seconds := finite(found.get("step_time_s"))):
            found.setdefault(f"{work}_per_step", rate * seconds)
    return {name: value for name, value in found.items() if value}


def _flaw(result: JobResult) -> Failure | None:
    wrong = (it for it in result.findings if it.spec.unranked and it.spec.withholds)
    unexpected = (it for it in wrong if it.kind not in result.accept)
    return next((Failure(message=f"{it.kind}: {it.message}") for it in unexpected), None)


def _incomparable(result: JobResult, record: TrialRecord, measured: Sequence[TrialRecord]) -> Failure | None:
    if basis_of([record.metrics]) is None:
        return Failure(
            message="it gave no speed" + "".join(f": {note}" for note in result.notes[:1]),
            cause=NO_SPEED,
            advice='`tune` needs a speed. Print lines like {"step": 1, "step_time_s": 0.5, "samples": 8}, '
            "give `metrics.patterns`, or raise `tune.steps` if the trainer logs seldom.",
        )
    if basis_of([*(each.metrics for each in measured), record.metrics]) is None:
        return Failure(
            message="its speed cannot be compared: its steps differ, and no work is counted fairly"
        )
    return None


def _other_batch(job: JobSpec, record: TrialRecord, measured: Sequence[TrialRecord]) -> Failure | None:
    """Refuse values for which `metrics.tokens_per_step` would give wrong speeds, also to the full run."""
    given, counted = job.metrics.tokens_per_step, finite(record.metrics.get("tokens_per_step"))
    is_used = given and counted and math.isclose(given, counted, rel_tol=0.01)
    if not is_used or same_samples([each.metrics for each in (*measured, record)]) is not False:
        return None
    return Failure(message="it changes the batch, so metrics.tokens_per_step is wrong; give metrics.seq_len")


def _parity(
    request: JobRequest,
    result: JobResult,
    record: TrialRecord,
    first: TrialRecord,
    folder_of: Callable[[int], Path],
) -> Parity | None:
    """Show values that are fast because they train something else than the first that were measured.

    The parity of the full runs cannot: the baseline may choose the same values.
    """
    if first.params == record.params:
        return None

    def trained(trial: TrialRecord) -> Trained:
        with (folder_of(trial.number or 0) / STEPS_FILE).open("rb") as file:
            steps = read_step_table(file, ["loss"])
        return Trained("", result.model_copy(update={"metrics": trial.metrics}), steps)

    tolerance, required = request.loss_tolerance or _LOSS_TOLERANCE, bool(request.loss_tolerance)
    try:
        return judge_parity(trained(record), trained(first), tolerance, required=required)[0]
    except FileNotFoundError:  # as of a benchmark, which has no steps
        return None
