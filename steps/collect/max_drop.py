"""The medians that a job's `max_drop` measures from."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pydantic import Field

from trainlane.analysis.history.reader import read_history
from trainlane.analysis.history.sources import measured_alike
from trainlane.analysis.history.store import share_history
from trainlane.analysis.runs.expectations import Medians
from trainlane.analysis.runs.series import series_id
from trainlane.core.records.contracts import JobRequest, Stored, run_folder
from trainlane.core.records.results import Check, JobResult

BASELINE_FILE = "baseline.json"


class Baseline(Stored):
    """The medians of every series before a run. Its first job to need them saves the others the work."""

    medians: dict[str, dict[str, float]]
    sources: dict[str, dict[str, str]] = Field(default_factory=dict)

    def of(self, series: str, sources: Mapping[str, str]) -> dict[str, float]:
        """Return those of a series' medians that were measured as a job with these `sources` was."""
        medians, before = self.medians.get(series, {}), self.sources.get(series, {})
        return {name: value for name, value in medians.items() if measured_alike(name, before, sources)}


def medians_of(
    result: JobResult, request: JobRequest, volume: Path, earlier: Sequence[Check], log: Callable[[str], None]
) -> Medians:
    """Return the medians of a job's series. `earlier` are its checks, if it has been judged before.

    Their medians stand until a person accepts this run's level, whatever has become of the history.
    """
    path = volume / run_folder(request.run) / BASELINE_FILE
    known, series = Baseline.load_intact(path), series_id(request.job.name, result)
    if known and not earlier:
        return Medians(known.of(series, result.sources))
    history, outage = share_history(volume, request.cluster, request.pipeline, log)
    state = read_history(history, cluster=request.cluster.name)
    fresh = Baseline(
        medians={each.id: each.baseline_medians(request.run) for each in state.series},
        sources={each.id: each.baseline_sources(request.run) for each in state.series},
    )
    medians = fresh.of(series, result.sources)
    if not any(each.id == series and each.has_accepted(request.run) for each in state.series):
        stood = {check.metric: check.median for check in earlier if check.median is not None}
        if stood := (known.of(series, result.sources) if known else {}) | stood:
            return Medians(medians | stood)
    if state.unreadable:
        return Medians({}, state.unreadable[0])
    if not known and not outage:
        fresh.save(path)
    # With the store down, the volume may lack the whole series, but it never has only a part of it.
    return Medians(medians, outage)
