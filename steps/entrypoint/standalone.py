"""Requests for steps in somebody's own DAG, made from a component's parameters with no prepare step."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trainlane.configs.errors import InputError
from trainlane.configs.merge import merge
from trainlane.configs.parsing.validation import check
from trainlane.configs.parsing.yaml_file import parse_value
from trainlane.configs.plan import Bundle, PlannedInput
from trainlane.configs.problems import ProblemsError
from trainlane.configs.resolve.resolver import resolve
from trainlane.configs.resolve.tokens import token_problems
from trainlane.configs.schema.inputs import Input, Section, is_local, is_run_output
from trainlane.core.records.contracts import REQUEST_FILE, JobRequest, PinnedInput, digest
from trainlane.steps.pin_inputs.job_requests import point_requests
from trainlane.steps.pin_inputs.run_outputs import find_run_output

Parameters = Callable[[str], str]
JOB = "train"
# The parameter, and the variable by which the job finds that folder.
INPUTS: Mapping[str, tuple[Section, str]] = {
    "model": ("models", "MODEL"),
    "dataset": ("datasets", "DATA"),
    "code": ("code", "SRC"),
}


def staging_input(given: Parameters, volume: Path) -> Input:
    fields = {name: given(name) for name in ("source", "revision", "sha256", "extract") if given(name)}
    globs = {
        name: [glob.strip() for glob in given(name).split(",") if glob.strip()]
        for name in ("include", "exclude")
    }
    spec, problems = check(Input, fields | globs)
    if spec is None or problems:
        raise ProblemsError(problems)
    if is_local(spec.source):
        raise InputError(
            f"a pod cannot see the folder {spec.source}; name one on the volume as volume://PATH"
        )
    if is_run_output(spec.source):
        return spec.model_copy(update={"source": find_run_output(str(spec.source), volume)[1]})
    return spec


def job_request(given: Parameters, site: Bundle, volume: Path, run: str) -> JobRequest:
    """Return the request for one call of `train`, with a folder of its own.

    `site` holds the cluster and its profiles.
    """
    simple = {name: given(name) for name in ("run", "image", "kind", "nodes", "devices") if given(name)}
    pipeline: dict[str, Any] = {
        "name": given("name"),
        "accelerator": given("accelerator"),
        "jobs": {JOB: merge(_other_keys(given("job")), simple)},
    }
    for name, (section, variable) in INPUTS.items():
        if given(name):
            pipeline[section] = {variable: f"volume://{on_volume(given(name), volume)}"}
    bundle = site.model_copy(update={"pipeline": pipeline})
    if tokens := token_problems(bundle):
        raise ProblemsError(tokens)
    plan = resolve(bundle)
    if missing := [f"{key.removeprefix(f'jobs.{JOB}.')} ({what})" for key, what in plan.placeholders.items()]:
        raise InputError(f"this call needs a value for {', '.join(missing)}")
    call = re.sub(r"\(\d+\)$", "", given("node"))  # Argo numbers the tries of one call
    point = plan.points[0]
    # Each call is a series of its own in the history, since nothing says that two train the same.
    params = {"call": call.removeprefix(run).lstrip(".") or JOB}
    point = point.model_copy(update={"id": f"{point.accelerator[:30]}-{digest(call)[:8]}", "params": params})
    return point_requests(run, plan.pipeline.name, point, site.cluster, _already_staged)[JOB]


def job_to_collect(given: Parameters, volume: Path) -> JobRequest:
    if not given("folder"):
        raise InputError(
            "the parameter folder is empty, as when `train` ended before it had a job; see its log"
        )
    return JobRequest.require(volume / on_volume(given("folder"), volume) / REQUEST_FILE)


def _other_keys(text: str) -> dict[str, Any]:
    keys = parse_value(text, "the parameter job")
    if not isinstance(keys, dict | None):
        raise InputError("the parameter job takes keys of a job, as in {retries: 2, env: {MBS: 4}}")
    return keys or {}


def on_volume(path: str, volume: Path) -> str:
    whole = volume / path
    if not whole.is_relative_to(volume) or ".." in whole.parts:
        raise InputError(f"{path} is not on the volume, which is mounted at {volume}")
    return whole.relative_to(volume).as_posix()


def _already_staged(planned: PlannedInput) -> PinnedInput:
    source = str(planned.spec.source)
    return PinnedInput(section=planned.section, source=source, path=source.removeprefix("volume://"))
