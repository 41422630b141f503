"""Chooses the `once/DIGEST` folder that holds each `once` job's output."""

from collections.abc import Callable, Mapping

from trainlane.configs.plan import JobSpec
from trainlane.configs.resolve.once_jobs import once_key
from trainlane.core.records.contracts import JobInput, digest
from trainlane.core.records.results import JobResult


class OnceFolders:
    """Names a folder by `once_key`, so that later runs and other pipelines reuse it.

    Two jobs of one file may have the same key and still differ, as in `kind`. Then the first gets the folder,
    and the other one that is also named by its name.
    """

    def __init__(self, stored_result: Callable[[str], JobResult | None] = lambda _: None) -> None:
        self._stored_result = stored_result
        self._owners: dict[str, JobSpec] = {}

    def choose(self, job: JobSpec, inputs: Mapping[str, JobInput]) -> str:
        key = once_key(job, {name: [given.path, given.revision] for name, given in inputs.items()})
        work, size = key[:-2], key[-2:]
        if self._stored_result(own := _folder([*work, job.name, *size])):
            return own
        made = self._stored_result(_folder(work))  # by release 0.1.0, whose key had no size
        common = _folder(work if made and [made.nodes, made.devices] == size else key)
        owner = self._owners.setdefault(common, job)
        is_same_job = owner.name == job.name or _definition(owner) == _definition(job)
        return common if is_same_job else own


def _folder(key: list[object]) -> str:
    return f"once/{digest(key)[:16]}"


def _definition(job: JobSpec) -> dict[str, object]:
    return job.model_dump(exclude={"name", "needs", "inputs"})
