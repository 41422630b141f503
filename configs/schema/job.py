"""One job of a pipeline, as its author writes it."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from trainlane.configs.schema.fields import (
    SAME_SERIES,
    Annotations,
    Count,
    Duration,
    Environment,
    Labels,
    ObjectName,
    Positive,
    Regex,
    Resources,
    StorageUrl,
    Strict,
    Text,
    Texts,
    Variable,
    listed,
    matching,
)
from trainlane.configs.schema.findings import FindingKind
from trainlane.configs.schema.kinds import KIND_TRAITS
from trainlane.configs.schema.pod_patch import Patch
from trainlane.configs.schema.tune import Tune

if TYPE_CHECKING:
    KindName = str
else:
    KindName = Literal[tuple(KIND_TRAITS)]
JOB_INPUT = re.compile(r"job://([^/]+)/(output|checkpoints)")
JobInput = Annotated[
    str,
    matching(
        JOB_INPUT.pattern,
        "is not job://NAME/output or job://NAME/checkpoints; other sources go under `models` or `datasets`",
    ),
]


def _inside(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/"):
        raise ValueError(f"{path!r} must be a path inside the job's output folder, such as model or .")
    return path


def _not_blank(command: str) -> str:
    if not command.strip():
        raise ValueError("is empty; give the bash command that the job runs")
    return command


OutputPath = Annotated[str, AfterValidator(_inside)]


class ScaledPattern(Strict):
    """A pattern for a value that the log prints in another unit."""

    pattern: Regex
    """A regular expression whose first group is the value."""
    scale: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1
    """What to multiply it by, such as 0.001 for a step time in milliseconds."""


class Metrics(Strict):
    """How to read a job's metrics from its logs."""

    format: str = "auto"
    """A log format's name, or `auto` to detect it."""
    files: Texts = Field(default_factory=list)
    """Globs under `OUTPUT_DIR` to read in place of the job's own output."""
    skip: Count | Literal["auto"] = "auto"
    """Warm-up steps to leave out."""
    trim: Count = 0
    """Leave this many of the lowest values, and as many of the highest, out of each mean."""
    patterns: dict[Variable, Regex | ScaledPattern] = Field(default_factory=dict)
    """Your own metrics, each with a regular expression whose first group is its value."""
    tokens_per_step: Positive | None = None
    """Tokens of one step over all devices, where the log does not say."""
    seq_len: Positive | None = None
    """Tokens of one sample, where the log does not say."""
    flops_per_token: Annotated[float, Field(gt=0)] | None = None
    """FLOPs of training on one token, forward and backward, for a model that trainlane cannot count."""
    flops_per_sample: Annotated[float, Field(gt=0)] | None = None
    """The same for one sample. It wins over `flops_per_token`."""
    precision: str | None = None
    """MFU is a share of the profile's peak for this; by default the job's own precision, else `bf16`."""

    @field_validator("files")
    @classmethod
    def _check_files(cls, files: list[str]) -> list[str]:
        return [_inside(glob) for glob in files]

    @field_validator("patterns")
    @classmethod
    def _check_groups(cls, patterns: dict[str, str | ScaledPattern]) -> dict[str, str | ScaledPattern]:
        for name, pattern in patterns.items():
            if not re.compile(pattern if isinstance(pattern, str) else pattern.pattern).groups:
                raise ValueError(f"the pattern of {name} has no group; put ( ) around the number")
        return patterns


class Expectation(Strict):
    """What a metric must meet for the job to succeed."""

    min: float | None = None
    """The lowest value that passes."""
    max: float | None = None
    """The highest value that passes."""
    max_drop: Annotated[float, Field(gt=0, lt=1)] | None = None
    """How much worse than the median of earlier runs the value may be. 0.05 is 5%."""

    @model_validator(mode="after")
    def _check_bounds(self) -> "Expectation":
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min {self.min:g} is above max {self.max:g}, so no value could pass")
        return self


