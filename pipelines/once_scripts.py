"""Refuses a `once` job that reads a param in a script of a local code folder, which `resolve` cannot see."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from trainlane.configs.errors import InputError
from trainlane.configs.loading.pipeline_file import LoadedPipeline, local_path
from trainlane.configs.plan import JobSpec
from trainlane.configs.resolve.once_jobs import PYTHON_READS, param_refusals, without_comments
from trainlane.configs.schema.inputs import is_local
from trainlane.core.storage.local_files import local_files

_SCRIPT = re.compile(r"[\w./-]+\.(?:sh|bash|py)\b")


def check_once_scripts(loaded: LoadedPipeline) -> None:
    scripts_in = cache(_scripts_in)
    for point in (point for point in loaded.plan.runnable if point.params):
        for job in (job for job in point.jobs.values() if job.once):
            for each in point.inputs.values():
                if each.section == "code" and is_local(each.spec.source):
                    folder = local_path(str(each.spec.source), loaded.bundle.base or ".")
                    with suppress(OSError):  # staging and packing report what cannot be read
                        _check(job, point.params, scripts_in(folder))


def _scripts_in(folder: Path) -> dict[str, Path]:
    """Return a folder's scripts, by their paths from a leading slash."""
    with suppress(InputError):
        files = (file for file in local_files(folder) if _SCRIPT.fullmatch(file.name))
        return {f"/{file.as_posix().removeprefix(f'{folder}/')}": file for file in files}
    return {}


def _check(job: JobSpec, params: Mapping[str, str], scripts: Mapping[str, Path]) -> None:
    """Read the scripts that the command names, and those that they name, each after its callers."""
    unread, callers = dict(scripts), [(job.run, job.run)]
    for caller, before in callers:
        for named in _SCRIPT.findall(without_comments(caller)):
            tail = "/" + named.lstrip("./")
            whole = sorted((path for path in scripts if tail.endswith(path)), key=len)[-1:]
            for path in sorted(unread.keys() & (whole or [it for it in scripts if it.endswith(tail)])):
                file = unread.pop(path)
                text = without_comments(file.read_text(errors="replace"))
                if file.suffix == ".py":  # only its reads of the environment count, written as bash's
                    text = " ".join(f"${name}" for name in re.findall(rf"{PYTHON_READS}(\w+)", text))
                for refusal in param_refusals(job, params, f"{before}\n{text}"):
                    raise InputError(f"jobs.{job.name}.run: {file} {refusal}")
                callers.append((text, f"{before}\n{text}"))
