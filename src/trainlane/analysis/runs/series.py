"""Identifying a series: results of one job, accelerator, scale and params, comparable over time."""

from collections.abc import Mapping

from trainlane.configs.schema.fields import keeps_series
from trainlane.configs.schema.job import Job
from trainlane.configs.schema.pipeline import Pipeline
from trainlane.core.records.contracts import digest
from trainlane.core.records.results import JobResult

EXPECTATION = "expectation"
UPLOAD = "upload"
PARITY = "parity"


def settings(job: str, params: Mapping[str, str]) -> dict[str, str]:
    """Return the params that identify a job's series.

    Accelerator and scale are left out: a series holds their resolved values, however they were set.
    """
    own_fields = ("accelerator", f"jobs.{job}.nodes", f"jobs.{job}.devices")
    return {k: value for k, value in params.items() if k not in own_fields and _starts_series(k, value)}


def _starts_series(name: str, value: str) -> bool:
    match name.split("."):
        case ["jobs", _, key, *_]:
            return not keeps_series(Job, key)
        case [key, *below] if below or value == "null":
            return not keeps_series(Pipeline, key)
    return True  # a param, whatever its name


def series_id(job: str, result: JobResult) -> str:
    return id_of(job, result.accelerator, result.nodes, result.devices, result.params)


def id_of(job: str, accelerator: str, nodes: int, devices: int, params: Mapping[str, str]) -> str:
    return digest([job, accelerator, nodes, devices, settings(job, params)])[:12]


def was_measured(result: JobResult) -> bool:
    """Return whether training ran to its end. Its metrics then hold even if a later check failed the job."""
    return result.status == "succeeded" or result.cause in (EXPECTATION, UPLOAD, PARITY)
