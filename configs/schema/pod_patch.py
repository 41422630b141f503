"""A pod patch: the types that Kubernetes wants for its values, and the shape that trainlane needs of it.

The loader keeps spelling, so it reads `True` and `0644` as text, and `1` and `true` never as text.
Only the parts that trainlane itself reads are checked here. The API server checks the rest.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator

from trainlane.configs.schema.fields import to_text

MAIN = "main"
STEPS_UID = 65532

# All that lies under these keys is text.
_TEXT = frozenset(
    {"value", "values", "command", "args", "labels", "annotations", "nodeSelector", "matchLabels"}
    | {"volumeAttributes", "options"}
)
# The boolean fields of a PodSpec, at any depth.
_FLAGS = frozenset(
    {"hostNetwork", "hostIPC", "hostPID", "hostUsers", "hostProcess", "shareProcessNamespace"}
    | {"automountServiceAccountToken", "enableServiceLinks", "setHostnameAsFQDN", "tty", "stdin", "stdinOnce"}
    | {"privileged", "allowPrivilegeEscalation", "runAsNonRoot", "readOnlyRootFilesystem", "readOnly"}
    | {"optional", "sslEnabled", "chapAuthDiscovery", "chapAuthSession"}
)
# kubectl reads YAML 1.1.
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def as_kubernetes_reads(value: Any, key: str = "") -> Any:
    """Give each value the type that Kubernetes wants for its key. Nulls stay, since they remove keys."""
    if isinstance(value, dict):
        return {name: as_kubernetes_reads(it, key if key in _TEXT else name) for name, it in value.items()}
    if isinstance(value, list):
        return [as_kubernetes_reads(item, key) for item in value]
    if key in _TEXT:
        return to_text(value)
    if key in ("mode", "defaultMode") and re.fullmatch("0[0-7]+", str(value)):
        return int(value, 8)
    return _BOOLEANS.get(str(value).lower(), value) if key in _FLAGS else value


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(it) for key, it in value.items() if it is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


Patch = Annotated[dict[str, Any], AfterValidator(as_kubernetes_reads)]

# A list holds the shape of its items; `str` marks a required key.
_NAMED = [{"name": str}]
_CONTAINERS = [
    {
        "name": str,
        "env": _NAMED,
        "ports": [{}],
        "volumeMounts": [{"mountPath": str}],
        "resources": {},
        "command": [],
        "args": [],
    }
]
_SHAPE = {
    "metadata": {"labels": {}, "annotations": {}},
    "spec": {
        "containers": _CONTAINERS,
        "initContainers": _CONTAINERS,
        "volumes": _NAMED,
        "nodeSelector": {},
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {
                    "nodeSelectorTerms": [{"matchFields": [{}]}]
                }
            }
        },
    },
}


def restricted_patch(containers: Sequence[str], init_containers: Sequence[str] = ()) -> dict[str, Any]:
    """Return the patch with which these containers meet Pod Security's `restricted` level."""
    confined = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    user = {"runAsNonRoot": True, "runAsUser": STEPS_UID, "runAsGroup": STEPS_UID}
    spec: dict[str, Any] = {"securityContext": user | {"seccompProfile": {"type": "RuntimeDefault"}}}
    for key, names in (("containers", containers), ("initContainers", init_containers)):
        if names:
            spec[key] = [{"name": name, "securityContext": confined} for name in names]
    return {"spec": spec}


def may_need_root(patch: dict[str, Any]) -> bool:
    """Return whether a patch asks for root, or adds a container whose image may expect it."""
    spec = patch.get("spec") or {}
    containers = [*(spec.get("containers") or []), *(spec.get("initContainers") or [])]
    contexts = [each.get("securityContext") or {} for each in (spec, *containers)]
    return any(each.get("image") for each in containers) or any(
        each.get("runAsUser") == 0 or each.get("privileged") for each in contexts
    )


def patch_problems(patch: dict[str, Any], added_later: Sequence[str] = ()) -> list[tuple[str, str]]:
    """Return a dotted key and a message for each part of a `patch` that cannot be merged into a pod.

    `added_later` names the containers that the pod will have beside `main`.
    """
    unknown = [
        (f"patch.{key}", "is no key of a pod template, which has metadata and spec; put it under one of them")
        for key in patch
        if key not in _SHAPE
    ]
    return unknown or list(_misshapen(patch, _SHAPE, "patch")) or list(_damage(patch, added_later))


def _misshapen(value: Any, shape: Any, key: str) -> Iterator[tuple[str, str]]:
    if shape is str:
        if not isinstance(value, str):
            yield key, "is required, and must be text"
    elif isinstance(shape, dict):
        if not isinstance(value, dict):
            yield key, "must be a mapping"
            return
        for name, inner in shape.items():
            if inner is str or value.get(name) is not None:
                yield from _misshapen(value.get(name), inner, f"{key}.{name}")
    elif not isinstance(value, list):
        yield key, "must be a list"
    elif shape:
        for index, item in enumerate(value):
            yield from _misshapen(item, shape[0], f"{key}.{index}")


def _damage(patch: dict[str, Any], added_later: Sequence[str]) -> Iterator[tuple[str, str]]:
    spec = patch.get("spec") or {}
    yield from _emptied(spec, ("containers", "volumes"), "patch.spec")
    for index, container in enumerate(spec.get("containers") or []):
        key = f"patch.spec.containers.{index}"
        if container["name"] == MAIN:
            yield from _emptied(container, ("env", "volumeMounts", "ports"), key)
            for name in sorted(container.keys() & {"command", "args"}):
                yield f"{key}.{name}", "would replace what logs the job and gives it its ranks; use `run`"
        elif not container.get("image") and container["name"] not in added_later:
            yield (
                key,
                f"{container['name']!r} would be a second container, and has no image; in a patch the "
                f"training container is called {MAIN}, whatever the kind",
            )


def _emptied(holder: dict[str, Any], names: tuple[str, ...], key: str) -> Iterator[tuple[str, str]]:
    for name in names:
        if name in holder and not holder[name]:
            yield f"{key}.{name}", "is empty, which would remove the entries that the job needs; leave it out"
