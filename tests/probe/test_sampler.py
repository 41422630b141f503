"""The sampler and the rank hook, in the real wrapper."""

import json
import os
import platform

import pytest

from tests.support.probed_jobs import PYTHON, ProbedJob, nvidia_csv, printing, stand_in
from tests.support.training import wait_until
from trainlane.analysis.probe.files import latest_samples, read_arrivals, read_nodes, read_samples
from trainlane.analysis.probe.hang import explain_hang
from trainlane.analysis.probe.stacks import find_ranks, format_stacks
from trainlane.probe.processes import Processes
from trainlane.probe.sampler import own_devices
from trainlane.steps.train import probe

HOST = platform.node()
STUCK = """
    import os, time
    def load_batch():
        print("stuck", flush=True); time.sleep(600)
    def reduce():
        print("stuck", flush=True); time.sleep(600)
    load_batch() if os.environ.get("PADDLE_TRAINER_ID") == "2" else reduce()
"""


def test_each_line_gets_the_time_of_its_arrival(tmp_path):
    script = """
        import os, time
        seen = os.path.join(os.path.dirname(__file__), "attempt-1/probe/node-0/arrivals")
        for line in range(3):
            while not os.path.exists(seen) or len(open(seen).readlines()) <= line:
                time.sleep(0.01)
            print(f"{time.time():.3f}", flush=True)
            time.sleep(0.05)
    """
    job = ProbedJob(tmp_path, f"{PYTHON} train.py", script)
    _, log = job.run(PYTHONUNBUFFERED="")

    arrivals = read_arrivals(job.attempt, "node-0")
    printed = [float(line) for line in log.split()]
    arrived = [arrivals.at(15 * line) for line in (1, 2, 3)]
    assert arrivals.started <= printed[0]
    assert all(at >= line - 0.02 for at, line in zip(arrived, printed, strict=True))
    assert all(at <= later for at, later in zip(arrived, printed[1:], strict=False))
    assert arrivals.at(len(log) + 1) is None


def test_even_a_job_that_ends_at_once_has_a_reading(tmp_path):
    path = stand_in(tmp_path / "bin", "nvidia-smi", printing(nvidia_csv({}, {"power": 300})))
    job = ProbedJob(tmp_path, "true", monitor="nvidia-smi", devices=2)
    job.run(PATH=path)

    assert [device.power_w for device in dict(read_samples(job.attempt))[0][0].devices] == [500, 300]
    assert latest_samples(job.attempt)[0] == dict(read_samples(job.attempt))[0][-1]
    assert read_nodes(job.attempt)[0].driver == "550.54.15"


def test_cpu_and_memory_are_the_jobs_own(tmp_path):
    script = "import time; held = b'x' * (64 << 20); print('held', flush=True); time.sleep(600)"
    with ProbedJob(tmp_path, f"{PYTHON} train.py", script).start() as job:
        sample = wait_until(
            lambda: [s for s in dict(read_samples(job.attempt)).get(0, []) if (s.memory_mib or 0) > 64]
        )[0]
    assert sample.memory_mib < 128
    assert 0 <= sample.cpu_cores < 4


@pytest.mark.parametrize(
    ("listed", "visible", "local", "own"),
    [
        (2, None, False, [0, 1]),
        (2, "4,5", False, [0, 1]),
        (8, "4,5", True, [4, 5]),
        (8, "4, 5,6", False, [4, 5]),
        (8, None, True, [0, 1]),
        (8, None, False, None),
        (8, "GPU-1f,GPU-2e", True, None),
    ],
)
def test_only_the_jobs_devices_count(listed, visible, local, own):
    assert own_devices(list(range(listed)), {"devices": 2, "local": local}, visible) == own


@pytest.mark.parametrize(
    "start",
    [
        "CUDA_VISIBLE_DEVICES=2,3 {python} train.py",
        "for i in 2 3; do CUDA_VISIBLE_DEVICES=$i {python} train.py & done; wait",
        "{python} train.py 2,3",
    ],
    ids=["exported", "one for each rank", "set after the imports"],
)
def test_the_devices_that_the_ranks_choose_are_sampled_and_no_others(tmp_path, start):
    script = """
        import os, sys, time, paddle
        os.environ.update({"CUDA_VISIBLE_DEVICES": devices for devices in sys.argv[1:]})
        time.sleep(600)
    """
    others, own = {"used": 80000, "ecc": 3}, {"used": 1024}
    path = stand_in(tmp_path / "bin", "nvidia-smi", printing(nvidia_csv(others, others, own, own)))
    run = "until [ -s attempt-1/probe/node-0/samples.jsonl ]; do sleep 0.05; done; " + start.format(
        python=PYTHON
    )
    job = ProbedJob(
        tmp_path, run, script, monitor="nvidia-smi", devices=2, visible_devices="CUDA_VISIBLE_DEVICES"
    )
    (job.work / "paddle").mkdir()

    def indexes(samples):
        return {device.index for sample in samples for device in sample.devices}

    with job.start(PATH=path, CUDA_VISIBLE_DEVICES="0,1"):
        wait_until(lambda: indexes(latest_samples(job.attempt).values()) == {2, 3})
    samples = dict(read_samples(job.attempt))[0]
    assert (indexes(samples), {sample.peak_device_mib for sample in samples}) == ({2, 3}, {1024})
    assert read_nodes(job.attempt)[0].errors == {}


