"""What a job's `tune` adds to its result."""

from collections.abc import Iterator
from itertools import count

from trainlane.analysis.runs.tuned import describe_basis
from trainlane.core.records.contracts import TRAINING_FILE
from trainlane.core.records.results import JobResult, TrainState, Tuning
from trainlane.core.records.tuning import TUNING_FILE, SearchRecord
from trainlane.steps.collect.contributions import Contribution, FinishedJob


def tuning(finished: FinishedJob, _result: JobResult) -> Contribution:
    """Return the search, with the values that the last attempt really had."""
    request = finished.request
    if request.job.tune is None:
        return Contribution()
    record = SearchRecord.load_intact(finished.volume / request.folder / TUNING_FILE)
    ran_with = finished.training.attempts[-1].tuned if finished.training.attempts else {}
    if record is None and not ran_with:
        return Contribution()
    found = record.tuning if record else Tuning()
    if found.best != ran_with:
        found = found.model_copy(update={"best": ran_with, "gain": None})
    basis = describe_basis(found)
    return Contribution(fields={"tuning": found}, notes=[f"the job was tuned; {basis}"] if basis else [])


def trials_of(finished: FinishedJob) -> Iterator[FinishedJob]:
    """Yield every trial that held devices for this job, also those of a search that was started again."""
    for number in count(1) if finished.request.job.tune else ():
        request = finished.request.model_copy(update={"trial": number})
        if (training := TrainState.load(finished.volume / request.folder / TRAINING_FILE)) is None:
            return
        yield FinishedJob(request, finished.volume, training)
