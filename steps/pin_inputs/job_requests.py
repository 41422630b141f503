"""A plan as the requests of its train and collect steps. Pure, so that `render --job` shows what runs."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from trainlane.configs.plan import JobSpec, Plan, PlannedInput, Point, PointValues
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records.contracts import (
    JobInput,
    JobRequest,
    PinnedInput,
    PlannedPoint,
    digest,
    job_folder,
)
from trainlane.steps.pin_inputs.once_folders import OnceFolders

PinOf = Callable[[PlannedInput], PinnedInput]


@dataclass
class Requests:
    points: list[PlannedPoint] = field(default_factory=list)
    jobs: dict[str, JobRequest] = field(default_factory=dict)
    """By folder."""


def plan_requests(run: str, plan: Plan, cluster: Cluster, pin_of: PinOf, once: OnceFolders) -> Requests:
    requests = Requests()
    for point in plan.points:
        jobs = {} if point.skipped else point_requests(run, plan.pipeline.name, point, cluster, pin_of, once)
        requests.jobs |= {request.folder: request for request in jobs.values()}
        requests.points.append(
            PlannedPoint(
                **point.model_dump(include={*PointValues.model_fields, "skipped"}),
                jobs={name: request.folder for name, request in jobs.items()},
            )
        )
    requests.jobs |= with_own_uploads([request for request in requests.jobs.values() if request.reuse])
    return requests


def with_own_uploads(once: list[JobRequest]) -> dict[str, JobRequest]:
    """Give different outputs of one `once` job, as for two accelerators, a folder each under its address."""
    outputs = defaultdict(set)
    for request in once:
        for url in request.job.upload.values():
            outputs[request.job.name, url.rstrip("/")].add(request.reuse)

    def separated(request: JobRequest) -> JobRequest:
        shared = {url for (name, url), made in outputs.items() if name == request.job.name and len(made) > 1}
        return request.model_copy(update={"job": request.job.uploading_under(request.point, shared)})

    return {request.folder: separated(request) for request in once}


def point_requests(
    run: str, pipeline: str, point: Point, cluster: Cluster, pin_of: PinOf, once: OnceFolders | None = None
) -> dict[str, JobRequest]:
    """Return the request of each job of a point, by the job's name.

    `once` jobs get a point of their own, which all points with the same such jobs share.
    """
    staged = {variable: _job_input(planned, pin_of(planned)) for variable, planned in point.inputs.items()}
    once = once or OnceFolders()
    kept: dict[str, str] = {}
    for job in (job for job in point.jobs.values() if job.once):
        kept[job.name] = once.choose(job, staged | _outputs_read(job, kept))
    shared = f"once-{digest(kept)[:8]}"
    homes = {name: shared if name in kept else point.id for name in point.jobs}
    folders = {name: job_folder(run, home, name) for name, home in homes.items()}
    return {
        name: JobRequest(
            run=run,
            pipeline=pipeline,
            point=homes[name],
            params={} if job.once else point.params,
            job=job,
            inputs=staged | _outputs_read(job, folders | kept),
            after=[folders[other] for other in job.needs],
            reuse=kept.get(name),
            cluster=cluster,
        )
        for name, job in point.jobs.items()
    }


def _job_input(planned: PlannedInput, pinned: PinnedInput) -> JobInput:
    return JobInput(**pinned.model_dump(), mount=planned.spec.mount, writable=planned.spec.writable)


def _outputs_read(job: JobSpec, folders: dict[str, str]) -> dict[str, JobInput]:
    parts = {variable: address.removeprefix("job://").split("/") for variable, address in job.inputs.items()}
    return {
        variable: JobInput(path=f"{folders[name]}/{folder}", source=job.inputs[variable])
        for variable, (name, folder) in parts.items()
    }
