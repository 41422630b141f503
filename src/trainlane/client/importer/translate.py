"""A job manifest as a pipeline, with notes on all that did not carry over as it was."""

import re
from dataclasses import dataclass
from pathlib import Path

from trainlane.client.importer import hardware, settings, storage
from trainlane.client.importer.addresses import translate_addresses
from trainlane.client.importer.ascend import take_ascend_options
from trainlane.client.importer.command import take_command
from trainlane.client.importer.diff import filled, without
from trainlane.client.importer.draft import Draft
from trainlane.client.importer.manifest import Manifest
from trainlane.client.importer.models import Tree
from trainlane.client.importer.read import read_manifest
from trainlane.client.importer.roles import first_draft
from trainlane.configs.errors import InputError
from trainlane.configs.loading.profile_files import load_profiles
from trainlane.configs.plan import Bundle, JobSpec
from trainlane.configs.problems import ProblemsError
from trainlane.configs.resolve.flatten import flatten
from trainlane.configs.resolve.resolver import resolve
from trainlane.configs.schema.cluster import default_cluster
from trainlane.configs.schema.inputs import SECTIONS
from trainlane.configs.schema.job import Job
from trainlane.configs.schema.pod_patch import MAIN
from trainlane.configs.schema.profile import Profile
from trainlane.pipelines.argo.manifest_yaml import dump


@dataclass(frozen=True)
class Imported:
    pipeline: Tree
    cluster: list[str]
    """Lines that belong in the cluster file."""
    notes: list[str]

    def as_yaml(self) -> str:
        comments = [f"For the cluster file: {line}" for line in self.cluster]
        comments += [f"Note: {note}" for note in self.notes]
        printable = ("".join(char if char.isprintable() else " " for char in line) for line in comments)
        return "".join(f"# {line}\n" for line in printable) + dump([self.pipeline])


def import_job(path: Path) -> Imported:
    manifest, profiles = read_manifest(path), load_profiles()
    draft = first_draft(manifest, {profile.resource for profile in profiles.values()})
    if (namespace := manifest.metadata.get("namespace", "default")) != "default":
        draft.cluster.append(f"namespace: {namespace}")
    profile, devices = hardware.take_accelerator(draft, profiles)
    job = _job(draft, manifest, profile, devices)
    inputs: Tree = {section: draft.inputs[section] for section in SECTIONS if section in draft.inputs}
    pipeline = {"name": _name(manifest), "accelerator": profile.name, **inputs, "jobs": {"train": job}}
    try:
        plan = resolve(Bundle(pipeline=pipeline, profiles=profiles, cluster=default_cluster()))
    except ProblemsError as error:
        raise InputError(f"{path} holds values that a pipeline cannot take:\n{error}") from None
    return Imported(pipeline, list(dict.fromkeys(draft.cluster)), draft.notes + plan.warnings)


def _job(draft: Draft, manifest: Manifest, profile: Profile, devices: int) -> Tree:
    bare = Job.model_construct(run="true", nodes=draft.nodes, devices=devices)
    supplied = flatten("train", bare, [], {}, profile, default_cluster())
    if draft.kind in ("ascendjob", "volcano"):
        take_ascend_options(draft)
    settings.take_job_settings(draft, devices, sum(role["replicas"] for role in manifest.roles.values()))
    settings.take_pod_settings(draft)
    take_command(draft)
    translate_addresses(draft, manifest)
    hardware.take_resources(draft, profile, devices, storage.take_shm(draft))
    storage.take_inputs(draft)
    _note_additions(draft, supplied)
    storage.tidy_mounts(draft, supplied.patch.get("spec", {}))
    job = {
        "image": draft.main.pop("image", None) or "<required: the manifest names no image>",
        "kind": without(draft.kind, supplied.kind),
        "nodes": without(draft.nodes, 1),
        "devices": without(devices, profile.devices_per_node),
        "resources": draft.job.pop("resources"),
        "labels": without(draft.labels, supplied.labels),
        "annotations": without(draft.annotations, supplied.annotations),
        "env": without(draft.job.pop("env"), supplied.env),
        "options": filled(draft.options),
        **draft.job,
        "patch": _patch(draft, supplied),
    }
    return filled(job)


def _patch(draft: Draft, supplied: JobSpec) -> Tree | None:
    main = filled(draft.main)
    containers = [*([{"name": MAIN, **main}] if main else []), *draft.pod["containers"]]
    spec = filled({**draft.pod, "containers": containers})
    rest = without(spec, {"nodeSelector": supplied.node_selector, **supplied.patch.get("spec", {})})
    return {"spec": rest} if rest else None


def _note_additions(draft: Draft, supplied: JobSpec) -> None:
    """Name what the profile gives the pods that the manifest did not."""
    for what, theirs, given in (
        ("label", supplied.labels, draft.labels),
        ("annotation", supplied.annotations, draft.annotations),
        ("variable", supplied.env, draft.job["env"]),
        ("node selector", supplied.node_selector, draft.pod.get("nodeSelector", {})),
    ):
        draft.notes += [
            f"the profile adds the {what} {key}: {it}" for key, it in theirs.items() if key not in given
        ]
    pod = supplied.patch.get("spec", {})
    main: Tree = next((each for each in pod.get("containers", []) if each["name"] == MAIN), {})
    added = [key for key in pod if key not in {*draft.pod, "containers", "volumes", "schedulerName"}]
    added += [key for key in main if key not in {*draft.main, "name", "env", "volumeMounts"}]
    for key, name in (("env", "name"), ("volumeMounts", "mountPath")):
        given_names = [each[name] for each in draft.main.get(key, [])]
        added += [each[name] for each in main.get(key, []) if each[name] not in given_names]
    if added:
        draft.notes.append(f"the profile {supplied.accelerator} adds {', '.join(added)} to the pods")


def _name(manifest: Manifest) -> str:
    given = str(manifest.metadata.get("name") or manifest.metadata.get("generateName") or "")
    return re.sub(r"[^a-z0-9]+", "-", given.lower()).strip("-")[:52].rstrip("-") or "imported"
