"""What a job's `tune` keeps: its search so far, and the choice that later runs reuse."""

from pathlib import Path

from pydantic import Field

from trainlane.core.records.contracts import JobRequest, Owner, Stored, digest
from trainlane.core.records.progress import PROGRESS_FILE, JobProgress
from trainlane.core.records.results import Failure, Trial, Tuning

TUNING_FILE = "tuning.json"
# What can change which values are fastest, or seem so. `env` has the params.
_DECISIVE = {
    *("run", "env", "image", "accelerator", "nodes", "devices", "kind", "resources", "patch"),
    *("tune", "metrics"),
}


class TrialRecord(Trial):
    number: int | None = None
    """Of its folder; None for the full run."""
    metrics: dict[str, float | str] = Field(default_factory=dict)
    failure: Failure | None = None


class SearchRecord(Stored):
    """`tuning.json` in the job's folder, written after each trial. A copy of an ended one is the choice."""

    repair = "delete it, and the search starts again"

    run: str
    owner: Owner
    """These two made the search."""
    trials: list[TrialRecord] = Field(default_factory=list)
    last_number: int = 0
    """The trial after this one may be running."""
    has_ended: bool = False
    tuning: Tuning = Field(default_factory=Tuning)
    """What follows from the trials, for the job's result."""


def now_running(request: JobRequest, volume: Path) -> JobRequest:
    """Return the request of the job's trial, while one runs, and else the job's own."""
    progress = request.job.tune and JobProgress.load_intact(volume / request.folder / PROGRESS_FILE)
    return request.model_copy(update={"trial": progress.trial}) if progress else request


def choice_file(request: JobRequest) -> str:
    """Return where a job's choice is kept. An earlier job's output has a new path in every run."""
    inputs = {
        variable: given.source if given.path.startswith("runs/") and not given.section else given.path
        for variable, given in request.inputs.items()
    }
    revisions = {variable: given.revision for variable, given in request.inputs.items()}
    job = request.job.model_dump(include=_DECISIVE)
    return f"tuned/{digest([job, inputs, revisions, request.loss_tolerance])[:16]}.json"
