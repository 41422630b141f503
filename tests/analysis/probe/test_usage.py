"""Means, energy and device findings from samples, and reading the files that hold them."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainlane.analysis.probe import files, health, usage
from trainlane.analysis.probe.files import DeviceSample, Sample
from trainlane.analysis.probe.stacks import read_stacks


def sample(time, *devices):
    """Each device is (utilization, power) or (utilization, power, throttle)."""
    own = [DeviceSample(at, busy, 1024, power, 50, *rest) for at, (busy, power, *rest) in enumerate(devices)]
    return Sample(time, 1, 100, own)


def test_a_mean_is_over_time_and_leaves_out_the_warm_up():
    samples = [
        sample(0, (0, 60)),
        *(sample(time, (50, 100)) for time in (10, 11, 12)),
        sample(22, (100, 300)),
    ]
    assert usage.node_mean(samples, usage.power_w, (10, 30)) == pytest.approx((2 * 100 + 10 * 200) / 12)


def test_a_window_between_two_readings_takes_the_nearer():
    assert usage.node_mean([sample(0, (0, 60)), sample(10, (90, 300))], usage.power_w, (7, 9)) == 300


def test_a_board_of_two_chips_counts_once():
    samples = [sample(time, (90, 360), (90, None)) for time in range(0, 3600, 10)]
    assert usage.power_w(samples[0]) == 180
    assert usage.energy_kwh(samples, ended=3600) == pytest.approx(0.36)


def test_there_is_no_energy_if_the_tool_stopped_answering():
    samples = [sample(time, (90, 360)) if time < 1000 else sample(time) for time in range(0, 3600, 10)]
    assert usage.energy_kwh(samples, ended=3600) is None


@pytest.mark.parametrize(("slowed", "found"), [(1, 0), (3, 0), (10, 1)])
def test_a_moment_of_throttling_is_no_finding(slowed, found):
    samples = [sample(time, (90, 300, "power brake" if time < slowed else None)) for time in range(50)]
    assert len(health.throttled(0, samples, None, None)) == found


@pytest.mark.parametrize(
    ("busy", "steady", "said"),
    [
        (lambda time: (90, 0), None, ["device 1 (node 0): idle while others worked"]),
        (lambda time: (90, 90 * (time == 5)), None, []),
        (lambda time: (90, None), None, []),
        (lambda time: (0, 0), None, []),
        (lambda time: (0, 0), (2, 9), ["no device did any work while the job's steps ran"]),
    ],
)
def test_idle_devices(busy, steady, said):
    samples = [sample(time, *((each, 100) for each in busy(time))) for time in range(10)]
    assert [
        found.message.partition(";")[0]
        for found in health.idle_devices(health.device_work(0, samples, steady), {}, steady)
    ] == said


def test_a_long_job_is_read_thinly_from_its_first_sample_to_its_last(tmp_path):
    (folder := tmp_path / "probe/node-0").mkdir(parents=True)
    lines = (
        json.dumps({"time": at, "devices": [[0, 90, 1, 100, 50]], "peak_mib": at}) for at in range(30_720 + 1)
    )
    (folder / "samples.jsonl").write_text("\n".join(lines) + '\n{"time": 9')

    nodes = dict(files.read_samples(tmp_path))

    assert 2000 < len(nodes[0]) <= 4006
    assert (nodes[0][0].time, nodes[0][-1].time, usage.peak_memory_gib(nodes[0])) == (0, 30_720, 30)
    rows = usage.usage_rows(1, 0, nodes[0])
    assert 200 < len(rows) <= 240
    assert usage.read_usage_csv(usage.usage_csv(rows)) == rows


def test_a_few_samples_of_each_node_give_the_energy_of_a_load_that_repeats(tmp_path):
    powers = [60 if at < 12 else 100 if at % 100 < 20 else 500 for at in range(3200)]
    text = "".join(
        f'{{"time":{10_000 + at},"devices":[[0,90,1,{watts:3},50]]}}\n' for at, watts in enumerate(powers)
    )
    for node in range(64):
        (folder := tmp_path / f"probe/node-{node}").mkdir(parents=True)
        (folder / "samples.jsonl").write_text(text)
    energies = [usage.energy_kwh(samples, None) for _, samples in files.read_samples(tmp_path, 32)]
    assert sum(energies) == pytest.approx(64 * sum(powers) / 3.6e6, rel=0.01)


def test_a_long_logs_arrivals_keep_both_ends_and_every_pause(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MAX_FILE_BYTES", 1000)
    (folder := tmp_path / "probe/node-0").mkdir(parents=True)
    lines = [f"{at} {at / 2 + at // 600 * 30:.3f}\n" for at in range(180_000)]
    lines[777] = "damaged\n"
    (folder / "arrivals").write_text("".join(lines))

    arrivals = files.read_arrivals(tmp_path, "node-0")

    assert len(arrivals.offsets) < 1500
    assert {0, *range(599, 180_000, 600), *range(600, 180_000, 600)} <= set(arrivals.offsets)
    assert arrivals.times == [at / 2 + at // 600 * 30 for at in arrivals.offsets]


def read_all(attempt):
    readers = (
        files.read_nodes,
        lambda at: dict(files.read_samples(at)),
        files.latest_samples,
        files.read_timings,
        read_stacks,
    )
    return [*(read(attempt) for read in readers), files.read_arrivals(attempt, "node-0")]


NAMES = ("node.json", "samples.jsonl", "collectives.jsonl", "stacks.json", "arrivals")


@pytest.mark.parametrize(
    "make", [lambda path: path.symlink_to(path.parents[2] / "other"), os.mkfifo, os.mkdir]
)
def test_a_job_cannot_choose_what_is_read(tmp_path, make):
    (folder := tmp_path / "probe/node-0").mkdir(parents=True)
    (tmp_path / "other").write_text('{"time": 1}')
    for name in NAMES:
        make(folder / name)
    assert not any(read_all(tmp_path))


KEYS = st.sampled_from(
    ["time", "devices", "throttled", "rank", "group", "numbers", "began", "took", "processes"]
)
VALUES = st.recursive(st.none() | st.floats() | st.integers() | st.text(max_size=2), st.lists, max_leaves=8)


@given(st.dictionaries(KEYS, VALUES))
def test_any_json_gives_whole_samples_or_none(tmp_path_factory, document):
    attempt = tmp_path_factory.mktemp("attempt")
    (attempt / "probe/node-0").mkdir(parents=True)
    for name in NAMES:
        (attempt / "probe/node-0" / name).write_text(json.dumps(document))
    _, samples, *_ = read_all(attempt)
    assert all(isinstance(each.time, float) for each in samples.get(0, []))
