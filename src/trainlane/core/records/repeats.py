"""What a run with `sweep.repeats: {max: N}` keeps, to decide which of its planned repeats it needs."""

from pathlib import Path

from trainlane.core.records.contracts import Stored, run_folder

NOT_NEEDED = "trainlane: this repeat is not needed"


class RepeatPlan(Stored):
    """`repeats.json`. It is written once, so that all jobs of a repeat come to the same decision."""

    repair = "it cannot be made again, so start a new run"

    within: float | None = None
    jobs: list[str]
    """Those that each repeat runs: all but the `once` jobs."""
    points: list[list[str]]
    """For each combination of the sweep's values, the ids of its repeats, in order."""
    history: dict[str, dict[str, list[list[float]]]]
    """Series: the metric that it is judged by: the repeats of each of its usual runs."""

    @staticmethod
    def path(volume: Path, run: str) -> Path:
        return volume / run_folder(run) / "repeats.json"

    def earlier(self, point: str) -> list[str]:
        """Return the repeats that come before a point."""
        return next((repeats[: repeats.index(point)] for repeats in self.points if point in repeats), [])


def spare_mark(volume: Path, run: str, point: str) -> Path:
    """Return the file that says of a repeat that it was not needed, and so started no job."""
    return volume / run_folder(run) / point / ".not-needed"
