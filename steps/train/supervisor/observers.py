"""The observers that every attempt gets."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from trainlane.core.records.results import Failure
from trainlane.steps.train.backends.protocol import Observation
from trainlane.steps.train.supervisor.device_watch import DeviceWatch
from trainlane.steps.train.supervisor.hang import HangDetector
from trainlane.steps.train.supervisor.memory_watch import MemoryWatch
from trainlane.steps.train.supervisor.nan_loss import NanLossGuard
from trainlane.steps.train.supervisor.node_check import NodeChecker
from trainlane.steps.train.supervisor.node_ended import EndedNodes
from trainlane.steps.train.supervisor.observer import MakeObserver, Observer, RunningAttempt
from trainlane.steps.train.supervisor.progress import ProgressReporter

_T = TypeVar("_T")

# The reporter comes last, to include what the others have just found.
OBSERVERS: list[MakeObserver] = [
    NodeChecker,
    NanLossGuard,
    HangDetector,
    EndedNodes,
    DeviceWatch,
    MemoryWatch,
    ProgressReporter,
]


class Observers(Observer):
    """Calls each observer in turn. One that raises is dropped, since watching must never cost a job."""

    def __init__(self, attempt: RunningAttempt, more: Sequence[MakeObserver] = ()) -> None:
        super().__init__(attempt)
        self._observers = [make(attempt) for make in (*more, *OBSERVERS)]

    def on_output(self, node: int, lines: bytes) -> None:
        self._call_each(lambda observer: observer.on_output(node, lines))

    def on_poll(self, seen: Observation) -> Failure | None:
        return next(filter(None, self._call_each(lambda observer: observer.on_poll(seen))), None)

    def has_seen_enough(self) -> str | None:
        return next(filter(None, self._call_each(lambda observer: observer.has_seen_enough())), None)

    def delays_command(self) -> bool:
        return any(self._call_each(lambda observer: observer.delays_command()))

    def on_timeout(self, failure: Failure) -> Failure:
        def amend(observer: Observer) -> None:
            nonlocal failure
            failure = observer.on_timeout(failure)

        self._call_each(amend)
        return failure

    def on_end(self, failure: Failure | None) -> None:
        self._call_each(lambda observer: observer.on_end(failure))

    def _call_each(self, call: Callable[[Observer], _T]) -> list[_T]:
        answers = []
        for observer in list(self._observers):
            try:
                answers.append(call(observer))
            except OSError:
                continue  # the volume may answer at the next poll
            except Exception as error:
                self._observers.remove(observer)
                self.attempt.log(f"{type(observer).__name__} is off for this attempt, after {error!r}")
        return answers
