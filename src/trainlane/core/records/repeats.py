"""What a run with `sweep.repeats: {max: N}` keeps, to decide which of its planned repeats it needs."""

from pathlib import Path

from trainlane.core.records.contracts import RESULT_FILE, TRAINING_FILE, Stored, run_folder
from trainlane.core.records.results import NOT_NEEDED_CAUSE, Failure, TrainState

NOT_NEEDED = Failure(cause=NOT_NEEDED_CAUSE, message="the repeats before this one show that it is not needed")


class RepeatPlan(Stored):
    """`repeats.json`. It is written once, so that all jobs of a repeat come to the same decision."""

    repair = "it cannot be made again, so start a new run"

    within: float | None = None
    jobs: list[str]
    """The jobs that each repeat runs: all but the `once` jobs."""
    points: list[list[str]]
    """For each combination of the sweep's values, the ids of its repeats, in order."""
    history: dict[str, dict[str, list[list[float]]]]
    """By series and metric: for each of its baseline runs, the values of that run's repeats."""

    @staticmethod
    def path(volume: Path, run: str) -> Path:
        return volume / run_folder(run) / "repeats.json"

    @classmethod
    def of(cls, volume: Path, run: str) -> "RepeatPlan":
        """Return the run's plan. It is empty if the number of repeats is fixed."""
        return cls.load(cls.path(volume, run)) or cls(jobs=[], points=[], history={})

    def earlier(self, point: str) -> list[str]:
        """Return the repeats that come before a point."""
        return next((repeats[: repeats.index(point)] for repeats in self.points if point in repeats), [])


def was_not_needed(job_folder: Path) -> bool:
    """Return whether the job was skipped as not needed: for its repeat, or in an explained run."""
    training = TrainState.load_intact(job_folder / TRAINING_FILE)
    return bool(training and training.failure and training.failure.cause == NOT_NEEDED.cause)


def forget_decision(job_folder: Path) -> None:
    """Remove the record that a job was not needed, so that a resumed run decides again."""
    if was_not_needed(job_folder):
        for name in (RESULT_FILE, TRAINING_FILE):
            (job_folder / name).unlink(missing_ok=True)
