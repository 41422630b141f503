"""What follows a job's verdict: its upload, and its stored result."""

from collections.abc import Callable
from pathlib import Path

from trainlane.core.records.contracts import RESULT_FILE, TRAINING_FILE, JobRequest
from trainlane.core.records.results import JobResult, TrainState
from trainlane.core.redact import mask_record, secret_values
from trainlane.steps.collect.upload import upload


def deliver(request: JobRequest, result: JobResult, volume: Path, log: Callable[[str], None]) -> JobResult:
    """Upload the output if the verdict allows it, then store the result and return it."""
    folder = volume / request.folder
    if is_due(result):
        waiting = {part: url for part, url in request.job.upload.items() if url in result.waiting_uploads}
        rest = request.model_copy(update={"job": request.job.model_copy(update={"upload": waiting})})
        failure = upload(rest, volume / (request.reuse or request.folder) / "output", volume, log)
        done = {"uploaded": [*result.uploaded, *result.waiting_uploads], "waiting_uploads": []}
        result = result.failed(failure) if failure else result.model_copy(update=done)
    result = mask_record(result, secret_values(request.job.secrets))
    training = TrainState.load(folder / TRAINING_FILE)
    if training and training.status == "succeeded":
        training.model_copy(update={"result": result}).save(folder / TRAINING_FILE)
    result.save(folder / RESULT_FILE)
    return result


def is_due(result: JobResult) -> bool:
    """Return whether the job has an upload that may start now."""
    return bool(result.waiting_uploads) and result.status == "succeeded" and not result.withheld
