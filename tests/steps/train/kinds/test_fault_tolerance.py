"""Expected values are those of Huawei's MindCluster documents."""

import pytest

from tests.support.attempts import env_of, main_container, render, templates
from trainlane.steps.train.kinds.registry import KINDS

BOTH = pytest.mark.parametrize("variant", ["ascendjob", "ascendjob-mindspore", "volcano"])
RESCHEDULED = {"fault-scheduling": "grace", "fault-retry-times": "3"}
BY_POD = RESCHEDULED | {"pod-rescheduling": "on"}
OURS = (*BY_POD, "subHealthyStrategy", "tor-affinity")


@BOTH
@pytest.mark.parametrize(
    ("options", "labels", "strategy"),
    [
        ({}, {}, None),
        ({"switch_affinity": "normal-schema"}, {"tor-affinity": "normal-schema"}, None),
        ({"sub_health": "ignore"}, {"subHealthyStrategy": "ignore"}, None),
        ({"rescheduling": "job"}, RESCHEDULED, None),
        ({"fault_retries": 10}, RESCHEDULED | {"fault-retry-times": "10"}, None),
        ({"rescheduling": "pod", "fault_scheduling": "force"}, BY_POD | {"fault-scheduling": "force"}, None),
        ({"rescheduling": "process"}, BY_POD, "recover"),
        ({"rescheduling": "process", "dying_gasp": True}, BY_POD, "recover,dump"),
        ({"recover_strategy": "recover,dump", "dying_gasp": True}, BY_POD, "recover,dump"),
        ({"recover_strategy": ["retry"]}, RESCHEDULED, "retry"),
        ({"dying_gasp": True}, RESCHEDULED, "dump"),
        ({"sub_health": "graceExit"}, RESCHEDULED | {"subHealthyStrategy": "graceExit"}, "dump"),
    ],
)
def test_an_option_brings_all_that_it_needs_and_no_more(variant, options, labels, strategy):
    attempt, manifests = render(variant, "ascend-910b", options=options)
    metadata = manifests[-1]["metadata"]
    assert {key: value for key, value in metadata["labels"].items() if key in OURS} == labels
    assert metadata["annotations"].get("recover-strategy") == strategy
    reschedules = "fault-scheduling" in labels
    assert KINDS[attempt.job.kind].success_rule(attempt) == ("operator" if reschedules else "ranks")
    for template in templates(manifests):
        env = env_of(template)
        ports = {port["name"]: port["containerPort"] for port in main_container(template)["ports"]}
        assert env.get("POD_IP") == ({"fieldRef": {"fieldPath": "status.podIP"}} if reschedules else None)
        mindio = (env.get("TTP_PORT"), ports.get("ttp-port"), ports.get("taskd-port"))
        assert mindio == (("8000", 8000, 9601) if strategy else (None, None, None))
        assert template["spec"]["terminationGracePeriodSeconds"] == 360


def test_an_ascendjob_never_has_the_backoff_limit_that_means_unlimited():
    assert "backoffLimit" not in render("ascendjob")[1][-1]["spec"]["runPolicy"]
    assert render("ascendjob", options={"fault_retries": 5})[1][-1]["spec"]["runPolicy"]["backoffLimit"] == 5


def test_a_volcano_job_leaves_failed_pods_to_the_scheduler():
    (job,) = render("volcano", options={"rescheduling": "process", "fault_retries": 5})[1]
    assert job["spec"]["policies"] == [{"event": "PodFailed", "action": "Ignore"}]
    assert (job["spec"]["maxRetry"], job["metadata"]["labels"]["process-recover-enable"]) == (5, "on")


@BOTH
def test_the_rank_table_is_a_host_folder_named_after_the_job(variant):
    attempt, manifests = render(variant, "ascend-910", {"namespace": "team"}, options={"rank_table": True})
    for template in templates(manifests):
        (volume,) = [volume for volume in template["spec"]["volumes"] if volume["name"] == "ranktable"]
        assert volume["hostPath"]["path"] == f"/user/mindx-dl/ranktable/team.{attempt.name}"
        mount = {"name": "ranktable", "mountPath": "/user/serverid/devindex/config"}
        assert mount in main_container(template)["volumeMounts"]
    if variant == "volcano":
        config = manifests[0]["metadata"]
        assert config["name"] == f"rings-config-{attempt.name}"
        assert config["labels"]["ring-controller.atlas"] == "ascend-910"


def test_hccl_is_told_the_hosts_address_only_on_the_hosts_network():
    assert "HCCL_IF_IP" not in env_of(templates(render("ascendjob")[1])[0])
    for template in templates(render("ascendjob", patch={"spec": {"hostNetwork": True}})[1]):
        assert env_of(template)["HCCL_IF_IP"] == {"fieldRef": {"fieldPath": "status.hostIP"}}
