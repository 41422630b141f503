"""The results that steps write. Later releases must read these files, so only add fields, with defaults."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, GetPydanticSchema

from trainlane.configs.plan import Origin, PointValues
from trainlane.configs.schema.fields import to_text
from trainlane.configs.schema.findings import FINDINGS, FindingKind, FindingSpec
from trainlane.configs.schema.metrics import Better, Source
from trainlane.configs.version import VERSION
from trainlane.core.records.contracts import Record, Stored
from trainlane.core.records.explanation import Explanation

Status = Literal["succeeded", "failed", "skipped"]
ParityVerdict = Literal["matches", "differs", "unknown", "pending"]
Verdict = Literal["failed", "overdue", "regressed", "suspect", "steady", "not-enough-history"]  # worst first
RegressionSign = Literal["two-runs", "repeats", "drift"]
NOT_NEEDED_CAUSE = "not-needed"  # of a job that was skipped with nothing amiss
NOT_STARTED = "not-started"  # the cause of a run that failed before any of its jobs did


def combined_status(statuses: Iterable[Status]) -> Status:
    """Return the status of a whole: failed if any part failed, and skipped if all were."""
    found = set(statuses)
    return "failed" if "failed" in found else "skipped" if found == {"skipped"} else "succeeded"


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

    kind: Annotated[FindingKind, GetPydanticSchema(lambda _, schema_of: schema_of(str))] = Field(strict=True)
    """mypy holds our code to the table. Any text is read, because a later release may store other kinds."""
    message: str
    node: int | None = None
    rank: int | None = None

    @property
    def spec(self) -> FindingSpec:
        return FINDINGS.get(self.kind, FindingSpec())


class Attempt(Record):
    number: int
    owner: str
    """The UID of the Workflow, or local run, that made it."""
    round: str | None = None
    """Its owner's, which Argo's Retry changes."""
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
    note: str | None = None
    """That it had no checkpoint to continue from."""
    cut_short: bool = False
    """It reached `max_steps`, or the last step of an explained run, and was ended there."""
    steps_before: int | None = None
    """The step that its log began after, where `max_steps` goes by the log."""
    unrecorded: bool = False
    """Only its files show that it ran: the training.json that it was in is lost."""
    tuned: dict[str, str] = Field(default_factory=dict)
    """The values that `tune` gave its params."""


class TrainState(Stored):
    """`training.json`: the train step's result, and what a restarted step needs to carry on."""

    repair = "delete it, and `trainlane resume` goes on from the checkpoints"

    status: Status | None = None
    """None until training has ended."""
    attempts: list[Attempt] = Field(default_factory=list)
    failure: Failure | None = None
    """Why it failed, or was skipped."""
    reused: bool = False
    """A `once` job whose output was there already."""
    result: "JobResult | None" = None
    """A copy of result.json. It is lost only with the record of the training, which then has to run again."""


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
    median: float | None = None
    """What `max_drop` measured from."""
    better: Better = "higher"
    message: str


SpanKind = Literal["queue", "startup", "productive", "repeated", "paused", "shutdown", "lost"]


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
    shutdown_s: float = 0
    """From the last step to a clean exit, as for a last save."""
    lost_s: float = 0
    """From the last step to the end of an attempt that failed, and between attempts."""


class Environment(Record):
    """What a job ran with. Where its nodes differ, a value lists them all."""

    device: str | None = None
    driver: str | None = None
    python: str | None = None
    packages: dict[str, str] = Field(default_factory=dict)
    """Name: version, of the frameworks and the libraries that decide a step's speed."""


