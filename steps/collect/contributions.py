"""What a job's result gains beside the metrics of its logs: findings, more metrics, notes and other fields.

To add some, write a function that returns a `Contribution`, and list it in `CONTRIBUTORS` in step.py.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trainlane.configs.errors import TrainlaneError
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.contracts import JobRequest
from trainlane.core.records.results import Finding, JobResult, TrainState


@dataclass(frozen=True)
class FinishedJob:
    """A job whose training has ended, after at least one attempt or trial."""

    request: JobRequest
    volume: Path
    training: TrainState

    @property
    def attempt_folders(self) -> list[Path]:
        """One for each of `training.attempts`."""
        folder = self.volume / self.request.folder
        return [AttemptDir.of(folder, each.number).path for each in self.training.attempts]


@dataclass(frozen=True)
class Contribution:
    findings: Sequence[Finding] = ()
    metrics: Mapping[str, float] = field(default_factory=dict)
    """A metric of the same name that the job printed itself wins."""
    notes: Sequence[str] = ()
    fields: Mapping[str, object] = field(default_factory=dict)
    """Fields of `JobResult` to replace."""


Contributor = Callable[[FinishedJob, JobResult], Contribution]


def live_findings(job: FinishedJob, result: JobResult) -> Contribution:
    """Return what the train step found while the attempts ran, unless the result says it already."""
    known = {(each.kind, each.node, each.rank) for each in result.findings}
    found = (each for attempt in job.training.attempts for each in attempt.findings)
    notes = [each.note for each in job.training.attempts[-1:] if each.note]
    latest = {(each.kind, each.node, each.rank): each for each in found}
    return Contribution(
        findings=[each for subject, each in latest.items() if subject not in known], notes=notes
    )


def add_contributions(result: JobResult, job: FinishedJob, contributors: Sequence[Contributor]) -> JobResult:
    """Apply every contributor, then count the findings. One that cannot read its files leaves a note."""
    for contributor in contributors:
        try:
            added = contributor(job, result)
        except (TrainlaneError, OSError) as error:
            added = Contribution(notes=[f"part of the result could not be read: {error}"])
        result = merged(result, added)
    # A job that prepares data keeps its empty metrics.
    if result.metrics or result.findings or "findings" in result.named_metrics:
        result = merged(result, Contribution(metrics={"findings": len(result.findings)}))
    return result


def merged(result: JobResult, added: Contribution) -> JobResult:
    """Return the result with a contribution added."""
    result = result.model_copy(update=added.fields)
    metrics = {name: value for name, value in added.metrics.items() if name not in result.metrics}
    return result.model_copy(
        update={
            "metrics": result.metrics | metrics,
            "findings": [*result.findings, *(new for new in added.findings if new not in result.findings)],
            "notes": [*result.notes, *added.notes],
        }
    )
