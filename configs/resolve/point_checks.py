"""Rules that span several keys of one point."""

import re
from collections.abc import Iterator
from typing import Any

from trainlane.configs.parsing.validation import check
from trainlane.configs.plan import Bundle, JobSpec
from trainlane.configs.problems import KeyPath, Problem, closest, dotted, suggest
from trainlane.configs.resolve.job_rules import check_job
from trainlane.configs.resolve.launchers import launcher_warnings
from trainlane.configs.schema.cluster import Cluster, default_cluster
from trainlane.configs.schema.fields import PLACEHOLDER, amount, seconds
from trainlane.configs.schema.inputs import SECTIONS, is_one_url
from trainlane.configs.schema.job import Job
from trainlane.configs.schema.metrics import LOG_FORMATS, METRICS
from trainlane.configs.schema.pipeline import Pipeline
from trainlane.configs.schema.profile import Profile

PORTABLE_VARIABLES = (
    *("NNODES", "NODE_RANK", "NPROC_PER_NODE", "MASTER_ADDR", "MASTER_PORT", "DEVICE_TYPE", "DIST_BACKEND"),
    *("OUTPUT_DIR", "CHECKPOINT_DIR", "TRAINLANE_RUN", "TRAINLANE_ATTEMPT", "TRAINLANE_EXPLAIN_STEPS"),
    *("PET_NNODES", "PET_NODE_RANK", "PET_NPROC_PER_NODE", "PET_MASTER_ADDR", "PET_MASTER_PORT"),
)
_LEAST_MEMORY = 1024 * 1024
_STEP_METRICS = [name for name, spec in METRICS.items() if spec.reduce]


def variable_problems(pipeline: Pipeline) -> Iterator[Problem]:
    """Yield a problem for each variable that two params or inputs share, or that trainlane sets."""
    shared: list[KeyPath] = [(key, name) for key in (*SECTIONS, "params") for name in getattr(pipeline, key)]
    own = [
        [("jobs", name, "inputs", variable) for variable in job.inputs] for name, job in pipeline.jobs.items()
    ]
    for paths in own or [[]]:
        seen: dict[str | int, KeyPath] = {}
        for path in [*shared, *paths]:
            if path[-1] in PORTABLE_VARIABLES:
                yield Problem(path, "trainlane sets this variable in every job; choose another name")
            elif seen.setdefault(path[-1], path) != path:
                yield Problem(path, f"is the same variable as {dotted(seen[path[-1]])}; rename one")
    for name in ("accelerator", "nodes"):
        if name in pipeline.params:
            yield Problem(("params", name), f"the Argo UI has its own field {name}; call it {name.upper()}")


def input_problems(pipeline: Pipeline) -> Iterator[Problem]:
    mounted: dict[str, str] = {}
    for section, variable, spec in pipeline.inputs():
        here = (section, variable)
        if spec.mount and (other := mounted.setdefault(spec.mount.rstrip("/"), variable)) != variable:
            yield Problem((*here, "mount"), f"{other} is mounted there too; move one")
        if spec.sha256 and not is_one_url(spec.source):
            yield Problem(
                (*here, "sha256"), "is for a single plain URL; other sources give their own checksums"
            )


def job_problems(spec: JobSpec, profile: Profile, cluster: Cluster) -> Iterator[Problem]:
    here = ("jobs", spec.name)
    if spec.devices and (valid := _valid_devices(profile)) and spec.devices not in valid:
        counts = ", ".join(map(str, valid))
        yield Problem(
            (*here, "devices"), f"{profile.name} cannot give {spec.devices} on a node, only {counts}"
        )
    options, problems = check(spec.traits.options, spec.options, (*here, "options"))
    yield from problems
    if problems:  # the other rules are still checked, without the wrong options
        spec = spec.model_copy(update={"options": options.model_dump(exclude_unset=True) if options else {}})
    yield from (Problem((*here, *key.split(".")), text) for key, text in check_job(spec, cluster))


def metric_problems(name: str, job: Job) -> Iterator[Problem]:
    here = ("jobs", name)
    if job.metrics.format not in ("auto", *LOG_FORMATS):
        advice = suggest(job.metrics.format, ["auto", *LOG_FORMATS])
        yield Problem((*here, "metrics", "format"), f"{job.metrics.format!r} is no log format; {advice}")


