"""The pipeline document: what to run. It holds no secret and nothing about one cluster."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from trainlane.configs.schema.cron import check_cron, check_timezone
from trainlane.configs.schema.fields import (
    SAME_SERIES,
    Duration,
    Environment,
    Name,
    Positive,
    Strict,
    Text,
    Texts,
    Variable,
    listed,
    matching,
)
from trainlane.configs.schema.inputs import SECTIONS, Input, Section
from trainlane.configs.schema.job import Job

JobName = Annotated[
    str,
    matching(
        r"[a-z]([-a-z0-9]{0,38}[a-z0-9])?",
        "is not a job name: start with a letter, and use at most 40 lower-case letters, digits and hyphens",
    ),
]


class Repeats(Strict):
    """Repeats that stop once it is clear whether a point is slower than its history."""

    max: Positive
    """The most runs of one point. All are planned, and count towards the limit of a run."""
    within: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Also repeat until the 95% interval of the point's speed is within this share of it, as in 0.02."""


def _as_repeats(given: Any) -> Any:
    """Check a mapping by itself, so that its mistakes are not reported as those of a number too."""
    return Repeats.model_validate(given) if isinstance(given, dict) else given


class Sweep(Strict):
    """Every combination of `grid` with each of `points`. An axis is a param or a dotted path."""

    grid: dict[str, Annotated[list[Any], Field(min_length=1), BeforeValidator(listed)]] = Field(
        default_factory=dict
    )
    """The values of each axis. Every combination is a point."""
    points: list[dict[str, Any]] = Field(default_factory=list)
    """Sets of values that go together. Each is combined with the whole `grid`."""
    exclude: list[Annotated[dict[str, Any], Field(min_length=1)]] = Field(default_factory=list)
    """Leave out the points that have all the values of one entry."""
    repeats: Annotated[Positive | Repeats, BeforeValidator(_as_repeats)] = 1
    """How often to run each point: a number, or `{max: 8}` for as often as it takes to be sure."""
    parallel: Positive = 1
    """How many points run at a time."""

    @property
    def most_repeats(self) -> int:
        return self.repeats if isinstance(self.repeats, int) else self.repeats.max


class Schedule(Strict):
    """When `apply` has Argo run the pipeline."""

    cron: Annotated[str, AfterValidator(check_cron)]
    """Five fields, as in `0 2 * * *`, or `@daily` and the like."""
    timezone: Annotated[str, AfterValidator(check_timezone)] = "UTC"
    """An IANA name, such as `Asia/Shanghai`."""
    deadline: Duration = "72h"
    """A scheduled run is stopped after this long, since the next one cannot start while it lasts."""


Occasion = Literal["failed", "regressed", "warned", "succeeded"]


class Notify(Strict):
    """Where to post how a run ended."""

    to: Texts
    """Names under the cluster's `notify`."""
    when: Annotated[list[Occasion], BeforeValidator(listed)] = ["failed", "regressed", "warned"]  # noqa: RUF012
    """Any of `failed`, `regressed`, `warned` (a job has findings) and `succeeded`."""


class ParityRule(Strict):
    """Which loss curve each job must match."""

    baseline: dict[str, Text] = Field(default_factory=dict)
    """Axis of the sweep: the baseline's value. By default, the sweep's first accelerator."""
    baseline_run: Text | None = None
    """The name of an earlier run to compare with, on the volume or in the store."""
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 0.02
    """The largest mean relative error of the loss, as a share."""


class Pipeline(Strict):
    """What to run. Keys that start with `x-` are ignored, so they can hold YAML anchors."""

    name: Name
    """Names its runs, its template in the Argo UI and its history. With `extend`, BASE-FILE by default."""
    extend: Text | None = None
    """A pipeline file or a recipe to start from. Mappings are merged, and `null` removes a key."""
    description: Annotated[Text | None, SAME_SERIES] = None
    """One line for the list of recipes and the Argo UI."""
    accelerator: Text = "cpu"
    """A profile's name, or the path of a profile file."""
    models: dict[Variable, Input] = Field(default_factory=dict)
    """Models to stage. Each key is the variable that gives jobs the staged path."""
    datasets: dict[Variable, Input] = Field(default_factory=dict)
    """Datasets to stage, by variable."""
    code: dict[Variable, Input] = Field(default_factory=dict)
    """Code to stage, by variable."""
    params: dict[Variable, Text] = Field(default_factory=dict)
    """Variables that can be edited in the Argo UI and swept, and that are recorded with each result."""
    env: Environment = Field(default_factory=dict)
    """Environment variables of every job. A job's own `env` wins."""
    jobs: dict[JobName, Job] = Field(default_factory=dict)
    """The jobs, by name. With none, the pipeline only stages its inputs."""
    per_accelerator: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Changes to `models`, `datasets`, `code`, `params`, `env` and `jobs` for each named accelerator."""
    sweep: Annotated[Sweep, SAME_SERIES] = Field(default_factory=Sweep)
    """Run the pipeline for several combinations of values."""
    parity: Annotated[ParityRule | None, SAME_SERIES] = None
    """Fail a job whose loss differs from a baseline's."""
    schedule: Annotated[Schedule | None, SAME_SERIES] = None
    """Run on a schedule."""
    notify: Annotated[Notify | None, SAME_SERIES] = None
    """Post failures, regressions and findings."""

    def inputs(self) -> list[tuple[Section, str, Input]]:
        """Return the section, the variable and the definition of each input."""
        return [
            (section, name, spec) for section in SECTIONS for name, spec in getattr(self, section).items()
        ]
