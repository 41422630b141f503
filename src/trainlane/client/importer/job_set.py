"""Reads a JobSet, and a TrainJob, which is a change to the JobSet of its runtime."""

import re
from typing import Any

from trainlane.client.importer import mpi
from trainlane.client.importer.diff import filled
from trainlane.client.importer.manifest import Manifest
from trainlane.client.importer.models import Tree
from trainlane.configs.merge import merge
from trainlane.configs.resolve.overrides import mapping

_NODE = "node"
# Trainer's own runtimes that start the command with MPI.
_MPI_RUNTIMES = ("deepspeed-distributed", "mlx-distributed", "mpi-distributed")
_INITIALIZERS = {"dataset": ("datasets", "DATA"), "model": ("models", "MODEL")}


def read_job_set(manifest: Manifest) -> None:
    """Make each replicated job a role of one Indexed Job."""
    rest, jobs = manifest.rest, manifest.rest.pop("replicatedJobs", [])
    manifest.roles = _roles(jobs)
    manifest.subdomain = rest.pop("network", {}).get("subdomain", manifest.name)
    if restarts := rest.get("failurePolicy", {}).pop("maxRestarts", None):
        rest["backoffLimit"] = restarts
    manifest.rest = filled(rest)
    launcher = mpi.find_launcher(manifest.roles)
    manifest.hosts = [f"{manifest.name}-{name}-0" for name in manifest.roles if name != launcher]
    if launcher:
        mpi.as_mpi_job(manifest, launcher)
        return
    if len(jobs) > 1:
        manifest.variables["JOB_COMPLETION_INDEX"] = manifest.index_in_role()
    if any(job.get("replicas", 1) > 1 for job in jobs):
        pods = jobs[0]["template"]["spec"].get("completions", 1)
        manifest.variables.pop("JOB_COMPLETION_INDEX", None)
        if len(jobs) == 1:
            manifest.variables["JOB_COMPLETION_INDEX"] = f"$((NODE_RANK % {pods}))"
        manifest.notes.append(
            "the replicas of a replicated job become nodes of one Job, so JOB_COMPLETION_INDEX counts them "
            "all. A script that works out a rank must read $NODE_RANK and $NNODES"
        )


def read_train_job(manifest: Manifest, runtime: Tree | None) -> None:
    """Merge a TrainJob over its runtime, to give one role of nodes.

    `runtime` is the `spec` of the runtime that the job names, if the file holds it.
    """
    rest, name = manifest.rest, manifest.rest.pop("runtimeRef", {}).get("name", "")
    trainer = rest.pop("trainer", {})
    if runtime is None:
        manifest.notes.append(
            f"the runtime {name} is not in this file, so its image, command, volumes and scheduling are left "
            "out; to keep them, add it to the file as a second document"
        )
    policy, job_set = (
        mapping(runtime).get("mlPolicy", {}),
        mapping(runtime).get("template", {}).get("spec", {}),
    )
    roles = _roles(job_set.get("replicatedJobs", []))
    job = _nodes_job(job_set.get("replicatedJobs", []))
    template = roles.pop(job, {}).get("template", {"spec": {"containers": [{"name": _NODE}]}})
    containers = [each.get("name") for each in template["spec"]["containers"]]
    container = next((name for name in (_NODE, job, "trainer") if name in containers), containers[0])
    launcher = roles.pop("launcher", {}).get("template")
    manifest.notes += [
        f"the runtime's job {other} is left out" for other in roles if "initializer" not in other
    ]
    manifest.notes += [
        f"the runtime's {key} is left out" for key in mapping(runtime).keys() - {"mlPolicy", "template"}
    ]
    for change in _pod_changes(manifest, job):
        template = merge(template, change)
    nodes = trainer.pop("numNodes", policy.get("numNodes", 1))
    rest["nprocPerNode"] = trainer.pop("numProcPerNode", "auto")
    node = {"name": container, "resources": trainer.pop("resourcesPerNode", {}), **trainer}
    manifest.roles = {
        _NODE: {"replicas": nodes, "template": merge(template, {"spec": {"containers": [filled(node)]}})}
    }
    manifest.hosts, manifest.subdomain = [f"{manifest.name}-{job}-0"], manifest.name
    for key in ("labels", "annotations"):
        manifest.metadata[key] = manifest.metadata.get(key, {}) | mapping(rest.pop(key, None))
    _read_initializers(manifest)
    if "mpi" in policy or (runtime is None and name in _MPI_RUNTIMES):
        command = {"spec": {"containers": [filled(node | {"resources": {}})]}}
        own = {"replicas": 1, "template": merge(launcher or template, command)}
        manifest.roles = {"launcher": own, **manifest.roles}
        mpi.as_mpi_job(manifest, "launcher")
        rest.pop("runLauncherAsWorker", None)  # numNodes counts such a launcher already
        rest |= {
            key: it
            for key, it in mapping(policy.get("mpi")).items()
            if key in ("mpiImplementation", "sshAuthMountPath")
        }
    elif others := policy.keys() - {"numNodes", "torch"} or re.findall("^(jax|xgboost|flux)-", name):
        manifest.notes.append(
            f"the variables that Trainer sets for {min(others)} are left out; set them in `run`, from "
            "$NNODES, $NODE_RANK and $MASTER_ADDR"
        )


