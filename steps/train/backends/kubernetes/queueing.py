"""What a queue has done with a job: whether it took the job at all, and whether it took its place back."""

from collections.abc import Sequence

from trainlane.configs.resolve.job_rules import KUEUE_LABEL
from trainlane.core import clock
from trainlane.core.kube.client import Kube, Object, dig
from trainlane.core.records.results import Failure, Finding
from trainlane.steps.train import causes
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.backends.kubernetes.pod_status import stopped_by_kueue, volcano_preempts
from trainlane.steps.train.backends.kubernetes.wait_reason import list_if_allowed, queue_entries
from trainlane.steps.train.kinds import queues
from trainlane.steps.train.kinds.base import held_conditions, is_suspended


def kueue_queue(job: Object) -> str | None:
    name: str | None = dig(job, "metadata", "labels", KUEUE_LABEL)
    return name


def ignored_by_kueue(created: Object) -> Finding | None:
    """Return a finding if a job names a queue of Kueue's, and Kueue's webhook let it pass untouched."""
    if (
        not (queue := kueue_queue(created))
        or is_suspended(created)
        or dig(created, "spec", "schedulingGates")
    ):
        return None
    return Finding(
        kind="queue-ignored",
        message=f"the job runs outside the queue {queue}, since Kueue did not take this {created['kind']}; "
        "install Kueue, or add the kind to its integrations.frameworks, or use kind: job. "
        "For a queue of Volcano's, set schedulerName: volcano in the profile's patch",
    )


def ignored_by_volcano(attempt: AttemptSpec, job: Object, pods: Sequence[Object]) -> Finding | None:
    """Return a finding if the cluster's queue was left to Volcano, and another scheduler has the pods."""
    schedulers = {each["spec"].get("schedulerName") for each in (job, *pods)}
    if not attempt.cluster.queue or kueue_queue(job) or not pods or queues.VOLCANO in schedulers:
        return None
    return Finding(
        kind="queue-ignored",
        message=f"the job runs outside the queue {attempt.cluster.queue}, since Volcano does not schedule "
        "its pods; start its operator with --gang-scheduler-name=volcano",
    )


def preemption(kube: Kube, namespace: str, job: Object, started: Sequence[Object]) -> Failure | None:
    """Return the failure that a queue or a scheduler gives for a job that has lost its pods.

    A pod's own conditions say the same, but the pod may go between two polls.
    `started` are the pods that have run. A job that was put back before they were made lost nothing.
    """
    made_at = min((clock.epoch(pod["metadata"]["creationTimestamp"]) for pod in started), default=0)
    if kueue_queue(job):
        # The Workload is marked before the job is stopped, but only until it is admitted again.
        for workload in queue_entries(kube, namespace, job, []):
            if evicted := held_conditions(workload).get("Evicted"):
                return stopped_by_kueue(evicted.get("message", ""))
        for event in list_if_allowed(
            kube, "v1", "events", namespace, f"involvedObject.uid={job['metadata']['uid']}"
        ):
            if event.get("reason") == "Stopped" and _time_of(event) >= made_at:
                return stopped_by_kueue(event.get("message", ""))
    for reason in ("Preempted", "Evict"):  # kube-scheduler's and Volcano's
        for event in list_if_allowed(kube, "v1", "events", namespace, f"reason={reason}"):
            pod, text = event["involvedObject"]["name"], event.get("message", "")
            is_ours = f"{pod}-".startswith(f"{job['metadata']['name']}-") and _time_of(event) >= made_at
            if is_ours and (reason == "Preempted" or volcano_preempts(text)):
                return causes.failure("preempted", f"{pod}: {text}")
    return None


def _time_of(event: Object) -> float:
    return clock.epoch(
        event.get("lastTimestamp") or event.get("eventTime") or event["metadata"]["creationTimestamp"]
    )
