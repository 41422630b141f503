"""The requests that steps read, and the paths of a run's files, which are relative to the volume."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from trainlane.configs.errors import DamagedError, WorkError
from trainlane.configs.plan import Bundle, JobSpec, PointValues
from trainlane.configs.schema.cluster import Bucket, Cluster
from trainlane.configs.schema.inputs import Input, Section
from trainlane.configs.schema.metrics import METRICS
from trainlane.configs.schema.pipeline import Notify, ParityRule, Schedule
from trainlane.core.atomic import write_json
from trainlane.core.nfs import fresh, read_fresh
from trainlane.core.records.pin import Pin

FORMAT_VERSION = 1

# On Workflows, jobs and pod templates.
PIPELINE_LABEL = "trainlane/pipeline"
RUN_LABEL = "trainlane/run"
OWNER_LABEL = "trainlane/owner"  # the Workflow's UID
JOB_LABEL = "trainlane/job"  # one attempt's Kubernetes name
SETTINGS_LABEL = "trainlane/settings"  # on a pin-inputs pod: `settings_digest` of its cluster

# A step's exit status. Argo retries a step only when it ends in some other way.
EXIT_FAILED = 1
EXIT_BAD_INPUT = 2

# Steps get the keys of the cluster's `secrets.jobs` under this prefix, to check for and to mask.
JOB_SECRET_PREFIX = "TRAINLANE_SECRET_"
NOTIFY_PREFIX = "TRAINLANE_NOTIFY_"
# A pod that trains and then collects has the Secrets of each under a prefix, since their keys' names overlap.
TRAINING_PREFIX = "TRAINLANE_TRAINING_"
COLLECTING_PREFIX = "TRAINLANE_COLLECTING_"

# The Workflow's outputs, beside `summary` and `run`.
HEADLINE_METRICS = tuple(name for name, spec in METRICS.items() if spec.is_output)

# Of a CronWorkflow, whose runs are called NAME-TIME.
_MAX_NAME = 52

_Stored = TypeVar("_Stored", bound="Stored")


def step_name(step: str, job: str) -> str:
    """Return Argo's name for a job's `train` or `collect` step. The job `train` adds no suffix."""
    return step if job == "train" else f"{step}-{job}"


def name_on(cluster: str, name: str) -> str:
    """Return the name of a schedule or a sweep on one of several clusters, which may share a store."""
    whole = f"{name}-{cluster}"
    return whole if len(whole) <= _MAX_NAME else f"{whole[: _MAX_NAME - 7].rstrip('-')}-{digest(whole)[:6]}"


def scheduled_time(run: str) -> int | None:
    """Return the time for which a schedule started this run. Argo ends the run's name with it."""
    found = re.search(r"-(\d{10})$", run)
    return int(found[1]) if found else None


class _Readable(Protocol):
    def get(self, key: str) -> bytes | None: ...

    def url(self, key: str) -> str: ...


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)


class Stored(Record):
    """A JSON file on the volume or in the store."""

    format_version: int = FORMAT_VERSION
    repair: ClassVar[str] = "restore it, or start a new run"
    """What to do when the file is damaged."""

    def save(self, path: Path) -> None:
        write_json(path, self.model_dump())

    @classmethod
    def parse(cls: type[_Stored], content: bytes, where: object) -> _Stored:
        try:
            document = json.loads(content)
            if isinstance(document, dict) and document.get("format_version", 0) > FORMAT_VERSION:
                raise WorkError(f"{where} was written by a newer trainlane; upgrade this one to read it")
            # A later release may have added keys, also to the models that refuse them in a user's file.
            return cls.model_validate(document, extra="ignore")
        except (ValueError, TypeError, ValidationError) as error:
            raise DamagedError(f"{where} is damaged: {str(error).splitlines()[0]}; {cls.repair}") from None

    @classmethod
    def load(cls: type[_Stored], path: Path) -> _Stored | None:
        """Read the file, or return None if it is absent."""
        try:
            return cls.parse(read_fresh(path), path)
        except FileNotFoundError:
            return None

    @classmethod
    def get(cls: type[_Stored], store: "_Readable", key: str) -> _Stored | None:
        """Read the file from a store, or return None if it is absent."""
        content = store.get(key)
        return None if content is None else cls.parse(content, store.url(key))

    @classmethod
    def load_intact(cls: type[_Stored], path: Path) -> _Stored | None:
        """Read a file that can be made again, so that a damaged one counts as absent."""
        try:
            return cls.load(path)
        except DamagedError:
            return None

    @classmethod
    def require(cls: type[_Stored], path: Path) -> _Stored:
        if found := cls.load(path):
            return found
        raise WorkError(f"{path} is missing; do all steps mount the same volume?")


class Owner(Record):
    """Who runs a step: a Workflow, or one `trainlane run`. A resumed run has a new owner."""

    uid: str
    workflow: str | None = None
    """The Workflow's name; None on the local engine."""
    round: str | None = None
    """When the Workflow last started, which tells each Retry from what came before it."""


