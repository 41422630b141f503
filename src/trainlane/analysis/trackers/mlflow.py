"""Exporting a run to an MLflow server: the pipeline is the experiment, and each job one of its runs."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from trainlane.analysis.load_results import StoredRun
from trainlane.analysis.runs.formatting import one_line
from trainlane.analysis.trackers.scalars import TrackedJob, tracked_jobs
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
    content = digest([job.result.model_dump(mode="json"), job.scalars])[:32]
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
    metrics = [
        Metric(_allowed(name), value, started_ms, step)
        for name, values in job.scalars.items()
        for step, value in values[:: -math.ceil(len(values) / MOST_STEPS)][::-1]
    ]
    params = {_allowed(name): value[:_LONGEST_VALUE] for name, value in job.settings.items()}
    run_id = str(made.info.run_id)
    client.log_batch(run_id, metrics, [Param(name, value) for name, value in params.items()])
    status = "FINISHED" if job.result.status == "succeeded" else "FAILED"
    client.set_terminated(run_id, status, int(clock.epoch(result.finished_at) * 1000))
    client.set_tag(run_id, _CONTENT, content)  # last, since it says that the run is whole
    return run_id


def _allowed(name: str) -> str:
    """Return a name that MLflow takes: it must also be usable as a relative path."""
    parts = re.sub(r"[^\w./ -]", "_", name)[:_LONGEST_NAME].split("/")
    return "/".join(part.lstrip(".") or "_" for part in parts)
