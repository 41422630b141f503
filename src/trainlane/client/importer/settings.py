"""Limits, queues and the like: of the job's own `spec`, and of its pod's."""

from trainlane.client.importer.draft import Draft
from trainlane.client.importer.models import Tree
from trainlane.configs.schema.kinds import KIND_TRAITS
from trainlane.core import clock
from trainlane.core.atomic import to_json

# The launcher decides these, or they follow from the number of nodes.
_MANAGED = (
    "cleanPodPolicy",
    "ttlSecondsAfterFinished",
    "launcherCreationPolicy",
    "completionMode",
    "selector",
)
_POD_DEFAULTS = {
    "dnsPolicy": "ClusterFirst",
    "schedulerName": "default-scheduler",
    "serviceAccount": "default",
    "serviceAccountName": "default",
    "preemptionPolicy": "PreemptLowerPriority",
    "priority": 0,
    "enableServiceLinks": True,
}
_CONTAINER_DEFAULTS = {"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}
_OPERATOR_PORTS = ("pytorchjob-port", "ascendjob-port", "master")


def take_job_settings(draft: Draft, devices: int, pods: int) -> None:
    rest = draft.rest
    if deadline := rest.pop("activeDeadlineSeconds", None) or draft.pod.pop("activeDeadlineSeconds", None):
        draft.job["timeout"] = _duration(deadline)
    if retries := rest.pop("backoffLimit", None) or rest.pop("maxRetry", None):
        draft.job["retries"] = retries
    if (queue := rest.pop("queue", "default")) != "default":
        draft.cluster.append(f"queue: {queue}")
        draft.pod.setdefault("schedulerName", "volcano")  # else the name would be taken for Kueue's
    if (folder := rest.pop("sshAuthMountPath", "/root/.ssh")) != "/root/.ssh":
        draft.options["ssh_folder"] = folder
    if scheduler := rest.pop("schedulerName", None):
        draft.pod.setdefault("schedulerName", scheduler)
    if priority := rest.pop("priorityClass", None) or rest.pop("priorityClassName", None):
        draft.job["priority"] = priority
    if plugins := [name for name in rest.pop("plugins", {}) if name not in ("env", "svc", "pytorch")]:
        draft.notes.append(f"Volcano's plugins {', '.join(plugins)} are left out; for MPI use kind: mpijob")
    if (implementation := rest.pop("mpiImplementation", "OpenMPI")) != "OpenMPI":
        draft.options["implementation"] = implementation
    if (processes := str(rest.pop("nprocPerNode", "auto"))) not in ("auto", "gpu", str(devices)):
        draft.notes.append(
            f"it ran {processes} processes on each node, and now runs one for each of {devices} devices; to "
            f"keep that, give torchrun --nproc-per-node={processes}"
        )
    as_made: Tree = {"minAvailable": pods, "slotsPerWorker": devices, "suspend": False}
    as_made |= {"successPolicy": "AllWorkers", "managedBy": "trainer.kubeflow.org/trainjob-controller"}
    draft.notes += [
        f"{key}: {to_json(value, indent=None)} is left out"
        for key, value in rest.items()
        if key not in _MANAGED and value != as_made.get(key)
    ]


def take_pod_settings(draft: Draft) -> None:
    pod, main = draft.pod, draft.main
    pod.pop("restartPolicy", None)
    if secrets := [secret.get("name", "") for secret in pod.pop("imagePullSecrets", [])]:
        draft.cluster.append(f"pull_secrets: [{', '.join(secrets)}]")
    if grace := pod.get("terminationGracePeriodSeconds"):
        del pod["terminationGracePeriodSeconds"]
        if _duration(grace) != KIND_TRAITS[draft.kind].options.model_fields["grace_period"].default:
            draft.options["grace_period"] = _duration(grace)
    if draft.kind != "pod":  # the job kind names its pods, and its nodes find each other by those names
        pod.pop("subdomain", None)
        if name := pod.pop("hostname", None):
            draft.notes.append(f"hostname: {name} is left out")
    if host := pod.pop("nodeName", None):
        draft.notes.append(f"nodeName: {host} is left out")
    for holder, defaults in ((pod, _POD_DEFAULTS), (main, _CONTAINER_DEFAULTS)):
        for key in [key for key, usual in defaults.items() if holder.get(key) == usual]:
            del holder[key]
    if "serviceAccountName" in pod:  # trainlane's pods get no token unless they ask
        pod.setdefault("automountServiceAccountToken", True)
    if draft.kind in ("volcano", "ascendjob") and pod.get("schedulerName") == "volcano":
        del pod["schedulerName"]
    if draft.kind not in ("pod", "job"):
        main["ports"] = [port for port in main.get("ports", []) if port.get("name") not in _OPERATOR_PORTS]
    for entry in main.get("env", []):
        field = entry.get("valueFrom", {}).get("fieldRef")
        if isinstance(field, dict) and field.get("apiVersion") == "v1":
            del field["apiVersion"]


def _duration(seconds: object) -> str:
    return clock.format_limit(seconds) if isinstance(seconds, int) else f"{seconds}s"
