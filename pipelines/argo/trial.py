"""The Workflow of `doctor --run`: one step, which tries what a run would need."""

from typing import Any

from trainlane.components import container
from trainlane.components.plain_pod import plain_pod
from trainlane.configs.loading.pipeline_file import LoadedPipeline
from trainlane.configs.loading.profile_files import load_profiles
from trainlane.configs.plan import Bundle
from trainlane.configs.resolve.resolver import resolve
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records import bundle_codec
from trainlane.pipelines.argo.volume_task import one_pod_workflow
from trainlane.pipelines.job_preview import job_manifests
from trainlane.steps.prepare import trial
from trainlane.steps.train.backends.choose import choose_platform

_KEPT_S = 60


def trial_workflow(cluster: Cluster) -> dict[str, Any]:
    values = {
        "bundle": bundle_codec.encode_cluster(cluster),
        "candidates": trial.encode(candidates(cluster)),
    }
    step = container.step_container(
        "trial",
        cluster,
        values=values,
        outputs=[container.output(trial.OUTPUT, of_workflow=True)],
        secrets=[(cluster.secrets.storage, None)],
    )
    step.retry_strategy = None
    return one_pod_workflow("doctor", step, cluster, _KEPT_S)


def candidates(cluster: Cluster) -> trial.Candidates:
    """Return the largest step, and each accelerator's jobs of one node and of two, whose kinds differ."""
    staging = container.step_container("staging", cluster, resources=container.STAGING)
    found = {"a staging step": [plain_pod(staging, cluster.namespace, with_executor=True)]}
    if not choose_platform(cluster).uses_cluster_nodes:
        return found
    profiles = load_profiles(cluster)
    for name in (name for name in cluster.accelerators or ["cpu"] if name in profiles):
        objects = found[f"a job on {name}"] = []
        for nodes in (1, 2):
            job = {"accelerator": name, "nodes": nodes, "run": "true"}
            job["image"] = profiles[name].image or cluster.steps_image()
            bundle = Bundle(
                pipeline={"name": "doctor", "jobs": {"train": job}}, profiles=profiles, cluster=cluster
            )
            objects += job_manifests(LoadedPipeline(bundle, resolve(bundle)), "train")
    return found
