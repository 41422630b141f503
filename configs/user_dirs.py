"""Where a user keeps cluster files, accelerator profiles and failure signatures."""

import os
from pathlib import Path


def user_path(text: str) -> Path:
    """Expand `~` as a shell does. pathlib's `expanduser` would raise for the `~name` of no user."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def config_folder() -> Path:
    if chosen := os.environ.get("TRAINLANE_CONFIG"):
        return user_path(chosen)
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "trainlane"


def is_yaml(name: str | Path) -> bool:
    return str(name).lower().endswith((".yaml", ".yml"))


def yaml_files(folder: Path) -> list[Path]:
    return sorted(filter(is_yaml, folder.glob("[!.]*")))
