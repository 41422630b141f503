import pytest
import yaml

from tests.support.attempts import VARIANTS, env_of, main_container, render, templates
from trainlane.core.records.contracts import JOB_LABEL, JobInput

PPU = "alibabacloud.com/ppu"


def only_template(accelerator="cpu", cluster=None, **job):
    (template,) = templates(render("pod", accelerator, cluster, **job)[1])
    return template


def patch_main(**container):
    return {"spec": {"containers": [{"name": "main", **container}]}}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_pod_of_every_kind_gets_the_clusters_and_the_jobs_settings(variant):
    cluster = {
        "namespace": "team",
        "pull_secrets": ["registry"],
        "env": {"HF_ENDPOINT": "https://mirror.test"},
    }
    job = {"labels": {"team": "a"}, "annotations": {"note": "b"}, "options": {"grace_period": "90s"}}
    attempt, manifests = render(variant, "ppu-810e", cluster, **job)
    for manifest in manifests:
        assert manifest["metadata"]["namespace"] == "team"
        assert manifest["metadata"]["labels"].items() >= attempt.labels.items()
    for template in templates(manifests):
        spec, metadata = template["spec"], template["metadata"]
        assert metadata["labels"].items() >= {"team": "a", JOB_LABEL: attempt.name}.items()
        assert metadata["annotations"]["note"] == "b"
        assert spec["imagePullSecrets"] == [{"name": "registry"}]
        assert (spec["restartPolicy"], spec["terminationGracePeriodSeconds"]) == ("Never", 90)
        assert spec["enableServiceLinks"] is False
        assert env_of(template)["HF_ENDPOINT"] == "https://mirror.test"
    tokens = [template["spec"]["automountServiceAccountToken"] for template in templates(manifests)]
    assert tokens == [variant == "mpijob-v1", False][: len(tokens)]
    assert "&id0" not in yaml.safe_dump(manifests)


@pytest.mark.parametrize(
    ("volume", "source"),
    [
        ({"claim": "nas"}, {"persistentVolumeClaim": {"claimName": "nas"}}),
        ({"nfs": {"server": "nas.test", "path": "/a"}}, {"nfs": {"server": "nas.test", "path": "/a"}}),
        ({"host_path": "/nas"}, {"hostPath": {"path": "/nas", "type": "Directory"}}),
    ],
)
def test_a_job_writes_only_its_own_folders_and_none_of_its_records(volume, source):
    inputs = {"DATA": JobInput(path="datasets/coco/1", source="oss://b/coco", mount="/opt/coco")}
    template = only_template(cluster={"volume": volume}, inputs=inputs)
    assert template["spec"]["volumes"][0] == {"name": "trainlane", **source}
    mounts = [m for m in main_container(template)["volumeMounts"] if m["name"] == "trainlane"]
    assert [(m["mountPath"], m["subPath"], m["readOnly"]) for m in mounts] == [
        *(
            (f"/mnt/trainlane/runs/run/main/train/{name}", f"runs/run/main/train/{name}", False)
            for name in ("output", "checkpoints", "attempt-1")
        ),
        ("/mnt/trainlane/datasets/coco/1", "datasets/coco/1", True),
        ("/opt/coco", "datasets/coco/1", True),
    ]


def test_half_a_node_asks_for_half_of_everything_and_requests_equal_limits():
    template = only_template("ppu-810e", devices=8)
    half = {"cpu": "45", "memory": "250G", PPU: 8}
    assert main_container(template)["resources"] == {"requests": half, "limits": half}
    assert {"name": "dshm", "emptyDir": {"medium": "Memory", "sizeLimit": "250G"}} in template["spec"][
        "volumes"
    ]
    assert {"name": "dshm", "mountPath": "/dev/shm"} in main_container(template)["volumeMounts"]


