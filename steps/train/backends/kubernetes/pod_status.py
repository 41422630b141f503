"""What a pod's status says. Nothing here does I/O."""

import re
from collections.abc import Iterator

from trainlane.core import clock
from trainlane.core.kube.client import Object, dig
from trainlane.core.kube.refusals import BAD_IMAGE, PULLING, is_final, registry_answer
from trainlane.core.records.results import Failure
from trainlane.steps.train import causes

_CANNOT_CREATE = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_NODE_LOST = ("DeletionByTaintManager", "DeletionByPodGC", "NodeLost")


def has_started(pod: Object) -> bool:
    return any(status["state"].keys() & {"running", "terminated"} for status in _statuses(pod, init=False))


def has_succeeded(pod: Object) -> bool:
    """Return whether the job's own container exited 0. A patch's sidecar may run for ever."""
    exit_status = dig(main_status(pod), "state", "terminated", "exitCode")
    return bool(exit_status == 0 or dig(pod, "status", "phase") == "Succeeded")


def main_container(pod: Object) -> str:
    containers = pod["spec"]["containers"]
    ours = (container for container in containers if "trainlane" in container.get("command", []))
    return str(next(ours, containers[0])["name"])


def main_status(pod: Object) -> Object:
    name = main_container(pod)
    return next((status for status in _statuses(pod, init=False) if status["name"] == name), {})


def failure(pod: Object, node: int | None) -> Failure | None:
    """Return why the pod has failed, or is about to."""
    if has_succeeded(pod):
        return None
    who, status = name(pod, node), pod.get("status") or {}
    ended = [(each["name"], dig(each, "state", "terminated")) for each in _statuses(pod)]
    crashed = [(container, end) for container, end in ended if end and end["exitCode"]]
    if any(end.get("reason") == "OOMKilled" for _, end in crashed):
        return causes.failure("host-oom", f"{who} went over its memory limit (OOMKilled)", node)
    if disruption := _disruption(pod, who, node):
        return disruption
    for container, end in crashed:
        if end.get("reason") in ("StartError", "ContainerCannotRun"):
            return causes.failure("cannot-start", f"{who}: {end.get('message', '')}", node)
        if container == main_container(pod) and not _was_deleted_first(pod):
            return causes.exited(node, end["exitCode"], who)
    if pod["metadata"].get("deletionTimestamp"):
        return causes.failure("killed", f"the pod of {who} was deleted", node)
    if status.get("phase") != "Failed":
        return None
    details = [
        f"{container} exited with {end['exitCode']}: {end.get('message', '')}" for container, end in crashed
    ]
    return causes.failure("cannot-start", f"{who}: {'; '.join(details) or status.get('message')}", node)


def failed_at(pod: Object) -> float:
    """Return when the pod ended or was deleted, whichever came first."""
    times = [_deleted_at(pod), _finished_at(pod)]
    return min((time for time in times if time is not None), default=0)


def obstacle(pod: Object, node: int | None) -> tuple[Failure, bool] | None:
    """Return what keeps a scheduled pod from starting, and whether that is sure to last."""
    for status in _statuses(pod):
        waiting = dig(status, "state", "waiting") or {}
        reason, text = waiting.get("reason"), waiting.get("message", "")
        if reason in (*PULLING, *BAD_IMAGE):
            text = registry_answer(text)
            found = causes.failure("image-pull", f"cannot pull {status['image']}: {text}".rstrip(": "), node)
        elif reason in _CANNOT_CREATE:
            found = causes.failure("cannot-start", text, node)
        else:
            continue
        return found, is_final(reason, text)
    return None


def waiting_reason(pod: Object) -> str | None:
    if (scheduled := _condition(pod, "PodScheduled")).get("status") == "False":
        # What preemption could not do follows every such message, and doubles its length.
        return re.split(" no new claims| preemption:", scheduled.get("message") or scheduled["reason"])[0]
    if not pod["spec"].get("nodeName"):
        return None
    if container := running_init_container(pod):
        return f"the init container {container} is running"
    return "pulling the image and starting the containers"


