"""Pairing each job with its baseline, to judge its parity or to explain it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from trainlane.analysis.runs.parity import Trained, judge_parity
from trainlane.analysis.runs.series import UPLOAD, was_measured
from trainlane.analysis.runs.step_table import Points
from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.analysis.runs.verdict import decide, training_flaw
from trainlane.configs.errors import TrainlaneError
from trainlane.configs.schema.pipeline import ParityRule
from trainlane.core.records.results import JobResult, Parity, PointResult

_BASELINES_KEPT = 32
_MOST_STEPS_KEPT = 200_000  # of one baseline


class Partner(NamedTuple):
    label: str
    """The point's id, after its run's name if that is another run."""
    run: StoredRun
    point: PointResult


class Baselines:
    """The baselines for the points of some runs of one pipeline.

    The rule is the one given, or the runs' own `parity` if they all have the same. Otherwise the first
    accelerator is the baseline, and a loss that differs is only a finding.
    """

    def __init__(
        self,
        runs: Sequence[StoredRun],
        find_run: Callable[[str], StoredRun],
        *,
        as_shards: bool,
        rule: ParityRule | None = None,
    ) -> None:
        self._runs, self._find_run, self._as_shards = runs, find_run, as_shards
        rules = [run.record.parity for run in runs if run.record]
        given = rule or (rules[0] if rules and all(each == rules[0] for each in rules) else None)
        self._rule, self._required = given or ParityRule(), given is not None
        # A shard has the baseline of the whole sweep, even if that runs on another cluster.
        chips = [point.accelerator for run in runs for point in run.result.points if point.jobs or as_shards]
        self._is_needed = self._required or len(set(chips)) > 1
        self._wanted = {axis.removeprefix("params."): value for axis, value in self._rule.baseline.items()}
        if chips and not self._wanted and not self._rule.baseline_run:
            self._wanted = {"accelerator": chips[0]}
        self._steps = lru_cache(_BASELINES_KEPT)(lambda run, *job: self._candidates[run].steps(*job))

    def judge(self, run: StoredRun, point: PointResult) -> tuple[PointResult, dict[str, Points]]:
        """Return the point with its jobs' verdicts, and each newly judged job's relative error by step."""
        is_compared = self._is_compared(point)
        open_jobs = [
            name for name, job in point.jobs.items() if was_measured(job) and self._is_open(job.parity)
        ]
        found = {
            name: self._parity(run, point, name) if is_compared else (None, Points()) for name in open_jobs
        }
        parities = {name: job.parity for name, job in point.jobs.items()}
        parities |= {name: parity for name, (parity, _) in found.items()}
        if is_compared and self._required and not any(parities.values()):
            own = [name for name in found if not point.jobs[name].once]
            if len(found) == len(point.jobs):
                unjudged = self._undecided("unknown", "no job of this point or of its baseline logged a loss")
                found |= dict.fromkeys(own or found, unjudged)
            else:
                found |= dict.fromkeys(
                    own, self._undecided("pending", "the point's other jobs have not succeeded")
                )
        jobs, errors = dict(point.jobs), {}
        for name, job in point.jobs.items():
            if name in found and _replaces(found[name][0], job.parity):
                jobs[name] = job.model_copy(update={"parity": found[name][0]})
                errors[name] = found[name][1]
            if jobs != point.jobs:
                jobs[name] = decide(jobs[name], jobs)
        return point.with_jobs(jobs), errors

    def partner(self, run: StoredRun, point: PointResult, name: str) -> Partner | None:
        """Return the point that a job is explained against. It may have failed, but it must have run."""
        job = point.jobs[name]
        for index, other in self._equal_baselines(point) if self._is_compared(point) else ():
            theirs = other.jobs.get(name)
            if theirs and theirs.attempts and (self._required or theirs.accelerator != job.accelerator):
                return Partner(self._label(run, index, other), self._candidates[index], other)
        return None

    def _is_compared(self, point: PointResult) -> bool:
        return self._is_needed and bool(self._rule.baseline_run or not _has(point, self._wanted))

    def _label(self, run: StoredRun, index: int, partner: PointResult) -> str:
        their_run = self._candidates[index]
        is_own = not self._rule.baseline_run and (self._as_shards or their_run is run)
        return partner.id if is_own else f"{their_run.result.run}/{partner.id}"

    def _is_open(self, parity: Parity | None) -> bool:
        """Return whether a verdict may still change: one that rests on two whole curves never does.

        Without the key, `matches` may be against another first chip.
        """
        if parity is None or not parity.required:
            return parity is None or parity.verdict != "differs"
        is_own_rule = self._required and (self._as_shards or len(self._runs) == 1)
        return self._required and (parity.verdict == "pending" or (is_own_rule and not parity.steps))

    @cached_property
    def _candidates(self) -> Sequence[StoredRun]:
        return [self._find_run(self._rule.baseline_run)] if self._rule.baseline_run else self._runs

    def _parity(self, run: StoredRun, point: PointResult, name: str) -> tuple[Parity | None, Points]:
        job = point.jobs[name]
        try:
            equals = self._equal_baselines(point)
        except TrainlaneError as error:
            return self._undecided("unknown", str(error), self._rule.baseline_run)
        partners = [(index, each) for index, each in equals if name in each.jobs]
        has_loss = "loss" in job.metrics or any("loss" in each.jobs[name].metrics for _, each in partners)
        has_run = any(each.jobs for _, each in equals) and all(
            was_measured(it.jobs[name]) for _, it in partners
        )
        if not has_loss and (has_run or not self._required):
            return None, Points()
        if not partners:
            return self._without_partner([each for _, each in equals])
        index, partner = min(partners, key=lambda each: bool(self._objection(each[1].jobs[name])))
        theirs, label = partner.jobs[name], self._label(run, index, partner)
        if (job.once and theirs == job) or (not self._required and theirs.accelerator == job.accelerator):
            return None, Points()
        if objection := self._objection(theirs):
            return self._undecided("unknown", objection, label)
        if job.parity and (job.parity.verdict, job.parity.baseline) == ("matches", label):
            return job.parity, Points()
        ours = Trained(point.id, job, run.steps(point.id, name))
        baseline = Trained(label, theirs, self._steps(index, partner.id, name))
        if len(baseline.steps.loss) > _MOST_STEPS_KEPT:
            self._steps.cache_clear()
        return judge_parity(ours, baseline, self._rule.tolerance, required=self._required)

    def _objection(self, baseline: JobResult) -> str | None:
        """Without the key nothing passes by it, so a baseline that only missed a bound will do."""
        if not self._required and was_measured(baseline) and not training_flaw(baseline):
            return None
        return why_no_baseline(baseline)

    def _equal_baselines(self, point: PointResult) -> list[tuple[int, PointResult]]:
        """Return the baseline points that equal `point` in its other axes, closest first, and their runs."""
        # Another run may well be another cluster's, with another accelerator.
        free = {*self._wanted, *(["accelerator"] if self._rule.baseline_run else [])}
        ours = _axes(point)

        def is_equal(other: PointResult) -> bool:
            theirs = _axes(other)
            return all(ours.get(axis) == theirs.get(axis) for axis in {*point.varied, *other.varied} - free)

        points = ((index, each) for index, run in enumerate(self._candidates) for each in run.result.points)
        partners = [(index, each) for index, each in points if _has(each, self._wanted) and is_equal(each)]
        return sorted(
            partners, key=lambda it: (it[1].accelerator != point.accelerator, it[1].repeat != point.repeat)
        )

    def _without_partner(self, equals: Sequence[PointResult]) -> tuple[Parity, Points]:
        if not equals:
            return self._undecided("unknown", "no baseline point is equal to this one in the other axes")
        absent = min(equals, key=lambda each: each.status == "skipped")
        has_stores = all(run.record and run.record.bundle.cluster.store for run in self._runs)
        if absent.status == "skipped" and self._as_shards and has_stores and not self._rule.baseline_run:
            return self._undecided("pending", f"the baseline has not ended: {absent.reason}")
        return self._undecided(
            "unknown", f"the baseline has no result here: {absent.reason or 'no such job'}"
        )

    def _undecided(
        self, verdict: Literal["unknown", "pending"], reason: str, baseline: str | None = None
    ) -> tuple[Parity, Points]:
        rule = {"tolerance": self._rule.tolerance, "required": self._required}
        return Parity(verdict=verdict, baseline=baseline, reason=reason, **rule), Points()


def why_no_baseline(job: JobResult) -> str | None:
    """Return why a job's loss must not be what others are measured against, if it must not."""
    if not was_measured(job):
        return "the baseline's training did not finish"
    if flaw := training_flaw(job):
        return f"the baseline has the finding {flaw}"
    return f"the baseline failed ({job.cause})" if job.status == "failed" and job.cause != UPLOAD else None


def _replaces(new: Parity | None, old: Parity | None) -> bool:
    """Return whether a new verdict may stand for an open one. None that rests on less evidence does."""
    if new == old or old is None or old.verdict == "pending":
        return new != old
    if new is None:
        return old.required
    return new.verdict != "pending" and (new.steps > 0 or not old.steps)


def _axes(point: PointResult) -> dict[str, str]:
    return {"accelerator": point.accelerator, **point.params, **point.varied}


def _has(point: PointResult, values: Mapping[str, str]) -> bool:
    """Return whether a point has these values. An accelerator may be named as the sweep gave it."""
    axes = _axes(point)
    return all(
        value == axes.get(axis) or (axis == "accelerator" and value == point.accelerator)
        for axis, value in values.items()
    )