@pytest.mark.parametrize(
    ("variant", "option"),
    [("mpijob-v2beta1", "launcher_resources"), ("ascendjob-mindspore", "scheduler_resources")],
)
def test_a_role_without_devices_asks_for_none_even_of_a_patchs(variant, option):
    patch = patch_main(resources={"limits": {"rdma/hca": 1}})
    helper, node = templates(render(variant, "ppu-810e", patch=patch, options={option: {"memory": "8Gi"}})[1])
    assert main_container(helper)["resources"] == {
        "requests": {"cpu": "250m", "memory": "8Gi"},
        "limits": {"cpu": "4", "memory": "8Gi"},
    }
    assert main_container(node)["resources"]["limits"].items() >= {PPU: 16, "rdma/hca": 1}.items()


def test_a_secret_is_named_and_never_written():
    template = only_template(cluster={"secrets": {"jobs": "tokens"}}, secrets=["KEY"], env={"KEY": "stale"})
    assert env_of(template)["KEY"] == {"secretKeyRef": {"name": "tokens", "key": "KEY"}}
    # FallbackToLogsOnError would put the unmasked log in the pod's status, and operators put that in events.
    assert "terminationMessagePolicy" not in main_container(template)


def test_a_patch_reaches_the_container_under_the_kinds_name_and_its_numbers_become_text():
    patch = patch_main(env=[{"name": "N", "value": 1}, {"name": "REF", "value": "$(N)"}], workingDir="/w")
    patch["spec"]["containers"].append({"name": "exporter", "image": "exporter:1", "args": ["--port", 9400]})
    patch["spec"] |= {"nodeSelector": {"fast": True}, "hostIPC": True, "priority": 5}
    patch["metadata"] = {"labels": {"version": 2, JOB_LABEL: "other"}}
    attempt, manifests = render("pytorchjob", patch=patch)
    for template in templates(manifests):
        main, exporter = template["spec"]["containers"]
        assert (main["name"], main["workingDir"], exporter["args"]) == ("pytorch", "/w", ["--port", "9400"])
        assert env_of(template).items() >= {"N": "1", "REF": "$(N)"}.items()
        assert template["spec"]["nodeSelector"] == {"fast": "true"}
        assert (template["spec"]["hostIPC"], template["spec"]["priority"]) == (True, 5)
        assert template["metadata"]["labels"].items() >= {"version": "2", JOB_LABEL: attempt.name}.items()


def test_a_variable_that_a_profile_reads_from_the_pod_can_be_replaced_or_removed():
    name = "ASCEND_VISIBLE_DEVICES"
    replaced = only_template("ascend-910", env={name: "0,1"})
    assert {"name": name, "value": "0,1"} in main_container(replaced)["env"]
    assert name not in env_of(
        only_template("ascend-910", patch=patch_main(env=[{"name": name, "valueFrom": None}]))
    )


def test_faulty_hosts_are_excluded_from_each_of_a_patchs_alternatives():
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    zones = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]} for zone in "ab"]
    patch = {"spec": {"affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": zones}}}}}
    excluded = [{"key": "metadata.name", "operator": "NotIn", "values": [host]} for host in ("n1", "n2")]
    for given, terms in (({}, [{}]), (patch, zones)):
        for template in templates(render("pytorchjob", patch=given, avoid_hosts=["n1", "n2"])[1]):
            found = template["spec"]["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"]
            assert found == [term | {"matchFields": excluded} for term in terms]


@pytest.mark.parametrize(
    "variant", ["job", "pytorchjob", "paddlejob", "mpijob-v2beta1", "volcano", "ascendjob"]
)
def test_on_the_hosts_network_names_resolve_and_two_jobs_use_different_ports(variant):
    def ports(uid):
        spec = templates(render(variant, patch={"spec": {"hostNetwork": True}}, uid=uid)[1])[-1]["spec"]
        assert spec["dnsPolicy"] == "ClusterFirstWithHostNet"
        return {port["containerPort"] for port in spec["containers"][0]["ports"]}

    assert ports("one") == ports("one")
    assert not ports("one") & ports("two")
