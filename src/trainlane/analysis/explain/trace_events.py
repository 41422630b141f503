"""Reading a profiler's trace as a stream, and keeping only what its summary needs.

Kineto, which profiles the CPU, CUDA, ROCm and their likes, writes an object with `traceEvents`. Ascend's
profiler writes a bare list, whose times are strings and whose device events have no category.
"""

import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import ijson

from trainlane.analysis.explain.intervals import Spans
from trainlane.configs.errors import InputError
from trainlane.probe import layout

Thread = tuple[object, object]
_Event = dict[str, Any]
_Reader = Callable[[_Event, int, int], None]

_LONGEST_NAME = 200
_NAMES_REMEMBERED = 1 << 14
# Ranges that only hold operators. Their own time is the host's.
_SCOPE = re.compile(r"autograd::|torch(::|\.)|\w+\.forward$|.*#")
_HOST_COLLECTIVE = re.compile(r"(gloo|mpi|oneccl\w*):")
_COLLECTIVE_KERNEL = re.compile(r"(?i)[ehmnprx]ccl|cncl|bkcl|deep_ep|^hcom_")
_ASCEND_COMPUTE = re.compile(r"AI_?(CORE|CPU|VEC)|MIX_AI|DSA|FFTS")
_ASCEND_COLLECTIVES = ("HCCL", "Communication")
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class TraceEvents:
    """The tag of an operator's span is its place in `names`, and that of a kernel its launch's id."""

    def __init__(self) -> None:
        self.names: dict[str, int] = {}
        self.operators: defaultdict[Thread, Spans] = defaultdict(Spans)
        self.launches: defaultdict[Thread, Spans] = defaultdict(Spans)
        self.kernels, self.copies, self.collective_kernels = Spans(), Spans(), Spans()
        self.collectives = Spans()
        """Those that need no launch: the host's own, and Ascend's."""
        self.loading, self.profiler_steps = Spans(), Spans()
        self.marks: list[tuple[int, str, Thread]] = []
        """Where our own capture saw a step end, or a pass begin or end."""
        self._uncategorised: defaultdict[object, Spans] = defaultdict(Spans)
        self._collective_processes: set[object] = set()
        self._is_ascend = False
        self._reader_of = lru_cache(_NAMES_REMEMBERED)(self._choose_reader)

    def add(self, event: _Event) -> None:
        phase = event.get("ph")
        if phase == "X":
            if read := self._reader_of(event.get("cat"), event.get("name")):
                start = _nanoseconds(event["ts"])
                read(event, start, start + max(_nanoseconds(event["dur"]), 0))
        elif phase == "s" and event.get("cat") == "async_npu":  # its id is its kernel's start
            at = _nanoseconds(event["ts"])
            self.launches[event["pid"], event["tid"]].add(at, at, int(event["id"]))
        elif (
            phase == "M" and event["name"] == "process_name" and event["args"]["name"] in _ASCEND_COLLECTIVES
        ):
            self._collective_processes.add(event["pid"])

    def finish(self) -> None:
        """Complete an Ascend trace, whose processes may be named after their events."""
        if self._is_ascend:
            # The kernels of a captured graph have no flow from an operator, and must count all the same.
            launches = [span for spans in self.launches.values() for span in spans]
            first, launched = min(launches, default=(0,))[0], {kernel for _, _, kernel in launches}
            for start in self.kernels.starts:
                if start > first and start not in launched:
                    self.launches[None, None].add(start, start, start)
        for process in self._collective_processes:
            for span in self._uncategorised[process]:
                self.collectives.add(*span)
        self._uncategorised.clear()

    def _choose_reader(self, category: str | None, name: str) -> _Reader | None:
        if category is None:
            return partial(self._ascend_event, bool(_COLLECTIVE_KERNEL.search(name)))
        kind = category.lower().rpartition("_")[2]
        if category in ("cpu_op", "Operator", "user_annotation"):
            return self._choose_host_reader(category, name)
        if kind in ("kernel", "memset", "memcpy"):
            kernels = self.collective_kernels if _COLLECTIVE_KERNEL.search(name) else self.kernels
            spans = self.copies if kind == "memcpy" else kernels
            return lambda event, start, end: spans.add(start, end, _correlation(event))
        return self._launch if kind in ("runtime", "driver") else None

    def _choose_host_reader(self, category: str, name: str) -> _Reader | None:
        if name.startswith(layout.MARK):
            return lambda event, start, _: self.marks.append((start, name, (event["pid"], event["tid"])))
        for matches, spans in (
            (name.startswith("ProfilerStep#"), self.profiler_steps),
            (name.startswith("enumerate(DataLoader)"), self.loading),
            (_HOST_COLLECTIVE.match(name), self.collectives),
        ):
            if matches:
                return lambda _, start, end: spans.add(start, end)
        if category == "user_annotation" or _SCOPE.match(name):
            return None
        tag = self.names.setdefault(name[:_LONGEST_NAME], len(self.names))
        return lambda event, start, end: self.operators[event["pid"], event["tid"]].add(start, end, tag)

    def _launch(self, event: _Event, start: int, _: int) -> None:
        self.launches[event["pid"], event["tid"]].add(start, start, _correlation(event))

    def _ascend_event(self, is_collective: bool, event: _Event, start: int, end: int) -> None:
        """Most of a device's tasks only wait. Ascend's own tools count those, and copies, as free time."""
        task = event.get("args", {}).get("Task Type")
        if task is None:
            self._uncategorised[event.get("pid")].add(start, end)
        elif _ASCEND_COMPUTE.search(task) and not is_collective:
            self.kernels.add(start, end, start)
            self._is_ascend = True


def read_events(path: Path) -> TraceEvents:
    """Read a trace, which may be gzipped. Raises InputError if it is not one."""
    events, count = TraceEvents(), 0
    with path.open("rb") as stored:
        try:
            file = gzip.GzipFile(fileobj=stored) if stored.peek(2)[:2] == b"\x1f\x8b" else stored
            is_list = file.peek(64).lstrip()[:1] == b"["
            for event in ijson.items(file, "item" if is_list else "traceEvents.item"):
                count += 1
                events.add(event)
        except (ijson.JSONError, gzip.BadGzipFile, EOFError, UnicodeError, zlib.error) as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{path} is not a whole trace in JSON, after {count:,} events: {reason}"
            ) from None
        except _MALFORMED as error:
            raise InputError(f"{path}: event {count:,} is not one of a profiler's ({error!r:.100})") from None
    events.finish()
    return events


def _nanoseconds(microseconds: Decimal | int | str) -> int:
    return int((Decimal(microseconds) if isinstance(microseconds, str) else microseconds) * 1000)


def _correlation(event: _Event) -> int:
    return int(event.get("args", {}).get("correlation", -1))
