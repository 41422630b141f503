"""How signals stop a local run."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from trainlane.cli.output import EXIT_INTERRUPTED


@contextmanager
def signals_as_ctrl_c() -> Iterator[None]:
    """Raise KeyboardInterrupt on SIGTERM and SIGHUP too. If the block lets one through, exit at once."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup keeps working
            signal.signal(number, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        # Not waiting for the engine's threads: each job's processes end when this one does.
        os._exit(EXIT_INTERRUPTED)
