"""Loads a pipeline file as a bundle and its plan, and reports each mistake at its line."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainlane.configs.credentials import credential_in
from trainlane.configs.errors import InputError
from trainlane.configs.loading.extend import read_pipeline_files
from trainlane.configs.loading.local_paths import profile_files, rewrite_paths
from trainlane.configs.loading.profile_files import load_profiles
from trainlane.configs.parsing.typing_warnings import CREDENTIAL_ADVICE, typing_warnings
from trainlane.configs.plan import Bundle, Plan, Sharding
from trainlane.configs.problems import KeyPath, Problem, ProblemsError
from trainlane.configs.resolve.overrides import mapping
from trainlane.configs.resolve.resolver import resolve
from trainlane.configs.resolve.tokens import token_problems
from trainlane.configs.schema.cluster import Cluster, default_cluster
from trainlane.configs.schema.inputs import SECTIONS, is_local, long_form
from trainlane.configs.user_dirs import user_path


@dataclass(frozen=True)
class LoadedPipeline:
    """A pipeline that has passed every check that needs no cluster."""

    bundle: Bundle
    plan: Plan

    def require_complete(self, *, local: bool = False) -> None:
        """Refuse a recipe's placeholders. A local run needs no image."""
        missing = {
            key: what
            for key, what in self.plan.placeholders.items()
            if not (local and key.endswith(".image"))
        }
        if missing:
            lines = "".join(f"\n  --set {key}=…  ({what})" for key, what in missing.items())
            raise InputError(f"this pipeline needs values from you, in the file or as flags:{lines}")

    def retuned(self, retune: bool) -> "LoadedPipeline":
        """Return the pipeline as `--retune` runs it, if that is given."""
        if retune and not any(job.tune for point in self.plan.points for job in point.jobs.values()):
            raise InputError("--retune has nothing to search: no job of this pipeline has `tune`")
        return LoadedPipeline(self.bundle.model_copy(update={"retune": retune}), self.plan)


def load(
    path: Path,
    cluster: Cluster | None = None,
    overrides: Mapping[str, str] | None = None,
    recipes: Mapping[str, Path] | None = None,
    *,
    among: Sequence[Cluster] = (),
    explain_steps: int | None = None,
) -> LoadedPipeline:
    """Read and check a pipeline file. `recipes` are the files that `extend` can name without a path.

    `among` are all the clusters that share the sweep. The others' points are planned too, and skipped.
    """
    document = read_pipeline_files(path, recipes or {})
    base = path.resolve().parent
    given = {key: from_here(key, value) for key, value in (overrides or {}).items()}
    files = {name: local_path(name, base) for name in profile_files(document.data, given)}
    known = cluster or default_cluster()
    elsewhere = {name: fitted for other in reversed(among) for name, fitted in other.accelerators.items()}
    known = known.model_copy(update={"accelerators": elsewhere | known.accelerators})
    sharding = Sharding(
        accelerators={each.name: list(each.accelerators) for each in among},
        stores={each.name: each.store for each in among if each.store},
    )
    try:
        profiles, problems = load_profiles(known, files), []
    except ProblemsError as error:  # the pipeline's own mistakes are still worth reporting
        profiles, problems = load_profiles(known), error.problems
    bundle = Bundle(
        pipeline=document.data,
        profiles=profiles,
        cluster=cluster or default_cluster(),
        overrides=given,
        explain_steps=explain_steps,
        base=str(base),
        sharding=sharding if among else None,
    )
    if tokens := token_problems(bundle):
        document.refuse(tokens)
    try:
        plan = resolve(bundle)
    except ProblemsError as error:
        unread = tuple(f"there is no profile {name!r}" for name in files.keys() - profiles.keys())
        problems += [problem for problem in error.problems if not problem.message.startswith(unread)]
        document.refuse([*problems, *_missing_folders(_written_sources(document.data, given), base, given)])
        raise
    document.refuse([*problems, *_missing_folders(_planned_sources(plan), base, given)])
    warnings = [warning for each in document.documents for warning in typing_warnings(each)]
    warnings += [
        f"--set {key}: {CREDENTIAL_ADVICE}"
        for key, value in given.items()
        if credential_in(key.rpartition(".")[2], value)
    ]
    return LoadedPipeline(bundle, plan.model_copy(update={"warnings": [*warnings, *plan.warnings]}))


def local_path(source: str, base: Path | str) -> Path:
    """Return the real path of a local source.

    It uses `os.path`, which does not raise for an unknown ~user or a loop of links.
    """
    return Path(os.path.realpath(Path(base, user_path(source))))


def from_here(key: str, value: str) -> str:
    """Make a path on the command line absolute, since it is relative to the shell's folder."""
    return str(rewrite_paths(value, lambda path: str(local_path(path, Path.cwd())), tuple(key.split("."))))


def _planned_sources(plan: Plan) -> dict[str, KeyPath]:
    return {
        str(planned.spec.source): (planned.section, variable)
        for point in plan.runnable
        for variable, planned in point.inputs.items()
        if is_local(planned.spec.source)
    }


def _written_sources(pipeline: Mapping[str, Any], overrides: Mapping[str, str]) -> dict[str, KeyPath]:
    """Return the local sources of a pipeline that has no plan, without those that `--set` may replace."""
    replaced = {key.partition(".")[0] for key in overrides}
    return {
        source: (section, variable)
        for section in SECTIONS
        for variable, spec in mapping(pipeline.get(section)).items()
        if section not in replaced
        and is_local(source := mapping(long_form(spec)).get("source", ""))
        and source.isprintable()
    }


def _missing_folders(
    sources: Mapping[str, KeyPath], base: Path, overrides: Mapping[str, str]
) -> Iterator[Problem]:
    flags = {value: f"--set {key}" for key, value in overrides.items()}
    for source, path in sources.items():
        if os.path.exists(folder := local_path(source, base)):  # noqa: PTH110 (Path.exists may raise)
            continue
        if source in flags:
            yield Problem((), f"there is no {folder}", flags[source])
        else:
            yield Problem(path, f"there is no {folder}; a local source is relative to the pipeline file")
