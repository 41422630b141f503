"""What `render --job` shows for a cluster with `pai`, and what `validate` refuses there."""

import jsonschema
import pytest

from tests.support import pai_schema
from trainlane.configs.errors import InputError
from trainlane.configs.schema.cluster import Cluster
from trainlane.pipelines.recipe_index import load_pipeline
from trainlane.pipelines.rendering import render

PLACE = {"region": "cn-wulanchabu", "workspace": pai_schema.WORKSPACE, "data_source": pai_schema.NAS}
QUOTA = {"quota": pai_schema.QUOTA}


def request_of(recipe, settings, overrides=None):
    cluster = Cluster(name="pai", volume={"claim": "nas"}, pai=PLACE | settings)
    (request,) = render(load_pipeline(recipe, cluster, overrides), job="train")
    jsonschema.validate(request, pai_schema.CREATE_JOB)
    return request


@pytest.mark.parametrize("recipe", ["dlc-mpirun", "dlc-deepspeed"])
def test_the_mpi_recipes_are_the_guides_job(recipe):
    request = request_of(recipe, QUOTA)
    assert (request["JobType"], request["ResourceId"]) == ("MPIJob", pai_schema.QUOTA)
    assert request["JobSpecs"] == [
        {
            "Type": "Worker",
            "PodCount": 2,
            "Image": "registry.cn-wulanchabu.aliyuncs.com/pai-dlc/"
            "deepspeed-training:23.08-gpu-py310-cu122-ubuntu22.04",
            "RestartPolicy": "Never",
            "ResourceConfig": {"CPU": "4", "GPU": "1", "Memory": "8Gi", "SharedMemory": "8Gi"},
        }
    ]
    assert request["Settings"]["Driver"] == "535.54.03"
    mounts = {source["MountPath"]: source for source in request["DataSources"]}
    assert mounts["/root/code/DeepSpeedExamples"]["Uri"] == f"{pai_schema.NAS}code/src/DIGEST/"
    assert [path for path, source in mounts.items() if source["MountAccess"] == "RW"] == [
        f"/mnt/trainlane/runs/{recipe}-preview/main/train/{name}"
        for name in ("output", "checkpoints", "attempt-1")
    ]


def test_every_setting_reaches_the_request():
    vpc = {"id": "vpc-1", "switch": "vsw-1", "security_group": "sg-1"}
    overrides = {"jobs.train.timeout": "1h", "jobs.train.options.code_source": "{id: code-1, commit: 0010}"}
    request = request_of("llama3-8b", QUOTA | {"vpc": vpc, "priority": 7, "rdma": True}, overrides)
    assert [(spec["Type"], spec["PodCount"]) for spec in request["JobSpecs"]] == [
        ("Master", 1),
        ("Worker", 1),
    ]
    assert request["JobSpecs"][0]["ResourceConfig"]["GPU"] == "16"
    assert request["CodeSource"] == {"CodeSourceId": "code-1", "Commit": "0010"}
    assert (request["Priority"], request["JobMaxRunningTimeMinutes"]) == (7, 63)
    assert request["Settings"]["EnableRDMA"] and request["UserVpc"]["SwitchId"] == "vsw-1"


def test_a_patch_is_warned_about():
    cluster = Cluster(name="pai", volume={"claim": "nas"}, pai=PLACE | QUOTA)
    plan = load_pipeline("llama3-8b", cluster, {"jobs.train.patch": "{spec: {hostPID: true}}"}).plan
    assert ["no effect on PAI-DLC" in warning for warning in plan.warnings] == [True]


@pytest.mark.parametrize(("devices", "chosen"), [("8", "ecs.whole"), ("1", "ecs.one"), ("0", "ecs.cpu")])
def test_the_instance_type_follows_the_devices(devices, chosen):
    types = {"nvidia": "ecs.whole", "nvidia/1": "ecs.one", "cpu": "ecs.cpu"}
    request = request_of("megatron-patch", {"instance_types": types}, {"jobs.train.devices": devices})
    assert request["JobSpecs"][0]["EcsSpec"] == chosen
    assert "ResourceId" not in request


@pytest.mark.parametrize(
    ("recipe", "settings", "overrides", "words"),
    [
        ("dlc-mpirun", QUOTA | {"region": "cn-beijing"}, {}, "only in Ulanqab"),
        ("ascend-volcano", QUOTA, {}, "cannot run kind volcano"),
        ("megatron-patch", QUOTA, {}, "needs each node's cpu and memory"),
        ("ssd", {"instance_types": {"a100": "ecs.a"}}, {}, r"pai.instance_types.ppu-810e"),
        ("ssd", QUOTA, {"MODEL": "x" * 40_000, "jobs.train.run": "x" * 40_000}, "DLC takes 65,536"),
    ],
)
def test_what_dlc_cannot_run_is_refused_offline(recipe, settings, overrides, words):
    with pytest.raises(InputError, match=words):
        request_of(recipe, settings, overrides)


@pytest.mark.parametrize(
    ("timeout", "minutes"),
    [({}, 363), ({"jobs.train.timeout": "1h"}, 63), ({"jobs.train.timeout": "9h"}, 363)],
)
def test_dlc_is_given_the_nearer_of_the_timeout_and_the_schedules_deadline(timeout, minutes):
    overrides = {"schedule": "{cron: 0 2 * * *, deadline: 6h}"} | timeout
    assert request_of("llama3-8b", QUOTA, overrides)["JobMaxRunningTimeMinutes"] == minutes


@pytest.mark.parametrize(
    ("vpc", "sent", "warns"),
    [
        ({}, set(), False),
        ({"switch": "vsw-1"}, {"SwitchId"}, True),
        ({"switch": "vsw-1", "extended_cidrs": ["10.0.0.0/8"]}, {"SwitchId", "ExtendedCIDRs"}, False),
    ],
)
def test_a_switch_needs_the_vpcs_ranges(vpc, sent, warns):
    settings = QUOTA | {"vpc": {"id": "vpc-1", "security_group": "sg-1", **vpc}}
    assert request_of("llama3-8b", settings)["UserVpc"].keys() == {"VpcId", "SecurityGroupId", *sent}
    plan = load_pipeline("llama3-8b", Cluster(name="pai", volume={"claim": "nas"}, pai=PLACE | settings)).plan
    assert any("extended_cidrs" in warning for warning in plan.warnings) == warns
