"""Why a job has not started, even when it has no pod to ask."""

import re
from collections.abc import Iterator

from trainlane.core.kube.client import ForbiddenError, Kube, NotFoundError, Object, dig
from trainlane.steps.train.backends.kubernetes import pod_status
from trainlane.steps.train.kinds.rbac import QUEUE_ENTRIES

# The scheduler's own message is on the pod already, and the other is no obstacle.
_NOISE = ("FailedScheduling", "SetPodTemplateRestartPolicy")


def why(kube: Kube, namespace: str, job: Object, present: list[Object], own_reason: str | None) -> str:
    """Return why a job has not started. `own_reason` is what the job's conditions say."""
    pending = sorted((pod for pod in present if not pod_status.has_started(pod)), key=_is_scheduled)
    if pending and _is_scheduled(pending[0]):
        return of_pod(kube, namespace, pending[0])
    reasons = [pod_status.waiting_reason(pending[0]) if pending else None]
    for entry in queue_entries(kube, namespace, job, present):
        reasons += [_warning(kube, namespace, entry), _unmet_condition(entry)]
    if not pending:
        reasons += [_warning(kube, namespace, job), own_reason]
    if found := [*dict.fromkeys(filter(None, reasons))]:
        return "; ".join(found)
    if pending:
        return f"{pending[0]['spec'].get('schedulerName')} has not placed its pods yet"
    return f"the controller of {job['kind']}s has not made all of its pods yet"


def of_pod(kube: Kube, namespace: str, pod: Object) -> str:
    """Return why one pod has not started. A mount that fails shows only in its events."""
    return _warning(kube, namespace, pod) or pod_status.waiting_reason(pod) or "it has no node yet"


def _is_scheduled(pod: Object) -> bool:
    return bool(pod["spec"].get("nodeName"))


def queue_entries(kube: Kube, namespace: str, job: Object, present: list[Object]) -> Iterator[Object]:
    """Yield the PodGroups and Workloads that the job, or its pod, owns."""
    uids = {item["metadata"]["uid"] for item in (job, *present)}
    for api in QUEUE_ENTRIES:
        for entry in list_if_allowed(kube, api.api_version, api.plural, namespace):
            if any(owner["uid"] in uids for owner in entry["metadata"].get("ownerReferences", [])):
                yield entry


def _unmet_condition(entry: Object) -> str | None:
    for condition in reversed(dig(entry, "status", "conditions") or []):
        unmet = (condition.get("type"), condition.get("status")) in (
            ("Unschedulable", "True"),
            ("QuotaReserved", "False"),
            ("Admitted", "False"),
        )
        if unmet and (text := condition.get("message") or condition.get("reason")):
            return str(text)
    return None


def _warning(kube: Kube, namespace: str, subject: Object) -> str | None:
    """Return an object's latest warning. Volcano reports a full queue in an event of type Normal."""
    events = list_if_allowed(
        kube, "v1", "events", namespace, f"involvedObject.uid={subject['metadata']['uid']}"
    )
    warnings = [
        event
        for event in events
        if (event.get("type") == "Warning" and event.get("reason") not in _NOISE)
        or event.get("reason") == "Unschedulable"
    ]
    if not warnings:
        return None
    latest = max(warnings, key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "")
    # Each try names another pod, which is no change of reason.
    text = re.sub(r'\(combined from similar events\): |(?<=pods) "[^"]*"', "", latest.get("message", ""))
    return f"{latest.get('reason')}: {text}"


def list_if_allowed(
    kube: Kube, api_version: str, plural: str, namespace: str, fields: str | None = None
) -> list[Object]:
    try:
        return kube.list(api_version, plural, namespace, fields=fields)
    except (NotFoundError, ForbiddenError):
        return []
