"""Tracing some steps of one rank, for `trainlane trace` or at the end of an explained job.

The first step after the profiler's start is a warm-up, in which the other ranks catch up too.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import time
from contextlib import suppress
from typing import Any, Callable

from .. import layout
from ..steps.intercept import Interceptor
from . import attempt_folder, write_json
from .profilers import Profiler, before_other_profilers, is_profiling, start_profiler

_GIVE_WAY_S = 60


class Tracer:
    """Serves one request. With its own interceptor, an error costs neither the job nor the step hook."""

    def __init__(self, request: dict[str, Any], find_rank: Callable[[], tuple[int, int]]) -> None:
        self._request, self._find_rank = request, find_rank
        self._profiler: Profiler | None = None
        self._stem = self._busy = ""
        self._state: dict[str, Any] = {"steps": 0}
        self._pid = self._thread = 0
        self._is_recording = self._must_give_way = self.is_over = False
        self._undo: Callable[[], None] = lambda: None
        hook = Interceptor(lambda error: self._give_up(f"the profiler failed with {error!r:.200}")).hook
        self.on_step, self.finish = hook(self._on_step), hook(self._finish)

    def mark(self, name: str) -> None:
        if self._is_recording and self._is_own_thread():
            with sys.modules["torch"].autograd.profiler.record_function(name):
                pass

    def _on_step(self, step: int, device: Any) -> None:
        if self._profiler is None:
            if step >= self._request["after"] and not self.is_over:
                self._begin(step, getattr(device, "type", "cpu"))
        elif self._is_own_thread():
            if self._is_recording:
                self._state["steps"] += 1
            else:
                self._profiler.record()
                self._is_recording = True
            self.mark(layout.STEP_MARK)
            if self._state["steps"] >= self._request["steps"]:
                self._finish(None)
            elif self._must_give_way:
                self._give_way()

    def _begin(self, step: int, device_type: str) -> None:
        rank = self._find_rank()[0]
        if rank not in self._request["ranks"] or not self._claim(rank):
            self.is_over = True
        elif is_profiling():
            self._give_up("the job's own profiler is running")
        else:
            if self._request["name"] == layout.EXPLAIN_TRACE:
                self._busy = f"{attempt_folder()}/trace{layout.BUSY}"
                os.close(os.open(self._busy, os.O_WRONLY | os.O_CREAT, 0o666))
            self._save(after=step)
            self._pid, self._thread = os.getpid(), _thread.get_ident()
            self._profiler = start_profiler(device_type)
            self._undo = before_other_profilers(self._give_way)
            atexit.register(self.finish, "the trainer ended")

    def _claim(self, rank: int) -> bool:
        """Only one process answers for a rank: nodes that train apart all have a rank 0."""
        stem = f"{attempt_folder(layout.TRACE_FOLDER)}/{self._request['name']}-{rank}"
        try:
            os.close(os.open(stem + layout.TRACE_STATE, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
        except FileExistsError:
            return False
        self._stem = stem
        return True

    def _give_way(self) -> None:
        """Stop for the job's own profiler. Another thread must wait until the one that trains has done so."""
        if self._is_own_thread():
            self.finish("the job started its own profiler")
        elif os.getpid() == self._pid:
            self._must_give_way, deadline = True, time.monotonic() + _GIVE_WAY_S
            while not self.is_over and time.monotonic() < deadline:
                time.sleep(0.05)

    def _finish(self, problem: str | None) -> None:
        if self._profiler is None or not self._is_own_thread():
            return
        profiler, self._profiler, self._is_recording = self._profiler, None, False
        profiler.stop()
        if self._state["steps"]:
            profiler.export(self._stem + layout.TRACE)
            if not os.path.exists(self._stem + layout.TRACE):  # Ascend's only prints its errors
                raise FileNotFoundError("it wrote no trace")
        self._end(problem)

    def _give_up(self, problem: str) -> None:
        profiler, self._profiler, self._is_recording = self._profiler, None, False
        if profiler:
            with suppress(Exception):
                profiler.stop()
        self._state["steps"] = 0
        self._end(problem)

    def _end(self, problem: str | None) -> None:
        self._undo()
        self.is_over = True
        try:
            self._save(problem=problem, is_over=True)
        finally:
            if self._busy:
                os.unlink(self._busy)

    def _save(self, **changes: Any) -> None:
        """`TraceState` in the analysis describes the file."""
        self._state.update(changes)
        if self._stem:
            write_json(self._stem + layout.TRACE_STATE, self._state)

    def _is_own_thread(self) -> bool:
        return self._thread == _thread.get_ident() and self._pid == os.getpid()
