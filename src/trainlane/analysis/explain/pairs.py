"""Explaining each job of a run against its baseline. `collect` has said what it can of a job alone."""

from collections.abc import Callable, Mapping

from trainlane.analysis.explain.explained_job import ExplainedJob
from trainlane.analysis.explain.first_pass import compare_first_pass
from trainlane.analysis.explain.speed import compare_speed
from trainlane.analysis.runs.baselines import Baselines
from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.configs.errors import TrainlaneError
from trainlane.configs.schema.pipeline import ParityRule
from trainlane.core.records.results import JobResult, PointResult

Comparison = Callable[[ExplainedJob, ExplainedJob], Mapping[str, object]]
"""Takes a job and its baseline, and returns fields of the job's `Explanation`."""
COMPARISONS: tuple[Comparison, ...] = (compare_speed, compare_first_pass)


def explain_point(run: StoredRun, point: PointResult, baselines: Baselines) -> PointResult:
    jobs = {name: _explained(ExplainedJob(run, point, name), baselines) for name in point.jobs}
    return point.model_copy(update={"jobs": jobs})


def explain_against(run: StoredRun, baseline: StoredRun) -> StoredRun:
    """Return the run as if `parity.baseline_run` named that one, without the jobs that have no partner."""
    rule = ParityRule(baseline_run=baseline.result.run)
    baselines = Baselines([run], lambda _: baseline, as_shards=False, rule=rule)
    points = []
    for point in run.result.points:
        jobs = {name: job for name, job in point.jobs.items() if baselines.partner(run, point, name)}
        points.append(explain_point(run, point.model_copy(update={"jobs": jobs}), baselines))
    return run.updated(points=points)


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
