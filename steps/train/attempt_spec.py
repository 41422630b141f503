"""One attempt of one job, as a kind or a backend needs to know it. Pure, so `render` shows what runs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from trainlane.configs.plan import JobSpec
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records import contracts
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.contracts import JobInput, JobRequest, Owner
from trainlane.core.records.labels import job_labels
from trainlane.probe import layout

# Every kind adds a suffix, such as -node-0-999-xxxxx, and the result must fit in 63 characters.
MAX_NAME = 40
_HASH_LENGTH = 10
FOLDER_ANNOTATION = "trainlane/folder"


@dataclass(frozen=True)
class Mount:
    path: str
    """Relative to the volume."""
    at: str
    read_only: bool


@dataclass(frozen=True)
class AttemptSpec:
    name: str
    """A DNS-1035 label, the same whenever this owner asks for this attempt."""
    job: JobSpec
    number: int
    cluster: Cluster
    owner: Owner
    env: dict[str, str]
    """The job's own variables, its inputs' paths, its folders, TRAINLANE_RUN and TRAINLANE_ATTEMPT."""
    mounts: list[Mount]
    log_folder: str
    """Where the job writes node-R.log, as the job sees it."""
    labels: dict[str, str]
    """For the job and each pod template."""
    annotations: dict[str, str]
    avoid_hosts: tuple[str, ...] = ()
    trial: int | None = None


def attempt_spec(
    request: JobRequest, owner: Owner, attempt: int, volume: str, avoid_hosts: Sequence[str] = ()
) -> AttemptSpec:
    """Describe one attempt of a job. `volume` is the volume's path as the job will see it."""
    job, folder = request.job, request.folder
    attempt_folder = str(AttemptDir.of(folder, attempt).path)
    name = job_name(request, owner, attempt)
    paths = {variable: input_path(request, variable, given) for variable, given in request.inputs.items()}
    # Not the job's folder itself, which has the records that its verdict is made from.
    written = [f"{folder}/output", f"{folder}/checkpoints", attempt_folder]
    written += [f"{folder}/inputs" for given in request.inputs.values() if given.writable]
    mounts = [Mount(path, f"{volume}/{path}", read_only=False) for path in written]
    for variable, given in request.inputs.items():
        if not given.writable:
            mounts.append(Mount(given.path, f"{volume}/{given.path}", read_only=True))
        if given.mount:
            mounts.append(Mount(paths[variable], given.mount, read_only=not given.writable))
    return AttemptSpec(
        name=name,
        job=job,
        number=attempt,
        cluster=request.cluster,
        owner=owner,
        env={
            **job.env,
            **{variable: f"{volume}/{path}" for variable, path in paths.items()},
            "OUTPUT_DIR": f"{volume}/{folder}/output",
            "CHECKPOINT_DIR": f"{volume}/{folder}/checkpoints",
            "TRAINLANE_RUN": request.run,
            "TRAINLANE_ATTEMPT": str(attempt),
            **({layout.EXPLAIN_VARIABLE: str(job.explain_steps)} if job.explain_steps else {}),
        },
        mounts=list(dict.fromkeys(mounts)),
        log_folder=f"{volume}/{attempt_folder}",
        labels={
            **job_labels(request),
            **job.labels,
            contracts.RUN_LABEL: request.run,
            contracts.OWNER_LABEL: owner.uid,
            contracts.JOB_LABEL: name,
        },
        annotations={**job.annotations, FOLDER_ANNOTATION: attempt_folder},
        avoid_hosts=tuple(avoid_hosts),
        trial=request.trial,
    )


def input_path(request: JobRequest, variable: str, given: JobInput) -> str:
    """Return where the job finds an input. A writable one is a private copy in the job's folder."""
    return f"{request.folder}/inputs/{variable}" if given.writable else given.path


def job_name(request: JobRequest, owner: Owner, attempt: int) -> str:
    trial = [request.trial] if request.trial else []
    unique = contracts.digest([owner.uid, request.point, request.job.name, attempt, *trial])[:_HASH_LENGTH]
    readable = re.sub(r"[^a-z0-9]+", "-", f"{request.pipeline}-{request.job.name}".lower())
    return f"{readable.lstrip('-0123456789')[: MAX_NAME - _HASH_LENGTH - 1].rstrip('-') or 'job'}-{unique}"
