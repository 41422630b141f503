"""What a user gets by changing `accelerator:` and nothing else. Expected values are the vendors' own."""

import re

import pytest

from tests.support.attempts import env_of, load_job, main_container, manifests_of, spec_of, templates
from trainlane.configs.errors import InputError
from trainlane.configs.loading.profile_files import BUILT_IN, load_profiles

ASCEND = "huawei.com/Ascend910"
GPU = "nvidia.com/gpu"
# resource, devices, kind for one node, kind for several, DEVICE_TYPE, DIST_BACKEND, BF16 peak
PROFILES = {
    "cpu": (None, 1, "pod", "job", "cpu", "gloo", None),
    "nvidia": (GPU, 8, "pod", "job", "cuda", "nccl", None),
    "a100": (GPU, 8, "pod", "job", "cuda", "nccl", 312),
    "h100": (GPU, 8, "pod", "job", "cuda", "nccl", 989),
    "h20": (GPU, 8, "pod", "job", "cuda", "nccl", 148),
    "h200": (GPU, 8, "pod", "job", "cuda", "nccl", 989),
    "h800": (GPU, 8, "pod", "job", "cuda", "nccl", 989),
    "b200": (GPU, 8, "pod", "job", "cuda", "nccl", 2250),
    "ascend-a3": (ASCEND, 16, "ascendjob", "ascendjob", "npu", "hccl", None),
    "hygon-dcu": ("hygon.com/dcu", 8, "pod", "job", "cuda", "nccl", None),
    "metax": ("metax-tech.com/gpu", 8, "pod", "job", "cuda", "nccl", None),
    "cambricon-mlu": ("cambricon.com/mlu", 8, "pod", "job", "mlu", "cncl", None),
    "mthreads": ("mthreads.com/gpu", 8, "pod", "job", "musa", "mccl", None),
    "iluvatar": ("iluvatar.com/gpu", 8, "pod", "job", "cuda", "nccl", None),
    "amd": ("amd.com/gpu", 8, "pod", "job", "cuda", "nccl", None),
    "ppu-810e": ("alibabacloud.com/ppu", 16, "pod", "pytorchjob", "cuda", "nccl", None),
    "ascend-910": (ASCEND, 8, "ascendjob", "ascendjob", "npu", "hccl", None),
    "ascend-910b": (ASCEND, 8, "ascendjob", "ascendjob", "npu", "hccl", None),
    "ascend-910b-16": (ASCEND, 16, "ascendjob", "ascendjob", "npu", "hccl", None),
    "kunlunxin-p800": ("kunlunxin.com/xpu", 8, "pod", "paddlejob", "cuda", "xccl", None),
}


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINLANE_CONFIG", str(tmp_path))
    return tmp_path


def pods(accelerator, cluster=None, **job):
    return templates(manifests_of(spec_of(accelerator, cluster, **job)))


def test_each_file_is_named_after_its_profile_and_describes_it():
    profiles = load_profiles()
    assert set(profiles) == {path.stem for path in BUILT_IN.iterdir()} == set(PROFILES)
    assert all(profile.description for profile in profiles.values())


@pytest.mark.parametrize(("name", "expected"), PROFILES.items())
def test_the_accelerator_alone_decides_the_job(name, expected):
    one, two = (spec_of(name, nodes=nodes).job for nodes in (1, 2))
    peak = two.peak_tflops.get("bf16")
    assert (two.resource, two.devices, one.kind, two.kind, two.device_type, two.backend, peak) == expected


def test_only_a_ppu_job_of_several_nodes_gets_the_hosts_network_and_privileges():
    (single,), several = pods("ppu-810e"), pods("ppu-810e", nodes=2)
    labels = {"alibabacloud.com/compute-class": "gpu-hpn", "alibabacloud.com/hpn-type": "rdma"}
    for pod in (single, *several):
        assert pod["metadata"]["labels"].items() >= labels.items()
        assert env_of(pod).items() >= {"NVTE_FLASH_ATTN": "1", "NVTE_FUSED_ATTN": "0"}.items()
    assert not {"hostNetwork", "hostIPC"} & single["spec"].keys()
    assert "securityContext" not in main_container(single)
    for pod in several:
        assert pod["spec"]["hostNetwork"] is pod["spec"]["hostIPC"] is True
        assert pod["metadata"]["annotations"]["sidecar.istio.io/inject"] == "false"
        assert main_container(pod)["securityContext"] == {
            "privileged": True,
            "capabilities": {"add": ["IPC_LOCK"]},
        }


