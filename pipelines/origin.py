"""Who starts a run, and from which commits."""

import getpass
import os
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from trainlane.configs.loading.pipeline_file import LoadedPipeline, local_path
from trainlane.configs.plan import Origin
from trainlane.configs.schema.inputs import is_local

_GIT_TIMEOUT_S = 30


def current_user() -> str | None:
    """Return TRAINLANE_USER, else the login name. A container's uid may have none."""
    with suppress(OSError, KeyError):
        name = os.environ.get("TRAINLANE_USER", "").strip() or getpass.getuser()
        return "".join(filter(str.isprintable, name))[:100] or None
    return None


def tagged(
    loaded: LoadedPipeline, tags: Sequence[str], note: str | None, typed: Sequence[str] = ()
) -> LoadedPipeline:
    loaded = replace(loaded, bundle=loaded.bundle.model_copy(update={"typed": list(typed)}))
    return _with(loaded, loaded.bundle.origin.model_copy(update={"tags": list(tags), "note": note}))


def signed(loaded: LoadedPipeline) -> LoadedPipeline:
    """Return the pipeline with this user and the commits of its local code. Its tags and note stay."""
    origin = loaded.bundle.origin
    commits = origin.commits if loaded.bundle.reruns else _commits(loaded)
    return _with(loaded, origin.model_copy(update={"user": current_user(), "commits": commits}))


def _with(loaded: LoadedPipeline, origin: Origin) -> LoadedPipeline:
    return replace(loaded, bundle=loaded.bundle.model_copy(update={"origin": origin}))


def _commits(loaded: LoadedPipeline) -> dict[str, str]:
    """Return each local code folder's commit, by its variable. A sweep may give one variable several."""
    sources = dict.fromkeys(
        (variable, str(planned.spec.source))
        for point in loaded.plan.runnable
        for variable, planned in point.inputs.items()
        if planned.section == "code" and is_local(planned.spec.source)
    )
    found = defaultdict[str, dict[str, None]](dict)
    for variable, source in sources:
        if commit := _commit(local_path(source, loaded.bundle.base or ".")):
            found[variable][commit] = None
    return {variable: ", ".join(commits) for variable, commits in found.items()}


def _commit(path: Path) -> str | None:
    """Return None where git tracks nothing of the path, as in an ignored folder of some repository."""
    folder, name = (path, ".") if path.is_dir() else (path.parent, path.name)

    def git(*arguments: str) -> bytes:
        options = ["--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false"]
        command = ["git", *options, *arguments]
        ran = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=_GIT_TIMEOUT_S)
        return ran.stdout.strip()

    with suppress(OSError, subprocess.SubprocessError):
        if git("ls-files", "--", name):
            is_dirty = git("status", "--porcelain", "--untracked-files=normal", "--", name)
            return git("rev-parse", "HEAD").decode() + ("-dirty" if is_dirty else "")
    return None
