"""`qualify` with the real PyTorch on the CPU, and its verdict on made-up accelerators."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.cluster.rig.layout import OLDEST_PYTHON
from trainlane.analysis.probe.node_check import DEVICE_LIMITS
from trainlane.configs.schema.profile import Profile
from trainlane.pipelines.recipes.qualify import transport
from trainlane.pipelines.recipes.qualify.verdict import verdict

# Node 1's GELU is 5% off in BF16, and its attention has a wrong gradient in FP16.
FAULT = """
import os
if os.environ.get("RANK") == "1":
    import torch
    from torch.nn import functional
    gelu, attention = functional.gelu, functional.scaled_dot_product_attention
    functional.gelu = lambda x, **rest: gelu(x, **rest) * (1.05 if x.dtype == torch.bfloat16 else 1)
    def faulty(query, key, value, **rest):
        if query.dtype == torch.float16:
            value = value.detach() * 8 - value * 7
        return attention(query, key, value, **rest)
    functional.scaled_dot_product_attention = faulty
"""
# As torch_npu does, on the device's side of a check, which comes first.
TANH_GELU = """
import itertools, os
if "RANK" in os.environ:
    from torch.nn import functional
    gelu, on_device = functional.gelu, itertools.cycle([True, False])
    def vendors(x, approximate="none"):
        return gelu(x, approximate="tanh" if x.dim() == 2 and next(on_device) else approximate)
    functional.gelu = vendors
"""
HANG = """
import os, time
if os.environ.get("RANK") == "1":
    import torch
    torch.matmul = lambda *_: time.sleep(3600)
