"""What the board needs of one pipeline's history. It does not depend on the time, so it can be kept."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

from pydantic import Field

from trainlane.analysis.history.health import Health, State
from trainlane.analysis.history.reader import HistoryState
from trainlane.analysis.history.series import VALUES_SHOWN, Observation, Series
from trainlane.analysis.history.store import iso_time
from trainlane.analysis.runs.environment import changes
from trainlane.configs.schema.metrics import METRICS, Better
from trainlane.configs.version import VERSION
from trainlane.core.records.contracts import Record, Stored
from trainlane.core.records.results import SeriesKey

MOST_EVENTS = 400
Tone = State | Literal["info"]


class BoardRow(SeriesKey, Health):
    """One series on one cluster, at its latest run there."""

    pipeline: str
    cluster: str
    last_run_at: str
    run: str
    metric: str | None = None
    """The one that `speed` and `trend` are of."""
    better: Better = "higher"
    speed: float | None = None
    parity: str | None = None
    parity_error: float | None = None
    cost: float | None = None
    cost_per_million_tokens: float | None = None
    currency: str | None = None
    energy_kwh: float | None = None
    tokens_per_joule: float | None = None
    trend: list[float] = Field(default_factory=list)
    trend_at: list[str] = Field(default_factory=list)
    """When each run of `trend` started."""


class Event(Record):
    """A line under "What changed"."""

    at: str
    pipeline: str
    accelerator: str
    cluster: str
    what: str
    tone: Tone = "info"


class PipelineSummary(Stored):
    fingerprint: str
    """Of the history that it was made from."""
    version: str = VERSION
    rows: list[BoardRow]
    events: list[Event]
    unreadable: list[str]


def summarise(pipeline: str, history: HistoryState, fingerprint: str) -> PipelineSummary:
    found = sorted(
        (new.file, new.entry.accelerator, *event)
        for series in history.series
        for old, new in pairwise([None, *series.runs])
        if new
        for event in _events(old, new)
    )
    events = [
        Event(
            at=iso_time(file.started),
            pipeline=pipeline,
            accelerator=chip,
            cluster=file.cluster,
            what=what,
            tone=tone,
        )
        for file, chip, what, tone in found[-MOST_EVENTS:]
    ]
    rows = [_row(pipeline, series) for series in history.series]
    return PipelineSummary(fingerprint=fingerprint, rows=rows, events=events, unreadable=history.unreadable)


def _events(old: Observation | None, new: Observation) -> Iterator[tuple[str, Tone]]:
    if new.failure:
        yield f"failed: {new.failure}", "failed"
    elif old is None:
        yield "ran for the first time", "info"
    elif old.failure:
        yield "succeeded again", "ok"
    if new.entry.findings:
        yield f"findings: {', '.join(new.entry.findings)}", "warned"
    if old and old.environment != new.environment and (found := changes(old.environment, new.environment)):
        yield ", ".join(found), "info"
    if old and old.entry.parity and new.entry.parity and old.entry.parity != new.entry.parity:
        yield f"parity: {old.entry.parity} → {new.entry.parity}", "info"


def _row(pipeline: str, series: Series) -> BoardRow:
    (file, entry), shown = series.runs[-1][:2], series.measured[-VALUES_SHOWN:]
    return BoardRow(
        **dict(series.key),
        **dict(series.health()),
        pipeline=pipeline,
        cluster=series.cluster,
        last_run_at=iso_time(file.started),
        run=file.run,
        metric=series.metric or None,
        better=series.better,
        speed=entry.values.get(series.metric),
        parity=entry.parity,
        parity_error=entry.parity_error,
        currency=entry.currency,
        trend=series.values(shown),
        trend_at=[iso_time(run.file.started) for run in shown],
    ).model_copy(
        update={name: entry.values.get(name) for name in BoardRow.__annotations__ if name in METRICS}
    )
