"""What the ranks of an attempt say of the traces that they were asked for."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from trainlane.analysis.probe.files import read_bytes
from trainlane.core.nfs import fresh
from trainlane.core.records.contracts import Record
from trainlane.probe import layout

_NAME = re.compile(r"([a-z0-9-]{1,40})-([0-9]{1,9})")


class TraceState(Record):
    after: int | None = None
    """The step at whose end the profiler started. The next one was its warm-up."""
    steps: int = 0
    is_over: bool = False
    problem: str | None = None
    """Why there are fewer steps than were asked for."""


class RankTrace(NamedTuple):
    request: str
    rank: int
    state: TraceState
    file: Path
    """As the profiler wrote it. It is removed once the job's folder has a masked copy."""


def rank_traces(attempt: Path) -> list[RankTrace]:
    folder, traces = fresh(attempt / layout.TRACE_FOLDER), []
    for path in [] if folder.is_symlink() else sorted(folder.glob(f"*{layout.TRACE_STATE}")):
        if name := _NAME.fullmatch(path.stem):
            with suppress(ValidationError):  # it is empty at first
                state = TraceState.model_validate_json(read_bytes(path))
                traces.append(RankTrace(name[1], int(name[2]), state, path.with_suffix(layout.TRACE)))
    return traces


def steps_before_tracing(attempt: Path) -> int | None:
    """Return how many steps came before our profiler, less the one to whose time a log may add its start."""
    starts = [trace.state.after for trace in rank_traces(attempt) if trace.state.after]
    return max(min(starts) - 1, 1) if starts else None
