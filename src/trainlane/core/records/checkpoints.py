"""Telling from their names whether a job's folders hold checkpoints."""

import os
import re
from pathlib import Path

# Recipes' nodes signal to each other through $CHECKPOINT_DIR, in files with this prefix.
_SIGNAL = ".trainlane-"
_NAMED_CHECKPOINT = re.compile(r"checkpoint|ckpt", re.IGNORECASE)
_TRAINING_STATE = re.compile(r"\.(pt|pth|pdparams|pdopt|distcp)$")


def can_continue(job_folder: Path, *, once: bool) -> bool:
    """Return whether a job has left anything in $CHECKPOINT_DIR, or a checkpoint in $OUTPUT_DIR.

    Many trainers have one folder for both. A `once` job's tensors are more often its data than a checkpoint.
    """
    saved = (name for _, _, names in os.walk(job_folder / "checkpoints") for name in names)
    return (
        any(not name.startswith(_SIGNAL) for name in saved)
        or _has(job_folder / "output", _NAMED_CHECKPOINT)
        or (not once and _has(job_folder / "output", _TRAINING_STATE))
    )


def _has(folder: Path, pattern: re.Pattern[str]) -> bool:
    """Return whether the path of any file within the folder matches."""
    paths = (f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)
    return any(pattern.search(path, len(str(folder))) for path in paths)