def running_init_container(pod: Object) -> str | None:
    """Return the name of the init container that the pod is waiting for."""
    statuses = dig(pod, "status", "initContainerStatuses") or []
    return next(
        (each["name"] for each in statuses if "running" in each["state"] and not each.get("ready")), None
    )


def name(pod: Object, node: int | None) -> str:
    who = pod["metadata"]["name"] if node is None else f"node {node}"
    return f"{who} (on {host})" if (host := pod["spec"].get("nodeName")) else str(who)


def stopped_by_kueue(message: str, node: int | None = None) -> Failure:
    """Return `preempted`, unless Kueue will not run the job again, as when a person has deactivated it."""
    return causes.failure("evicted" if "deactivated" in message else "preempted", f"Kueue: {message}", node)


def volcano_preempts(message: str) -> bool:
    """Return whether Volcano evicts a pod for another job. It also does so for a faulty chip."""
    return message.endswith(tuple(f"because of {why}" for why in ("preempt", "reclaim", "evict", "shuffle")))


def _disruption(pod: Object, who: str, node: int | None) -> Failure | None:
    status, target = pod.get("status") or {}, _condition(pod, "DisruptionTarget")
    if (by_kueue := _condition(pod, "TerminationTarget")).get("status") == "True":
        return stopped_by_kueue(by_kueue.get("message", ""), node)
    # Volcano marks the pod so, and its newer releases also as a DisruptionTarget, whatever the reason.
    if (ready := _condition(pod, "Ready")).get("reason") == "Evict":
        text = ready.get("message", "")
        return causes.failure("preempted" if volcano_preempts(text) else "evicted", f"{who}: {text}", node)
    if target.get("status") == "True" and (
        pod["metadata"].get("deletionTimestamp") or status["phase"] == "Failed"
    ):
        reason, text = target.get("reason"), status.get("message") or target.get("message", "")
    elif status.get("reason") and status.get("phase") in ("Failed", "Unknown"):
        reason, text = status["reason"], status.get("message", "")
    else:
        return None
    if reason in _NODE_LOST:
        cause: causes.Cause = "node-lost"
    elif reason == "PreemptionByScheduler":
        cause = "preempted"
    elif reason == "DeadlineExceeded":
        cause = "timeout"
    elif re.search(r"exceed(s|ed) (the|its) (total |local ephemeral storage )?limit", text):
        cause = "ephemeral-storage"  # its own limit, so it would happen again
    else:
        cause = "evicted"
    return causes.failure(cause, f"{who}: {reason}: {text}", node)


def _was_deleted_first(pod: Object) -> bool:
    deleted, finished = _deleted_at(pod), _finished_at(pod)
    if deleted is None or finished is None:
        return False
    # The wrapper answers SIGTERM with 143, so any other status is the command's own.
    return dig(main_status(pod), "state", "terminated", "exitCode") in (137, 143) and deleted <= finished + 1


def _deleted_at(pod: Object) -> float | None:
    metadata = pod["metadata"]
    if not metadata.get("deletionTimestamp"):
        return None
    return float(clock.epoch(metadata["deletionTimestamp"]) - metadata.get("deletionGracePeriodSeconds", 0))


def _finished_at(pod: Object) -> float | None:
    finished = dig(main_status(pod), "state", "terminated", "finishedAt")
    return clock.epoch(finished) if finished else None


def _condition(pod: Object, kind: str) -> Object:
    return next((each for each in dig(pod, "status", "conditions") or [] if each["type"] == kind), {})


def _statuses(pod: Object, *, init: bool = True) -> Iterator[Object]:
    if init:
        yield from dig(pod, "status", "initContainerStatuses") or []
    yield from dig(pod, "status", "containerStatuses") or []
