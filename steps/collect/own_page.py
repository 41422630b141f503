"""The part of the report that a job writes itself, as the recipe `qualify` does."""

from pydantic import ValidationError

from trainlane.configs.text import read_text
from trainlane.core.records.results import JobPage, JobResult
from trainlane.core.redact import can_mask
from trainlane.steps.collect.contributions import Contribution, FinishedJob
from trainlane.steps.collect.upload import lies_in

PAGE_FILE = "trainlane-page.json"
_MOST_BYTES = 64 * 1024


def own_page(job: FinishedJob, result: JobResult) -> Contribution:
    path = job.volume / job.request.folder / "output" / PAGE_FILE
    # After a failure, the file may be an earlier attempt's.
    if result.status != "succeeded" or not (path.is_file() and lies_in(path, job.volume)):
        return Contribution()
    if not can_mask(job.request.job.secrets):
        return Contribution(
            notes=[f"{PAGE_FILE} is not shown: the job's secrets were not at hand to mask it"]
        )
    if path.stat().st_size > _MOST_BYTES:
        return Contribution(notes=[f"{PAGE_FILE} is not shown: it is over {_MOST_BYTES // 1024} KiB"])
    try:
        return Contribution(fields={"page": JobPage.model_validate_json(read_text(path))})
    except ValidationError as error:
        first = error.errors()[0]
        return Contribution(
            notes=[f"{PAGE_FILE} is not shown: {'.'.join(map(str, first['loc']))} {first['msg']}"]
        )
