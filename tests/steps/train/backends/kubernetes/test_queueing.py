"""Queues and schedulers, on statuses and events as their source writes them.

Volcano's are those of 1.7 and 1.15. tests/cluster/test_queues.py has the real Kueue.
"""

import pytest

from tests.support.attempts import render
from tests.support.operators import pods_of
from trainlane.steps.train.backends.kubernetes.backend import KubernetesBackend
from trainlane.steps.train.supervisor.classify import Evidence, classify

EARLIER, MADE, LATER = (f"2026-01-01T00:0{minute}:00Z" for minute in (0, 1, 2))
QUEUE = {"queue": "team"}
BY_KUEUE = "Preempted to accommodate a workload (UID: 1, JobUID: 2) due to prioritization in the ClusterQueue"
TERMINATED = {"state": {"phase": "Terminated"}}


class Cluster:
    """Holds one job, whose pods run from the start."""

    def __init__(self, variant, accelerator="cpu", cluster=None, has_kueue=True, **job):
        self.attempt, manifests = render(variant, accelerator, cluster, **job)
        self.job, self.events, self.has_kueue = manifests[-1], [], has_kueue
        self.job["metadata"]["uid"] = "job"
        self.pods, self.workloads = pods_of(manifests), []
        for pod in self.pods:
            pod["metadata"] |= {"uid": pod["metadata"]["name"], "creationTimestamp": MADE}
            self.set_state(pod, "Running", running={})
        self.backend = KubernetesBackend(self, "team", self.attempt.owner)
        self.backend.submit(self.attempt)
        self.first = self.observe()

    def observe(self):
        return self.backend.observe(self.attempt)

    def set_state(self, pod, phase, **state):
        pod["status"] = {
            "phase": phase,
            "containerStatuses": [{"name": pod["spec"]["containers"][0]["name"], "state": state}],
        }

    def record(self, subject, reason, message, at=LATER):
        about = {key: subject["metadata"][key] for key in ("name", "uid")}
        self.events.append(
            {"involvedObject": about, "reason": reason, "message": message, "lastTimestamp": at}
        )

    def served(self, api_version, plural):
        return api_version == self.job["apiVersion"]

    def create(self, plural, body, namespace):
        return self.job | {"spec": {"suspend": self.has_kueue}}

    def get(self, api_version, plural, name, namespace):
        return self.job

    def list(self, api_version, plural, namespace, labels=None, fields=None):
        if plural == "events":
            return [
                event
                for event in self.events
                if fields.partition("=")[2] in (event["reason"], event["involvedObject"]["uid"])
            ]
        return {"pods": self.pods, "workloads": self.workloads}.get(plural, [])


def test_a_job_under_volcano_17_is_seen_to_run():
    assert Cluster("volcano", nodes=12).first.phase == "running"


@pytest.mark.parametrize(
    ("why", "cause"), [("preempt", "preempted"), ("reclaim", "preempted"), ("NPU fault", "evicted")]
)
def test_volcano_marks_the_pod_that_it_evicts(why, cause):
    cluster = Cluster("volcano")
    ready = {
        "type": "Ready",
        "status": "False",
        "reason": "Evict",
        "message": f"Pod is evicted, because of {why}",
    }
    cluster.pods[1]["status"]["conditions"] = [ready]
    failure = cluster.observe().failure
    assert (failure.cause, failure.node) == (cause, 1)


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (("Evict", "Pod is evicted, because of preempt"), "preempted"),
        (("Preempted", "Preempted by pod 1234 on node a"), "preempted"),
        (("Evict", "Pod is evicted, because of preempt", EARLIER), "killed"),
        (("Killing", "Stopping container main"), "killed"),
    ],
)
def test_a_pod_that_goes_between_two_polls_is_explained_by_its_events(event, cause):
    cluster = Cluster("volcano")
    cluster.record(cluster.pods[0], *event)
    cluster.record({"metadata": {"name": "a-colleagues", "uid": "other"}}, "Preempted", "Preempted by pod 1")
    cluster.pods, cluster.job["status"] = [], TERMINATED
    assert cluster.observe().failure.cause == cause


