"""What the modules of an explained job add to its result: its first NaN, and a record to compare it by."""

from trainlane.analysis.explain.layer_record import LAYERS_FILE, JobLayers
from trainlane.analysis.explain.rank_files import first_nonfinite, read_layers, unwatched_notes
from trainlane.core.atomic import write_atomic
from trainlane.core.records.explanation import EXPLAIN_FOLDER
from trainlane.core.records.results import JobResult
from trainlane.core.redact import mask, mask_setting, secret_values
from trainlane.steps.collect.contributions import Contribution, FinishedJob


def layers(job: FinishedJob, result: JobResult) -> Contribution:
    steps, attempt = job.request.job.explain_steps, job.attempt_folders[-1]
    if not steps or not result.explanation:
        return Contribution()
    recorded = _masked(read_layers(attempt), secret_values(job.request.job.secrets))
    path = job.volume / job.request.folder / EXPLAIN_FOLDER / LAYERS_FILE
    path.parent.mkdir(exist_ok=True)
    write_atomic(path, recorded.model_dump_json(exclude_defaults=True))
    # A retry may have followed the attempt that made it.
    found = next(filter(None, (first_nonfinite(each, steps) for each in job.attempt_folders)), None)
    explanation = result.explanation.model_copy(update={"first_nonfinite": found})
    return Contribution(notes=unwatched_notes(attempt), fields={"explanation": explanation})


def _masked(recorded: JobLayers, secrets: list[str]) -> JobLayers:
    def masked(values: dict[str, str]) -> dict[str, str]:
        return {name: mask_setting(name, mask(value, secrets)) for name, value in values.items()}

    ranks = {
        rank: record.model_copy(update={"variables": masked(record.variables)})
        for rank, record in recorded.ranks.items()
    }
    return JobLayers(ranks=ranks)
