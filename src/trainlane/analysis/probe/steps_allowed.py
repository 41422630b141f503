"""After how many steps an attempt is ended."""

from pathlib import Path

from trainlane.analysis.probe.files import node_folders
from trainlane.analysis.probe.rank_steps import rank_files
from trainlane.configs.plan import JobSpec
from trainlane.core.records.attempt_dir import AttemptDir


def step_limit(job: JobSpec, attempt: AttemptDir) -> int | None:
    """Return how many steps an attempt may make. Each attempt of an explained job makes all of its steps."""
    return job.explain_steps or (job.max_steps and steps_allowed(job.max_steps, attempt))


def steps_allowed(max_steps: int, attempt: AttemptDir) -> int:
    """Return how many steps an attempt may make: the job's, less those that its checkpoint holds.

    Only the step hook can tell these from steps that were made before the job.
    """
    first = AttemptDir.of(attempt.job_folder, 1)
    if attempt == first or (resumed := _began_at(attempt.path)) is None:
        return max_steps
    began = _began_at(first.path)
    return max_steps if began is None else max(max_steps - max(resumed - began, 0), 1)


def _began_at(attempt: Path) -> int | None:
    """Return the optimizer's count of steps at the start of an attempt, if that had one training."""
    for folder in node_folders(attempt).values():
        if files := rank_files([folder]):
            leads = [file.facts() for file in files if file.rank == 0]
            return leads[0].steps_before if len(leads) == 1 and not leads[0].off else None
    return None
