"""Finding the job in a file of manifests, whatever its kind."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from trainlane.client.importer import models
from trainlane.client.importer.job_set import read_job_set, read_train_job
from trainlane.client.importer.manifest import Manifest
from trainlane.client.importer.models import Tree
from trainlane.client.importer.roles import HELPER_ROLES
from trainlane.client.importer.volcano import read_volcano
from trainlane.configs.errors import InputError
from trainlane.configs.parsing.validation import check
from trainlane.configs.parsing.yaml_file import Document, parse_document, parse_value
from trainlane.configs.problems import KeyPath
from trainlane.configs.resolve.overrides import mapping
from trainlane.configs.schema.job import KindName
from trainlane.configs.schema.pod_patch import as_kubernetes_reads
from trainlane.configs.text import read_text

# (API group, kind): our name for it, and the key of its roles
KINDS: dict[tuple[str, str], tuple[KindName, str]] = {
    ("", "Pod"): ("pod", "containers"),
    ("batch", "Job"): ("job", "template"),
    ("kubeflow.org", "PyTorchJob"): ("pytorchjob", "pytorchReplicaSpecs"),
    ("kubeflow.org", "PaddleJob"): ("paddlejob", "paddleReplicaSpecs"),
    ("kubeflow.org", "MPIJob"): ("mpijob", "mpiReplicaSpecs"),
    ("mindxdl.gitee.com", "AscendJob"): ("ascendjob", "replicaSpecs"),
    ("batch.volcano.sh", "Job"): ("volcano", "tasks"),
    ("trainer.kubeflow.org", "TrainJob"): ("trainjob", "trainer"),
    ("jobset.x-k8s.io", "JobSet"): ("job", "replicatedJobs"),
}
KIND_NAMES = "Pod, Job, JobSet, PyTorchJob, PaddleJob, MPIJob, TrainJob, AscendJob or Volcano Job"
# Where a kind holds other objects. The second AppWrapper is MCAD's.
_WRAPPED: dict[str, list[tuple[str, ...]]] = {
    "List": [("items",)],
    "AppWrapper": [
        ("spec", "components", "template"),
        ("spec", "resources", "GenericItems", "generictemplate"),
    ],
    "Template": [("objects",)],
}
_MAX_DOCUMENTS = 100


def read_manifest(path: Path) -> Manifest:
    objects = _objects(read_text(path), str(path))
    jobs = [found for found in objects if _kind(found[2]) in KINDS]
    if len(jobs) != 1:
        held = ", ".join(_title(data) for _, _, data in jobs or objects) or "nothing"
        raise InputError(f"{path} holds {held}; import takes a file with one {KIND_NAMES}")
    document, at, data = jobs[0]
    kind, roles_key = KINDS[_kind(data)]
    tree = _checked(models.Template if kind == "pod" else models.Job, *jobs[0])
    rest = {} if kind == "pod" else tree["spec"]
    policy = rest.pop("runPolicy", {})
    manifest = Manifest(
        kind, tree.get("metadata", {}), {}, policy.pop("schedulingPolicy", {}) | policy | rest
    )
    runtime = next((found for found in objects if _is_runtime_of(manifest, found[2])), None)
    if kind == "pod":
        manifest.roles = {"Pod": {"replicas": 1, "template": {"spec": tree["spec"]}}}
    elif kind == "trainjob":
        read_train_job(manifest, _checked(models.Runtime, *runtime)["spec"] if runtime else None)
        for role in manifest.roles.values():  # the job's changes to its pods were not checked yet
            role["template"] = _checked(models.Template, document, (*at, "spec"), role["template"])
    elif roles_key == "replicatedJobs":
        read_job_set(manifest)
    elif given := manifest.rest.pop(roles_key, None):
        _read_roles(manifest, given)
    if not manifest.roles:
        raise InputError(f"{path}:{document.line((*at, 'spec'))}: spec.{roles_key} is absent, or has no pod")
    others = [found[2] for found in objects if found is not jobs[0] and found is not runtime]
    manifest.services = [_name(other) for other in others if other.get("kind") == "Service" and _name(other)]
    manifest.notes += [f"{_title(other)} is left out" for other in others]
    return manifest


def _checked(model: type[models.Part], document: Document, at: KeyPath, data: Tree) -> Tree:
    found, problems = check(model, data, at)
    document.refuse(problems)
    return dict(as_kubernetes_reads(found.model_dump(exclude_unset=True))) if found else {}


def _is_runtime_of(manifest: Manifest, data: Tree) -> bool:
    named = manifest.rest.get("runtimeRef", {}).get("name")
    return str(data.get("kind")).endswith("TrainingRuntime") and _name(data) == named


def _read_roles(manifest: Manifest, given: Any) -> None:
    if manifest.kind == "job":
        _read_job(manifest, given)
        return
    if manifest.kind == "volcano":
        given = {task.pop("name", "") or f"task-{number}": task for number, task in enumerate(given)}
    roles = sorted(given.items(), key=lambda item: item[0] != "Master")
    manifest.roles = {name: {"replicas": 1, **role} for name, role in roles if role.get("replicas", 1)}
    if manifest.kind == "volcano":
        read_volcano(manifest)
    else:
        manifest.hosts = [
            f"{manifest.name}-{name.lower()}" for name in manifest.roles if name not in HELPER_ROLES
        ]


def _read_job(manifest: Manifest, template: Tree) -> None:
    rest = manifest.rest
    at_once = rest.pop("parallelism", 1)
    pods = rest.pop("completions", at_once)
    manifest.roles = {"Job": {"replicas": pods, "template": template}} if pods else {}
    manifest.hosts, manifest.subdomain = [manifest.name], template["spec"].get("subdomain", manifest.name)
    if at_once < pods:
        manifest.notes.append(
            f"its {pods} pods ran {at_once} at a time, and now run together as {pods} nodes"
        )


def _objects(text: str, name: str) -> list[tuple[Document, KeyPath, Tree]]:
    parts = re.split(r"(?m)^(?=---(?:\s|$))", text, maxsplit=_MAX_DOCUMENTS + 1)
    if len(parts) > _MAX_DOCUMENTS:
        raise InputError(f"{name} holds over {_MAX_DOCUMENTS} documents; give a file with the job alone")
    objects: list[tuple[Document, KeyPath, Tree]] = []
    lines_before = 0
    for part in parts:
        placed = "\n" * lines_before + part  # so that errors name the file's own lines
        lines_before += part.count("\n")
        if not isinstance(parse_value(placed, name), dict):
            continue
        document = parse_document(placed, name)
        objects += [(document, at, data) for at, data in _unwrapped((), document.data)]
    return objects


def _unwrapped(at: KeyPath, data: Tree) -> Iterator[tuple[KeyPath, Tree]]:
    """Yield an object, and those that it wraps. A List says nothing itself."""
    kind = "List" if str(data.get("kind")).endswith("List") else str(data.get("kind"))
    if kind != "List":
        yield at, data
    for path in _WRAPPED.get(kind, ()):
        for where, inner in _at_path(at, data, path):
            yield from _unwrapped(where, inner)


def _at_path(at: KeyPath, data: Any, path: Sequence[str]) -> Iterator[tuple[KeyPath, Tree]]:
    if isinstance(data, list):
        for number, item in enumerate(data):
            yield from _at_path((*at, number), item, path)
    elif isinstance(data, dict) and path:
        yield from _at_path((*at, path[0]), data.get(path[0]), path[1:])
    elif isinstance(data, dict):
        yield at, data


def _kind(data: Tree) -> tuple[str, str]:
    return str(data.get("apiVersion", "")).rpartition("/")[0], str(data.get("kind"))


def _name(data: Tree) -> str:
    return str(mapping(data.get("metadata")).get("name", ""))


def _title(data: Tree) -> str:
    return f"{data.get('kind', 'a document with no kind')} {_name(data)}".strip()
