"""Exporting a run to an MLflow server: the pipeline is the experiment, and each job one of its runs."""

import math
import os
import re
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from typing import TYPE_CHECKING

from trainlane.analysis.runs.formatting import one_line
from trainlane.analysis.runs.stored_run import StoredRun
from trainlane.analysis.trackers.scalars import Scalars, TrackedJob, tracked_jobs
from trainlane.configs.errors import WorkError
from trainlane.configs.extras import needing_extra
from trainlane.core import clock
from trainlane.core.records.contracts import digest
from trainlane.core.records.results import RunResult

if TYPE_CHECKING:
    from mlflow import MlflowClient

MOST_STEPS = 10_000
_ID, _CONTENT = "trainlane.id", "trainlane.content"
_LONGEST_NAME, _LONGEST_VALUE = 250, 500
# By itself the client tries a server that is down for four minutes, and reports its use to its makers.
_SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def export_to_mlflow(run: StoredRun, url: str) -> list[str]:
    """Return the ids of the jobs' MLflow runs. One that is there whole stays; any other is replaced."""
    with needing_extra("trackers", "exporting to MLflow"), _client_settings():
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException

        try:
            client = MlflowClient(url)
            found = client.get_experiment_by_name(run.result.pipeline)
            experiment = found.experiment_id if found else client.create_experiment(run.result.pipeline)
            return [_export(client, experiment, job, run.result) for job in tracked_jobs(run)]
        except MlflowException as error:
            raise WorkError(f"MLflow at {url}: {one_line(error.message, 400)}") from None


@contextmanager
def _client_settings() -> Iterator[None]:
    """Set those that the user has not, for this export alone: a later local job inherits the environment."""
    ours = {name: value for name, value in _SETTINGS.items() if name not in os.environ}
    os.environ.update(ours)
    try:
        yield
    finally:
        for name in ours:
            del os.environ[name]


def _export(client: "MlflowClient", experiment: str, job: TrackedJob, result: RunResult) -> str:
    from mlflow.entities import Metric, Param

    identity = digest([result.cluster, job.name])[:32]
    curves = _thinned(job.scalars)
    digests = {name: digest(list(curve)) for name, curve in curves.items()}
    content = digest([job.result.model_dump(mode="json"), digests])[:32]
    earlier = client.search_runs([experiment], f"tags.`{_ID}` = '{identity}'")
    whole = next((each for each in earlier if each.data.tags.get(_CONTENT) == content), None)
    for other in (each for each in earlier if each is not whole):
        client.delete_run(other.info.run_id)
    if whole:
        return str(whole.info.run_id)

    started_ms = int(job.started_s * 1000)
    tags = {
        _ID: identity,
        "trainlane.run": result.run,
        "trainlane.cluster": result.cluster,
        "trainlane.cause": job.result.cause,
        "trainlane.parity": job.result.parity and job.result.parity.verdict,
        "trainlane.findings": " ".join(dict.fromkeys(finding.kind for finding in job.result.findings)),
    }
    made = client.create_run(experiment, started_ms, {name: it for name, it in tags.items() if it}, job.name)
    final = job.scalars.final.items()
    metrics = [Metric(_allowed(name), value, started_ms, job.scalars.last_step) for name, value in final]
    params = {_allowed(name): value[:_LONGEST_VALUE] for name, value in job.settings.items()}
    run_id = str(made.info.run_id)
    client.log_batch(run_id, metrics, [Param(name, value) for name, value in params.items()])
    for name, curve in curves.items():
        pairs = zip(map(int, curve[::2]), curve[1::2], strict=True)
        client.log_batch(run_id, [Metric(_allowed(name), value, started_ms, step) for step, value in pairs])
    status = "FINISHED" if job.result.status == "succeeded" else "FAILED"
    client.set_terminated(run_id, status, int(clock.epoch(result.finished_at) * 1000))
    client.set_tag(run_id, _CONTENT, content)  # last, since it says that the run is whole
    return run_id


def _thinned(scalars: Scalars) -> dict[str, "array[float]"]:
    """Return at most MOST_STEPS of each curve, with its last, as step and value in turn."""
    curves, left = {name: array("d") for name in scalars.counts}, dict(scalars.counts)
    for steps, columns in scalars.batches():
        for name, cells in columns.items():
            stride = math.ceil(scalars.counts[name] / MOST_STEPS)
            pairs = list(compress(zip(steps, cells, strict=True), cells))
            for step, cell in pairs[(left[name] - 1) % stride :: stride]:
                curves[name].extend((step, float(cell)))
            left[name] -= len(pairs)
    return curves


def _allowed(name: str) -> str:
    """Return a name that MLflow takes: it must also be usable as a relative path."""
    parts = re.sub(r"[^\w./ -]", "_", name)[:_LONGEST_NAME].split("/")
    return "/".join(part.lstrip(".") or "_" for part in parts)
