"""Showing progress: bars on a terminal, a line now and then in a log, and N/M on the step in Argo."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from trainlane.core.terminal import unguarded
from trainlane.steps.staging.context import Progress
from trainlane.steps.staging.disk import size_text

if TYPE_CHECKING:
    import rich.progress

LINE_EVERY_S = 10.0


class _Display:
    """All progress of the process, since a terminal can hold only one live display."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.states: dict[object, tuple[int, int]] = {}
        self.bars: rich.progress.Progress | None = None
        self.users = 0
        self._last_argo_line = ""

    def update(self, who: object, done: int, total: int) -> None:
        with self.lock:
            self.states[who] = done, total
            done, total = map(sum, zip(*self.states.values(), strict=True))
            line = f"{100 * done // max(total, 1)}/100\n"
            if line != self._last_argo_line and (path := os.environ.get("ARGO_PROGRESS_FILE")):
                self._last_argo_line = line
                with suppress(OSError), Path(path).open("a") as file:  # Argo reads the last line
                    file.write(line)

    def leave(self) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                if self.bars:
                    self.bars.stop()
                self.states, self.bars, self._last_argo_line = {}, None, ""


_DISPLAY = _Display()


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """Yield the `progress` callback of one staging. Several threads may each have one at once."""
    with _DISPLAY.lock:
        _DISPLAY.users += 1
        show = _bar(label) if sys.stderr.isatty() else _lines(label)

    def progress(done: int, total: int) -> None:
        _DISPLAY.update(show, done, total)
        show(done, total)

    try:
        yield progress
    finally:
        _DISPLAY.leave()


def _bar(label: str) -> Progress:
    from rich import progress
    from rich.console import Console

    if _DISPLAY.bars is None:
        _DISPLAY.bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.DownloadColumn(binary_units=True),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
            console=Console(file=unguarded(sys.stderr)),
            redirect_stdout=False,
        )
        _DISPLAY.bars.start()
    bars = _DISPLAY.bars
    task, started = bars.add_task(label, total=None), False

    def show(done: int, total: int) -> None:
        nonlocal started
        # What an earlier try fetched must not count towards the rate.
        (bars.update if started else bars.reset)(task, completed=done, total=total)
        started = True

    return show


def _lines(label: str) -> Progress:
    last: tuple[float, int] | None = None

    def show(done: int, total: int) -> None:
        nonlocal last
        now = time.monotonic()
        last = last or (now, done)
        if now - last[0] >= LINE_EVERY_S:
            rate, last = max(done - last[1], 0) / (now - last[0]), (now, done)
            left = f", {timedelta(seconds=round((total - done) / rate))} left" if rate else ""
            sys.stderr.write(f"{label}: {size_text(done)} of {size_text(total)}, {size_text(rate)}/s{left}\n")
            sys.stderr.flush()

    return show
