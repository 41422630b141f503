"""What the steps' templates share. Each has its own volume and account, so it works by `templateRef`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from hera.workflows import Artifact, Container, Parameter
from hera.workflows import models as m

from trainlane.configs.merge import merge
from trainlane.configs.schema.cluster import Cluster
from trainlane.configs.schema.pod_patch import MAIN, may_need_root, restricted_patch
from trainlane.core.kube import refusals
from trainlane.core.records import contracts
from trainlane.steps.entrypoint import context

_NO_USE_RETRYING = f"{refusals.LASTING}|webhook .* denied the request|longer than the specified deadline"
# Argo retries a step that was killed or lost, never one that was refused or failed by itself. Each try of the
# train step attaches to the same job, so the limit only has to outlast the evictions of a long run.
_RETRY = m.RetryStrategy(
    limit=m.IntOrString(10),
    retry_policy="Always",
    expression=f"asInt(lastRetry.exitCode) not in [{contracts.EXIT_FAILED}, {contracts.EXIT_BAD_INPUT}]"
    f" && !(lastRetry.message matches '{_NO_USE_RETRYING}')",
    backoff=m.Backoff(duration="2s"),
)
# A stopped train step stays to copy the log of a job's last checkpoint, for which Ascend allows up to 900 s.
_TRAIN_STEP_GRACE = {"terminationGracePeriodSeconds": 960}
# Argo waits for ever for an image that cannot be pulled, and cannot tell that from a slow pull. These end a
# run that nobody follows. They count from when the pod has a node; clean-up outlasts a job's grace period.
_DEADLINES_S = {"prepare": 900, "clean-up": 1200}
# Serverless clusters size a pod by its limits; others pack it by its requests.
_LIGHT = {"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"cpu": "1", "memory": "2Gi"}}
STAGING = {"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"cpu": "4", "memory": "4Gi"}}
# For Argo's own containers, since a ResourceQuota refuses a pod in which any container has no amounts.
_EXECUTOR = {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "256Mi"}}


def step_container(
    step: str,
    cluster: Cluster,
    *,
    inputs: Sequence[Parameter] = (),
    outputs: Sequence[Parameter | Artifact] = (),
    values: Mapping[str, str] | None = None,
    secrets: Sequence[tuple[str | None, str | None]] = (),
    resources: Mapping[str, Mapping[str, str]] = _LIGHT,
    mounts_volume: bool = True,
    labels: Mapping[str, str] | None = None,
) -> Container:
    """Return the Argo template that runs one step.

    `values` are fixed parameters. `secrets` pairs a Secret's name, if any, with a prefix for its keys.
    """
    given = {
        "workflow": "{{workflow.name}}",
        "workflow-uid": "{{workflow.uid}}",
        "volume": cluster.volume.mount,
        **{str(each.name): f"{{{{inputs.parameters.{each.name}}}}}" for each in inputs},
        **(values or {}),
    }
    # Argo has no way to escape `{{`. Jobs still get such a value, through their request.
    env = {name: value.replace("$", "$$") for name, value in cluster.env.items() if "{{" not in value}
    env |= {context.variable(name): value for name, value in given.items()}
    patch = _patch(step, cluster)
    volume = m.Volume.model_validate({"name": "trainlane", **cluster.volume.source()})
    return Container(
        name=step,
        image=cluster.steps_image(),
        command=context.steps_command("step", step),
        inputs=list(inputs),
        outputs=list(outputs),
        env=[m.EnvVar(name=name, value=value) for name, value in env.items()],
        # Optional, since a pod would wait in silence for a missing Secret; `prepare` says which it is.
        env_from=[
            m.EnvFromSource(prefix=prefix, secret_ref=m.SecretEnvSource(name=name, optional=True))
            for name, prefix in secrets
            if name
        ],
        volumes=[volume] if mounts_volume else None,
        volume_mounts=[m.VolumeMount(name=volume.name, mount_path=cluster.volume.mount)]
        if mounts_volume
        else None,
        resources=m.ResourceRequirements.model_validate(resources),
        service_account_name=cluster.service_account,
        retry_strategy=_RETRY,
        active_deadline_seconds=_DEADLINES_S.get(step),
        labels={**patch["metadata"].get("labels", {}), **(labels or {})} or None,
        annotations=patch["metadata"].get("annotations") or None,
        pod_spec_patch=json.dumps(patch["spec"]) if patch["spec"] else None,
    )


def output(
    name: str, description: str | None = None, *, of_workflow: bool = False, default: str = ""
) -> Parameter:
    return Parameter(
        name=name,
        description=description,
        value_from=m.ValueFrom(path=f"{context.OUTPUTS}/{name}", default=default),
        global_name=name if of_workflow else None,
    )


def staging_secrets(cluster: Cluster) -> list[tuple[str | None, str | None]]:
    return [(cluster.secrets.storage, None), (cluster.secrets.hub, None)]


def training_secrets(cluster: Cluster) -> list[tuple[str | None, str | None]]:
    return [
        (cluster.secrets.pai, contracts.TRAINING_PREFIX),
        (cluster.secrets.jobs, contracts.JOB_SECRET_PREFIX),
        (cluster.secrets.storage, contracts.COLLECTING_PREFIX),
    ]


def collecting_secrets(cluster: Cluster) -> list[tuple[str | None, str | None]]:
    return [(cluster.secrets.storage, None), (cluster.secrets.jobs, contracts.JOB_SECRET_PREFIX)]


def _patch(step: str, cluster: Cluster) -> dict[str, Any]:
    pulls = [{"name": name} for name in cluster.pull_secrets]
    ours: dict[str, Any] = {
        # A service mesh's sidecar would keep the pod from ever finishing.
        "metadata": {"annotations": {"sidecar.istio.io/inject": "false"}},
        "spec": ({"imagePullSecrets": pulls} if pulls else {})
        | (_TRAIN_STEP_GRACE if step == "train" else {}),
    }
    executor = {"resources": _EXECUTOR}
    ours["spec"] |= {
        "containers": [{"name": "wait", **executor}],
        "initContainers": [{"name": "init", **executor}],
    }
    if cluster.pod_security or not may_need_root(cluster.steps_patch):
        ours = merge(ours, restricted_patch([MAIN, "wait"], ["init"]))
    patch: dict[str, Any] = ours | merge(ours, cluster.steps_patch)
    return patch
