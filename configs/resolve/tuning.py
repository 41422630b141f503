"""The candidates of a job's `tune`, and the rules that tie it to the rest of the pipeline."""

import re
from collections.abc import Collection, Iterator
from itertools import chain, islice, product

from trainlane.configs.plan import JobSpec
from trainlane.configs.problems import Problem, suggest
from trainlane.configs.schema.conditions import holds, names_in

MOST_MEASUREMENTS = 3
"""Of one candidate, when it is a close finalist."""


def own_values(job: JobSpec) -> dict[str, str]:
    """Return what the file gives the params that are tuned."""
    return {name: job.env[name] for name in job.tune.grid} if job.tune else {}


def candidates(job: JobSpec) -> Iterator[dict[str, str]]:
    """Yield the values that meet `where`: the file's own, and then those of the grid."""
    if job.tune is None:
        return
    own, fixed = own_values(job), _variables(job)
    grid = (dict(zip(own, values, strict=True)) for values in product(*job.tune.grid.values()))
    for values in chain([own], (each for each in grid if each != own)):
        variables = fixed | values
        if all(holds(condition, variables) for condition in job.tune.where):
            yield values


def most_trials(job: JobSpec) -> int:
    if job.tune is None:
        return 0
    count = len(list(islice(candidates(job), job.tune.max_trials)))
    return min(job.tune.max_trials, count * MOST_MEASUREMENTS if count > 1 else count)


def without_axes(job: JobSpec, fixed: Collection[str]) -> JobSpec:
    """Return the job with these params kept at their values, as `--set` asks."""
    if job.tune is None or job.tune.grid.keys().isdisjoint(fixed):
        return job
    grid = {name: values for name, values in job.tune.grid.items() if name not in fixed}
    memory = [name for name in job.tune.memory if name in grid]
    tune = job.tune.model_copy(update={"grid": grid, "memory": memory}) if grid else None
    return job.model_copy(update={"tune": tune})


def tune_problems(job: JobSpec, params: Collection[str], swept: Collection[str]) -> Iterator[Problem]:
    if job.tune is None:
        return
    here = ("jobs", job.name, "tune")
    if job.once:
        yield Problem(here, "a `once` job gets no params, so it has none to tune; drop one of the two")
        return
    problems = []
    for name in job.tune.grid:
        if name not in params:
            advice = suggest(name, params) if params else "give it its usual value under `params`"
            problems.append(Problem((*here, "grid", name), f"is no param; {advice}"))
        elif name in swept:
            problems.append(Problem((*here, "grid", name), "is also an axis of the sweep; keep it in one"))
    variables = _variables(job)
    for name in sorted({name for condition in job.tune.where for name in names_in(condition)}):
        if name not in variables:
            known = [*params, "NNODES", "NPROC_PER_NODE"]
            problems.append(Problem((*here, "where"), f"{name} is no param; {suggest(name, known)}"))
            continue
        values = (variables[name], *job.tune.grid.get(name, ()))
        if wrong := [value for value in values if not re.fullmatch(r"-?[0-9]{1,18}", value)]:
            problems.append(Problem((*here, "where"), f"needs whole numbers, and {name} is {wrong[0]!r}"))
    yield from problems
    if not problems and not any(candidates(job)):
        size = f"NNODES={variables['NNODES']} and NPROC_PER_NODE={variables['NPROC_PER_NODE']}"
        yield Problem((*here, "where"), f"leaves no candidate on {job.accelerator}, with {size}")


def _variables(job: JobSpec) -> dict[str, str]:
    return job.env | {"NNODES": str(job.nodes), "NPROC_PER_NODE": str(max(job.devices, 1))}