class JobKeys(Strict):
    """The keys of a job that reach the steps as they were written. `Job` and `JobSpec` both have them."""

    run: Annotated[Text, AfterValidator(_not_blank)]
    """Bash, run on every node with `-e` and `pipefail`. An MPI job runs it once, on the launcher."""
    nodes: Annotated[Positive, Field(le=10_000)] = 1
    """The number of nodes."""
    inputs: dict[Variable, JobInput] = Field(default_factory=dict)
    """Files of earlier jobs. Each variable gets the path of `job://NAME/output` or `job://NAME/checkpoints`."""
    secrets: list[Variable] = Field(default_factory=list)
    """Variables that the cluster's `secrets.jobs` supplies (locally, your environment)."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Settings of the job's kind, such as Ascend's fault tolerance."""
    retries: Annotated[Count, Field(le=100), SAME_SERIES] = 0
    """How often to restart after a failure that a retry can help."""
    on_nan: Annotated[Literal["fail", "warn"], SAME_SERIES] = "fail"
    """What a loss that stays NaN or infinite does: `fail` stops the job, `warn` lets it run on."""
    max_steps: Positive | None = None
    """End the job after this many training steps, as a success. It cannot go with `upload` or `once`."""
    tune: Tune | None = None
    """Find the fastest values of some params by short trials, and then run the job with them."""
    probe: bool = True
    """Sample the devices, and hook each Python process to record steps, explain hangs and find slow ranks."""
    node_check: Annotated[bool, SAME_SERIES] = False
    """Test the job's nodes before the command, and replace a bad one with no retry spent."""
    once: bool = False
    """Run once, with no params; every point and later run with the same command, env, image,
    accelerator, nodes, devices and inputs reuses the output."""
    metrics: Metrics = Field(default_factory=Metrics)
    """How to read metrics from the logs."""
    expect: Annotated[dict[str, Expectation], SAME_SERIES] = Field(default_factory=dict)
    """The bounds that each named metric must meet. A missing metric fails the job."""
    accept: Annotated[list[FindingKind], BeforeValidator(listed), SAME_SERIES] = Field(default_factory=list)
    """Kinds of finding that are expected, such as `ended-early` with early stopping. They become notes."""
    upload: Annotated[dict[OutputPath, StorageUrl], SAME_SERIES] = Field(default_factory=dict)
    """Subfolders of the output, each with the address to copy it to once the job has passed every check."""


class Job(JobKeys):
    """A command that runs on one or more nodes."""

    # `flatten` merges these with the profile and the cluster, or turns them into seconds.
    accelerator: Text | None = None
    """This job's own profile, such as `cpu` for preprocessing; the pipeline's by default."""
    image: Text | None = None
    """The container image; the profile's by default."""
    kind: KindName | None = None
    """What Kubernetes object runs it; the profile's by default."""
    devices: Count | None = None
    """Devices on each node: all by default, 0 for a job that needs only CPUs."""
    resources: Resources = Field(default_factory=dict)
    """`cpu`, `memory`, `ephemeral-storage` and `shm` of a node; else the profile's, scaled by `devices`."""
    needs: Texts | None = None
    """Jobs that must succeed first; the job above by default."""
    env: Environment = Field(default_factory=dict)
    """Environment variables."""
    labels: Labels = Field(default_factory=dict)
    """Labels of the job and its pods."""
    annotations: Annotations = Field(default_factory=dict)
    """Annotations of the job and its pods."""
    patch: Patch = Field(default_factory=dict)
    """Merged into the pod template. The training container is called `main` here, whatever the kind."""
    priority: Annotated[ObjectName | None, SAME_SERIES] = None
    """The name of a PriorityClass, for the pods and for their PodGroup or Workload."""
    timeout: Annotated[Duration | None, SAME_SERIES] = None
    """The longest that one attempt may run; no limit by default."""
    queue_timeout: Annotated[Duration | None, SAME_SERIES] = None
    """Fail the job if it has not started after this long; 24h by default."""
    stall_timeout: Annotated[Duration | None, SAME_SERIES] = None
    """End the attempt if no log gets a line for this long; 1h by default."""
    progress_timeout: Annotated[Duration | None, SAME_SERIES] = None
    """The longest time without a new training step, whatever else is printed; no limit by default."""
