"""Varying a pipeline by dotted path: `--set`, the Argo UI and a sweep's axes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trainlane.configs.errors import InputError
from trainlane.configs.merge import merge
from trainlane.configs.parsing.yaml_file import parse_value
from trainlane.configs.problems import KeyPath, Problem, closest, suggest
from trainlane.configs.schema.inputs import SECTIONS, long_form
from trainlane.configs.schema.job import Job
from trainlane.configs.schema.pipeline import Pipeline

Keys = tuple[str, ...]
POINT_KEYS = ("accelerator", *SECTIONS, "params", "env", "jobs")
# Under these, a key may hold dots itself, as in labels.alibabacloud.com/hpn-type.
_FREE_KEYS = (
    "env",
    "labels",
    "annotations",
    "upload",
    "patterns",
    "grid",
    "nodeSelector",
    "limits",
    "requests",
)
_TEXT_HOLDERS = ("params", "env", "labels", "annotations", "patterns")


@dataclass(frozen=True)
class Layer:
    """Part of a pipeline, and where it was written."""

    data: dict[str, Any]
    origin: KeyPath = ()
    flag: str | None = None
    nested: bool = False
    """Its keys are written out under `origin`, where a dotted path is one key."""

    def gives(self, path: KeyPath) -> bool:
        node: Any = self.data
        for key in path:
            if not isinstance(node, dict):
                return True
            if key not in node:
                return False
            node = node[key]
        return bool(path)


def attribute_to_layer(problems: Iterable[Problem], layers: Sequence[Layer]) -> Iterator[Problem]:
    """Move each problem to the last layer that gave the value."""
    for problem in problems:
        layer = next((each for each in reversed(layers) if each.gives(problem.path)), None)
        if layer is None:
            yield problem
        else:
            yield Problem(
                (*layer.origin, *(problem.path if layer.nested else ())), problem.message, layer.flag
            )


def split_assignments(assignments: Iterable[str]) -> dict[str, str]:
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key:
            raise InputError(f"--set {assignment}: write KEY=VALUE, as in MBS=4 or jobs.train.nodes=8")
        overrides[key] = value
    return overrides


def keys_of(name: str, document: Mapping[str, Any], *, may_declare: bool = False) -> Keys:
    """Return the keys that a dotted path or a param's name means. Raises ValueError for a likely typo.

    A param wins over a pipeline's key of the same name, so a new key never changes what a file means.
    """
    parts = name.split(".")
    if not all(parts):
        raise ValueError("is not a dotted path, such as jobs.train.nodes")
    if parts[0] not in Pipeline.model_fields or name in declared(document, "params"):
        return _param(name, document, may_declare)
    if parts[0] == "extend":
        raise ValueError("can be given only in the file")
    if len(parts) > 1 and parts[0] in (*SECTIONS, "jobs"):
        known = declared(document, parts[0])
        if parts[1] not in known and (parts[0] == "jobs" or closest(parts[1], known, cutoff=0.8)):
            raise ValueError(f"`{parts[0]}` has no {parts[1]}; {suggest(parts[1], known)}")
    for index, part in enumerate(parts[:-1]):
        if part in _FREE_KEYS and parts[index - 1] != "jobs":
            return (*parts[: index + 1], ".".join(parts[index + 1 :]))
    return tuple(parts)


def _param(name: str, document: Mapping[str, Any], may_declare: bool) -> Keys:
    params = declared(document, "params")
    if name in params or (not may_declare and name in _swept_names(document)):
        return ("params", name)
    if may_declare and name.isupper() and name.isidentifier() and not closest(name, params, cutoff=0.6):
        return ("params", name)
    jobs = declared(document, "jobs")
    if jobs and name in Job.model_fields:
        raise ValueError(f"is a job's key; write jobs.{'train' if 'train' in jobs else jobs[0]}.{name}")
    first = name.partition(".")[0]
    if first in jobs:
        raise ValueError(f"starts with a job's name; write jobs.{name}")
    if match := closest(first, [*params, *Pipeline.model_fields]):
        new = f" If not, params.{name} adds it" if name.isupper() and name.isidentifier() else ""
        raise ValueError(f"is neither a param nor a key of the pipeline; did you mean `{match}`?{new}")
    raise ValueError(
        f"is none of the params ({', '.join(params) or 'there are none'}); params.{name} adds one"
    )


def declared(document: Mapping[str, Any], section: str) -> list[str]:
    """Return the keys of a section, with those that only some accelerators have."""
    parts = [document, *mapping(document.get("per_accelerator")).values()]
    return list(dict.fromkeys(key for part in parts for key in mapping(mapping(part).get(section))))


def names_a_param(name: str, document: Mapping[str, Any]) -> bool:
    return name in declared(document, "params") or name in _swept_names(document)


def _swept_names(document: Mapping[str, Any]) -> set[str]:
    sweep = mapping(document.get("sweep"))
    points = sweep.get("points")
    entries = [sweep.get("grid"), *(points if isinstance(points, list) else [])]
    names = (name.removeprefix("params.") for entry in entries for name in mapping(entry))
    return {name for name in names if name.isidentifier()}


def mapping(value: Any) -> dict[str, Any]:
    """Return a value of an unchecked document if it is a mapping, and an empty one otherwise."""
    return value if isinstance(value, dict) else {}


def parse_override(keys: Keys, text: str) -> Any:
    """Return the value of a `--set`.

    Text stays as typed. Anything else is read as YAML, so that lists, mappings and null can be given.
    """
    is_command = keys[-3:-2] == ("jobs",) and keys[-1] == "run"
    is_text = len(keys) > 1 and keys[-2] in _TEXT_HOLDERS and keys[-3:-2] != ("jobs",)
    if is_command or is_text:
        return text
    if not text:  # as from a shell variable that is not set
        raise ValueError("has no value; give one, or null for the default")
    is_yaml = text[0] in "[{" or text in ("null", "true", "false") or text.lstrip("-").isdecimal()
    return parse_value(text, f"--set {'.'.join(keys)}") if is_yaml else text


def nest(keys: Keys, value: Any) -> dict[str, Any]:
    return {keys[0]: nest(keys[1:], value) if keys[1:] else value}


def apply_layer(document: dict[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    """Merge a layer over a pipeline.

    If it changes an input's `source`, that input's `revision` and `sha256` are cleared. Its other keys stay.
    """
    document, layer = dict(document), dict(layer)
    for section in SECTIONS:
        if isinstance(layer.get(section), dict):
            document[section] = {
                name: long_form(spec) for name, spec in mapping(document.get(section)).items()
            }
            layer[section] = {
                name: _input_change(document[section].get(name), long_form(spec))
                for name, spec in layer[section].items()
            }
    merged: dict[str, Any] = merge(document, layer)
    return merged


def _input_change(old: Any, new: Any) -> Any:
    if old and new and new.get("source", old.get("source")) != old.get("source"):
        return {"revision": None, "sha256": None} | new
    return new
