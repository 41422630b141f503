"""Verdicts from pods whose statuses are written here as the kubelet and the controllers write them."""

import pytest

from tests.support.training import job_request
from trainlane.core.records.contracts import Owner
from trainlane.steps.train.attempt_spec import attempt_spec
from trainlane.steps.train.backends.kubernetes import job_status
from trainlane.steps.train.backends.kubernetes.job_status import JobStatusTracker
from trainlane.steps.train.kinds.base import OperatorState

ACTIVE, SUCCEEDED = OperatorState("active"), OperatorState("succeeded")


class Kind:
    waits_for_node_0 = "init-pytorch"

    def __init__(self, rule):
        self.success_rule = lambda attempt: rule

    def rank(self, attempt, pod):
        return pod["metadata"]["rank"]


def ranks(rule="ranks"):
    kind = "mpijob" if rule == "launcher" else "job"
    return JobStatusTracker(
        attempt_spec(job_request(nodes=2, kind=kind), Owner(uid="u", workflow="w"), 1, "/v"), Kind(rule)
    )


def pod(rank, state="running", uid=None, deleted=None, disruption=None, status=None, **details):
    """`state` is running, waiting, or an exit status."""
    phase = {"running": "Running", "waiting": "Pending", 0: "Succeeded"}.get(state, "Failed")
    if isinstance(state, int):
        state, details = "terminated", {"exitCode": state, "finishedAt": "2026-01-01T00:00:10Z", **details}
    metadata = {"name": f"pod-{rank}", "uid": uid or f"uid-{rank}", "rank": rank}
    if deleted is not None:
        metadata |= {
            "deletionTimestamp": f"2026-01-01T00:02:{deleted:02}Z",
            "deletionGracePeriodSeconds": 120,
        }
    container = {
        "name": "main",
        "image": "team/torch:1",
        "imageID": "team/torch@sha256:ab",
        "state": {state: details},
    }
    conditions = [{"type": "DisruptionTarget", "status": "True", "reason": disruption}] if disruption else []
    return {
        "metadata": metadata,
        "spec": {"nodeName": f"host-{rank}", "containers": [{"name": "main"}]},
        "status": {
            "phase": phase,
            "containerStatuses": [container],
            "conditions": conditions,
            **(status or {}),
        },
    }


def test_it_runs_once_every_rank_does():
    assert ranks().observe(ACTIVE, [pod(0), pod(1, "waiting")]).phase == "waiting"
    seen = ranks().observe(ACTIVE, [pod(1), pod(0)])
    assert (seen.phase, seen.hosts, seen.image_digest) == ("running", ("host-0", "host-1"), "sha256:ab")


def test_the_masters_success_is_not_the_jobs():
    job = ranks()
    assert job.observe(SUCCEEDED, [pod(0, 0), pod(1)]).phase == "running"
    assert (
        job.observe(SUCCEEDED, [pod(0, 0), pod(1, 3)]).failure.message
        == "node 1 (on host-1) exited with status 3"
    )


@pytest.mark.parametrize(
    ("first", "container", "phase"),
    [(0, "init-pytorch", "failed"), ("running", "init-pytorch", "waiting"), (0, "own", "waiting")],
)
def test_a_worker_that_waits_for_a_finished_master_is_given_up(monkeypatch, first, container, phase):
    init = {"initContainerStatuses": [{"name": container, "state": {"running": {}}}]}
    job, pods = ranks(), [pod(0, first), pod(1, "waiting", status=init)]
    assert job.observe(SUCCEEDED, pods).phase == "waiting"
    monkeypatch.setattr(job_status, "_LEFT_BEHIND_S", -1)
    assert job.observe(SUCCEEDED, pods).phase == phase


def test_a_rank_that_succeeded_may_be_collected():
    job = ranks()
    job.observe(ACTIVE, [pod(0, 0), pod(1)])
    seen = job.observe(ACTIVE, [pod(1, 0)])
    assert (seen.phase, seen.unseen) == ("succeeded", ())


def test_a_rank_whose_end_was_not_seen_is_left_to_the_volume():
    assert ranks().observe(SUCCEEDED, [pod(0, 0)]).unseen == (1,)


