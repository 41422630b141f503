"""FILE, as the commands take it: a path, or a built-in recipe's name."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from trainlane.configs.errors import InputError
from trainlane.configs.loading.pipeline_file import LoadedPipeline, load
from trainlane.configs.problems import closest
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.user_dirs import yaml_files
from trainlane.pipelines.once_scripts import check_once_scripts
from trainlane.pipelines.packing import credential_warnings

RECIPES = Path(__file__).with_name("recipes")


def recipe_files() -> dict[str, Path]:
    return {path.stem: path for path in yaml_files(RECIPES)}


def find_pipeline(file: str | os.PathLike[str]) -> Path:
    path, recipes = Path(file), recipe_files()
    if os.path.exists(path) and not path.is_dir():  # noqa: PTH110 (Path.exists raises on an overlong name)
        return path
    if str(file) in recipes:
        return recipes[str(file)]
    near = closest(str(file), [*map(str, yaml_files(Path())), *recipes])
    advice = f"did you mean `{near}`?" if near else "`trainlane recipes` lists the recipes"
    raise InputError(f"{file} is neither a pipeline file nor a recipe; {advice}")


def load_pipeline(
    file: str | os.PathLike[str],
    cluster: Cluster | None = None,
    overrides: Mapping[str, str] | None = None,
    *,
    among: Sequence[Cluster] = (),
    explain_steps: int | None = None,
) -> LoadedPipeline:
    loaded = load(
        find_pipeline(file), cluster, overrides, recipe_files(), among=among, explain_steps=explain_steps
    )
    check_once_scripts(loaded)
    warnings = [*loaded.plan.warnings, *dict.fromkeys(credential_warnings(loaded))]
    return LoadedPipeline(loaded.bundle, loaded.plan.model_copy(update={"warnings": warnings}))
