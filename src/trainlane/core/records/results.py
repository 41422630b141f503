"""The results that steps write. Later releases must read these files, so only add fields, with defaults."""

from typing import Any, Literal

from pydantic import Field

from trainlane.configs.plan import PointValues
from trainlane.configs.version import VERSION
from trainlane.core.records.contracts import Record, Stored

Status = Literal["succeeded", "failed", "skipped"]
Better = Literal["higher", "lower"]
Verdict = Literal["not-enough-history", "steady", "suspect", "regressed", "failed", "overdue"]
Evidence = Literal["two-runs", "repeats", "drift"]


class Failure(Record):
    message: str
    """One line: the step's message in the Argo UI."""
    cause: str | None = None
    """A name such as `device-oom`; None for a plain bug."""
    retryable: bool = False
    evidence: str | None = None
    advice: str | None = None
    node: int | None = None
    """The rank of the node that failed first."""
    last_lines: list[str] = Field(default_factory=list)
    """Of that node, with secrets masked."""


class Finding(Record):
    """Something that a person must know about a job, and that does not fail it by itself."""

    kind: str
    message: str
    node: int | None = None
    rank: int | None = None


class Attempt(Record):
    number: int
    owner: str
    """The UID of the Workflow, or local run, that made it."""
    submitted_at: str
    started_at: str | None = None
    finished_at: str | None = None
    hosts: list[str] = Field(default_factory=list)
    image_digest: str | None = None
    failure: Failure | None = None
    findings: list[Finding] = Field(default_factory=list)
    """What the train step found while the attempt ran."""
    leftovers: int = 0
    """Of a `once` job: how many files of earlier attempts its output held when it began."""


class TrainState(Stored):
    """`training.json`: the train step's result, and what a restarted step needs to carry on."""

    repair = (
        "delete it and the attempt-* folders beside it, and `trainlane resume` starts from the checkpoints"
    )

    status: Status | None = None
    """None until training has ended."""
    attempts: list[Attempt] = Field(default_factory=list)
    failure: Failure | None = None
    """Why it failed, or was skipped."""
    reused: bool = False
    """A `once` job whose output was there already."""


class InputRevision(Record):
    source: str
    revision: str | None = None


class Check(Record):
    """One rule of a job's `expect`, as it was judged."""

    metric: str
    rule: Literal["min", "max", "max_drop", "present"]
    passed: bool
    value: float | None = None
    limit: float | None = None
    """None for `max_drop` with no history."""
    better: Better = "higher"
    message: str


SpanKind = Literal["queue", "startup", "productive", "repeated", "paused", "lost"]


class Span(Record):
    """A stretch of a job's wall time. Times are seconds since the epoch."""

    kind: SpanKind
    start: float
    end: float


class AttemptTimeline(Record):
    """What one attempt did when."""

    attempt: int
    spans: list[Span] = Field(default_factory=list)
    """In order, with no gaps. Of a long attempt, short neighbours are merged into the kind that prevails."""
    steady: tuple[float, float] | None = None
    """When its steps after warm-up began and ended."""


class TimeBreakdown(Record):
    """Where a job's wall time went, over all attempts. The parts add up to it."""

    queue_s: float = 0
    startup_s: float = 0
    productive_s: float = 0
    repeated_s: float = 0
    """Steps that a retry did again."""
    paused_s: float = 0
    """What steps took beyond their usual time, as for a checkpoint or an evaluation."""
    lost_s: float = 0
    """From the last step to the attempt's end, and between attempts."""


class Environment(Record):
    """What a job ran with. Where its nodes differ, a value lists them all."""

    device: str | None = None
    driver: str | None = None
    python: str | None = None
    packages: dict[str, str] = Field(default_factory=dict)
    """Name: version, of the frameworks and the libraries that decide a step's speed."""


class Parity(Record):
    """How a job's loss curve compares with its baseline's. Errors are relative to the baseline's loss."""

    verdict: Literal["matches", "differs", "unknown"]
    baseline: str | None = None
    """The point that it was compared with, after its run's name if that is another run."""
    mean_error: float | None = None
    max_error: float | None = None
    first_step_over: int | None = None
    """The first step whose own error is above the tolerance."""
    tolerance: float
    steps: int = 0
    """How many steps both have."""
    reason: str | None = None
    """Why the verdict is `unknown`."""
    required: bool = False
    """The pipeline has the key `parity`, so `differs` fails the job."""


class PageTable(Record):
    title: str = ""
    header: list[str]
    rows: list[list[str]]


class JobPage(Record):
    """What a job wrote to `trainlane-page.json`, for the report. All of it is plain text."""

    lines: list[str] = Field(default_factory=list)
    """These are also printed when the run ends."""
    tables: list[PageTable] = Field(default_factory=list)


