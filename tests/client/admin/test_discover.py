import re

import pytest

from tests.support.attempts import spec_of
from tests.support.laptop import laptop  # noqa: F401
from tests.support.small_cluster import SmallCluster, claim, node, secret
from trainlane.client.admin.discover import discover
from trainlane.client.admin.new_claim import NO_CLASS, lacking_claim
from trainlane.configs.errors import InputError
from trainlane.configs.loading.cluster_file import load_cluster

ASCEND = {"host-arch": "huawei-arm", "accelerator-type": "module-910b-8"}
H100 = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}


def loaded(text, tmp_path):
    (tmp_path / "cluster.yaml").write_text(text)
    return load_cluster(tmp_path / "cluster.yaml")


def test_the_file_holds_what_the_cluster_has(tmp_path, monkeypatch):
    monkeypatch.setenv("ARGO_SERVER", "argo.test:2746")
    kube = SmallCluster(
        ["pytorchjobs"],
        nodes=[
            node("alibabacloud.com/ppu", 4),
            node("kunlunxin.com/xpu", 4),
            node("huawei.com/Ascend910", 8, ASCEND),
            node("nvidia.com/gpu", 8, H100),
        ],
        persistentvolumeclaims=[claim("a-disk", mode="ReadWriteOnce"), claim("010")],
        secrets=[secret("oss-keys", "OSS_ACCESS_KEY_ID", "OSS_ACCESS_KEY_SECRET")],
    )
    text = discover(None, "null", kube)
    cluster = loaded(text, tmp_path)
    assert (cluster.name, cluster.namespace, cluster.volume.claim) == ("null", "team", "010")
    assert cluster.argo.server == "https://argo.test:2746"
    assert cluster.accelerators == {
        "cpu": {},
        "ascend-910b": {"kind": "job", "single_node_kind": "pod"},
        "h100": {},
        "kunlunxin-p800": {"devices_per_node": 4, "valid_devices": [1, 2, 4], "kind": "job"},
        "ppu-810e": {"devices_per_node": 4},
    }
    assert cluster.secrets.storage is None
    assert "#   storage: oss-keys" in text
    assert "ZHVt" not in text


def test_every_commented_key_works_once_it_is_uncommented(tmp_path):
    text = discover("lab", "c", SmallCluster(forbids=["nodes", "secrets"]))
    assert loaded(text, tmp_path).accelerators == {}
    cluster = loaded(re.sub(r"(?m)^( *)# (?= *[a-z_]+:)", r"\1", text), tmp_path)
    assert (cluster.secrets.hub, cluster.store) == ("trainlane-hub", "oss://my-bucket/trainlane")
    assert list(cluster.accelerators) == ["cpu", "ppu-810e"]


def test_a_name_that_no_file_could_hold_is_refused():
    with pytest.raises(InputError, match="cannot name a namespace"):
        discover("My Team", "c", SmallCluster())


@pytest.mark.parametrize(
    ("chip", "devices", "profile", "policy"),
    [
        ("910B3", 8, "ascend-910b", "chip8-node8"),
        ("910B2C", 16, "ascend-910b-16", "chip8-node16"),
        ("910B", 8, "ascend-910", None),
        ("910ProA", 8, "ascend-910", None),
    ],
)
def test_ascend_profiles_are_fitted_to_mindcluster_26_1s_nodes(tmp_path, chip, devices, profile, policy):
    labels = {"node.kubernetes.io/npu.chip.name": chip}
    kube = SmallCluster(["ascendjobs"], nodes=[node("huawei.com/Ascend910", devices, labels)])
    accelerators = loaded(discover(None, "c", kube), tmp_path).accelerators
    assert list(accelerators) == ["cpu", profile]
    job = spec_of(profile, {"accelerators": accelerators}).job
    assert (job.node_selector, job.devices) == (labels, devices)
    assert job.annotations.get("huawei.com/schedule_policy") == policy


def test_a_chip_that_is_not_named_is_not_guessed(tmp_path):
    text = discover(None, "c", SmallCluster(nodes=[node("huawei.com/Ascend910", 8)]))
    assert loaded(text, tmp_path).accelerators == {}
    assert re.search(r"#   ascend-910b: .*node_selector: \{host-arch: null, accelerator-type: null\}", text)


def test_the_image_and_a_restricted_namespace_are_written(tmp_path):
    namespace = {"metadata": {"name": "team", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    cluster = loaded(discover(None, "c", SmallCluster(namespaces=[namespace]), "r.test/steps"), tmp_path)
    assert (cluster.image, cluster.pod_security) == ("r.test/steps", "restricted")


def test_a_claim_is_offered_only_where_there_is_none_and_from_a_class_that_can_share():
    drivers = {"a-disk": "diskplugin.csi.alibabacloud.com", "b-oss": "ossplugin.csi.alibabacloud.com"}
    drivers |= {"c-ceph": "cephfs.csi.ceph.com", "d-nas": "nasplugin.csi.alibabacloud.com"}
    classes = [{"metadata": {"name": name}, "provisioner": driver} for name, driver in drivers.items()]
    for count, chosen in ((4, "d-nas"), (3, "c-ceph"), (2, NO_CLASS)):
        kube = SmallCluster(
            storageclasses=classes[:count], persistentvolumeclaims=[claim("a", "ReadWriteOnce")]
        )
        assert lacking_claim(kube, "team")["spec"]["storageClassName"] == chosen
    assert lacking_claim(SmallCluster(persistentvolumeclaims=[claim("nas")]), "team") is None
    assert lacking_claim(SmallCluster(forbids=["persistentvolumeclaims"]), "team") is None