def _valid_devices(profile: Profile) -> list[int]:
    """Return the device counts that a node can give; empty if any count works, as with no device plugin."""
    whole = range(1, profile.devices_per_node + 1)
    if profile.resource is None:
        return profile.valid_devices
    return [count for count in profile.valid_devices if count in whole] or list(whole)


def job_warnings(job: Job, spec: JobSpec, profile: Profile, pipeline: Pipeline) -> Iterator[str]:
    here = f"jobs.{spec.name}"
    for issue in profile.known_issues:
        if re.search(issue.match, spec.run):
            yield f"{here}.run on {profile.name}: {issue.advice}"
    yield from (f"{here}.run: {warning}" for warning in launcher_warnings(spec))
    for metric in job.expect:
        # Only a warning, because any name may be a key of the job's own JSON lines.
        is_known = metric in METRICS or metric in job.metrics.patterns
        if not is_known and (match := closest(metric, _STEP_METRICS, cutoff=0.85)):
            yield f"{here}.expect.{metric} fails the job unless it prints that name; did you mean `{match}`?"
    for variable in pipeline.env | job.env:
        key = f"{here}.env.{variable}" if variable in job.env else f"env.{variable}"
        if variable in PORTABLE_VARIABLES or (variable in pipeline.params and not job.once):
            winner = "the param" if variable in pipeline.params else "trainlane's own value"
            yield f"{key} has no effect, since {winner} wins"
        elif variable in job.inputs or any(variable in getattr(pipeline, section) for section in SECTIONS):
            yield f"{key} has no effect, since the input's path wins"
    if re.search(r"\{\{\s*(params|inputs\.parameters)\.", spec.run):
        yield f'{here}.run: there is no template language, so {{{{…}}}} stays; read a param as "$NAME"'
    for key, quantity in job.resources.items():
        if key != "cpu" and 0 < amount(quantity) < _LEAST_MEMORY:
            yield f"{here}.resources.{key}: {quantity} is less than 1 MiB; write the unit, as in 64Gi or 500M"
    shm, memory = spec.resources.get("shm"), spec.resources.get("memory")
    if shm and memory and amount(shm) > amount(memory):
        yield f"{here}.resources: shm ({shm}) counts against memory ({memory}), so it can never fill"
    if pipeline.schedule and (spec.timeout_s or 0) > seconds(pipeline.schedule.deadline):
        yield f"{here}.timeout is longer than schedule.deadline ({pipeline.schedule.deadline}), which wins"


def path_warnings(pipeline: Pipeline) -> Iterator[str]:
    """Warn of a value that replaces PATH, which makes every program of the image "not found"."""
    effect = "replaces the PATH on which the command's programs are found"
    for section in ("params", *SECTIONS):
        if "PATH" in getattr(pipeline, section):
            yield f"{section}.PATH {effect}; call it something else, such as DATA_PATH"
    of_jobs = {f"jobs.{name}.env": job.env for name, job in pipeline.jobs.items()}
    for key, env in {"env": pipeline.env, **of_jobs}.items():
        if re.search(r"\$[{(]?PATH\b", env.get("PATH", "")):
            yield f'{key}.PATH {effect}, as $PATH stays as text; write `export PATH="…:$PATH"` in `run`'


def notify_warnings(pipeline: Pipeline, cluster: Cluster) -> Iterator[str]:
    """Warn of channels that the cluster lacks.

    They are not errors, since the file may serve other clusters.
    """
    if pipeline.notify and cluster != default_cluster():
        for name in pipeline.notify.to:
            if name not in cluster.notify:
                advice = suggest(name, cluster.notify)
                yield f"notify.to: the cluster {cluster.name} has no channel {name}; {advice}"


def misspelt_accelerator(skipped: str, bundle: Bundle) -> Iterator[str]:
    """Warn if the cluster lists an unknown profile whose name is close to a skipped one.

    Loading the cluster file cannot tell, since it may name a profile that only some pipeline brings.
    """
    unknown = bundle.cluster.accelerators.keys() - {profile.name for profile in bundle.profiles.values()}
    if name := closest(skipped, unknown, cutoff=0.8):
        yield f"the cluster {bundle.cluster.name} lists {name}, which is no profile; did it mean `{skipped}`?"


def placeholders(value: Any, path: KeyPath = ()) -> Iterator[tuple[str, str]]:
    """Yield each dotted path that still holds a `<required: …>`, with what it asks for."""
    if isinstance(value, str) and (match := PLACEHOLDER.search(value)):
        yield dotted(path).removeprefix("params.").removesuffix(".source"), match[1]
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from placeholders(item, (*path, key))
