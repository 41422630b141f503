"""What is particular to each kind: its spec, its queue and its status."""

import pytest

from tests.support.attempts import VARIANTS, render, templates
from tests.support.operators import pods_of
from trainlane.configs.resolve.job_rules import KUEUE_LABEL
from trainlane.steps.train.kinds.base import OperatorState
from trainlane.steps.train.kinds.registry import KINDS

BY_VOLCANO = {"spec": {"schedulerName": "volcano"}}
BY_CONDITIONS = {"job": "Complete", "trainjob": "Complete"} | dict.fromkeys(
    ("pytorchjob", "paddlejob", "mpijob", "ascendjob"), "Succeeded"
)


def job_of(variant, cluster=None, **job):
    return render(variant, "cpu", cluster, **job)[1][-1]


def conditions(*held, **details):
    return {"status": {"conditions": [{"type": name, "status": "True", **details} for name in held]}}


def test_every_kind_has_a_test_variant():
    assert set(KINDS) == {keys["kind"] for keys, _ in VARIANTS.values()}


@pytest.mark.parametrize("variant", VARIANTS)
def test_one_node_is_one_pod_with_devices(variant):
    pods = pods_of(render(variant, "h100", nodes=1)[1])
    limits = [pod["spec"]["containers"][0]["resources"]["limits"] for pod in pods]
    assert [each["nvidia.com/gpu"] for each in limits if "nvidia.com/gpu" in each] == [8]


def test_a_pytorchjob_keeps_failed_pods_and_leaves_world_size_at_the_node_count():
    spec = job_of("pytorchjob", nodes=4)["spec"]
    assert spec.keys() == {"runPolicy", "pytorchReplicaSpecs"}
    assert spec["runPolicy"] == {"cleanPodPolicy": "None"}
    roles = {
        name: (role["replicas"], role["restartPolicy"]) for name, role in spec["pytorchReplicaSpecs"].items()
    }
    assert roles == {"Master": (1, "Never"), "Worker": (3, "Never")}
    assert list(job_of("pytorchjob", nodes=1)["spec"]["pytorchReplicaSpecs"]) == ["Master"]


def test_an_indexed_jobs_service_selects_its_pods_before_they_are_ready():
    _, (service, job) = render("job")
    (template,) = templates(job)
    assert template["spec"]["subdomain"] == service["metadata"]["name"]
    assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
    assert (service["spec"]["clusterIP"], service["spec"]["publishNotReadyAddresses"]) == ("None", True)
    assert (job["spec"]["backoffLimit"], job["spec"]["completionMode"]) == (0, "Indexed")


def test_an_mpijob_has_a_slot_for_each_device_and_frees_its_idle_workers():
    v2, v1 = (job_of(variant, devices=4)["spec"] for variant in ("mpijob-v2beta1", "mpijob-v1"))
    assert v2["slotsPerWorker"] == v1["slotsPerWorker"] == 4
    assert v2["runPolicy"] == {"cleanPodPolicy": "Running", "backoffLimit": 0}
    assert v1["runPolicy"] == {"cleanPodPolicy": "Running"}
    assert KINDS["mpijob"].success_rule(render("mpijob-v1")[0]) == "launcher"


def test_a_volcano_job_ends_when_a_pod_fails_or_is_evicted():
    spec = job_of("volcano", nodes=3)["spec"]
    assert {p["event"]: p["action"] for p in spec["policies"]} == dict.fromkeys(
        ("PodFailed", "PodEvicted"), "TerminateJob"
    )
    assert (spec["minAvailable"], spec["queue"], spec["schedulerName"]) == (3, "default", "volcano")


@pytest.mark.parametrize("variant", ["pod", "job", "pytorchjob", "paddlejob", "mpijob-v2beta1", "trainjob"])
def test_the_clusters_queue_is_kueues_unless_volcano_schedules_the_pods(variant):
    assert KUEUE_LABEL not in job_of(variant)["metadata"]["labels"]
    assert job_of(variant, {"queue": "team"})["metadata"]["labels"][KUEUE_LABEL] == "team"
    assert (
        job_of(variant, {"queue": "team"}, labels={KUEUE_LABEL: "own"})["metadata"]["labels"][KUEUE_LABEL]
        == "own"
    )

    _, manifests = render(variant, "cpu", {"queue": "team"}, patch=BY_VOLCANO)
    assert KUEUE_LABEL not in manifests[-1]["metadata"]["labels"]
    assert templates(manifests)[0]["metadata"]["annotations"]["scheduling.volcano.sh/queue-name"] == "team"
    if policy := manifests[-1]["spec"].get("runPolicy"):
        assert policy["schedulingPolicy"] == {"minAvailable": 2, "queue": "team"}


