"""From a search's records to its trials, its best values and what they gained."""

from collections.abc import Mapping, Sequence

from trainlane.analysis.runs.formatting import finite
from trainlane.analysis.runs.rows import format_params
from trainlane.analysis.tuning.basis import MEMORY, basis_of
from trainlane.analysis.tuning.search import Search
from trainlane.analysis.tuning.space import Candidate, Space
from trainlane.core.records.results import Trial, Tuning
from trainlane.core.records.tuning import TrialRecord

_MOST_SKIPPED_LISTED = 100


def tuning_of(space: Space, records: Sequence[TrialRecord], own: Mapping[str, str]) -> Tuning:
    """`own` are the file's values. A new trial may change the measure, so speeds are derived each time."""
    measured = [each for each in records if each.outcome == "measured"]
    basis = basis_of([each.metrics for each in measured]) if measured else None
    trials = [
        Trial(
            params=each.params,
            outcome=each.outcome,
            speed=basis.speed(each.metrics) if basis and each.outcome == "measured" else None,
            reason=each.reason,
            loss_error=each.loss_error,
        )
        for each in records
    ]
    search = Search(space, trials)
    best = search.best(_memory_gib(space, measured))
    ours, theirs = search.speed(best) if best else None, search.speed(own)
    skipped = [
        Trial(
            params=values,
            outcome="skipped",
            reason=f"it needs more memory than {format_params(smaller, smaller)}, which does not fit",
        )
        for values, smaller in search.skipped()[:_MOST_SKIPPED_LISTED]
    ]
    return Tuning(
        best=best or {},
        gain=ours / theirs if ours and theirs else None,
        trials=[*trials, *skipped],
        unit=basis.unit if basis else None,
        same_work=basis.same_work if basis else None,
    )


def _memory_gib(space: Space, measured: Sequence[TrialRecord]) -> dict[Candidate, float]:
    """Return the peaks by the first measure of memory that all trials have."""
    for name in MEMORY:
        if all(finite(each.metrics.get(name)) for each in measured):
            return {space.candidate(each.params): float(each.metrics[name]) for each in measured}
    return {}