"""


def qualify(folder, *flags, status):
    command = [sys.executable, "-m", "trainlane", "run", "qualify", "--json", *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    document = json.loads(done.stdout)
    return document["points"][0]["jobs"]["train"], (folder / document["folder"] / "report.html").read_text()


@pytest.mark.real
def test_healthy_cpus_pass_and_give_a_line_that_a_profile_takes(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(TANH_GELU)
    job, page = qualify(tmp_path, f"--set=jobs.train.env.PYTHONPATH={tmp_path}", status=0)
    assert "Transport of the collectives: TCP" in job["page"]["lines"]
    measured = (
        "matmul_fp32_tflops",
        "matmul_bf16_tflops",
        "memory_gbs",
        "host_to_device_gbs",
        "tokens_per_s",
    )
    measured += ("allreduce_all_nodes_gbs", "volume_write_gbs", "volume_read_gbs")
    assert all(job["metrics"][name] > 0 for name in measured)
    assert job["findings"] == []
    assert "loss" not in job["metrics"] and not any("step hook" in note for note in job["notes"])
    peaks = Profile(name="new", **yaml.safe_load(job["page"]["lines"][-1])).measured_tflops
    assert peaks["fp32"] == pytest.approx(job["metrics"]["matmul_fp32_tflops"], rel=0.01)
    assert all(text in page for text in ("Worst device: device 0 of node", "Worst node: node", "loss curve"))


@pytest.mark.real
def test_a_node_that_computes_wrongly_fails_the_run_and_is_named(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULT)
    job, _ = qualify(tmp_path, f"--set=jobs.train.env.PYTHONPATH={tmp_path}", status=1)
    wrong = [line for line in job["page"]["lines"] if line.startswith("device ")]
    assert {line.partition(" (")[0] for line in wrong} == {"device 0 of node 1"}
    assert {line.split(": ")[1] for line in wrong} == {
        "gelu in bf16 is wrong",
        "attention in fp16 is wrong",
        "loss curve in fp16 is wrong",
    }


@pytest.mark.real
def test_a_device_that_hangs_ends_the_job_and_is_named(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HANG)
    flags = (f"--set=jobs.train.env.PYTHONPATH={tmp_path}", "--set=TEST_LIMIT_S=20")
    failure = qualify(tmp_path, *flags, status=1)[0]["failure"]
    assert failure["node"] == 1
    assert "matmul_tflops" in next(tmp_path.rglob("node-1.log")).read_text()


def test_a_device_is_slow_at_the_same_share_as_in_the_node_check():
    recipe = yaml.safe_load((Path(__file__).parents[3] / "pipelines/recipes/qualify.yaml").read_text())
    assert recipe["params"]["MIN_SHARE"] == DEVICE_LIMITS.min_share


def ranks(nodes=3, devices=2):
    speeds = {
        "matmul_fp32_tflops": 50,
        "matmul_bf16_tflops": 1234,
        "allreduce_node_pair_gbs": 40,
        "volume_read_gbs": 2,
    }
    return [
        {"node": node, "device": device, "host": f"h{node}", "name": "Chip", "speeds": dict(speeds)}
        | {"absent": {}, "checks": [], "faults": [], "transports": []}
        for node in range(nodes)
        for device in range(devices)
    ]


@pytest.mark.parametrize(
    ("rank", "speeds", "failed", "line"),
    [
        (
            3,
            {"matmul_bf16_tflops": 617},
            1,
            "Worst device: device 1 of node 1 (h1): bf16 matmul, TFLOP/s is 617, 50%",
        ),
        (3, {"matmul_bf16_tflops": 1111}, 0, "Worst device: device 1 of node 1 (h1)"),
        (4, {"allreduce_node_pair_gbs": 10}, 1, "Worst node: node 2 (h2): all-reduce with a neighbour"),
        (4, {"volume_read_gbs": 0.2}, 0, "measured_tflops: {fp32: 50, bf16: 1230}"),
    ],
)
def test_the_slowest_is_named_and_fails_only_far_below_the_median(rank, speeds, failed, line):
    measured = ranks()
    measured[rank]["speeds"] |= speeds
    metrics, page = verdict(measured, 0.7)
    assert metrics["failed_checks"] == failed
    assert any(each.startswith(line) for each in page["lines"]), page["lines"]


def test_a_precision_that_only_one_device_lacks_is_its_fault():
    measured = ranks()
    del measured[2]["speeds"]["matmul_bf16_tflops"]
    measured[2]["absent"] = {"bf16": "RuntimeError: bad kernel"}
    assert "device 0 of node 1 (h1): it cannot multiply in bf16" in verdict(measured, 0.7)[1]["lines"][1]


def test_the_transports_are_named_and_so_is_a_node_that_fell_back_to_tcp(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"NCCL_DEBUG": "WARN"})
    measured, log = ranks(), tmp_path / "nccl/rank.log"
    for rank in measured:
        transport.turn_on_log("nccl", log)
        network = "Socket/0" if rank["node"] == 2 else "IB/3(0)/GDRDMA/Shared"
        Path(os.environ["NCCL_DEBUG_FILE"]).write_text(
            "h:7:9 [0] NCCL INFO NET/Socket : Using [0]eth0:10.0.0.2<0>\n"
            "h:7:9 [0] NCCL INFO Channel 03/0 : 2[0] -> 3[1] via P2P/CUMEM/read\n"
            f"h:7:9 [0] NCCL INFO Channel 03/0 : 1[1] -> 2[0] [receive] via NET/{network}\n"
        )
        rank["transports"] = transport.transports("nccl", log)

    lines = verdict(measured, 0.7)[1]["lines"]

    assert os.environ["NCCL_DEBUG"] == "INFO"
    assert "Transport of the collectives: NET/IB with GPUDirect RDMA, P2P (NVLink or PCIe), TCP" in lines
    assert any(line.startswith("No RDMA on node 2 (h2): ") for line in lines)
    assert transport.transports("hccl", log) == []
    assert "Transport of the collectives: unknown" in " ".join(verdict(ranks(), 0.7)[1]["lines"])


@pytest.mark.real
def test_the_parts_without_pytorch_run_on_the_oldest_python_and_the_others_compile():
    script = (
        "import glob, transport, verdict; [compile(open(f).read(), f, 'exec') for f in glob.glob('*.py')]"
    )
    folder = Path(transport.__file__).parent
    assert subprocess.call([OLDEST_PYTHON / "bin/python3", "-Bc", script], cwd=folder) == 0