@pytest.mark.parametrize(
    ("variant", "pods"), [("volcano", 2), ("ascendjob", 2), ("ascendjob-mindspore", 3), ("mpijob-v1", 2)]
)
def test_kinds_that_kueue_cannot_queue_go_to_volcano(variant, pods):
    job = job_of(variant, {"queue": "team"})
    policy = job["spec"]["runPolicy"]["schedulingPolicy"] if "runPolicy" in job["spec"] else job["spec"]
    assert (policy["queue"], policy["minAvailable"]) == ("team", pods)
    assert KUEUE_LABEL not in job["metadata"]["labels"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("job", [{}, {"status": None}, {"status": {"conditions": None, "state": None}}])
def test_a_job_with_no_status_yet_is_active(kind, job):
    assert KINDS[kind].state(job) == OperatorState("active")


@pytest.mark.parametrize(("kind", "done"), BY_CONDITIONS.items())
def test_only_a_condition_that_holds_counts(kind, done):
    state = KINDS[kind].state
    assert state(conditions("Created", done)) == OperatorState("succeeded")
    assert state(conditions("Failed", reason="Why", message="so")) == OperatorState("failed", "Why: so")
    assert state(conditions("Failed", done, status="False")) == OperatorState("active")
    assert state(conditions("Suspended", reason="Queued")) == OperatorState("active", "Queued")


def test_an_ascendjob_says_why_it_waits_until_it_runs():
    state = KINDS["ascendjob"].state
    assert state(conditions("Created", reason="PodGroupPending")).reason == "PodGroupPending"
    assert state(conditions("Created", reason="JobCreated")).reason is None
    assert state(conditions("Created", "Running", reason="PodGroupPending")).reason is None
    assert state(conditions("Succeeded", reason="JobRunning")) == OperatorState("succeeded")


@pytest.mark.parametrize(
    ("phase", "expected"),
    [
        *((phase, "active") for phase in ("Pending", "Running", "Restarting", "Completing")),
        *((phase, "failed") for phase in ("Failed", "Aborted", "Terminating", "Terminated")),
        ("Completed", "succeeded"),
    ],
)
def test_volcanos_phases(phase, expected):
    assert KINDS["volcano"].state({"status": {"state": {"phase": phase}}}).phase == expected


def test_a_pods_phases():
    state = KINDS["pod"].state
    assert state({"status": {"phase": "Succeeded"}}) == OperatorState("succeeded")
    assert state({"status": {"phase": "Failed", "reason": "Evicted"}}) == OperatorState("failed", "Evicted")


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("given", [{"priority": "high"}, {"patch": {"spec": {"priorityClassName": "high"}}}])
def test_priority_reaches_every_pod_and_what_becomes_the_podgroup(variant, given):
    _, manifests = render(variant, "ascend-910b", **given)
    assert {template["spec"]["priorityClassName"] for template in templates(manifests)} == {"high"}
    spec = manifests[-1]["spec"]
    if "runPolicy" in spec:
        assert spec["runPolicy"]["schedulingPolicy"]["priorityClass"] == "high"
    if variant == "volcano":
        assert spec["priorityClassName"] == "high"


def test_a_jobs_priority_wins_over_its_profiles():
    cluster = {"accelerators": {"cpu": {"patch": {"spec": {"priorityClassName": "usual"}}}}}
    assert job_of("volcano", cluster)["spec"]["priorityClassName"] == "usual"
    job = job_of("volcano", cluster, priority="high")
    assert job["spec"]["priorityClassName"] == templates(job)[0]["spec"]["priorityClassName"] == "high"


@pytest.mark.parametrize(("patch", "least"), [(BY_VOLCANO, "3"), ({}, None)])
def test_volcano_places_all_pods_of_a_plain_job_or_none(patch, least):
    runtime = render("trainjob", nodes=3, patch=patch)[1][0]
    jobs = (
        job_of("job", nodes=3, patch=patch),
        runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"],
    )
    assert [job["metadata"]["annotations"].get("scheduling.volcano.sh/group-min-member") for job in jobs] == [
        least
    ] * 2


def test_only_v2beta1_takes_another_mpi():
    attempt, (job,) = render("mpijob-v2beta1", options={"implementation": "Intel"})
    assert job["spec"]["mpiImplementation"] == "Intel"
    assert "mpiImplementation" not in job_of("mpijob-v2beta1")["spec"]
    on_v2, on_v1 = (KINDS["mpijob"].unsupported(attempt.job, api) for api in KINDS["mpijob"].apis)
    assert (on_v2, "knows only OpenMPI" in on_v1) == (None, True)


def test_a_launchers_requests_set_no_limit_but_never_pass_one():
    job = job_of("mpijob-v2beta1", options={"launcher_requests": {"cpu": "8", "memory": "2Gi"}})
    assert templates(job["spec"]["mpiReplicaSpecs"]["Launcher"])[0]["spec"]["containers"][0]["resources"] == {
        "requests": {"cpu": "8", "memory": "2Gi"},
        "limits": {"cpu": "8", "memory": "16Gi"},
    }
