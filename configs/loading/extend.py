"""Reads a pipeline file together with the files and recipes that it extends."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainlane.configs.errors import InputError
from trainlane.configs.loading.local_paths import rewrite_paths
from trainlane.configs.parsing.yaml_file import Document, read_document
from trainlane.configs.problems import KeyPath, Problem, ProblemsError, closest
from trainlane.configs.resolve.overrides import Layer, apply_layer, mapping
from trainlane.configs.user_dirs import user_path, yaml_files

MAX_FILES = 20
IGNORED_PREFIX = "x-"
_MAX_NAME = 52
_KEPT_NULL = object()


@dataclass(frozen=True)
class PipelineFiles:
    documents: list[Document]
    """The file itself, then the one that it extends, and so on."""
    data: dict[str, Any]
    """All of them merged, with local paths relative to the first."""

    def refuse(self, problems: Iterable[Problem]) -> None:
        """Raise these and the files' own problems, if there are any, each at the line that gave the value."""
        found = [(number, it) for number, each in enumerate(self.documents) for it in each.problems]
        found += [(self._origin(problem.path), problem) for problem in problems]
        found.sort(key=lambda pair: (pair[0], self.documents[pair[0]].line(pair[1].path)))
        if found:
            raise ProblemsError(self.documents[number].locate(problem) for number, problem in found)

    def _origin(self, path: KeyPath) -> int:
        """Return the number of the document that gave this key, or else the nearest key above it."""
        prefixes = (path[:length] for length in range(len(path), 0, -1))
        layers = [Layer(document.data) for document in self.documents]
        return next((n for keys in prefixes for n, layer in enumerate(layers) if layer.gives(keys)), 0)


def read_pipeline_files(path: Path, recipes: Mapping[str, Path]) -> PipelineFiles:
    paths, documents = [path], [read_document(path)]
    while (named := documents[-1].data.get("extend")) is not None:
        try:
            paths.append(_find(named, paths, recipes))
            documents.append(read_document(paths[-1]))
        except ProblemsError:
            raise
        except InputError as error:
            documents[-1].refuse([Problem(("extend",), str(error))])
    home = path.resolve().parent
    *later, data = (
        _own_keys(document, file.resolve().parent, home, is_recipe=file in recipes.values())
        for document, file in zip(documents, paths, strict=True)
    )
    for own, file in reversed(list(zip(later, paths, strict=False))):
        if "name" not in own and isinstance(base := data.get("name"), str):
            own["name"] = _default_name(base, file.stem)
        data = _extended(data, own)
    return PipelineFiles(documents, data)


def _default_name(base: str, stem: str) -> str:
    """Name a file after its base and itself. The base's own name would give it the base's template too."""
    own = re.sub(r"[^a-z0-9]+", "-", stem.lower()).strip("-")
    name = own if own.startswith(f"{base}-") else f"{base}-{own}"
    if own and stem.isascii() and len(name) <= _MAX_NAME:
        return name
    digest = hashlib.sha256(os.fsencode(f"{base}/{stem}")).hexdigest()[:6]
    return f"{name[: _MAX_NAME - 7].rstrip('-')}-{digest}"


def _find(named: Any, chain: list[Path], recipes: Mapping[str, Path]) -> Path:
    """Return the file that the last of `chain` names in its `extend`."""
    if not isinstance(named, str) or not named.isprintable():
        raise InputError("must be one pipeline file or recipe, as in `extend: ../base.yaml`")
    folder = (chain[-1].resolve() if chain[-1].is_symlink() else chain[-1]).parent
    path = folder / user_path(named)
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
        if named not in recipes:
            near = closest(named, [*(file.name for file in yaml_files(folder)), *recipes])
            advice = f"did you mean `{near}`?" if near else "a path is relative to the file that gives it"
            raise InputError(f"there is no file {path} and no recipe {named}; {advice}")
        path = recipes[named]
    elif (plain := Path(os.path.normpath(path))).resolve() == path.resolve():
        path = plain
    if path.resolve() in [each.resolve() for each in chain]:
        names = " extends ".join(str(each) for each in [*chain, path])
        raise InputError(f"is a circle: {names}; remove one `extend`")
    if len(chain) == MAX_FILES:
        raise InputError(f"makes a chain of more than {MAX_FILES} files; join some of them")
    return path


def _own_keys(document: Document, folder: Path, home: Path, is_recipe: bool) -> dict[str, Any]:
    """Return what a file in `folder` adds to the pipeline, with its local paths as seen from `home`."""

    def from_home(given: str) -> str:
        if folder == home or given.startswith(("/", "~")):
            return given
        whole = os.path.normpath(folder / given)
        relative = os.path.relpath(whole, home)
        return (
            whole if is_recipe else relative if Path(relative).parts[:1] in ((), ("..",)) else f"./{relative}"
        )

    own = {
        key: it for key, it in document.data.items() if key != "extend" and not key.startswith(IGNORED_PREFIX)
    }
    return dict(rewrite_paths(own, from_home))


def _extended(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Merge a file over its base. Nulls in a `patch` or `per_accelerator` stay, since those merge later."""
    own = _mark_later_nulls(own, ())
    merged = apply_layer(base, own)
    for name, part in mapping(own.get("per_accelerator")).items():
        if isinstance(part, dict):
            merged["per_accelerator"][name] = apply_layer(
                mapping(mapping(base.get("per_accelerator")).get(name)), part
            )
    return dict(_restore_nulls(merged))


def _mark_later_nulls(value: Any, keys: tuple[str, ...]) -> Any:
    if isinstance(value, dict):
        return {key: _mark_later_nulls(inner, (*keys, key)) for key, inner in value.items()}
    if isinstance(value, list):
        return [_mark_later_nulls(item, keys) for item in value]
    match keys:
        case ("per_accelerator", _, _, _, *_) | ("jobs", _, "patch", _, *_) if value is None:
            return _KEPT_NULL
    return value


def _restore_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _restore_nulls(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_restore_nulls(item) for item in value]
    return None if value is _KEPT_NULL else value
