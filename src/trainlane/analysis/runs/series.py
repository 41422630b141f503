"""Identifying a series: results of one job, accelerator, scale and params, comparable over time."""

import re
from collections.abc import Mapping

from trainlane.core.records.contracts import digest
from trainlane.core.records.results import JobResult

EXPECTATION = "expectation"
UPLOAD = "upload"
PARITY = "parity"
# These cannot change a measurement.
_NOT_A_SETTING = re.compile(
    r"(sweep|schedule|notify)\..*|jobs\.[^.]+\.(expect|upload|retries|(queue_|stall_)?timeout)(\..*)?"
)


def settings(job: str, params: Mapping[str, str]) -> dict[str, str]:
    """Return the params that identify a job's series.

    Accelerator and scale are left out: a series holds their resolved values, however they were set.
    """
    own_fields = ("accelerator", f"jobs.{job}.nodes", f"jobs.{job}.devices")
    return {
        name: value
        for name, value in params.items()
        if name not in own_fields and not _NOT_A_SETTING.fullmatch(name)
    }


def series_id(job: str, result: JobResult) -> str:
    return digest([job, result.accelerator, result.nodes, result.devices, settings(job, result.params)])[:12]


def was_measured(result: JobResult) -> bool:
    """Return whether training ran to its end. Its metrics then hold even if a later check failed the job."""
    return result.status == "succeeded" or result.cause in (EXPECTATION, UPLOAD, PARITY)