def _nodes_job(jobs: list[Tree]) -> str:
    """Return the name of the runtime's job that trains: `node`, the one labelled so, or the first."""

    def merit(job: Tree) -> tuple[bool, bool]:
        labels = mapping(mapping(job["template"].get("metadata")).get("labels"))
        return job["name"] == _NODE, labels.get("trainer.kubeflow.org/trainjob-ancestor-step") == "trainer"

    others = [job for job in jobs if job["name"] != "launcher" and "initializer" not in job["name"]]
    return str(max(others, key=merit)["name"]) if others else _NODE


def _roles(replicated_jobs: list[Tree]) -> dict[str, Tree]:
    roles = {}
    for given in replicated_jobs:
        role = {key: it for key, it in given.items() if key not in ("name", "template")}
        job = dict(given["template"]["spec"])
        pods = job.pop("completions", job.get("parallelism", 1))
        usual = {"parallelism": pods, "completionMode": "Indexed", "backoffLimit": 0}
        role |= {key: it for key, it in job.items() if usual.get(key) != it}
        roles[given["name"]] = role | {"replicas": given.get("replicas", 1) * pods}
    return {name: role for name, role in roles.items() if role["replicas"] and "template" in role}


def _pod_changes(manifest: Manifest, nodes_job: str) -> list[Tree]:
    """Return the job's changes to its nodes' template, in any of the three forms that Trainer has had."""

    def items(holder: Any, key: str) -> list[Tree]:
        given = mapping(holder).pop(key, None)
        return [mapping(item) for item in given] if isinstance(given, list) else []

    def inside(holder: Any, *keys: str) -> Tree:
        return inside(mapping(holder).get(keys[0]), *keys[1:]) if keys else mapping(holder)

    changes = [(items(it, "targetJobs"), it) for it in items(manifest.rest, "podTemplateOverrides")]
    changes += [(items(it, "targetJobs"), {"spec": it}) for it in items(manifest.rest, "podSpecOverrides")]
    for patch in items(manifest.rest, "runtimePatches"):
        jobs = items(inside(patch, "trainingRuntimeSpec", "template", "spec"), "replicatedJobs")
        changes += [([job], inside(job, "template", "spec", "template")) for job in jobs]
    own = []
    for targets, change in changes:
        if nodes_job in (names := [str(target.get("name")) for target in targets]):
            own.append(change)
        else:
            manifest.notes.append(f"the changes to the pods of {', '.join(names)} are left out")
    return own


def _read_initializers(manifest: Manifest) -> None:
    for key, given in mapping(manifest.rest.pop("initializer", None)).items():
        source = str(mapping(given).get("storageUri"))
        if key not in _INITIALIZERS or not source.startswith(("hf://", "s3://")):
            manifest.notes.append(
                f"the {key} initializer is left out; name its files under `datasets` or `models`"
            )
            continue
        section, variable = _INITIALIZERS[key]
        manifest.inputs[section] = {variable: {"source": source, "mount": f"/workspace/{key}"}}
        manifest.notes.append(
            f"the {key} initializer becomes {section}.{variable}, which is read-only. Its keys and endpoint "
            "now come from the cluster file's `secrets` and `buckets`"
        )