class JobResult(Stored):
    """`result.json`: the result of one job."""

    repair = "`trainlane resume` writes it again"

    status: Status
    attempts: int = 0
    cause: str | None = None
    metrics: dict[str, Any] = Field(default_factory=dict)
    """The summary of the last attempt's logs."""
    failure: Failure | None = None
    reused: bool = False
    accelerator: str
    nodes: int
    devices: int
    """On each node."""
    image: str | None = None
    image_digest: str | None = None
    params: dict[str, str] = Field(default_factory=dict)
    inputs: dict[str, InputRevision] = Field(default_factory=dict)
    version: str = VERSION
    once: bool = False
    run: str | None = None
    """The run that trained it: an earlier one, if it was reused."""
    log_format: str | None = None
    notes: list[str] = Field(default_factory=list)
    """Why a metric is missing, and what else a reader should know."""
    named_metrics: list[str] = Field(default_factory=list)
    """Those that the job names in `metrics.patterns` and `expect`. Tables show them."""
    checks: list[Check] = Field(default_factory=list)
    uploaded: list[str] = Field(default_factory=list)
    hosts: list[str] = Field(default_factory=list)
    duration_s: float | None = None
    """Of the last attempt, without its wait to start."""
    findings: list[Finding] = Field(default_factory=list)
    time: TimeBreakdown | None = None
    """None where the probe did not record when the steps arrived."""
    timeline: list[AttemptTimeline] = Field(default_factory=list)
    environment: Environment | None = None
    """None where the probe was off."""
    checkpoint_advice: str | None = None
    """How often to save, when retries repeated much work."""
    currency: str | None = None
    """The unit of `cost` and `cost_per_million_tokens`. None with no price, or if the cluster names none."""
    page: JobPage | None = None
    parity: Parity | None = None
    """Set by the report step, so only in results.json. None for a baseline, and with nothing to compare."""


class PointResult(PointValues):
    status: Status
    reason: str | None = None
    """Why it was skipped, or failed before any job."""
    jobs: dict[str, JobResult] = Field(default_factory=dict)
    pipeline: str | None = None
    """Set only where runs of several pipelines are put into one report."""
    cluster: str | None = None
    """Set only in the result of a sweep over several clusters."""


class SeriesKey(Record):
    """A series' id, and the settings that identify it."""

    series: str
    job: str
    accelerator: str
    nodes: int
    devices: int
    params: dict[str, str]


class Trend(SeriesKey):
    """One series, judged at its latest run."""

    metric: str
    better: Better
    verdict: Verdict
    alert: bool = False
    """It has regressed, and has enough history for a notice."""
    latest: float
    median: float | None = None
    noise: float | None = None
    """A robust standard deviation, as a share of the median."""
    limit: float | None = None
    history: int = 0
    """How many runs the median is of."""
    values: list[float] = Field(default_factory=list)
    """Of its last runs, oldest first."""
    first_at: str | None = None
    last_at: str | None = None
    """When the first and the last of those runs started."""
    changes: list[str] = Field(default_factory=list)
    """Of a series past its limit: what in its environment changed with the first run that was past it."""
    failure: str | None = None
    """The cause, if the series' latest run failed."""
    failed_at: str | None = None
    found_by: Evidence | None = None
    """What showed that it regressed."""


class Curve(Record):
    """A job's steps, thinned for drawing: pairs of step and value."""

    point: str
    job: str
    loss: list[tuple[float, float]] = Field(default_factory=list)
    step_time_s: list[tuple[float, float]] = Field(default_factory=list)
    parity_error: list[tuple[float, float]] = Field(default_factory=list)


class NodeUsage(Record):
    """What one node's devices did, as the vendor's tool showed it."""

    node: int
    utilization: float | None = None
    peak_memory_gib: float | None = None
    power_w: float | None = None
    """Utilization and power are means for one device, over the last attempt's steps."""
    samples: list[tuple[int, float, float | None, float | None, float | None]] = Field(default_factory=list)
    """Thinned for drawing: attempt, seconds since the epoch, utilization, memory and power."""


class Activity(Record):
    """What a job's attempts and nodes did, for the report's timeline and charts."""

    point: str
    job: str
    endings: dict[int, str] = Field(default_factory=dict)
    """Attempt: the cause or message with which it failed."""
    nodes: list[NodeUsage] = Field(default_factory=list)


class RunResult(Stored):
    """`results.json`: the result of a run."""

    repair = "`trainlane resume` writes it again"

    run: str
    pipeline: str
    cluster: str
    status: Status
    started_at: str
    finished_at: str
    points: list[PointResult]
    errors: list[str] = Field(default_factory=list)
    """Inputs that could not be staged."""
    inputs: list[InputRevision] = Field(default_factory=list)
    trends: list[Trend] = Field(default_factory=list)
    curves: list[Curve] = Field(default_factory=list)
    activities: list[Activity] = Field(default_factory=list)
    store: str | None = None
    """The run's folder in the store."""
    left_out: dict[Status, int] = Field(default_factory=dict)
    """In a Workflow's bounded summary: how many points of each status are not under `points`."""

    def count(self, status: Status) -> int:
        return sum(point.status == status for point in self.points) + self.left_out.get(status, 0)
