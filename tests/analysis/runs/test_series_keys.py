"""Which overrides start a new series."""

import pytest

from tests.support.documents import loaded  # noqa: F401
from trainlane.analysis.runs.series import series_id
from trainlane.configs.schema.job import Job
from trainlane.core.records.results import JobResult

PIPELINE = "name: p\nparams: {MBS: 1}\njobs: {train: {run: x}}\nnotify: {to: team}\n"
SAME_SERIES = {
    "jobs.train.expect.loss.max": "2",
    "jobs.train.upload.model": "s3://bucket/model",
    "jobs.train.accept": "[diverged]",
    "jobs.train.retries": "2",
    "jobs.train.timeout": "1h",
    "jobs.train.queue_timeout": "1h",
    "jobs.train.stall_timeout": "10m",
    "jobs.train.progress_timeout": "10m",
    "jobs.train.priority": "high",
    "jobs.train.on_nan": "warn",
    "jobs.train.node_check": "true",
    "sweep.repeats": "2",
    "schedule.cron": "@daily",
    "parity": "{baseline_run: other, tolerance: 0.1}",
    "notify": "null",
    "description": "an experiment",
}
NEW_SERIES = {
    "MBS": "2",
    "params.sweep": "wide",
    "env.A": "1",
    "jobs.train.run": "y",
    "jobs.train.accelerator": "h100",
    "jobs.train.image": "other",
    "jobs.train.kind": "job",
    "jobs.train.nodes": "2",
    "jobs.train.devices": "2",
    "jobs.train.resources.cpu": "2",
    "jobs.train.env.timeout": "1",
    "jobs.train.labels.a": "b",
    "jobs.train.annotations.a": "b",
    "jobs.train.patch.spec.hostIPC": "true",
    "jobs.train.secrets": "[KEY]",
    "jobs.train.options.grace_period": "1m",
    "jobs.train.max_steps": "5",
    "jobs.train.tune": "{grid: {MBS: [1, 2]}}",
    "jobs.train.probe": "false",
    "jobs.train.metrics.skip": "3",
}


@pytest.fixture
def series(loaded):  # noqa: F811
    def series(overrides):
        point = loaded(PIPELINE, overrides).plan.points[0]
        scale = point.jobs["train"].model_dump(include={"accelerator", "nodes", "devices"})
        return series_id("train", JobResult(status="succeeded", params=point.params, **scale))

    return series


@pytest.mark.parametrize("path", SAME_SERIES)
def test_what_cannot_change_a_measurement_continues_the_series(series, path):
    assert series({path: SAME_SERIES[path]}) == "bbe07c8aa973"  # as in the history that 792d440 stored


@pytest.mark.parametrize("path", NEW_SERIES)
def test_anything_else_starts_a_series(series, path):
    assert series({path: NEW_SERIES[path]}) != series({})


def test_each_job_key_is_decided_here():
    decided = {path.split(".")[2] for path in SAME_SERIES | NEW_SERIES if path.startswith("jobs.")}
    assert Job.model_fields.keys() - decided == {"needs", "inputs", "once"}  # the graph, which is the file's
