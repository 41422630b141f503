"""Runs one action on many items at once."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def for_each(items: Sequence[T], action: Callable[[T], object], at_once: int) -> None:
    """Call `action` on each item, and raise the first failure as soon as it happens.

    Unlike an executor, this never waits for a call that hangs on the network, so Ctrl-C works at once.
    """
    queue, ended = iter(items), threading.Semaphore(0)
    failures: list[BaseException] = []

    def work() -> None:
        try:
            for item in queue:
                if failures:
                    return
                action(item)
        except BaseException as error:
            failures.append(error)
        finally:
            ended.release()

    workers = min(at_once, len(items))
    try:
        for _ in range(workers):
            threading.Thread(target=work, daemon=True).start()
        for _ in range(workers):
            ended.acquire()
            if failures:
                raise failures[0]
    except KeyboardInterrupt as interrupt:
        failures.append(interrupt)
        raise
