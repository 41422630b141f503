"""Explaining each job of a run against its baseline. `collect` has said what it can of a job alone."""

from collections.abc import Callable, Mapping

from trainlane.analysis.explain.explained_job import ExplainedJob
from trainlane.analysis.runs.baselines import Baselines
from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.configs.errors import TrainlaneError
from trainlane.core.records.results import JobResult, PointResult

Comparison = Callable[[ExplainedJob, ExplainedJob], Mapping[str, object]]
"""Takes a job and its baseline, and returns fields of the job's `Explanation`."""
COMPARISONS: tuple[Comparison, ...] = ()


def explain_point(run: StoredRun, point: PointResult, baselines: Baselines) -> PointResult:
    jobs = {name: _explained(ExplainedJob(run, point, name), baselines) for name in point.jobs}
    return point.model_copy(update={"jobs": jobs})


def _explained(ours: ExplainedJob, baselines: Baselines) -> JobResult:
    """What was found before stands where the baseline, or the files of either job, are out of reach."""
    job = ours.result
    if job.explanation is None or not job.attempts:
        return job
    try:
        partner = baselines.partner(ours.run, ours.point, ours.name)
    except TrainlaneError as error:
        note = f"its baseline cannot be read: {error}"
        is_known = job.explanation.baseline or note in job.notes
        return job if is_known else job.model_copy(update={"notes": [*job.notes, note]})
    if partner is None or (job.explanation.baseline and not (ours.run.store and partner.run.store)):
        return job
    theirs = ExplainedJob(partner.run, partner.point, ours.name)
    found = {key: value for compare in COMPARISONS for key, value in compare(ours, theirs).items()}
    explanation = job.explanation.model_copy(update={"baseline": partner.label, **found})
    return job.model_copy(update={"explanation": explanation})
