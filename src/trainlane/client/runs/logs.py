"""A run's training logs: from its pods while they run, and from its files afterwards."""

import io
import os
import re
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse

from trainlane.client.argo.reconnect import with_reconnect
from trainlane.client.argo.transport import Transport
from trainlane.client.runs.log_text import chunks, tail_start, texts
from trainlane.client.runs.pod_log import PodLog
from trainlane.client.runs.states import RunState, StepState
from trainlane.client.runs.stored_runs import LogFile, StoredRuns
from trainlane.configs.errors import TrainlaneError, TransientError
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.progress import LINE_PREFIX

# Takes the name of a log, and some of its lines with their ends. A very long line comes in pieces.
Emit = Callable[[str, str], None]
_NODE_PREFIX = re.compile(r"\[([\w-]+)\] ")
# What Argo's executor writes into the main container's log, and the lines that `watch` reads.
_NOT_FOR_PEOPLE = re.compile(
    rf'time=\S+ level=(?:(?i:info|debug) msg=|\w+ msg="cannot save artifact).* argo=true\b|{LINE_PREFIX}'
)


@dataclass(frozen=True)
class Selection:
    point: str | None = None
    job: str | None = None
    node: int | None = None
    tail: int | None = None
    """How many of the lines that each log has so far; all if None."""

    def has(self, point: str | None, job: str) -> bool:
        return self.job in (None, job) and self.point in (None, point)


class LastLines:
    """An `Emit` that keeps each log's last lines until `flush`, for lines that are picked as they pass."""

    def __init__(self, count: int) -> None:
        self._logs = defaultdict[str, deque[str]](lambda: deque(maxlen=count))

    def __call__(self, title: str, text: str) -> None:
        kept = self._logs[title]
        begun = kept.pop() if kept and not kept[-1].endswith("\n") else ""
        kept.extend(io.StringIO(begun + text, newline="\n"))

    def flush(self, emit: Emit) -> None:
        for title, lines in self._logs.items():
            emit(title, "".join(lines))


def show_pod_logs(
    transport: Transport, states: Iterable[RunState], selection: Selection, follow: bool, emit: Emit
) -> RunState:
    """Emit the logs of the train pods that `states` show, and return the last state."""
    readers: dict[str, _PodReader] = {}
    tail = selection.tail
    for state in states:
        for step in filter(partial(_is_wanted, state, selection), state.steps):
            for pod in step.pods:
                over = step.ended or pod != step.pods[-1] or not follow
                if pod not in readers and (over or step.status == "running"):
                    log = PodLog(transport, state.name, pod)
                    readers[pod] = _PodReader(log, selection.node, partial(emit, _title(step)))
                    readers[pod].begin(follow=not over, tail=tail)
                elif over:
                    readers[pod].ended.set()
        for reader in readers.values():
            reader.raise_failure()
        tail = None  # a pod that starts later is all new
    for reader in readers.values():
        reader.finish()
    return state


def show_stored_logs(stored: StoredRuns, run: str, selection: Selection, emit: Emit) -> bool:
    """Emit the selected logs from a store, and return whether there were any."""
    files = selected_files(stored, run, selection)
    for file in files:
        with stored.store.open(file.key) as log:
            size = log.seek(0, os.SEEK_END)
            start = log.seek(tail_start(log, size, selection.tail))
            for text in texts(chunks(log, size - start)):
                emit(file.title, text)
    return bool(files)


def selected_files(stored: StoredRuns, run: str, selection: Selection) -> list[LogFile]:
    record = stored.record(run)
    folders = {
        folder: None
        for point in (record.points if record else [])
        for job, folder in point.jobs.items()
        if selection.has(point.id, job)
    }
    files = (file for folder in folders for file in stored.log_files(folder))
    return [file for file in files if selection.node in (None, file.node)]


def _is_wanted(state: RunState, selection: Selection, step: StepState) -> bool:
    """Return whether to show a step's log. In somebody's own Workflow, every step counts as a job."""
    job = step.job if state.pipeline else step.name
    return job is not None and selection.has(step.point, job)


def _title(step: StepState) -> str:
    return "/".join(filter(None, (step.point, step.job or step.name)))


class _PodReader(threading.Thread):
    def __init__(self, log: PodLog, node: int | None, emit: Callable[[str], None]) -> None:
        super().__init__(daemon=True)
        self._log, self._node, self._emit = log, node, emit
        self._failure: Exception | None = None
        self.ended = threading.Event()

    def begin(self, follow: bool, tail: int | None) -> None:
        if tail is not None:
            emit, last = self._emit, deque[str](maxlen=tail)
            self._emit = last.append
            self._read_rest()
            self._emit = emit
            for line in last:
                emit(line)
        if follow:
            self.start()
        elif tail is None:
            self._read_rest()

    def run(self) -> None:
        try:
            while not self.ended.is_set():
                with_reconnect(self._follow)
                self.ended.wait(1)
            self._read_rest()
        except (TrainlaneError, OSError) as error:
            self._failure = error

    def finish(self) -> None:
        self.ended.set()
        if self.is_alive():
            self.join()
        self.raise_failure()

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _follow(self) -> None:
        with suppress(TransientError):  # silence or a drop: the next connection goes on from here
            self._pass_on(self._log.new_lines(follow=True))

    def _read_rest(self) -> None:
        with_reconnect(lambda: self._pass_on(self._log.new_lines(follow=False)))

    def _pass_on(self, lines: Iterable[str]) -> None:
        """Emit the selected node's lines. A line that names no node counts as node 0's."""
        for line in filterfalse(_NOT_FOR_PEOPLE.match, lines):
            prefix = _NODE_PREFIX.match(line)
            node = AttemptDir.rank_in(prefix[1]) if prefix else None
            if self._node is None:
                self._emit(f"{line}\n")
            elif self._node == (node or 0):
                self._emit(line[prefix.end() if prefix and node is not None else 0 :] + "\n")
