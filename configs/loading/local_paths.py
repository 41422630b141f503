"""Finds and rewrites the paths that are relative to a pipeline's file: local sources and profile files."""

from collections.abc import Callable, Mapping
from typing import Any

from trainlane.configs.resolve.overrides import Keys
from trainlane.configs.schema.inputs import SECTIONS, is_local
from trainlane.configs.user_dirs import is_yaml

Rewrite = Callable[[str], object]


def rewrite_paths(value: Any, rewrite: Rewrite, keys: Keys = ()) -> Any:
    """Return an unchecked pipeline, or its value at `keys`, with `rewrite` applied to each local path."""
    return _rewritten(value, keys, source=rewrite, profile=rewrite)


def profile_files(pipeline: Mapping[str, Any], overrides: Mapping[str, str]) -> list[str]:
    """Return the profile files that an unchecked pipeline and `--set` name, as they spell them."""
    found: list[str] = []
    for keys, value in [((), pipeline), *((tuple(key.split(".")), it) for key, it in overrides.items())]:
        _rewritten(value, keys, source=str, profile=found.append)
    return found


def _rewritten(value: Any, keys: Keys, source: Rewrite, profile: Rewrite) -> Any:
    def inner(item: Any, at: Keys) -> Any:
        return _rewritten(item, at, source, profile)

    match value, keys:
        case list(), _:
            return [inner(item, keys) for item in value]
        case dict(), ("per_accelerator",):
            return {inner(name, ("accelerator",)): inner(part, ()) for name, part in value.items()}
        case dict(), ("sweep", "grid" | "points" | "exclude"):
            return {axis: inner(item, tuple(axis.split("."))) for axis, item in value.items()}
        case dict(), _:
            return {key: inner(item, (*keys, key)) for key, item in value.items()}
        case str(), ("accelerator",) | ("jobs", _, "accelerator"):
            return profile(value) if is_yaml(value) and value.isprintable() else value
        case str(), (section, _) | (section, _, "source") if section in SECTIONS and is_local(value):
            return source(value)
    return value