class JobInput(Record):
    """A folder that a job reads."""

    path: str
    section: Section | None = None
    """None for another job's output."""
    source: str
    revision: str | None = None
    mount: str | None = None
    writable: bool = False


class JobRequest(Stored):
    """What `train` and `collect` are asked, for one job of one point."""

    run: str
    pipeline: str
    point: str
    params: dict[str, str] = Field(default_factory=dict)
    job: JobSpec
    inputs: dict[str, JobInput] = Field(default_factory=dict)
    """By variable."""
    after: list[str] = Field(default_factory=list)
    """Folders of the jobs that must have succeeded."""
    reuse: str | None = None
    """For a `once` job: `once/DIGEST`, where its output is, or is to be put."""
    cluster: Cluster
    user: str | None = None
    retune: bool = False
    """Its `tune` must not reuse an earlier run's choice."""
    reruns: str | None = None
    """The run that `rerun` repeats, whose choice its `tune` takes."""
    loss_tolerance: float | None = None
    """That of the pipeline's `parity`, to which its trials are held too."""
    trial: int | None = None
    """Set for a trial of the job's `tune`, which has a folder within the job's."""

    @property
    def folder(self) -> str:
        folder = job_folder(self.run, self.point, self.job.name)
        return trial_folder(folder, self.trial) if self.trial else folder


class PlannedPoint(PointValues):
    skipped: str | None = None
    jobs: dict[str, str] = Field(default_factory=dict)
    """Job name: its folder. Points share the folder of a `once` job."""


class PinnedInput(Record):
    section: Section
    source: str
    revision: str | None = None
    path: str


class RunRecord(Stored):
    """`run.json`: what was asked, resolved, with pins."""

    repair = "restore it, as from the store's copy, or delete the run's folder"

    run: str
    pipeline: str
    started_at: str
    """ISO 8601, UTC."""
    owner: Owner
    bundle: Bundle
    """With the values given in the Argo UI among its overrides."""
    notify: Notify | None = None
    parity: ParityRule | None = None
    schedule: Schedule | None = None
    parallel: int = 1
    inputs: dict[str, PinnedInput]
    """By the id of the staging step."""
    points: list[PlannedPoint]
    once: list[str] = Field(default_factory=list)
    """The `once/DIGEST` folders that it uses."""
    revisions: dict[str, str] = Field(default_factory=dict)
    """In a sweep over several clusters: what this one pinned, by `pin_key`."""
    own_dag: bool = False
    """Its jobs are calls of the components, so its bundle has none."""


class StageRequest(Stored):
    """What `download-model`, `sync-dataset` or `fetch-code` is asked."""

    id: str
    run: str
    section: Section
    source: str
    """As the pipeline names it, less any credential."""
    spec: Input
    pin: Pin
    buckets: dict[str, Bucket] = Field(default_factory=dict)
    git_hosts: list[str] = Field(default_factory=list)


class StageResult(Stored):
    """What became of one input."""

    error: str | None = None
    downloaded_bytes: int = 0
    damaged: bool = False
    """Its folder exists, but some files are missing or of the wrong size."""
    source_changed: bool = False
    """The source no longer holds what the run pinned, so resuming the run cannot help."""

    @classmethod
    def failure_of(cls, volume: Path, run: str, path: str) -> "StageResult | None":
        """Return what is known of why the input at `path` cannot be used, or None if it can."""
        result = cls.load_intact(volume / stage_result_file(run, path)) or cls()
        return result if result.damaged or not fresh(volume / path).exists() else None


# In a run's folder.
RUN_FILE = "run.json"
RESULTS_FILE = "results.json"
REPORT_FILE = "report.html"
# In a job's folder.
REQUEST_FILE = "request.json"
TRAINING_FILE = "training.json"
RESULT_FILE = "result.json"
STEPS_FILE = "steps.csv"
JOB_FOLDERS = ("output", "checkpoints")  # what the job writes
TRACES_FOLDER = "traces"


def run_folder(run: str) -> str:
    """Return a run's folder. The store has the same path, without output and checkpoints."""
    return f"runs/{run}"


def job_folder(run: str, point: str, job: str) -> str:
    return f"{run_folder(run)}/{point}/{job}"


def trial_folder(job: str, number: int) -> str:
    return f"{job}/trial-{number}"


def stage_request_file(run: str, staging: str) -> str:
    return f"{run_folder(run)}/inputs/{staging}.json"


def stage_result_file(run: str, path: str) -> str:
    """Return the file that holds the StageResult of the input staged at `path`."""
    return f"{run_folder(run)}/inputs/{digest(path)[:12]}.result.json"


def notify_prefix(channel: str) -> str:
    """Return the prefix of the variables that hold a channel's `URL` and `SIGNING_KEY`."""
    return f"{NOTIFY_PREFIX}{channel.upper().replace('-', '_')}_"


def settings_digest(cluster: Cluster) -> str:
    """Return a label value that is equal for pods with the same image, volume, account and patch."""
    return digest([cluster.steps_image(), cluster.model_dump(mode="json")])[:16]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
