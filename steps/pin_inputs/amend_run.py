"""Applying `resume --set` to a run's stored requests."""

from collections.abc import Mapping
from pathlib import Path

from trainlane.configs.resolve.amendments import SPEC_FIELDS, amend
from trainlane.core.records.contracts import REQUEST_FILE, JobRequest, RunRecord
from trainlane.steps.pin_inputs.baseline_run import require_baseline_run
from trainlane.steps.pin_inputs.job_requests import with_own_uploads


def amend_run(record: RunRecord, changes: Mapping[str, str], volume: Path) -> RunRecord:
    """Rewrite the jobs' requests, and return the record to store. `collect` then judges each job again."""
    if changes.items() <= record.bundle.amended.items():
        return record
    bundle, plan = amend(record.bundle, changes)
    if plan.pipeline.parity != record.parity:
        require_baseline_run(plan.pipeline.parity, bundle, volume)
    folders, requests = {point.id: point.jobs for point in record.points}, {}
    for point in plan.runnable:
        for name, folder in folders[point.id].items():
            request = JobRequest.require(volume / folder / REQUEST_FILE)
            job = request.job.model_copy(update={key: getattr(point.jobs[name], key) for key in SPEC_FIELDS})
            requests[folder] = request.model_copy(update={"job": job})
    requests |= with_own_uploads([request for request in requests.values() if request.reuse])
    for folder, request in requests.items():
        request.save(volume / folder / REQUEST_FILE)
    return record.model_copy(update={"bundle": bundle, "parity": plan.pipeline.parity})