@pytest.mark.parametrize(
    ("name", "ring", "arch", "node"),
    [
        ("ascend-910", "ascend-910", "huawei-arm", "module"),
        ("ascend-910b", "ascend-910b", "huawei-arm", "module-910b-8"),
        ("ascend-910b-16", "ascend-910b", "huawei-x86", "module-910b-16"),
    ],
)
def test_ascend_pods_are_told_which_chips_are_theirs(name, ring, arch, node):
    for pod in pods(name, nodes=2):
        assert pod["metadata"]["labels"]["ring-controller.atlas"] == ring
        assert pod["spec"]["nodeSelector"] == {"host-arch": arch, "accelerator-type": node}
        chips = {"fieldRef": {"fieldPath": f"metadata.annotations['{ASCEND}']"}}
        assert env_of(pod)["ASCEND_VISIBLE_DEVICES"] == chips
        assert {"name": "ascend-driver", "hostPath": {"path": "/usr/local/Ascend/driver"}} in pod["spec"][
            "volumes"
        ]


@pytest.mark.parametrize(
    ("name", "devices", "valid"),
    [
        ("ascend-910", 3, "1, 2, 4, 8"),
        ("ascend-910b-16", 9, "7, 8, 10, 12, 14, 16"),
        ("kunlunxin-p800", 6, "1, 2, 4, 8"),
        ("ppu-810e", 32, "only 1, 2, 3, .*, 15, 16"),
        ("h100", 9, "1, 2, 3, 4, 5, 6, 7, 8"),
    ],
)
def test_a_count_that_the_chip_cannot_give_is_refused_with_the_valid_ones(name, devices, valid):
    with pytest.raises(InputError, match=valid):
        load_job(name, devices=devices)


def test_a_new_chip_is_one_file_of_the_users_own(config):
    (config / "accelerators").mkdir()
    (config / "accelerators/new-chip.yaml").write_text(
        "name: new-chip\nextend: ascend-910b\ndevices_per_node: 16\nvalid_devices: [2, 16]\n"
        "node_selector: {accelerator-type: module-a3-16, host-arch: null}\n"
    )
    (job,) = manifests_of(spec_of("new-chip", nodes=2))
    assert job["kind"] == "AscendJob"
    for pod in templates(job):
        assert pod["spec"]["nodeSelector"] == {"accelerator-type": "module-a3-16"}
        assert main_container(pod)["resources"]["requests"] == {ASCEND: 16}


def test_a_cluster_overrides_what_its_device_plugin_calls_differently():
    changes = {"resource": "baidu.com/xpu", "env": {"PADDLE_DISTRI_BACKEND": None}}
    (stock,), (changed,) = (
        pods("kunlunxin-p800"),
        pods("kunlunxin-p800", {"accelerators": {"kunlunxin-p800": changes}}),
    )
    assert env_of(stock)["PADDLE_DISTRI_BACKEND"] == "flagcx"
    assert "PADDLE_DISTRI_BACKEND" not in env_of(changed)
    assert main_container(changed)["resources"]["limits"] == {"baidu.com/xpu": 8}


@pytest.mark.parametrize(
    ("run", "warns"),
    [
        ("pip install vllm==0.7.3", True),
        ("python -m pip install -U numpy 'transformer_engine[pytorch]'", True),
        ("pip3 -q install tqdm \\\n  onnxruntime-gpu", True),
        ("uv pip install cupy-cuda12x && python main.py", True),
        ("pip install git+https://example.test/team/grouped_gemm@v1", True),
        ("pip install xformers", True),
        ("pip install nvidia-cutlass", True),
        ("NVTE_FUSED_ATTN=1 python main.py", True),
        ("pip install tqdm && python -m vllm.entrypoints.api_server", False),
        ("pip install tqdm\npython main.py --use xformers", False),
        ("pip install onnx transformers  # not vllm", False),
    ],
)
def test_replacing_a_module_that_the_ppus_vendor_patched_is_warned_about(run, warns):
    assert bool(load_job("ppu-810e", run=run).plan.warnings) == warns
    assert not load_job("h100", run=run).plan.warnings


@pytest.mark.parametrize(
    ("profile", "name", "fits"),
    [
        ("h100", "NVIDIA H100 80GB HBM3", True),
        ("h100", "NVIDIA H100 PCIe", False),
        ("h100", "NVIDIA H100 NVL", False),
        ("h800", "NVIDIA H800 PCIe", False),
        ("h200", "NVIDIA H200", True),
        ("h200", "NVIDIA H200 NVL", False),
    ],
)
def test_a_card_with_a_lower_peak_is_another_device(profile, name, fits):
    assert bool(re.search(load_profiles(None)[profile].device_name, name)) == fits
