"""Whether a series needs attention. `history --check` and the board both ask this, and nothing else."""

from datetime import datetime
from typing import Literal, TypeVar, get_args

from trainlane.core.records.contracts import Record

State = Literal["failed", "overdue", "regressed", "warned", "ok"]
WORST_FIRST: tuple[State, ...] = get_args(State)
FAILING = WORST_FIRST[:3]
_Health = TypeVar("_Health", bound="Health")


class NextRun(Record):
    due: datetime
    """When the schedule should start it."""
    deadline: datetime
    """When it is overdue: half a period later, or a usual run's duration if that is longer."""


class Health(Record):
    """A series' state after its latest run. It does not depend on the time, so it can be stored; see `at`."""

    state: State
    reason: str | None = None
    is_current: bool = True
    """False once later runs have replaced it, as after an experiment with `--set`."""
    next_run: NextRun | None = None

    def at(self: _Health, now: datetime) -> _Health:
        """Return the health at a moment, by which the next run may be overdue."""
        if self.state == "failed" or not self.next_run or now <= self.next_run.deadline:
            return self
        reason = f"no result of the run due at {self.next_run.due:%Y-%m-%d %H:%M %Z}"
        return self.model_copy(update={"state": "overdue", "reason": reason})

    @property
    def needs_attention(self) -> bool:
        return self.is_current and self.state in FAILING
