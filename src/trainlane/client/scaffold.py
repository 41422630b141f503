"""Writes a new user's first files: a copy of a recipe, with further keys as comments."""

import os
import re
import shutil
from pathlib import Path

from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.problems import suggest
from trainlane.pipelines.recipe_index import RECIPES, recipe_files

_HEAD = """\
# Check it:     trainlane validate {file}
# Run it here:  trainlane run {file}
# Or on Argo:   trainlane submit {file} --wait
# Inputs and params reach each job's command as environment variables.
"""
_NEXT = """
# More keys of a job:
#     devices: 8          # on each node; a whole node by default
#     retries: 2          # restart from $CHECKPOINT_DIR, if a retry can help
#     timeout: 12h
#     expect: {tokens_per_s_per_device: {min: 2500, max_drop: 0.05}}
#     upload: {model: oss://BUCKET/PREFIX}    # $OUTPUT_DIR/model, once `expect` holds

# Compare chips and scales every night (`trainlane apply` publishes the schedule):
# sweep:
#   grid: {accelerator: [ppu-810e, h100], jobs.train.nodes: [1, 2]}
# schedule: {cron: "0 2 * * *", timezone: Asia/Shanghai}
"""


def copy_recipe(name: str, target: Path) -> list[Path]:
    """Copy a recipe, and the folders of code and data that it refers to. Overwrites nothing."""
    recipes = recipe_files()
    if name not in recipes:
        raise InputError(f"there is no recipe {name}; {suggest(name, recipes)}")
    text = recipes[name].read_text(encoding="utf-8")
    folders = sorted(path for path in RECIPES.iterdir() if re.search(rf" \./{path.name}[\s/,}}]", text))
    beside = [target.parent / folder.name for folder in folders]
    if target in beside:
        raise InputError(f"--to {target}: the recipe's folder goes there; give a file, as in {target}.yaml")
    refuse_existing(target, *beside)
    write_new(target, _HEAD.format(file=target.name) + text + _NEXT)
    for folder, copy in zip(folders, beside, strict=True):
        shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("__pycache__"))
    return [target, *beside]


def write_new(path: Path, text: str) -> None:
    refuse_existing(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise WorkError(f"cannot write {path}: {error.strerror}") from None


def refuse_existing(*paths: Path) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path} exists already; move it away, or choose another place with --to")
