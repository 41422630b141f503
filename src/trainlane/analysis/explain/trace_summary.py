"""Splitting a trace's time into operators, communication that is not hidden, data and the host."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, chain, pairwise
from pathlib import Path

from trainlane.analysis.explain.intervals import NEVER, Spans, Unclaimed
from trainlane.analysis.explain.operators import Call, Operator, innermost_calls, operator_at
from trainlane.analysis.explain.speed import OperatorTime, TraceSummary
from trainlane.analysis.explain.trace_events import TraceEvents, read_events
from trainlane.configs.errors import InputError
from trainlane.probe import layout

_NS_IN_MS = 1e6
_NO_OPERATOR = operator_at("kernels outside of operators")


def summarise_trace(path: Path) -> TraceSummary:
    """Raises InputError if the file is no trace of PyTorch."""
    events = read_events(path)
    if events.kernels or events.copies or events.collective_kernels:
        return _Split(events).of_device()
    if events.operators:
        return _Split(events).of_host()
    raise InputError(f"{path} holds no operator and no kernel; give a trace of PyTorch's profiler")


class _Split:
    """Each moment goes to the first kind of work that claims it, so the parts add up to the whole."""

    def __init__(self, events: TraceEvents) -> None:
        self._events, self._names = events, list(events.names)
        self._marks = sorted(events.marks, key=lambda mark: mark[0])
        self._step_ends = [at for at, name, _ in self._marks if name == layout.STEP_MARK]
        self._is_ours = len(self._step_ends) > 1
        self._step_of_launch = dict[int, int]()
        self._calls, self._busy = Counter[Operator](), Counter[Operator]()

    def of_device(self) -> TraceSummary:
        events, numbers = self._events, dict[Operator, int]()
        calls, too_late = self._launching_calls()
        kernels, collectives, copies, earlier_end = Spans(), Spans(), Spans(), 0
        ends = self._step_ends.copy()  # of each step, on the device too
        for spans, kept in (
            (events.kernels, kernels),
            (events.collective_kernels, collectives),
            (events.copies, copies),
        ):
            for start, end, launch in spans:
                if calls and launch not in calls:
                    earlier_end = earlier_end if launch in too_late else max(earlier_end, end)
                    continue
                if step := self._step_of_launch.get(launch):
                    ends[step] = max(ends[step], end)
                call = calls.get(launch) or Call(_NO_OPERATOR)
                if kept is collectives or call.operator.is_collective:
                    collectives.add(start, end)
                else:
                    kept.add(start, end, numbers.setdefault(call.operator, len(numbers)))
                    self._busy[call.operator] += end - start
                    self._count(call)
        for span in events.collectives:
            collectives.add(*span)
        first, last = _extent(kernels, collectives, copies)
        if self._is_ours:  # the host runs ahead, so a step begins when both it and the device are ready
            first, last = min(first, max(self._step_ends[0], earlier_end)), max(last, self._step_ends[-1])
        time, by_number = Unclaimed(first, last), list(numbers)
        compute, communication = time.claim(kernels), time.claim(collectives).total()
        copy = time.claim(copies)
        data = time.claim(events.loading).total() + time.claim(self._between_passes()).total()
        exposed = Counter({by_number[number]: ns for number, ns in (compute + copy).items()})
        return self._summary([first, *ends[1:-1], last], exposed, communication, copy.total(), data)

    def of_host(self) -> TraceSummary:
        """With no device, the work is that of the thread which trains: each operator's own time."""
        events, numbers = self._events, dict[Operator, int]()
        busiest = max(events.operators, key=lambda thread: len(events.operators[thread]))
        operators = events.operators[self._marks[0][2] if self._marks else busiest]
        first, last = _extent(operators, events.profiler_steps, events.loading, events.collectives)
        first, last = (self._step_ends[0], self._step_ends[-1]) if self._is_ours else (first, last)
        functions = Spans()

        def dispatched() -> Iterator[tuple[int, int, Operator]]:
            for start, end, call in innermost_calls(operators, self._names):
                if call.operator.is_collective:
                    events.collectives.add(start, end)
                elif first <= start < last:
                    self._count(call)
                    if call.operator.is_dispatched:
                        yield start, end, call.operator
                    else:  # such as FSDP's, which may only be waiting for a collective
                        functions.add(start, end, numbers.setdefault(call.operator, len(numbers)))

        time = Unclaimed(first, last)
        data = time.claim(events.loading).total()
        self._busy = time.claim(dispatched())
        communication, by_number = time.claim(events.collectives).total(), list(numbers)
        self._busy.update({by_number[number]: ns for number, ns in time.claim(functions).items()})
        data += time.claim(self._between_passes()).total()
        return self._summary([first, *self._step_ends[1:-1], last], self._busy, communication, 0, data)

    def _launching_calls(self) -> tuple[dict[int, Call | None], set[int]]:
        """Return the operator of each launch within the traced steps, and the launches after those."""
        first, last = (self._step_ends[0], self._step_ends[-1]) if self._is_ours else (-NEVER, NEVER)
        calls, too_late = dict[int, Call | None](), set[int]()
        for thread, launches in self._events.launches.items():
            stretches = innermost_calls(self._events.operators[thread], self._names)
            start, end, call = -NEVER, -NEVER, None
            for at, _, launch in launches:
                while end <= at:
                    start, end, call = next(stretches, (NEVER, NEVER, None))
                if at > last:
                    too_late.add(launch)
                elif at >= first:
                    calls[launch] = call if start <= at else None
                    if self._is_ours:
                        self._step_of_launch[launch] = bisect_left(self._step_ends, at)
        return calls, too_late

    def _between_passes(self) -> Iterator[tuple[int, int, int]]:
        """Yield the times from an update, or a backward pass that no update follows, to a forward pass."""
        for (start, earlier, _), (end, later, _) in pairwise(self._marks):
            if later == layout.FORWARD_MARK != earlier:
                yield start, end, 0

    def _count(self, call: Call) -> None:
        if not call.is_counted:
            self._calls[call.operator] += 1
            call.is_counted = True

    def _summary(
        self, bounds: list[int], exposed: Counter[Operator], communication: int, copy: int, data: int
    ) -> TraceSummary:
        """`bounds` are the trace's start, and the end of each step that we marked, or else its own."""
        each_step = [(end - start) / _NS_IN_MS for start, end in pairwise(accumulate(bounds, max))]
        return TraceSummary(
            steps=len(self._step_ends) - 1 if self._is_ours else len(self._events.profiler_steps) or None,
            total_ms=(bounds[-1] - bounds[0]) / _NS_IN_MS,
            each_step_ms=each_step if self._is_ours else [],
            communication_ms=communication / _NS_IN_MS,
            copy_ms=copy / _NS_IN_MS,
            data_ms=data / _NS_IN_MS,
            operators=[
                OperatorTime(
                    path=operator.path,
                    ms=ns / _NS_IN_MS,
                    exposed_ms=exposed[operator] / _NS_IN_MS,
                    calls=self._calls[operator],
                )
                for operator, ns in self._busy.most_common()
            ],
        )


def _extent(*groups: Spans) -> tuple[int, int]:
    starts, ends = chain(*(each.starts for each in groups)), chain(*(each.ends for each in groups))
    return min(starts, default=0), max(ends, default=0)
