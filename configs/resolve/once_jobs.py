"""What identifies the output of a `once` job, and the checks that nothing else of it varies."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from trainlane.configs.plan import JobSpec, Point
from trainlane.configs.problems import Problem
from trainlane.configs.schema.job import JOB_INPUT, Job
from trainlane.configs.schema.pipeline import Pipeline

PYTHON_READS = r"(?:environ(?:\.get)?|getenv)[\[(]\\?['\"]"
_KEYS_IN_ONCE_KEY = ("run", "env", "image", "accelerator", "inputs", "nodes", "devices")
_OTHER_KEYS = [key for key in Job.model_fields if key not in (*_KEYS_IN_ONCE_KEY, "needs")]


def once_key(job: JobSpec, inputs: Mapping[str, Any]) -> list[Any]:
    """Return the values that identify a `once` job's output. `inputs` identifies each folder that it reads.

    Stored outputs are named by the digest of this list, so its content and order must never change.
    """
    return [job.run, job.env, job.image, job.accelerator, dict(inputs), job.nodes, job.devices]


def param_problems(job: JobSpec, pipeline: Pipeline) -> Iterator[Problem]:
    """Refuse a `once` job that reads a param: it would get an empty value, and later runs its output."""
    for refusal in param_refusals(job, pipeline.params, job.run):
        yield Problem(("jobs", job.name, "run"), refusal)


def param_refusals(job: JobSpec, params: Iterable[str], script: str) -> Iterator[str]:
    script = without_comments(script)
    for name in params if job.once else ():
        if name not in job.env and _reads(script, name):
            yield (
                f"reads the param {name}, but a `once` job gets no params; give the value in "
                f"jobs.{job.name}.env, or remove `once`"
            )


def without_comments(script: str) -> str:
    return re.sub(r"(?m)^\s*#.*", "", script)


def _reads(script: str, name: str) -> bool:
    """Return whether bash, or Python within it, reads a variable before the script sets it."""
    before = r"\$\{?[#!]?|\(\([^)\n]*?\b|printenv\s+|" + PYTHON_READS
    read = re.search(rf"(?:{before}){name}\b", script)
    setting = rf"(?<![\w$.-]){name}=(?!\S*\$\{{?{name}\b)|\b(?:for|read(?: +[-\w]+)*) +{name}\b"
    written = re.search(setting, script)
    return bool(read and not (written and written.start() < read.end()))


class OnceJobs:
    """Checks that sweep points which share a `once` job define it identically."""

    def __init__(self) -> None:
        self._first: dict[int, Job] = {}
        self._numbers: dict[str, int] = {}

    def problems(self, pipeline: Pipeline, point: Point) -> Iterator[Problem]:
        for name, output in self.outputs(point).items():
            job = pipeline.jobs[name]
            first = self._first.setdefault(output, job)
            for key in _OTHER_KEYS:
                if getattr(job, key) != getattr(first, key):
                    yield Problem(
                        ("jobs", name, key),
                        f"{name} is a `once` job, so it would run once for all values of {key}; remove "
                        "`once`, or vary its `env` along with them",
                    )

    def outputs(self, point: Point) -> dict[str, int]:
        """Return a number for each `once` job, which is equal in all points that share its output."""
        outputs: dict[str, int] = {}
        for job in (job for job in point.jobs.values() if job.once):
            read: dict[str, Any] = {
                variable: planned.spec.content() for variable, planned in point.inputs.items()
            }
            for variable, address in job.inputs.items():
                if match := JOB_INPUT.fullmatch(address):
                    read[variable] = (outputs.get(match[1]), match[2])
            identity = json.dumps([job.name, once_key(job, read)], sort_keys=True)
            outputs[job.name] = self._numbers.setdefault(identity, len(self._numbers))
        return outputs
