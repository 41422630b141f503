"""The pod's side of `doctor --run`: write to the volume and the store, and have jobs admitted by dry runs."""

import base64
import gzip
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from trainlane.configs.errors import TrainlaneError
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.atomic import write_atomic
from trainlane.core.kube import refusals
from trainlane.core.kube.client import Kube, NotFoundError, Object
from trainlane.core.storage.open import open_store
from trainlane.steps.prepare.requirements import VOLUME_FIX
from trainlane.steps.train.kinds.registry import COMPANIONS, JOB_APIS

Candidates = dict[str, list[Object]]
"""Objects to be admitted, under what they are, such as "a job on h100"."""
OUTPUT = "checks"


class Outcome(NamedTuple):
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    fix: str | None = None


def encode(candidates: Candidates) -> str:
    """Return the objects as base64, without their commands, which are long and decide no admission."""

    def shortened(part: Object) -> Object:
        return part | {key: ["true"] for key in ("command", "args") if isinstance(part.get(key), list)}

    short = json.loads(json.dumps(candidates), object_hook=shortened)
    return base64.b64encode(gzip.compress(json.dumps(short).encode(), mtime=0)).decode()


def try_all(cluster: Cluster, volume: Path, encoded: str, kube: Kube) -> Iterator[Outcome]:
    yield _try_volume(volume)
    if cluster.store:
        yield _try_store(cluster, cluster.store)
    for what, objects in json.loads(gzip.decompress(base64.b64decode(encoded))).items():
        refused = dict.fromkeys(_refusals(kube, cluster.namespace, what, objects))
        yield from refused or [Outcome("admission", "ok", f"{what} is admitted")]


def admission(what: str, refusal: str, *, is_sure: bool = True) -> Outcome:
    """Judge why something was not admitted. One that is not sure to recur in a run is a warning."""
    refusal = refusal.partition("is forbidden: ")[2] or refusal
    if refusals.exceeds_whole_quota(refusal):
        fix = "raise the ResourceQuota, or lower the accelerator's `resources`, or a step's in `steps_patch`"
        return Outcome("admission", "failed", f"{what} is larger than the whole quota: {refusal}", fix)
    if refusals.FULL_QUOTA in refusal:
        return Outcome("admission", "warning", f"{what} would wait now: {refusal}")
    cure = refusals.fix_for(refusal)
    return Outcome(
        "admission", "failed" if cure or is_sure else "warning", f"{what} is refused: {refusal}", cure
    )


def _try_volume(volume: Path) -> Outcome:
    file = volume / f".trainlane-doctor-{uuid.uuid4().hex}" / "written"
    try:
        write_atomic(file, "by trainlane doctor\n")
        with file.open("a") as log:
            log.write("and appended to\n")
        file.unlink()
        file.parent.rmdir()
    except OSError as error:
        fix = "it must be a writable file system with free space, and no mounted bucket"
        if isinstance(error, PermissionError):
            fix = f"`trainlane install` opens an empty volume where it may; else {VOLUME_FIX}"
        return Outcome("volume", "failed", f"uid {os.getuid()} cannot write {volume}: {error.strerror}", fix)
    return Outcome("volume", "ok", f"a step can write {volume}")


def _try_store(cluster: Cluster, url: str) -> Outcome:
    key = f".trainlane-doctor-{uuid.uuid4().hex}"
    try:
        store = open_store(url, cluster.buckets)
        store.put(key, b"by trainlane doctor\n")
        store.get(key)
    except TrainlaneError as error:
        keys = f"the keys in the Secret {name}" if (name := cluster.secrets.storage) else "`secrets.storage`"
        fix = f"check {keys}, their rights, and the bucket's entry under `buckets`"
        return Outcome("store", "failed", f"a step cannot write it: {error}", fix)
    with suppress(TrainlaneError):  # runs need no right to delete
        store.delete([key])
    return Outcome("store", "ok", f"a step can write and read {url}")


def _refusals(kube: Kube, namespace: str, what: str, objects: list[Object]) -> Iterator[Outcome]:
    """Admit each object, and the pods that an operator would make of it, which it would retry in silence."""
    plurals = {api.kind: api.plural for api in (*JOB_APIS, *COMPANIONS)}
    for manifest in objects:
        for each in (manifest, *_pods_of(manifest.get("spec"))):
            try:
                kube.create(plurals[each["kind"]], each, namespace, dry_run=True)
            except NotFoundError:  # doctor's check of the operators says so
                continue
            except TrainlaneError as error:
                yield admission(what, str(error), is_sure=each is manifest)


def _pods_of(part: Any) -> Iterator[Object]:
    if isinstance(part, dict) and isinstance(part.get("spec"), dict) and "containers" in part["spec"]:
        metadata = (part.get("metadata") or {}) | {"name": "trainlane-doctor"}
        yield {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": part["spec"]}
    elif isinstance(part, dict | list):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from _pods_of(inner)
