"""Following the step hook's records while a job runs."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from trainlane.analysis.metrics.live import StepRecord
from trainlane.analysis.metrics.nonfinite import NonfiniteStreak
from trainlane.analysis.probe.files import node_folders
from trainlane.analysis.probe.rank_steps import RankFile, rank_files
from trainlane.probe import layout

_T = TypeVar("_T")

# At each end: the first rank has the pace, and in a pipeline the last ones have the loss.
_NODES = 2
_RANKS = 8
_MOST_STEPS_AT_ONCE = 1000


@dataclass
class _Rank:
    count: int = 0
    loss: tuple[int, float] | None = None
    """The latest, with its step."""
    nonfinite: NonfiniteStreak = field(default_factory=NonfiniteStreak)


class LiveHook:
    """Has the attributes of a `LiveLog`. Its memory does not grow with the job."""

    total_steps = None

    def __init__(self, attempt: Path) -> None:
        self._attempt = attempt
        self._ranks: dict[RankFile, _Rank] = {}
        self._earlier_steps = 0
        self.latest: StepRecord | None = None
        self.steps_done = 0
        """By the latest training, in this attempt."""

    @property
    def nonfinite(self) -> NonfiniteStreak:
        streaks = (rank.nonfinite for rank in self._ranks.values())
        return max(streaks, key=lambda streak: streak.length, default=NonfiniteStreak())

    def poll(self) -> int:
        """Read what is new, and return how many steps that was."""
        found = rank_files(_ends([*node_folders(self._attempt).values()], _NODES))
        files = {file.rank: file for file in found}
        if (lead := files.get(0)) is None or (facts := lead.facts()).off:
            self.latest, self._ranks = None, {}
            return 0
        watched = _ends([files[rank] for rank in sorted(files) if rank < facts.world_size], _RANKS)
        if lead not in self._ranks and not facts.steps_before:  # another training, whose count goes on
            earlier = [file for file in found if file.rank == 0 and file.path.parent == lead.path.parent][:-1]
            self._earlier_steps = _steps_of(earlier)
        self._ranks = {file: self._ranks.get(file, _Rank()) for file in watched}
        counted, before, seconds = (
            self._ranks[lead].count,
            self._earlier_steps + (facts.steps_before or 0),
            None,
        )
        for file, rank in self._ranks.items():
            count = file.count()
            new = file.read(range(max(rank.count, count - _MOST_STEPS_AT_ONCE) + 1, count + 1))
            rank.count = count
            for step, flags, loss, norm in zip(new.step, new.flags, new.loss, new.grad_norm, strict=True):
                if flags & layout.HAS_LOSS and (math.isnan(loss) or not facts.no_loss):
                    rank.loss = (step, loss)
                    rank.nonfinite.add(before + step, loss, norm)  # 0 if there is none
            if file is lead and new.flags and not new.flags[-1] & layout.PAUSED:
                seconds = round(new.seconds[-1], 6)
        if count := self._ranks[lead].count:
            seconds = seconds or (self.latest and self.latest.step_time_s)
            self.latest, self.steps_done = (
                StepRecord(before + count, self._loss(), None, seconds or None),
                count,
            )
        return count - counted

    def _loss(self) -> float | None:
        losses = [rank.loss for rank in self._ranks.values() if rank.loss]
        last = max((step for step, _ in losses), default=0)
        return fmean(loss for step, loss in losses if step == last) if losses else None


def _steps_of(trainings: list[RankFile]) -> int:
    """Return the steps of trainings in a row. One that resumes takes the place of the one before."""
    done = last = 0
    for file in trainings:
        before = file.facts().steps_before or 0
        done, last = done + (0 if before else last), before + file.count()
    return done + last


def _ends(items: list[_T], count: int) -> list[_T]:
    return items if len(items) <= 2 * count else items[:count] + items[-count:]
