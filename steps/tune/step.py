"""The train step as the engines call it: a job's trials, if it has `tune`, and then the job."""

import threading
from collections.abc import Callable
from pathlib import Path

from trainlane.core.records.contracts import JobRequest, Owner
from trainlane.core.records.results import TrainState
from trainlane.core.redact import mask, secret_values
from trainlane.steps.train.backends.protocol import Backend
from trainlane.steps.train.step import train


def tune_and_train(
    request: JobRequest,
    volume: Path,
    owner: Owner,
    backend: Backend,
    log: Callable[[str], None],
    stopping: threading.Event,
) -> TrainState:
    """Each trial is a job to `train`, so a launcher that is restarted attaches to it as to any other."""
    if request.job.tune is None:
        return train(request, volume, owner, backend, log, stopping)
    # Every train pod pays for its imports.
    from trainlane.steps.tune.searcher import Searcher
    from trainlane.steps.tune.trial import steady_watch

    volume, secrets = volume.absolute(), secret_values(request.job.secrets)

    def run_trial(trial: JobRequest) -> TrainState:
        return train(trial, volume, owner, backend, log, stopping, observers=[steady_watch(trial, volume)])

    def say(message: str) -> None:
        log(mask(f"trainlane: {message}", secrets))

    searcher = Searcher(request, request.job.tune, volume, owner, run_trial, say)
    return train(request, volume, owner, backend, log, stopping, tuner=searcher)
