"""How far a running job has got, as the train step reports it for `status` and `watch`."""

from pydantic import Field

from trainlane.configs.errors import WorkError
from trainlane.core.atomic import to_json
from trainlane.core.records.contracts import Stored
from trainlane.core.records.results import Finding

PROGRESS_FILE = "progress.json"
# A laptop does not mount the volume, so on a cluster the record is also a line of the step's own log.
LINE_PREFIX = "trainlane-progress: "


class JobProgress(Stored):
    """`progress.json`, in the job's folder. What is not known is None."""

    attempt: int = 1
    trial: int | None = None
    """Set while a trial of the job's `tune` runs. The other fields are then the trial's."""
    updated_at: str | None = None
    waiting: str | None = None
    """Why the job has not started."""
    needed: bool = True
    """False for a repeat that was skipped."""
    step: int | None = None
    total_steps: int | None = None
    loss: float | None = None
    step_time_s: float | None = None
    remaining_s: float | None = None
    device_utilization: float | None = None
    """The mean over all devices, from 0 to 1."""
    device_memory_gib: float | None = None
    """Of the fullest device."""
    power_w: float | None = None
    """The mean for one device."""
    findings: list[Finding] = Field(default_factory=list)

    def to_line(self) -> str:
        return LINE_PREFIX + to_json(self.model_dump(exclude_defaults=True), indent=None)

    @classmethod
    def from_line(cls, line: str) -> "JobProgress | None":
        """Return the record that a line of the step's log holds, or None for any other line."""
        try:
            return cls.parse(line[len(LINE_PREFIX) :].encode(), "") if line.startswith(LINE_PREFIX) else None
        except WorkError:
            return None
