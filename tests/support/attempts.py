"""A job as a user writes it, taken through the real loader to its manifests."""

import tempfile
from pathlib import Path

import yaml

from trainlane.configs.loading.pipeline_file import load
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records.contracts import JobRequest, Owner
from trainlane.steps.train.attempt_spec import attempt_spec
from trainlane.steps.train.kinds.registry import KINDS

# Every way to write a job: the job's keys, and the apiVersion where the kind has several.
VARIANTS = {
    "pod": ({"kind": "pod", "nodes": 1}, None),
    "job": ({"kind": "job"}, None),
    "pytorchjob": ({"kind": "pytorchjob"}, None),
    "paddlejob": ({"kind": "paddlejob"}, None),
    "mpijob-v2beta1": ({"kind": "mpijob"}, "kubeflow.org/v2beta1"),
    "mpijob-v1": ({"kind": "mpijob"}, "kubeflow.org/v1"),
    "trainjob": ({"kind": "trainjob"}, None),
    "volcano": ({"kind": "volcano"}, None),
    "ascendjob": ({"kind": "ascendjob"}, None),
    "ascendjob-mindspore": ({"kind": "ascendjob", "options": {"framework": "mindspore"}}, None),
}


def load_job(accelerator="cpu", cluster=None, **job):
    cluster = Cluster.model_validate({"name": "test", "volume": {"claim": "nas"}} | (cluster or {}))
    job = {"run": "true", "image": "example/train:1"} | job
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "lane.yaml")
        path.write_text(yaml.safe_dump({"name": "demo", "accelerator": accelerator, "jobs": {"train": job}}))
        return load(path, cluster)


def spec_of(accelerator="cpu", cluster=None, *, inputs=None, avoid_hosts=(), uid="uid", **job):
    loaded = load_job(accelerator, cluster, **job)
    request = JobRequest(
        run="run",
        pipeline="demo",
        point="main",
        job=loaded.plan.points[0].jobs["train"],
        inputs=inputs or {},
        cluster=loaded.bundle.cluster,
    )
    return attempt_spec(request, Owner(uid=uid, workflow="run"), 1, request.cluster.volume.mount, avoid_hosts)


def manifests_of(attempt, api_version=None):
    kind = KINDS[attempt.job.kind]
    return kind.manifests(attempt, next(api for api in kind.apis if api_version in (None, api.api_version)))


def render(variant, accelerator="cpu", cluster=None, **job):
    """The attempt and the manifests of one of VARIANTS, on two nodes unless `job` says otherwise."""
    keys, api_version = VARIANTS[variant]
    options = keys.get("options", {}) | job.pop("options", {})
    attempt = spec_of(accelerator, cluster, **({"nodes": 2} | keys | job | {"options": options}))
    return attempt, manifests_of(attempt, api_version)


def templates(value):
    """Every pod template within manifests, in order."""
    if isinstance(value, dict) and "containers" in value.get("spec", {}):
        return [value]
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return [template for item in inner for template in templates(item)]


def main_container(template):
    return template["spec"]["containers"][0]


def env_of(template):
    """Each variable's value, or where it comes from."""
    return {e["name"]: e.get("value", e.get("valueFrom")) for e in main_container(template)["env"]}
