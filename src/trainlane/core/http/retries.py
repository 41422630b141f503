"""Which failures are worth another try, and how long to go on trying."""

import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from trainlane.configs.errors import TransientError, WorkError

T = TypeVar("T")

ATTEMPTS = 10
FIRST_PAUSE_S = 0.1
LONGEST_PAUSE_S = 5.0
TIMEOUT_S = 120.0  # ends a series of timeouts well before ATTEMPTS does
LONGEST_ASKED_WAIT_S = 330.0  # Hugging Face's rate limits last five minutes


class SourceChanged(WorkError):
    """The source no longer holds what was listed."""


class Stopped(Exception):
    """Ends a worker thread because of a failure elsewhere, which is the one to report."""


def retry(
    action: Callable[[], T],
    stop: threading.Event | None = None,
    position: Callable[[], int] = int,
    attempts: int | None = None,
) -> T:
    """Call `action` until it raises no TransientError, or raise WorkError after too many attempts.

    An attempt that moves `position` forward is not counted.
    """
    failures, since, reached = 0, time.monotonic(), position()
    while True:
        if stop and stop.is_set():
            raise Stopped
        try:
            return action()
        except TransientError as error:
            if position() > reached:
                failures, since, reached = 0, time.monotonic(), position()
            failures += 1
            timed_out = failures >= 3 and time.monotonic() - since > TIMEOUT_S
            if failures >= min(error.attempts or ATTEMPTS, attempts or ATTEMPTS) or timed_out:
                raise WorkError(f"{error} (tried {failures} times)") from None
            asked = min(error.wait_s, LONGEST_ASKED_WAIT_S)
            since += asked
            pause = min(FIRST_PAUSE_S * 2 ** (failures - 1), LONGEST_PAUSE_S) * random.uniform(0.5, 1)
            (stop or threading.Event()).wait(asked + pause)
