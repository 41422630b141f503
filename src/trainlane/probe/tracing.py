"""The step hook's side of tracing. Until a trace is asked for, a step costs it one look at an empty list."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable

from . import layout

if TYPE_CHECKING:
    from .explain.tracer import Tracer


class Tracing:
    def __init__(self, scratch: str, find_rank: Callable[[], tuple[int, int] | None]) -> None:
        self._request_file, self._last_request = f"{scratch}/{layout.TRACE_REQUEST}", b""
        self._find_rank = lambda: find_rank() or (0, 1)
        self._requests: list[dict[str, Any]] = []
        self._tracer: Tracer | None = None
        last = int(os.environ.get(layout.EXPLAIN_VARIABLE) or 0)
        steps = min(layout.TRACED_STEPS, last - 2)  # after the first step and the profiler's warm-up
        if steps > 0:
            request = {"name": layout.EXPLAIN_TRACE, "after": last - steps - 1, "steps": steps, "ranks": [0]}
            self._requests.append(request)

    def look_for_request(self) -> None:
        """The rank hook's thread calls this when the sampler asks it for anything."""
        with suppress(FileNotFoundError), open(self._request_file, "rb") as file:
            text = file.read()
            if text != self._last_request:
                self._last_request = text
                self._requests.append(json.loads(text))

    def on_step(self, step: int, device: Any) -> None:
        if self._requests and (self._tracer is None or self._tracer.is_over):
            from .explain.tracer import Tracer

            self._tracer = Tracer(self._requests.pop(0), self._find_rank)
        if self._tracer:
            self._tracer.on_step(step, device)

    def stop(self, problem: str) -> None:
        if self._tracer:
            self._tracer.finish(problem)

    def mark(self, name: str) -> None:
        if self._tracer:
            self._tracer.mark(name)