class Parity(Record):
    """How a job's loss curve compares with its baseline's. Errors are relative to the baseline's loss."""

    verdict: ParityVerdict
    """`pending` until the run, and the cluster that runs the baseline, have ended."""
    baseline: str | None = None
    """The point that it was compared with, after its run's name if that is another run."""
    mean_error: float | None = None
    end_error: float | None = None
    """The mean over the last tenth of the steps."""
    max_error: float | None = None
    first_step_over: int | None = None
    """The first step whose own error is above the tolerance."""
    tolerance: float
    steps: int = 0
    """How many steps both have."""
    reason: str | None = None
    """Why the verdict is `unknown`."""
    required: bool = False
    """The pipeline has the key `parity`, so `differs` and `unknown` fail the job."""

    @property
    def deciding_error(self) -> float | None:
        """Return the mean error, or that at the end if it alone is above the tolerance."""
        is_late = (self.mean_error or 0) <= self.tolerance < (self.end_error or 0)
        return self.end_error if is_late else self.mean_error


class Trial(Record):
    params: dict[str, str]
    outcome: Literal["measured", "does-not-fit", "failed", "skipped"]
    speed: float | None = None
    reason: str | None = None
    loss_error: float | None = None
    """Of its loss against the first measured trial's, as a share, if the two can be compared."""


class Tuning(Record):
    """What a job's `tune` found."""

    best: dict[str, str] = Field(default_factory=dict)
    """The values that the job ran with; empty if no trial gave a speed."""
    gain: float | None = None
    """Their speed in the trials, over that of the file's own values if those ran."""
    reused: bool = False
    """An earlier job made the search."""
    trials: list[Trial] = Field(default_factory=list)
    unit: str | None = None
    """Of the trials' speeds."""
    same_work: bool | None = None
    """Whether all did the same work a step; None if neither the logs nor the step hook show it."""


_PageText = Annotated[str, BeforeValidator(lambda value: "" if value is None else to_text(value))]


class PageTable(Record):
    title: _PageText = ""
    header: list[_PageText]
    rows: list[list[_PageText]]


class JobPage(Record):
    """What a job wrote to `trainlane-page.json`, for the report. All of it is plain text."""

    lines: list[_PageText] = Field(default_factory=list)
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
    command: str | None = None
    variables: dict[str, str] = Field(default_factory=dict)
    """Its `run`, and the `env` of its profile, cluster and file. What looks like a credential is masked."""
    inputs: dict[str, InputRevision] = Field(default_factory=dict)
    version: str = VERSION
    once: bool = False
    run: str | None = None
    """The run that trained it: an earlier one, if it was reused."""
    cut_short: bool = False
    """It was ended at `max_steps` or by `--explain`, so its output is unfinished although it succeeded."""
    log_format: str | None = None
    sources: dict[str, Source] = Field(default_factory=dict)
    """Where `loss`, `step_time_s` and `tokens_per_s` come from."""
    notes: list[str] = Field(default_factory=list)
    """Why a metric is missing, and what else a reader should know."""
    named_metrics: list[str] = Field(default_factory=list)
    """Those that the job names in `metrics.patterns` and `expect`. Tables show them."""
    checks: list[Check] = Field(default_factory=list)
    lost_ends: list[str] = Field(default_factory=list)
    """The logs whose last lines are lost, so that `expect` cannot be judged."""
    steps_bytes: int | None = None
    """The size of its steps.csv, by which damage to that file shows."""
    uploaded: list[str] = Field(default_factory=list)
    waiting_uploads: list[str] = Field(default_factory=list)
    withheld: str | None = None
    """Why `upload` and `run://` do not take its output, though its training has ended."""
    amended: dict[str, str] = Field(default_factory=dict)
    """What `resume --set` had changed when it was judged."""
    hosts: list[str] = Field(default_factory=list)
    duration_s: float | None = None
    """Of the last attempt, without its wait to start."""
    findings: list[Finding] = Field(default_factory=list)
    accept: list[str] = Field(default_factory=list)
    accepted: list[Finding] = Field(default_factory=list)
    """The job's `accept`, and the findings that it made notes."""
    time: TimeBreakdown | None = None
    """None where the probe did not record when the steps arrived."""
    timeline: list[AttemptTimeline] = Field(default_factory=list)
    environment: Environment | None = None
    """None where the probe was off."""
    checkpoint_advice: str | None = None
    """How often to save, when retries repeated much work."""
    price_per_hour: float | None = None
    currency: str | None = None
    """The unit of the price and of all costs. None with no price, or if nothing names it."""
    page: JobPage | None = None
    parity: Parity | None = None
    """None for a baseline, and with nothing to compare."""
    explanation: Explanation | None = None
    """Every job of an explained run has one, except its `once` jobs."""
    tuning: Tuning | None = None

    def failed(self, failure: Failure) -> "JobResult":
        """Return the result failed for this reason, unless it has failed already."""
        failed = {"status": "failed", "cause": failure.cause, "failure": failure}
        return self if self.status == "failed" else self.model_copy(update=failed)


