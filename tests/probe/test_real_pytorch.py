"""Hangs and stragglers of real PyTorch DDP, on gloo."""

import platform
import re
import shlex
import socket
from pathlib import Path

import pytest

from tests.cluster.rig.layout import TORCH
from tests.support.probed_jobs import ProbedJob
from tests.support.training import wait_until
from trainlane.analysis.probe.environment import environment, trained_apart
from trainlane.analysis.probe.files import read_nodes, read_timings
from trainlane.analysis.probe.hang import explain_hang
from trainlane.analysis.probe.stragglers import find_stragglers

pytestmark = pytest.mark.real

HOST = platform.node()
DDP = shlex.join([str(TORCH / "bin/python"), str(Path(__file__).with_name("ddp.py"))])


TORCHRUN = DDP.replace("bin/python", "bin/torchrun {}", 1)


def settings(**env):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return {"port": str(free.getsockname()[1]), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", **env}


def hang(tmp_path, fault, start, run=DDP, **shape):
    with ProbedJob(tmp_path, run, **shape).start(**settings(FAULT=fault, CULPRIT="1", STEP_S="0.01")) as job:
        job.wait_for("stuck", job.spec.job.total_devices)
        # The others print just before they enter the collective.
        return wait_until(
            lambda: (found := explain_hang(job.stacks())) and re.match(start, found.message) and found
        )


def stragglers(tmp_path, nodes, devices, **env):
    job = ProbedJob(tmp_path, DDP, nodes=nodes, devices=devices)
    status, log = job.run(**settings(**env))
    assert status == 0, log
    timings = read_timings(job.attempt)
    assert {each.rank for each in timings} == set(range(nodes * devices))
    assert all(len(each.collectives) > 40 for each in timings)
    return job, find_stragglers(timings, {}, float(env["STEP_S"]))


def test_a_rank_that_never_arrives_is_named_with_its_line(tmp_path):
    finding = hang(tmp_path, "missing", r".* The other 3 ranks", devices=4)
    assert re.fullmatch(
        rf"rank 1 \(node 0, {HOST}\) never entered all_reduce \d+; it is in `load_batch`, ddp.py:21. "
        "The other 3 ranks wait there.",
        finding.message,
    )
    assert (finding.node, finding.rank) == (0, 1)


@pytest.mark.slow
def test_torchruns_agents_and_forked_data_loaders_are_no_ranks(tmp_path):
    finding = hang(tmp_path, "missing", r".* The other rank waits there", TORCHRUN.format(""), nodes=2)
    assert (finding.node, finding.rank) == (1, 1)


@pytest.mark.slow
def test_standalone_torchruns_train_apart(tmp_path):
    job = ProbedJob(
        tmp_path,
        TORCHRUN.format("--nnodes=1 --node-rank=0 --master-port=$((MASTER_PORT + NODE_RANK))"),
        nodes=2,
    )
    status, log = job.run(**settings(STEPS="3"))
    assert status == 0, log
    assert trained_apart(read_nodes(job.attempt), job.spec.job)


@pytest.mark.slow
def test_another_collective_is_a_mismatch(tmp_path):
    finding = hang(tmp_path, "other-collective", "mismatched", devices=2)
    assert re.search(
        r"rank 1 .* called broadcast and is in `train`.*; rank 0 .* called all_reduce", finding.message
    )
    assert finding.rank == 1


@pytest.mark.parametrize(("nodes", "devices"), [(2, 2), pytest.param(1, 2, marks=pytest.mark.slow)])
def test_a_rank_that_adds_a_fifth_is_named_with_its_cost(tmp_path, nodes, devices):
    culprit = nodes * devices - 1
    job, (finding,) = stragglers(
        tmp_path, nodes, devices, FAULT="slow", CULPRIT=str(culprit), STEP_S="0.25", STEPS="30"
    )

    assert (finding.kind, finding.node, finding.rank) == ("straggler", nodes - 1, culprit)
    assert (
        10 <= int(re.search(r"about (\d+)%", finding.message)[1]) <= 22
    )  # a sixth, if nothing else takes time
    assert not trained_apart(read_nodes(job.attempt), job.spec.job)
    assert "torch" in environment(read_nodes(job.attempt)).packages


@pytest.mark.slow
@pytest.mark.parametrize("run", range(20))
def test_a_healthy_run_names_nobody(tmp_path, run):
    assert stragglers(tmp_path, 1, (2, 4)[run % 2], STEP_S=str((0.02, 0.05, 0.1)[run % 3]))[1] == []


def test_the_first_stage_of_a_healthy_pipeline_is_no_straggler(tmp_path):
    job = ProbedJob(tmp_path, DDP.replace("ddp.py", "stages.py"), nodes=2)
    status, log = job.run(**settings())
    assert status == 0, log
    timings = read_timings(job.attempt)
    assert {each.rank for each in timings if len(each.collectives) >= 24} == {0, 1}
    assert find_stragglers(timings, {}, 0.3) == []


def test_a_backend_with_a_recorder_of_its_own_is_read(tmp_path):
    """As NCCL has from PyTorch 2.15. This one is a stand-in that moves no data."""
    script = """
        import torch, torch.distributed as dist
        from torch._C._distributed_c10d import Backend, _create_work_from_future
        class Other(Backend):
            def __init__(self, store, rank, size, timeout):
                super().__init__(rank, size)
            def getBackendName(self):
                return "other"
            def allreduce(self, tensors, options):
                done = torch.futures.Future()
                done.set_result(tensors)
                return _create_work_from_future(done)
        dist.Backend.register_backend("other", Other, devices=["cpu"])
        dist.init_process_group("other", rank=0, world_size=2, store=dist.HashStore())
        for _ in range(3):
            dist.all_reduce(torch.ones(1))
    """
    job = ProbedJob(tmp_path, f"{TORCH}/bin/python train.py", script)
    status, log = job.run(**settings())
    assert status == 0, log
    assert [(each.group, len(each.collectives)) for each in read_timings(job.attempt)] == [("other:0", 3)]
