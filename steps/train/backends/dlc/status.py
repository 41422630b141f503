"""What GetJob's answer says about an attempt."""

import re
from pathlib import Path

from trainlane.core.nfs import fresh
from trainlane.core.pai.client import Body
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.results import Failure
from trainlane.steps.train import causes
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.backends.protocol import Observation


def observation(job: Body, attempt: AttemptSpec) -> Observation:
    status, pods = str(job.get("Status")), ranked_pods(job, attempt)
    detail = ": ".join(filter(None, (job.get("ReasonCode"), job.get("ReasonMessage"))))
    description = f"DLC job {job['JobId']} is {status}" + (f" ({' '.join(detail.split())})" if detail else "")
    hosts = tuple(pods.get(rank, {}).get("NodeName", "") for rank in range(max(pods, default=-1) + 1))
    if status in ("Succeeded", "SucceededReserving"):
        unseen = tuple(rank for rank, pod in pods.items() if pod.get("Status") != "Succeeded")
        return Observation("succeeded", hosts=hosts, unseen=unseen)
    if status in ("Failed", "FailedReserving"):
        return Observation("failed", failure=_failure(description, pods, attempt), hosts=hosts)
    if status in ("Stopping", "Stopped"):
        return Observation("failed", failure=causes.failure("stopped", description), hosts=hosts)
    return Observation("running", hosts=hosts) if status == "Running" else Observation("waiting", description)


def ranked_pods(job: Body, attempt: AttemptSpec) -> dict[int, Body]:
    """Return the pods that run the command, by node rank. Of an MPIJob that is only the launcher."""
    pods = job.get("Pods") or []
    leaders = [pod for pod in pods if pod.get("Type", "").lower() in ("master", "launcher")]
    ranked = dict(enumerate(leaders[:1]))
    if not attempt.job.traits.runs_on_launcher:
        for pod in pods:
            if index := re.search(r"-worker-(\d+)$", pod.get("PodId", "")):
                ranked[int(index[1]) + (attempt.job.nodes > 1)] = pod
    return dict(sorted(ranked.items()))


def _failure(description: str, pods: dict[int, Body], attempt: AttemptSpec) -> Failure:
    """Return why a job failed, by the exit statuses on the volume, since DLC gives none.

    A failed node that left none was killed.
    """
    folder = AttemptDir(fresh(Path(attempt.log_folder)))
    exits = folder.exits()
    failed = [rank for rank, pod in pods.items() if pod.get("Status") == "Failed"]
    for rank in failed:
        if rank not in exits and folder.log(rank).exists():
            return causes.failure("killed", f"node {rank} ended with no exit status; {description}", rank)
    exited = (causes.exited(rank, status) for rank, status in exits.items() if status)
    return next(exited, None) or Failure(message=description, node=next(iter(failed), None))
