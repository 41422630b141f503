"""The rank hook's thread: it answers the sampler, also while the process waits in a collective."""

from __future__ import annotations

import _thread
import atexit
import json
import os
import sys
import time
from contextlib import suppress
from typing import Any, Callable

from . import layout
from .recorders import Recorders

_POLL_S = 0.5
_POLL_BEFORE_JOINING_S = 0.25  # a short-lived process group must not go unseen
_MAX_FRAMES = 100
_MAX_THREADS = 32
_EXIT_WAIT_S = 5


class Responder:
    """Answers each new request in the scratch folder: "NUMBER stacks" or "NUMBER timings"."""

    def __init__(
        self,
        scratch: str,
        find_rank: Callable[[], tuple[int, int] | None],
        on_poll: Callable[[], None],
        on_request: Callable[[], None],
    ) -> None:
        self._find_rank, self._on_poll, self._on_request = find_rank, on_poll, on_request
        self._request = f"{scratch}/{layout.REQUEST}"
        self._answer = f"{scratch}/{os.getpid()}{layout.ANSWER}"
        self._pid = os.getpid()
        self._main_thread = _thread.get_ident()
        self._busy = _thread.allocate_lock()
        self._rank: tuple[int, int] | None = None
        self._recorders = Recorders()

    def start(self) -> None:
        """Start the thread. `threading` does not know of it, so the job's code never sees or joins it."""
        atexit.register(self._finish)
        _thread.start_new_thread(self._serve, (self._read_request(),))

    def _serve(self, answered: str) -> None:
        while True:
            time.sleep(_POLL_S if self._rank else _POLL_BEFORE_JOINING_S)
            with self._busy, suppress(Exception):
                self._recorders.watch()
                if not self._rank and self._find_rank():
                    self._write("joined")
                request = self._read_request()
                if request and request != answered:
                    answered = request
                    self._write(request)
                    self._on_request()
                self._on_poll()

    def _read_request(self) -> str:
        try:
            with open(self._request, "rb", buffering=0) as file:
                return file.read(64).decode()
        except OSError:
            return ""

    def _finish(self) -> None:
        """Leave the last record and keep the lock: a thread in PyTorch at shutdown aborts the process."""
        if os.getpid() == self._pid and self._busy.acquire(timeout=_EXIT_WAIT_S):
            with suppress(Exception):
                self._write("exit")

    def _write(self, request: str) -> None:
        self._rank = self._find_rank() or self._rank
        answer: dict[str, Any] = {"request": request}
        if request.endswith("stacks"):
            answer["threads"] = self._threads()
        if self._rank:
            answer["rank"], answer["world_size"] = self._rank
        if self._rank or request == "exit":
            answer["groups"] = self._recorders.groups()
        with open(self._answer + ".tmp", "w", encoding="ascii") as file:
            file.write(json.dumps(answer))
        os.replace(self._answer + ".tmp", self._answer)

    def _threads(self) -> list[list[tuple[str, int, str]]]:
        """Return the other threads' stacks, the main one first, each from its innermost frame."""
        frames = sys._current_frames()
        del frames[_thread.get_ident()]
        stacks = []
        for thread in sorted(frames, key=lambda thread: thread != self._main_thread)[:_MAX_THREADS]:
            stack: list[tuple[str, int, str]] = []
            frame: Any = frames[thread]
            while frame and len(stack) < _MAX_FRAMES:
                stack.append((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name))
                frame = frame.f_back
            stacks.append(stack)
        return stacks
