"""Taking a running job's stacks for a user, from beside its train step."""

from pathlib import Path

from trainlane.analysis.probe.stacks import JobStacks
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.contracts import JobRequest
from trainlane.core.records.tuning import now_running
from trainlane.core.redact import mask, secret_values
from trainlane.steps.train.probe import take_stacks


def job_stacks(request: JobRequest, volume: Path) -> JobStacks:
    """Return the stacks of a job's latest attempt, with its secrets masked."""
    attempts = AttemptDir.all_in(volume / now_running(request, volume).folder)
    nodes = take_stacks(attempts[-1].path) if attempts else []
    secrets = secret_values(request.job.secrets)
    stacks = JobStacks(point=request.point, job=request.job.name, nodes=nodes)
    return stacks.masked(lambda text: mask(text, secrets))
