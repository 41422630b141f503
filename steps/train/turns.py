"""Makes a sweep's points take turns with the devices, so that the next one starts the moment the last ends.

Argo takes many seconds from one point's job to the next one's train step. So it is told to start more points
than `sweep.parallel`, and a train step waits here until fewer than `parallel` of the points before its own
are unfinished. That needs no lock: points never become unfinished again, so those that run are always among
the first `parallel` unfinished ones.

A repeat that may not be needed first waits here for the results of the repeats before it.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from trainlane.configs.plan import Plan
from trainlane.core.nfs import fresh
from trainlane.core.records import contracts
from trainlane.core.records.contracts import JobRequest, Owner, Stored
from trainlane.core.records.progress import JobProgress
from trainlane.core.records.repeats import RepeatPlan
from trainlane.core.records.results import JobResult
from trainlane.steps.train.supervisor.session import LauncherInterruptedError

_ORDER_FILE = "order.json"
_ENDED, _COLLECTED = "ended", "collected"
_POLL_S = 0.25
_ASK_ARGO_S = 20
_Needs = dict[str, list[str]]
"""For each job of a point, the jobs that it needs."""


def points_started(parallel: int) -> int:
    """Return Argo's parallelism for the points, which includes those that wait for their turn.

    Replacing a point that has ended takes Argo longer than a short job lasts, so at least two wait.
    """
    return parallel + max(parallel, 2)


class TurnOrder(Stored):
    parallel: int
    points: dict[str, _Needs]
    """In the order in which Argo starts them."""


def turn_order(plan: Plan, points: Sequence[str]) -> TurnOrder:
    """Return the order of these points of a plan. `once` jobs have all ended before the first starts."""
    needs = {
        point.id: {
            job.name: [name for name in job.needs if not point.jobs[name].once]
            for job in point.jobs.values()
            if not job.once
        }
        for point in plan.runnable
    }
    return TurnOrder(parallel=plan.pipeline.sweep.parallel, points={point: needs[point] for point in points})


class Waiter(NamedTuple):
    """The train step that waits."""

    ended_in_argo: Callable[[], Collection[str]]
    """Returns the points that Argo has ended. A point whose steps died leaves no mark of its own."""
    log: Callable[[str], None]
    stopping: threading.Event


@dataclass(frozen=True)
class Turns:
    """The turns of one Workflow. Another that resumes the run has its own."""

    volume: Path
    run: str
    owner: Owner

    @property
    def _folder(self) -> Path:
        return self.volume / contracts.run_folder(self.run) / ".turns" / self.owner.uid

    def set_order(self, order: TurnOrder) -> None:
        order.save(self._folder / _ORDER_FILE)

    def is_alone(self) -> bool:
        """Return whether the Workflow runs no more than one point."""
        return len(TurnOrder.require(self._folder / _ORDER_FILE).points) <= 1

    @contextmanager
    def take(self, request: JobRequest, waiter: Waiter) -> Iterator[None]:
        """Wait for the point's turn, and on leaving record that this job holds no devices."""
        order = TurnOrder.load(self._folder / _ORDER_FILE)
        if order is None or request.point not in order.points:
            yield
            return
        ahead = dict(takewhile(lambda point: point[0] != request.point, order.points.items()))
        why = f"it is not its turn yet, since sweep.parallel is {order.parallel}"
        self._wait(ahead, _ENDED, order.parallel, why, waiter)
        job_runs_on = False
        try:
            yield
        except LauncherInterruptedError:
            job_runs_on = True
            raise
        finally:
            if not job_runs_on:
                self._record(request, _ENDED)

    def await_earlier_repeats(self, request: JobRequest, waiter: Waiter) -> None:
        """Wait until the earlier repeats that this Workflow runs have their results, or will get none."""
        earlier = RepeatPlan.of(self.volume, self.run).earlier(request.point)
        if earlier and (order := TurnOrder.load(self._folder / _ORDER_FILE)):
            ahead = {point: order.points[point] for point in earlier if point in order.points}
            why = "the repeats before it will show whether it is needed"
            self._wait(ahead, _COLLECTED, 1, why, waiter)

    def record_collected(self, request: JobRequest) -> None:
        """Record that this job's result is final, whether or not it ran."""
        self._record(request, _ENDED)
        self._record(request, _COLLECTED)

    def _record(self, request: JobRequest, stage: str) -> None:
        with suppress(OSError):  # no turns in this run, or a full volume: waiters then ask Argo
            self._mark(request.point, request.job.name, stage).write_text(self.owner.round or "")

    def _wait(self, ahead: dict[str, _Needs], stage: str, limit: int, why: str, waiter: Waiter) -> None:
        """Wait until fewer than `limit` of the points `ahead` have not reached `stage`."""
        ended: Collection[str] = ()
        ask_at, said = time.monotonic() + _ASK_ARGO_S, False
        while True:
            fresh(self._folder)
            ahead = {
                other: needs
                for other, needs in ahead.items()
                if other not in ended and not self._has_reached(stage, other, needs)
            }
            if len(ahead) < limit:
                return
            if not said:
                waiter.log(f"trainlane: waiting: {why}\n{JobProgress(waiting=why).to_line()}")
                said = True
            if waiter.stopping.is_set():
                raise LauncherInterruptedError("the train step was ended before its job's turn came")
            if time.monotonic() >= ask_at:
                ended, ask_at = waiter.ended_in_argo(), time.monotonic() + _ASK_ARGO_S
            time.sleep(_POLL_S)

    def _has_reached(self, stage: str, point: str, needs: _Needs) -> bool:
        """Return whether each of a point's jobs has reached the stage, or needs one that has failed."""
        lost: set[str] = set()
        for job, needed in needs.items():  # each comes after those that it needs
            if lost.intersection(needed):
                lost.add(job)
            elif not self._is_marked(point, job, stage):
                return False
            elif any(job in others for others in needs.values()) and self._has_passed(point, job) is False:
                lost.add(job)
        return True

    def _is_marked(self, point: str, job: str, stage: str) -> bool:
        """A mark from before Argo's Retry holds only for a job that passed, since the others run again."""
        try:
            marked_in = self._mark(point, job, stage).read_text()
        except FileNotFoundError:
            return False
        return marked_in == (self.owner.round or "") or bool(self._has_passed(point, job))

    def _has_passed(self, point: str, job: str) -> bool | None:
        """Return None for a job that has no result."""
        result = JobResult.load_intact(
            self.volume / contracts.job_folder(self.run, point, job) / contracts.RESULT_FILE
        )
        return result.status == "succeeded" if result else None

    def _mark(self, point: str, job: str, stage: str) -> Path:
        return self._folder / f"{point}.{job}.{stage}"
