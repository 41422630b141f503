"""The resolver's input, a bundle, and its output, a plan of points and jobs."""

from collections.abc import Container
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.schema.fields import Strict
from trainlane.configs.schema.inputs import Input, Section
from trainlane.configs.schema.job import JobKeys, KindName
from trainlane.configs.schema.kind_options import Options
from trainlane.configs.schema.kinds import KIND_TRAITS, KindTraits
from trainlane.configs.schema.pipeline import Pipeline
from trainlane.configs.schema.profile import OwnMonitor, Profile
from trainlane.configs.version import VERSION

BUNDLE_FORMAT = 1
EXPLAIN_STEPS = 12
_OptionsT = TypeVar("_OptionsT", bound=Options)


class PackedFolder(Strict):
    """A local folder as a gzipped tar: inside the bundle if small, else in the store."""

    sha256: str
    data: str | None = None
    """Base64."""
    key: str | None = None
    """Its key in the store."""


class Sharding(Strict):
    """How a sweep is split over clusters. Each plans the whole sweep, and runs only its own shard."""

    accelerators: dict[str, list[str]]
    """Accelerators by cluster, in the order of `--cluster`. An empty list accepts all."""
    revisions: dict[str, str] = Field(default_factory=dict)
    """The revisions that earlier clusters have pinned, by `pin_key`."""
    stores: dict[str, str] = Field(default_factory=dict)
    """Stores by cluster. A report step finds the other shards' results there."""
    sweep: str | None = None
    """The name that `submit` gave the sweep. None if it was applied."""

    def clusters_of(self, point: "Point") -> list[str]:
        """Return the first cluster that can run the point, if any. A point with no jobs runs on all.

        A cluster that lists the point's accelerators is preferred to one that accepts all.
        """
        if not point.jobs:
            return list(self.accelerators)
        needed = set(point.needs_accelerators)
        having = [name for name, has in self.accelerators.items() if needed <= set(has)]
        return [*having, *(name for name, has in self.accelerators.items() if not has)][:1]


class Origin(Strict):
    """Who started a run, from what, and why."""

    user: str | None = None
    commits: dict[str, str] = Field(default_factory=dict)
    """The git commit of each local code folder, by its variable, with `-dirty` if it had changes."""
    tags: list[str] = Field(default_factory=list)
    note: str | None = None


class Bundle(Strict):
    """All that a run depends on, apart from its inputs' content."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format_version: int = BUNDLE_FORMAT
    version: str = VERSION
    pipeline: dict[str, Any]
    """As written, since later layers are merged into it before it is checked."""
    profiles: dict[str, Profile]
    """Flattened, with the cluster's overrides."""
    cluster: Cluster
    overrides: dict[str, str] = Field(default_factory=dict)
    """What `--set` gave."""
    amended: dict[str, str] = Field(default_factory=dict)
    """What `resume --set` gave later."""
    explain_steps: int | None = None
    """Set for an explained run: after how many steps it ends each training."""
    retune: bool = False
    """Search again, where a job's `tune` has a stored choice."""
    base: str | None = None
    """The folder that local sources are relative to. Absent once they are packed."""
    folders: dict[str, PackedFolder] = Field(default_factory=dict)
    """Local source, as written: its packed copy."""
    resumes: str | None = None
    """The run whose folder this one continues."""
    reruns: str | None = None
    """The run whose pinned inputs this one takes."""
    sharding: Sharding | None = Field(None, validation_alias="spread", serialization_alias="spread")
    """Set in a sweep over several clusters."""
    origin: Origin = Field(default_factory=Origin)
    typed: list[str] = Field(default_factory=list)
    """The words of the `run` or `submit` that started it, which give its file, clusters and volume."""