def test_a_rank_replaced_between_two_looks_is_noticed():
    job = ranks()
    job.observe(ACTIVE, [pod(0), pod(1)])
    failure = job.observe(ACTIVE, [pod(0), pod(1, uid="new")]).failure
    assert (failure.cause, failure.node) == ("killed", 1)


def test_a_pod_replaced_before_it_ran_does_no_harm():
    assert ranks().observe(ACTIVE, [pod(0), pod(1, "waiting", deleted=1)]).phase == "waiting"


@pytest.mark.parametrize(
    ("second", "cause", "retryable"),
    [
        (pod(1, 137, reason="OOMKilled"), "host-oom", False),
        (pod(1, deleted=5), "killed", True),
        (pod(1, 143, deleted=5), "killed", True),
        (pod(1, deleted=20, disruption="PreemptionByScheduler"), "preempted", True),
        (pod(1, deleted=20, disruption="DeletionByTaintManager"), "node-lost", True),
        (
            pod(1, 137, status={"reason": "Evicted", "message": "The node was low on resource: memory."}),
            "evicted",
            True,
        ),
        (
            pod(
                1,
                137,
                status={"reason": "Evicted", "message": "usage exceeds the total limit of containers 1Gi."},
            ),
            "ephemeral-storage",
            False,
        ),
        (
            pod(1, "waiting", status={"phase": "Failed", "reason": "UnexpectedAdmissionError"}),
            "evicted",
            True,
        ),
        (pod(1, 128, reason="StartError", message='exec: "bash": not found'), "cannot-start", False),
    ],
)
def test_what_the_cluster_did_comes_before_a_peers_exit(second, cause, retryable):
    failure = ranks().observe(ACTIVE, [pod(0, 1), second]).failure
    assert (failure.node, failure.cause, failure.retryable) == (1, cause, retryable)


def test_pods_that_the_controller_deleted_after_a_bug_are_not_the_cause():
    failure = (
        ranks()
        .observe(OperatorState("failed", "BackoffLimitExceeded"), [pod(0, deleted=10), pod(1, 1)])
        .failure
    )
    assert (failure.node, failure.cause) == (1, None)


@pytest.mark.parametrize(
    ("reason", "message", "phase"),
    [
        ("ErrImagePull", "team/torch:1: not found", "failed"),
        ("InvalidImageName", "", "failed"),
        ("ErrImagePull", "dial tcp: i/o timeout", "waiting"),
        ("CreateContainerConfigError", "couldn't find key TOKEN in Secret", "failed"),
        ("CreateContainerConfigError", "failed to sync secret cache", "waiting"),
    ],
)
def test_only_an_obstacle_that_may_pass_is_waited_for(reason, message, phase):
    seen = ranks().observe(ACTIVE, [pod(0), pod(1, "waiting", reason=reason, message=message)])
    assert seen.phase == phase
    assert message in (seen.reason or seen.failure.message)


def test_an_mpi_jobs_verdict_is_its_launchers():
    workers = [pod(None, uid="a"), pod(None, 143, uid="b", deleted=11)]
    assert ranks("launcher").observe(ACTIVE, [pod(0, 0), *workers]).phase == "succeeded"
    assert ranks("launcher").observe(ACTIVE, [pod(0, 2), *workers]).failure.node == 0


def test_an_mpi_jobs_hosts_are_its_workers():
    launcher, first, second = pod(0), pod(None, uid="a"), pod(None, uid="b")
    for each, index, host in ((launcher, "0", "small"), (second, "1", "host-b"), (first, "0", "host-a")):
        each["metadata"]["labels"] = {"training.kubeflow.org/replica-index": index}
        each["spec"]["nodeName"] = host
    assert ranks("launcher").observe(ACTIVE, [second, first, launcher]).hosts == ("host-a", "host-b")


def test_with_recovery_on_failed_pods_are_the_operators_business():
    job = ranks("operator")
    assert job.observe(ACTIVE, [pod(0), pod(1, 1)]).phase == "running"
    assert job.observe(ACTIVE, [pod(0)]).phase == "waiting"
    assert job.observe(SUCCEEDED, []).phase == "succeeded"
    assert job.observe(OperatorState("failed", "no retries left"), []).failure.message.endswith(
        "no retries left"
    )


def test_a_job_that_is_gone_has_failed():
    assert ranks().observe(None, []).failure.message == "killed: the job was deleted"
