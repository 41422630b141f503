"""Retries backend calls during an outage, and prints status messages."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from trainlane.configs.errors import TransientError, WorkError
from trainlane.core import clock
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.backends.protocol import Backend

_LONGEST_OUTAGE_S = 3600
_NAP_S = 0.25


class LauncherInterruptedError(WorkError):
    """The step ends with no result and leaves the job running. Once restarted, it attaches again."""

    exit_status = 143


@dataclass
class BackendSession:
    backend: Backend
    write_line: Callable[[str], None]
    """Prints one line of the step's output, with secrets masked."""
    stopping: threading.Event
    _outage_began: float | None = None

    def log(self, message: str) -> None:
        """Print a status message, marked as ours among the job's lines."""
        self.write_line(f"trainlane: {message}")

    def pause(self, ends_early: Callable[[], bool] = bool) -> None:
        """Sleep until the next poll, or until a signal or `ends_early`.

        Event.wait would deadlock with a signal handler that sets the event while this thread holds its lock.
        """
        until = time.monotonic() + self.backend.poll_s
        while not self.stopping.is_set() and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, _NAP_S))
            if ends_early():
                return

    def note_outage(self, error: TransientError) -> None:
        """Report an outage once. Raises LauncherInterruptedError if it lasts too long, or after a signal."""
        if self._outage_began is None:
            self._outage_began = time.monotonic()
            self.log(f"{error}; the job is left as it is, and we keep asking")
        if self.stopping.is_set() or time.monotonic() - self._outage_began > _LONGEST_OUTAGE_S:
            raise LauncherInterruptedError(f"the train step ends without knowing the job's state: {error}")

    def note_answer(self) -> None:
        """Report the end of an outage, if there was one."""
        if self._outage_began is not None:
            self.log(f"in touch again after {clock.format_limit(time.monotonic() - self._outage_began)}")
        self._outage_began = None

    def run_is_over(self) -> bool:
        """Return whether to end the job. Raises LauncherInterruptedError if only this step is being ended."""
        signalled = self.stopping.is_set()
        over = self.backend.run_is_over(signalled)
        if signalled and not over:
            raise LauncherInterruptedError(
                "the train step was ended, but not the run; when it restarts, it attaches to the job"
            )
        return over

    def delete(self, spec: AttemptSpec) -> None:
        """Delete the job, waiting out an outage."""
        while True:
            try:
                self.backend.delete(spec)
            except TransientError as error:
                self.note_outage(error)
                self.pause()
            else:
                return self.note_answer()