class JobSpec(JobKeys):
    """A job with every layer merged and every default filled in."""

    name: str
    image: str | None = None
    """After the cluster's registry rewrites. Only a local run can do without."""
    kind: KindName = "pod"
    devices: int = 1
    """On each node; 0 for a CPU-only job."""
    accelerator: str = "cpu"
    resource: str | None = None
    """The device plugin's resource; None when the job asks for no device."""
    device_type: str = "cpu"
    backend: str = "gloo"
    visible_devices: str | None = None
    monitor: str | OwnMonitor | None = None
    device_name: str | None = None
    peak_tflops: dict[str, float] = Field(default_factory=dict)
    measured_tflops: dict[str, float] = Field(default_factory=dict)
    price_per_hour: float | None = None
    """Of one device."""
    currency: str | None = None
    resources: dict[str, str] = Field(default_factory=dict)
    """Of each node: cpu, memory, ephemeral-storage, shm."""
    env: dict[str, str] = Field(default_factory=dict)
    """The profile's, the cluster's and the job's, then the params."""
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    node_selector: dict[str, str] = Field(default_factory=dict)
    patch: dict[str, Any] = Field(default_factory=dict)
    """The profile's and the job's, merged. Its training container is called `main`."""
    needs: list[str] = Field(default_factory=list)
    timeout_s: float | None = None
    queue_timeout_s: float = 24 * 3600
    stall_timeout_s: float = 3600
    progress_timeout_s: float | None = None
    explain_steps: int | None = None
    """Set if the job is explained: after how many steps it is ended. It replaces `max_steps`."""

    @property
    def total_devices(self) -> int:
        return self.nodes * self.devices

    @property
    def traits(self) -> KindTraits:
        return KIND_TRAITS[self.kind]

    @property
    def command_nodes(self) -> int:
        """How many copies of the command run, each with its own node-R.log."""
        return 1 if self.traits.runs_on_launcher else self.nodes

    @property
    def typed_options(self) -> Options:
        """`options` in the model of the job's kind."""
        return self.traits.options.model_validate(self.options)

    def options_as(self, model: type[_OptionsT]) -> _OptionsT:
        """Return `typed_options` to a caller that knows the kind's model."""
        if not isinstance(options := self.typed_options, model):
            raise TypeError(f"kind {self.kind} has no {model.__name__}")
        return options

    @property
    def priority_class(self) -> str | None:
        """The pods' PriorityClass. The job's `priority` is merged into the patch, which may also name one."""
        name = (self.patch.get("spec") or {}).get("priorityClassName")
        return str(name) if name else None

    @property
    def grace_period_s(self) -> float:
        return self.typed_options.grace_period_s

    def uploading_under(self, folder: str, shared: Container[str]) -> "JobSpec":
        """Return a copy that uploads to `folder` under each `shared` address (which has no final slash)."""
        upload = {
            part: f"{url.rstrip('/')}/{folder}" if url.rstrip("/") in shared else url
            for part, url in self.upload.items()
        }
        return self.model_copy(update={"upload": upload})


class PlannedInput(Strict):
    section: Section
    spec: Input


class PointValues(BaseModel):
    """What identifies a point: in a plan, in a run's record and in its results."""

    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)

    id: str
    """Its folder's name."""
    accelerator: str
    params: dict[str, str]
    """The pipeline's params, and each dotted path that the sweep or `--set` gives a value."""
    varied: dict[str, str] = Field(default_factory=dict)
    """The values in which it differs from other points."""
    repeat: int = 1


class Point(PointValues, Strict):
    """One combination of a sweep's values. A pipeline with no sweep has one."""

    inputs: dict[str, PlannedInput] = Field(default_factory=dict)
    """By variable."""
    jobs: dict[str, JobSpec] = Field(default_factory=dict)
    """In an order that respects `needs`."""
    skipped: str | None = None
    """Why this cluster does not run it."""
    needs_accelerators: list[str] = Field(default_factory=list)
    """The accelerators that a cluster must have to run it. A job's own `cpu` runs anywhere."""

    def most_devices(self) -> int:
        """Return an upper bound on the devices held at a time.

        Jobs in one chain of `needs` never run together, so each chain counts its largest job.
        """
        before: dict[str, set[str]] = {}
        chains: list[list[JobSpec]] = []
        for job in self.jobs.values():
            before[job.name] = set(job.needs).union(*(before[other] for other in job.needs))
            chain = next((chain for chain in chains if chain[-1].name in before[job.name]), None)
            if chain is None:
                chains.append(chain := [])
            chain.append(job)
        return sum(max(job.total_devices for job in chain) for chain in chains)


class Plan(Strict):
    pipeline: Pipeline
    """As merged for the first point. Its name, sweep, schedule and notify hold for the whole run."""
    points: list[Point]
    warnings: list[str] = Field(default_factory=list)
    placeholders: dict[str, str] = Field(default_factory=dict)
    """Dotted path: what the user must give there before the pipeline can run."""

    @property
    def runnable(self) -> list[Point]:
        return [point for point in self.points if not point.skipped]

    def most_devices(self) -> int:
        """Return an upper bound on the devices that the run holds at a time."""
        each = sorted((point.most_devices() for point in self.runnable), reverse=True)
        return sum(each[: self.pipeline.sweep.parallel])
