"""How the train step learns the values of a job's tuned params."""

from collections.abc import Sequence

from trainlane.core.records.results import Attempt, Failure
from trainlane.steps.train.supervisor.journal import Journal


class Tuner:
    """This one is for a job without `tune`. `steps/tune/` has the other."""

    def values(self, journal: Journal) -> dict[str, str] | Failure:
        """Return the values for the attempt that is to start or go on, or why none can."""
        return {}

    def has_next_best(self, own: Sequence[Attempt]) -> bool:
        """Return whether other values should take the place of those with which the last attempt failed."""
        return False
