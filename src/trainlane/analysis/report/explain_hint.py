"""The command that finds the cause, for a run that ends with a NaN, another loss or a much slower chip."""

from trainlane.analysis.metrics.nonfinite import NAN_LOSS, first_step_in
from trainlane.analysis.runs.formatting import better
from trainlane.analysis.runs.ranking import COST, ENERGY
from trainlane.analysis.runs.series import PARITY
from trainlane.configs.plan import EXPLAIN_STEPS
from trainlane.core.records.results import RunResult
from trainlane.probe.layout import TRACED_STEPS

_MUCH_SLOWER = 1.25  # times as long as the fastest


def explain_hint(result: RunResult) -> str | None:
    if result.explain_steps or not result.command:
        return None
    jobs = [job for point in result.points for job in point.jobs.values() if not job.once]
    nans = [first_step_in(job.failure.message) for job in jobs if job.failure and job.cause == NAN_LOSS]
    questions = ["which module makes the NaN"] * bool(nans)
    if any(job.cause == PARITY or (job.parity and job.parity.verdict == "differs") for job in jobs):
        questions.append("where the numbers part")
    if slow := _much_slower(result):
        questions.append(f"why {slow} is slower")
    steps = steps_to_check(min(filter(None, nans), default=0))
    option = f"--explain --explain-steps {steps}" if steps > EXPLAIN_STEPS else "--explain"
    return f"To find {' and '.join(questions)}: {result.command} {option}" if questions else None


def steps_to_check(step: int) -> int:
    """Return an `--explain-steps` that checks the modules of a step, which must not be a traced one."""
    return step + TRACED_STEPS + 1


def _much_slower(result: RunResult) -> str | None:
    for ranking in (each for each in result.rankings if each.metric not in (COST, ENERGY)):
        ranked = [row for row in ranking.rows if row.rank]
        if ranked and ranked[-1].rank != 1:
            ratio = ranked[0].value / ranked[-1].value
            if (1 / ratio if better(ranking.metric) == "lower" else ratio) >= _MUCH_SLOWER:
                return ranked[-1].accelerator
    return None