@pytest.mark.parametrize(
    ("settings", "said", "cause"),
    [
        (QUEUE, BY_KUEUE, "preempted"),
        (QUEUE, None, "preempted"),
        (QUEUE, "The workload is deactivated", "evicted"),
        (None, None, "evicted"),
    ],
)
def test_a_running_job_is_suspended(settings, said, cause):
    cluster = Cluster("pytorchjob", cluster=settings)
    cluster.job["spec"]["runPolicy"]["suspend"] = True
    if said:
        cluster.record(cluster.job, "Stopped", said)
    cluster.set_state(cluster.pods[1], "Failed", terminated={"exitCode": 1})  # it has lost its peer
    assert cluster.observe().failure.cause == cause


def test_the_workload_says_why_before_any_event_does():
    cluster = Cluster("job", cluster=QUEUE)
    cluster.job["spec"]["suspend"] = True
    evicted = {"type": "Evicted", "status": "True", "reason": "Preempted", "message": BY_KUEUE}
    cluster.workloads = [
        {"metadata": {"ownerReferences": [{"uid": "job"}]}, "status": {"conditions": [evicted]}}
    ]
    assert cluster.observe().failure.message == f"preempted: Kueue: {BY_KUEUE}"


def test_a_bug_is_not_taken_for_a_preemption_from_before_the_job_ran():
    cluster = Cluster("job", cluster=QUEUE)
    cluster.record(cluster.job, "Stopped", BY_KUEUE, at=EARLIER)
    cluster.set_state(cluster.pods[1], "Failed", terminated={"exitCode": 1})
    assert cluster.observe().failure.message == "node 1 exited with status 1"


def test_a_launcher_that_attaches_learns_of_a_preemption_that_it_missed():
    cluster = Cluster("job", cluster=QUEUE)
    cluster.record(cluster.job, "Stopped", BY_KUEUE)
    cluster.pods, cluster.backend = [], KubernetesBackend(cluster, "team", cluster.attempt.owner)
    assert cluster.observe().failure.cause == "preempted"


@pytest.mark.parametrize(
    ("variant", "settings", "has_kueue", "reported"),
    [
        ("pytorchjob", QUEUE, False, "Kueue did not take this PyTorchJob"),
        ("mpijob-v1", QUEUE, False, "Volcano does not schedule its pods"),
        ("pytorchjob", QUEUE, True, None),
        ("pytorchjob", None, False, None),
        ("volcano", QUEUE, False, None),
        ("ascendjob", QUEUE, False, None),
    ],
)
def test_a_queue_that_nothing_honours_is_reported(variant, settings, has_kueue, reported):
    findings = Cluster(variant, cluster=settings, has_kueue=has_kueue).first.findings
    assert [reported in finding.message for finding in findings] == ([True] if reported else [])


@pytest.mark.parametrize(
    ("options", "exits", "fails"),
    [
        ({"rescheduling": "pod"}, {0: 0, 1: 9}, True),
        ({"rescheduling": "pod"}, {0: 0}, True),
        ({"rescheduling": "pod"}, {0: 0, 1: 0}, False),
        ({"recover_strategy": "elastic-training"}, {0: 0, 1: 9}, False),
    ],
)
def test_ascend_operators_success_needs_every_rank_to_have_finished(options, exits, fails):
    cluster = Cluster("ascendjob", "ascend-910b", options=options)
    cluster.set_state(cluster.pods[0], "Succeeded", terminated={"exitCode": 0})
    cluster.set_state(cluster.pods[1], "Pending", waiting={})
    cluster.job["status"] = {"conditions": [{"type": "Succeeded", "status": "True"}]}
    failure = classify(Evidence(cluster.observe(), exits))
    assert (failure and failure.message) == (
        "killed: the operator reports success, but node 1 never finished" if fails else None
    )
