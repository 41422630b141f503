"""Telling a step counter that starts again, for an epoch or a new training, from a rank that is behind."""

from dataclasses import dataclass

_ALL_RANKS_STARTED = 10  # records, after which no rank is taken to be still before its first
_REMEMBERED_COUNTS = 64


@dataclass
class Count:
    """One run of the counter, from its start to where it starts again."""

    first: int
    highest: int
    number: int = 0
    steps_before: int = 0
    is_epoch: bool = False
    """It began where the log's epoch rose, so it goes on with the same training."""
    interval: int = 0
    """Between its first two records."""
    records: int = 1
    ranks: int = 0
    """How many lines have printed `first`."""
    ranks_at_highest: int = 0

    @property
    def is_complete(self) -> bool:
        """Whether every rank has printed the highest step, so that a lower one is no late line."""
        return self.ranks_at_highest >= self.ranks


class StepCounter:
    """Follows the step numbers that one rank prints, or that ranks print with nothing to tell them apart.

    A late rank's first line looks like a restart. That is undone when the earlier count turns out to go on.
    """

    def __init__(self, steps_before: int = 0) -> None:
        self.counts: list[Count] = []
        self.undone: Count | None = None
        """The count that the latest step showed to be no restart."""
        self.went_back = False
        """The latest step is that of a rollback to a checkpoint."""
        self._steps_before = steps_before
        self._epoch: float | None = None

    def read(self, step: int, epoch: float | None = None) -> Count:
        """Take the next line's step, and return the count that it belongs to."""
        self.undone, self.went_back = None, False
        is_next_epoch = epoch is not None and self._epoch is not None and epoch > self._epoch
        if epoch is not None and (self._epoch is None or is_next_epoch):
            self._epoch = epoch
        if not self.counts:
            self.counts.append(Count(step, step, steps_before=self._steps_before))
        count = self.counts[-1]
        if len(self.counts) > 1 and not is_next_epoch and not self._is_in_turn(step):
            before = self.counts[-2]
            if not count.is_epoch and 0 < step - before.highest <= 2 * before.interval:
                self.undone, count = self.counts.pop(), before
                count.ranks += self.undone.ranks
            elif count.highest < step <= before.highest and not before.is_complete:
                before.ranks_at_highest += step == before.highest
                return before
        if self._starts_again(count, step, is_next_epoch):
            steps_before = count.steps_before + count.highest + (min(count.first, step) == 0)
            count = Count(step, step, count.number + 1, steps_before, is_next_epoch)
            self.counts[:-_REMEMBERED_COUNTS] = []
            self.counts.append(count)
            self._epoch = epoch
        self.went_back = step < count.highest and count.is_complete
        if step > count.highest or self.went_back:
            count.interval = count.interval or max(step - count.first, 0)
            count.highest, count.ranks_at_highest, count.records = step, 0, count.records + 1
        count.ranks += step == count.first
        count.ranks_at_highest += step == count.highest
        return count

    def _is_in_turn(self, step: int) -> bool:
        """Return whether the latest count would print this step next."""
        before, count = self.counts[-2:]
        if step == count.highest:
            return step == count.first or not count.is_complete
        return 0 < step - count.highest <= 1.5 * max(count.interval, before.interval)

    @staticmethod
    def _starts_again(count: Count, step: int, is_next_epoch: bool) -> bool:
        if is_next_epoch and (step < count.highest or step == count.highest == count.first):
            return True
        is_at_start = step < count.highest and step <= count.first + count.interval
        return is_at_start and (count.is_complete or count.records > _ALL_RANKS_STARTED)
