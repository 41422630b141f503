"""After how many steps an attempt is ended."""

from collections.abc import Sequence
from pathlib import Path

from trainlane.analysis.probe.files import node_folders
from trainlane.analysis.probe.rank_steps import rank_files
from trainlane.configs.plan import JobSpec
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.results import Attempt


def step_limit(job: JobSpec, attempt: AttemptDir, recorded: Sequence[Attempt]) -> int | None:
    """Return how many steps the last attempt may make. In an explained job each makes all of its steps."""
    return job.explain_steps or (job.max_steps and max(steps_left(job.max_steps, attempt, recorded), 1))


def steps_left(max_steps: int, attempt: AttemptDir, recorded: Sequence[Attempt]) -> int:
    """Return the job's steps, less those that the last attempt's checkpoint holds.

    Steps that were made before the job do not count. The hook's count is never mixed with a log's, which may
    be of smaller steps.
    """
    first = AttemptDir.of(attempt.job_folder, 1)
    if attempt == first:
        return max_steps
    if recorded[-1].steps_before is None:
        counts = [_began_at(first.path), _began_at(attempt.path)]
    else:
        counts = [each.steps_before for each in recorded if each.steps_before is not None]
    began, resumed = counts[0], counts[-1]
    return max_steps if began is None or resumed is None else max_steps - max(resumed - began, 0)


def _began_at(attempt: Path) -> int | None:
    """Return the optimizer's count of steps at the start of an attempt, if that had one training."""
    for folder in node_folders(attempt).values():
        if files := rank_files([folder]):
            leads = [file.facts() for file in files if file.rank == 0]
            return leads[0].steps_before if len(leads) == 1 and not leads[0].off else None
    return None
