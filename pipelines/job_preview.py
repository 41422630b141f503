"""One job's own manifests, as the train step would create them. Names and digests are stand-ins."""

from typing import Any

from trainlane.configs.errors import InputError
from trainlane.configs.loading.pipeline_file import LoadedPipeline
from trainlane.configs.plan import PlannedInput
from trainlane.configs.problems import suggest
from trainlane.configs.schema.fields import seconds
from trainlane.core.records.contracts import Owner, PinnedInput
from trainlane.steps.pin_inputs.job_requests import point_requests
from trainlane.steps.train.attempt_spec import attempt_spec
from trainlane.steps.train.backends.choose import choose_platform


def job_manifests(loaded: LoadedPipeline, job: str) -> list[dict[str, Any]]:
    """Return what the train step would create for this job of the first point."""
    point, cluster, pipeline = loaded.plan.runnable[0], loaded.bundle.cluster, loaded.plan.pipeline.name
    if job not in point.jobs:
        raise InputError(f"--job {job}: there is no such job; {suggest(job, point.jobs)}")
    variables = {id(planned): variable for variable, planned in point.inputs.items()}

    def unpinned(planned: PlannedInput) -> PinnedInput:
        source = str(planned.spec.source)
        staged = f"{planned.section}/{variables[id(planned)].lower()}/DIGEST"
        path = source.removeprefix("volume://").strip("/") if source.startswith("volume://") else staged
        return PinnedInput(section=planned.section, source=source, path=path)

    run = f"{pipeline}-preview"
    request = point_requests(run, pipeline, point, cluster, unpinned)[job]
    spec = attempt_spec(request, Owner(uid="preview", workflow=run), 1, cluster.volume.mount)
    schedule = loaded.plan.pipeline.schedule
    return choose_platform(cluster).preview(spec, seconds(schedule.deadline) if schedule else None)