def test_a_device_that_a_job_is_given_and_does_not_use_is_still_sampled(tmp_path, monkeypatch):
    monkeypatch.setenv("VISIBLE_CHIPS", "4,5")
    (tmp_path / f"{os.getpid()}.announcement").write_text("framework torch\nVISIBLE_CHIPS 5\n")
    processes = Processes(str(tmp_path))
    processes.scan()
    assert processes.visible_devices("VISIBLE_CHIPS") == "4,5"


def test_the_versions_are_those_of_the_interpreter_that_imported_a_framework(tmp_path):
    for name in ("paddle", "paddlepaddle_xpu-3.1.0.dist-info", "requests-2.0.dist-info"):
        (tmp_path / "site" / name).mkdir(parents=True)
    run = f"PYTHONPATH=$PYTHONPATH:{tmp_path}/site {PYTHON} -c 'import paddle'; {PYTHON} -c pass"
    job = ProbedJob(tmp_path, run)
    job.run()

    node = read_nodes(job.attempt)[0]
    assert (node.python, node.packages) == (platform.python_version(), {"paddlepaddle-xpu": "3.1.0"})


@pytest.mark.parametrize("framework", ["", "import paddle"], ids=["by signal", "by thread"])
def test_without_pytorch_the_stacks_alone_name_the_odd_rank(tmp_path, framework):
    run = f"for i in 0 1; do PADDLE_TRAINER_ID=$((2 * NODE_RANK + i)) {PYTHON} train.py & done; wait"
    job = ProbedJob(tmp_path, run, f"    {framework}{STUCK}", nodes=2, devices=2)
    (job.work / "paddle").mkdir()
    with job.start():
        job.wait_for("stuck", 4)
        stacks = job.stacks()

    finding = explain_hang(stacks)
    assert finding.message == (
        f"rank 2 (node 1, {HOST}) is in `load_batch`, train.py:4. "
        "The other 3 ranks are in `reduce`, train.py:6."
    )
    assert (finding.kind, finding.node, finding.rank) == ("hang", 1, 2)
    assert "ranks 0-1, 3 (nodes 0-1):\n" in format_stacks(stacks)


def test_a_process_that_holds_the_interpreters_lock_still_gives_its_stack(tmp_path):
    script = """
        import ctypes, paddle
        def 编译():
            print("stuck", flush=True)
            while True: ctypes.PyDLL(None).sleep(600)
        编译()
    """
    job = ProbedJob(tmp_path, f"{PYTHON} train.py", script)
    (job.work / "paddle").mkdir()
    with job.start():
        job.wait_for("stuck")
        assert explain_hang(job.stacks()).message == f"rank 0 (node 0, {HOST}) is in `编译`, train.py:5."


def test_launchers_and_data_loaders_are_no_ranks(tmp_path):
    script = """
        import multiprocessing, subprocess, sys, time
        def load():
            print("stuck", flush=True); time.sleep(600)
        if __name__ == "__main__" and len(sys.argv) == 1:
            subprocess.run([sys.executable, __file__, "rank"])
        elif __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=load).start()
            print("stuck", flush=True); time.sleep(600)
    """
    with ProbedJob(tmp_path, f"{PYTHON} train.py", script).start() as job:
        job.wait_for("stuck", 2)
        (rank,) = find_ranks(job.stacks())
    assert rank.place == "is in `<module>`, train.py:9"


def test_a_python_that_became_another_program_is_neither_signalled_nor_a_rank(tmp_path):
    script = "import os; os.execvp('sh', ['sh', '-c', 'trap \"echo signalled\" URG; echo up; sleep 600'])"
    with ProbedJob(tmp_path, f"{PYTHON} train.py", script).start() as job:
        job.wait_for("up")
        assert find_ranks(job.stacks()) == []
    assert "signalled" not in job.log()


def test_a_node_that_does_not_answer_is_named(tmp_path):
    with ProbedJob(tmp_path, f"{PYTHON} train.py", STUCK).start() as job:
        job.wait_for("stuck")
        (job.attempt / "probe/node-1").mkdir()
        (job.attempt / "probe/node-1/node.json").write_text(json.dumps({"host": "host-7"}))
        token = probe.request_stacks(job.attempt)
        wait_until((job.attempt / "probe/node-0/stacks.json").exists)
        assert probe.collect_stacks(job.attempt, token) is None
        finding = explain_hang(probe.collect_stacks(job.attempt, token, give_up=True))
    assert finding.message.endswith("Node 1, host-7 does not answer.")


def test_probe_false_leaves_no_trace(tmp_path):
    job = ProbedJob(tmp_path, 'echo "$PYTHONPATH,$TRAINLANE_PROBE_DIR"', probe=False)
    assert job.run(PYTHONPATH="mine") == (0, "mine,\n")
    assert not (job.attempt / "probe").exists()
    assert probe.take_stacks(job.attempt) == []
