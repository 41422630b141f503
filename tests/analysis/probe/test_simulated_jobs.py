"""Stragglers and hangs in simulated jobs on NCCL and HCCL, with data, tensor and pipeline parallelism."""

import random
import re

import pytest

from tests.support.simulated_ranks import BACKENDS, Job
from trainlane.analysis.probe.hang import explain_hang
from trainlane.analysis.probe.stragglers import find_stragglers

LAYOUTS = [
    {"data": 16, "per_node": 8},
    {"data": 8, "per_node": 4},
    {"data": 4, "per_node": 2},
    {"tensor": 4},
    {"tensor": 2, "data": 2, "per_node": 2},
    {"data": 2, "pipeline": 2, "per_node": 2},
    {"data": 2, "pipeline": 4, "per_node": 4},
    {"tensor": 2, "data": 2, "pipeline": 2, "per_node": 4},
]
# Here a slow rank has no peer on its node, or none that does the same work.
WITHOUT_PEERS = [{"data": 2, "per_node": 1}, {"pipeline": 4, "per_node": 2}, {"tensor": 2, "pipeline": 2}]


def jobs(seeds, layouts, fault=None, timed_one_in=0):
    for seed in seeds:
        chance, layout = random.Random(seed), layouts[seed % len(layouts)]
        size = layout.get("tensor", 1) * layout.get("data", 1) * layout.get("pipeline", 1)
        yield Job(
            chance.choice(BACKENDS),
            seed,
            step_s=chance.choice([0.21, 0.5, 0.97, 1.07, 3.13]),
            runs_ahead=chance.random() < 0.5,
            skew_s=chance.choice([0, 0.002, 0.3, 5]),
            timed=seed // len(layouts) % timed_one_in == 0 if timed_one_in else False,
            **layout,
            **({fault: chance.randrange(size)} if fault else {}),
        ).run()


def stragglers(job, folder):
    return find_stragglers(job.timings(folder / str(job.seed)), {}, job.step_time_s)


def test_no_healthy_job_of_200_has_a_straggler(tmp_path):
    healthy = jobs(range(200), LAYOUTS + WITHOUT_PEERS, timed_one_in=3)
    found = [(job, each) for job in healthy for each in stragglers(job, tmp_path)]
    assert found == []


def accused(finding):
    """Return the rank that a finding names, or the several of which it says that one is slow."""
    if finding.rank is not None:
        return {finding.rank}
    ranges = re.findall(r"(\d+)(?:-(\d+))?", finding.message.partition(" are slow")[0])
    return {rank for first, last in ranges for rank in range(int(first), int(last or first) + 1)}


def test_a_rank_with_a_slow_loader_is_named_alone_in_19_of_20(tmp_path):
    missed = []
    for job in jobs(range(60), LAYOUTS, "slow_loader"):
        found = [accused(each) for each in stragglers(job, tmp_path)]
        assert all(job.slow_loader in ranks for ranks in found), job
        missed += [] if found == [{job.slow_loader}] else [job]
    assert len(missed) <= 3, missed


def test_a_slow_device_is_named_where_collectives_are_timed(tmp_path):
    for job in jobs(range(32), LAYOUTS, "slow_device", timed_one_in=1):
        found = [accused(each) for each in stragglers(job, tmp_path)]
        stages = job.group(job.slow_device, "pipeline")
        allowed = [[{job.slow_device}]]
        if job.tensor == 1 and job.slow_device != stages[-1]:  # it hides behind the last, which has more work
            allowed.append([])
        if job.tensor == 1 and job.backend == "nccl2":  # which does not time its batches of transfers
            allowed.append([set(stages)])
        assert found in allowed, job


@pytest.mark.parametrize("layout", [{"data": 2, "per_node": 1}, {"tensor": 2, "pipeline": 2}])
@pytest.mark.parametrize("fault", ["slow_loader", "slow_device"])
def test_timed_collectives_need_no_peer_on_the_node_and_no_second_pipeline(tmp_path, layout, fault):
    job = Job("hccl", 1, runs_ahead=False, skew_s=5, timed=True, **layout, **{fault: 1}).run()
    assert [each.rank for each in stragglers(job, tmp_path)] == [1]


def test_a_device_that_is_a_little_slower_is_not_late_anew_for_each_bucket(tmp_path):
    job = Job("nccl", 1, data=4, buckets=24, timed=True, slow_device=1, slowdown=1.06).run()
    assert stragglers(job, tmp_path) == []


def test_without_timing_a_slow_device_has_no_other_rank_blamed_for_it(tmp_path):
    # With tensor parallelism, a host that waits for the slow device can look later than that device's own.
    tensor_and_data = jobs([4, 7, 12, 36, 71, 87, 183], LAYOUTS, "slow_device")
    found = [(job, each) for job in tensor_and_data for each in stragglers(job, tmp_path)]
    assert found
    assert [(job, each) for job, each in found if job.slow_device not in accused(each)] == []


def test_a_rank_that_is_stuck_in_its_loader_is_named():
    for job in jobs(range(200), LAYOUTS + WITHOUT_PEERS, "stuck"):
        finding = explain_hang(job.stacks())
        assert (finding.rank, "`load_batch`" in finding.message) == (job.stuck, True), (job, finding)


@pytest.mark.parametrize("backend", ["nccl", "hccl", "hccl-batch"])
def test_the_stage_that_the_others_wait_for(backend):
    job = Job(backend, 0, pipeline=4, runs_ahead=False, stuck=2).run()
    assert explain_hang(job.stacks()).message == (
        "rank 2 (node 0) is in `load_batch`, data.py:88, while ranks 0-1, 3 (node 0) wait to send or receive."
    )
