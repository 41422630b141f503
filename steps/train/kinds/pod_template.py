"""The pod template that every kind shares."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from trainlane.configs.merge import merge
from trainlane.configs.schema.fields import amount
from trainlane.configs.schema.pod_patch import MAIN, restricted_patch
from trainlane.core.records.contracts import JOB_LABEL, OWNER_LABEL, RUN_LABEL
from trainlane.steps.train import wrapper
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.kinds import patching, queues
from trainlane.steps.train.kinds.base import Manifest
from trainlane.steps.train.kinds.objects import on_host_network
from trainlane.steps.train.wrapper import Rendezvous

# A launcher mostly waits, but DeepSpeed's and MindSpore's import their whole framework first.
_HELPER_REQUESTS = {"cpu": "250m", "memory": "1Gi"}
_HELPER_LIMITS = {"cpu": "4", "memory": "16Gi"}


@dataclass(frozen=True)
class Role:
    """What one kind of pod in a job adds to the shared template."""

    rendezvous: Rendezvous
    container: str = MAIN
    env: Sequence[Manifest] = ()
    ports: Mapping[str, int] = field(default_factory=dict)
    patch: Manifest = field(default_factory=dict)
    """Merged before the job's own."""
    before: str = ""
    """Bash that prepares the container; what it exports reaches the job's command."""
    run: str | None = None
    """In place of the job's command."""
    helper_resources: Mapping[Any, str] | None = None
    """Set for a role that has no device; empty for the defaults."""
    helper_requests: Mapping[Any, str] = field(default_factory=dict)
    """Such a role's requests, where they are below its limits."""


def pod_template(attempt: AttemptSpec, role: Role) -> Manifest:
    """Return a role's `{metadata, spec}`. It shares no object, so YAML shows it without aliases."""
    template = _template(attempt, role)
    for patch in (
        restricted_patch([MAIN]) if attempt.cluster.pod_security else {},
        role.patch,
        attempt.job.patch,
    ):
        template = merge(template, patch)
    template = patching.tidy(template)
    main = next(container for container in template["spec"]["containers"] if container["name"] == MAIN)
    main["name"] = role.container
    if role.helper_resources is not None:
        main["resources"] = _helper_resources(role.helper_resources, role.helper_requests)
    patching.avoid_hosts(template["spec"], attempt.avoid_hosts)
    # A patch may change any label but those by which the pods are found.
    own = {key: attempt.labels[key] for key in (RUN_LABEL, OWNER_LABEL, JOB_LABEL)}
    template["metadata"] = merge(template.get("metadata"), {"labels": own})
    return template


def field_variable(name: str, path: str) -> Manifest:
    """Return a variable that the kubelet fills in from the pod itself."""
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def _template(attempt: AttemptSpec, role: Role) -> Manifest:
    job, cluster = attempt.job, attempt.cluster
    shm = (job.resources if role.helper_resources is None else role.helper_resources).get("shm")
    container = _container(attempt, role)
    volumes = [{"name": "trainlane", **cluster.volume.source()}]
    if shm:
        volumes.append({"name": "dshm", "emptyDir": {"medium": "Memory", "sizeLimit": shm}})
        container["volumeMounts"].append({"name": "dshm", "mountPath": "/dev/shm"})
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": math.ceil(job.grace_period_s),
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        # On the host's network a pod would otherwise ask the host's DNS, which knows no Service.
        "dnsPolicy": "ClusterFirstWithHostNet" if on_host_network(attempt) else None,
        "imagePullSecrets": [{"name": name} for name in cluster.pull_secrets] or None,
        "nodeSelector": job.node_selector or None,
        "containers": [container],
        "volumes": volumes,
    }
    annotations = queues.pod_annotations(attempt) | attempt.annotations
    return {"metadata": {"labels": attempt.labels, "annotations": annotations}, "spec": spec}


def _container(attempt: AttemptSpec, role: Role) -> Manifest:
    *command, run = (_literal(word) for word in _command(attempt, role))
    return {
        "name": MAIN,
        "image": attempt.job.image or "<required: the job's image>",
        "command": command,
        "args": [run],
        "env": _env(attempt, role),
        "ports": [{"name": name, "containerPort": port} for name, port in role.ports.items()] or None,
        "resources": _node_resources(attempt),
        "volumeMounts": [
            {"name": "trainlane", "mountPath": mount.at, "subPath": mount.path, "readOnly": mount.read_only}
            for mount in attempt.mounts
        ],
    }


def _command(attempt: AttemptSpec, role: Role) -> list[str]:
    if role.run is not None:
        attempt = replace(attempt, job=attempt.job.model_copy(update={"run": role.run}))
    command = wrapper.command(attempt, role.rendezvous)
    return [command[0], "-c", f'{role.before}\nexec "$@"', "trainlane", *command] if role.before else command


def _env(attempt: AttemptSpec, role: Role) -> list[Manifest]:
    secret = attempt.cluster.secrets.jobs or "<required: secrets.jobs in the cluster file>"
    entries: list[Manifest] = [
        *({"name": name, "value": _literal(value)} for name, value in attempt.env.items()),
        *(
            {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}}
            for name in attempt.job.secrets
        ),
        field_variable("TRAINLANE_HOST", "spec.nodeName"),
        *role.env,
    ]
    return list({entry["name"]: entry for entry in entries}.values())


def _node_resources(attempt: AttemptSpec) -> Manifest:
    """Return a node's requests and limits. Ascend Operator counts devices only in the requests."""
    job = attempt.job
    amounts: Manifest = {name: size for name, size in job.resources.items() if name != "shm"}
    if job.resource and job.devices:
        amounts[job.resource] = job.devices
    return {"requests": amounts, "limits": dict(amounts)}


def _helper_resources(both: Mapping[Any, str], only_requested: Mapping[Any, str]) -> Manifest:
    requests = {
        name: size for name, size in {**_HELPER_REQUESTS, **both, **only_requested}.items() if name != "shm"
    }
    limits = {name: size for name, size in {**_HELPER_LIMITS, **both}.items() if name != "shm"}
    # Kubernetes refuses a limit below its request.
    return {
        "requests": requests,
        "limits": {name: max(size, requests[name], key=amount) for name, size in limits.items()},
    }


def _literal(text: str) -> str:
    """Escape text for the kubelet, which expands `$(NAME)` and halves `$$`."""
    return text.replace("$", "$$")