class PointResult(PointValues):
    status: Status
    reason: str | None = None
    """Why it was skipped, or failed before any job."""
    jobs: dict[str, JobResult] = Field(default_factory=dict)
    pipeline: str | None = None
    """Set only where runs of several pipelines are put into one report."""
    cluster: str | None = None
    """Set only in a result that joins several runs."""

    def with_jobs(self, jobs: dict[str, JobResult]) -> "PointResult":
        """Return the point with these results of its jobs, and the status that follows from them."""
        is_well = all(job.status == "succeeded" or job.cause == NOT_NEEDED_CAUSE for job in jobs.values())
        status = "succeeded" if is_well else "failed"
        return self.model_copy(update={"jobs": jobs, "status": status}) if jobs else self


class SeriesKey(Record):
    """A series' id, and the settings that identify it."""

    series: str
    job: str
    accelerator: str
    nodes: int
    devices: int
    params: dict[str, str]

    @property
    def ran_at(self) -> dict[str, str]:
        """The values to show for its params."""
        return self.params


class Trend(SeriesKey):
    """One series on one cluster, judged at its latest run."""

    cluster: str | None = None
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
    found_by: RegressionSign | None = None
    """What showed that it regressed."""


class RankingRow(Record):
    """One accelerator, at its best point."""

    accelerator: str
    rank: int | None
    """Chips that cannot be told apart share one."""
    value: float
    low: float | None
    high: float | None
    """A 95% interval; None where no noise is known."""
    parity: ParityVerdict | None
    """None for the baseline."""
    point: str
    unranked: str | None = None
    """Why it has no rank."""


class Ranking(Record):
    job: str
    metric: str
    currency: str | None = None
    rows: list[RankingRow]
    """The best first."""


class Curve(Record):
    """A job's steps, thinned for drawing: pairs of step and value."""

    point: str
    job: str
    loss: list[tuple[float, float]] = Field(default_factory=list)
    eval_loss: list[tuple[float, float]] = Field(default_factory=list)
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
    origin: Origin | None = None
    """None before 0.2.0, and where runs are joined that are not one sweep."""
    command: str | None = None
    """What starts such a run again. It has FILE for the pipeline's file, if no command line named that."""
    explain_steps: int | None = None
    """Set for an explained run, which is not ranked and enters no history."""
    errors: list[str] = Field(default_factory=list)
    """Inputs that could not be staged."""
    warnings: list[str] = Field(default_factory=list)
    """What the store did not take."""
    rankings: list[Ranking] = Field(default_factory=list)
    inputs: list[InputRevision] = Field(default_factory=list)
    trends: list[Trend] = Field(default_factory=list)
    curves: list[Curve] = Field(default_factory=list)
    activities: list[Activity] = Field(default_factory=list)
    store: str | None = None
    """The run's folder in the store, if its report is there."""
    left_out: dict[Status, int] = Field(default_factory=dict)
    """In a Workflow's bounded summary: how many points of each status are not under `points`."""
    answer: list[str] | None = Field(None, exclude_if=lambda lines: lines is None)
    assumptions: list[str] | None = Field(None, exclude_if=lambda lines: lines is None)
    """Also only there: the lines with which the report of the whole result opens."""

    def count(self, status: Status) -> int:
        return sum(point.status == status for point in self.points) + self.left_out.get(status, 0)
