"""Where the cluster's `queue` goes: to Volcano if Volcano schedules the pods, else to Kueue."""

from trainlane.configs.resolve.job_rules import KUEUE_LABEL
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.kinds.base import Manifest

VOLCANO = "volcano"


def kueue_labels(attempt: AttemptSpec) -> dict[str, str]:
    queue = attempt.cluster.queue
    return {KUEUE_LABEL: queue} if queue and not uses_volcano(attempt) else {}


def pod_annotations(attempt: AttemptSpec) -> dict[str, str]:
    """Return the queue's name as Volcano reads it from a pod that is in no operator's PodGroup."""
    queue = attempt.cluster.queue
    return {"scheduling.volcano.sh/queue-name": queue} if queue and uses_volcano(attempt) else {}


def gang_annotations(attempt: AttemptSpec) -> dict[str, str]:
    """Return what a plain Job needs for Volcano to place all of its pods or none."""
    return {"scheduling.volcano.sh/group-min-member": str(attempt.job.nodes)} if uses_volcano(attempt) else {}


def scheduling_policy(attempt: AttemptSpec, pods: int, priority_key: str = "priorityClass") -> Manifest:
    """Return what an operator copies into the job's PodGroup.

    Volcano ranks jobs by the PodGroup's priority class, and not by their pods'.
    """
    policy = {"minAvailable": pods, "queue": attempt.cluster.queue or "default"}
    return policy | ({priority_key: priority} if (priority := attempt.job.priority_class) else {})


def uses_volcano(attempt: AttemptSpec) -> bool:
    return bool((attempt.job.patch.get("spec") or {}).get("schedulerName") == VOLCANO)
