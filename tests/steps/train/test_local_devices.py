"""Local jobs share this machine's devices. Each test has a variable of its own, and so a pool of its own."""

import secrets
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import trainlane
from tests.support.probed_jobs import nvidia_csv, printing, stand_in
from tests.support.training import job_request, wait_until
from trainlane.configs.errors import InputError
from trainlane.steps.train.backends.local.devices import DevicePool
from trainlane.steps.train.backends.protocol import NotYetError


@pytest.fixture
def variable():
    return f"CHIPS_{secrets.token_hex(4)}"


@pytest.fixture(autouse=True)
def _eight_devices(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", stand_in(tmp_path / "bin", "nvidia-smi", printing(nvidia_csv(*[{}] * 8))))


def pool(variable, given=None, monitor="nvidia-smi", **shape):
    job = job_request(visible_devices=variable, monitor=monitor, **shape).job
    return DevicePool(job, {} if given is None else {variable: given})


def is_free(devices):
    try:
        with devices.lease():
            return True
    except NotYetError:
        return False


def write_pipeline(folder, variable, run, devices, **more):
    profile = {"name": "chip", "extend": "nvidia", "visible_devices": variable}
    job = {"run": run, "devices": devices, "timeout": "2m"}
    (folder / "chip.yaml").write_text(yaml.safe_dump(profile))
    pipeline = {"name": "demo", "accelerator": "./chip.yaml", "jobs": {"train": job}, **more}
    (folder / "demo.yaml").write_text(yaml.safe_dump(pipeline))
    return folder / "demo.yaml"


def test_parallel_points_get_devices_of_their_own_and_one_waits_for_its_turn(tmp_path, variable):
    run = f"cd {tmp_path}; echo ${variable} >> taken; until [ -e go ]; do sleep 0.05; done"
    sweep = {"grid": {"POINT": [1, 2, 3]}, "parallel": 3}
    file = write_pipeline(tmp_path, variable, run, 4, params={"POINT": 0}, sweep=sweep)
    together = []

    def echo(line):
        if "waiting: the job needs 4 of this machine's 8 devices" in line:
            taken = tmp_path / "taken"
            together.extend(
                wait_until(lambda: taken.exists() and (got := taken.read_text().split())[1:] and got)
            )
            (tmp_path / "go").touch()

    result = trainlane.run(trainlane.load(file), volume=tmp_path / "volume", echo=echo)

    assert (result.count("succeeded"), sorted(together)) == (3, ["0,1,2,3", "4,5,6,7"])


def test_another_runs_devices_stay_taken_until_its_job_has_ended_even_if_it_is_killed(tmp_path, variable):
    run = f"cd {tmp_path}; trap 'touch ending' TERM; touch up; until [ -e go ]; do sleep 0.05; done"
    command = [sys.executable, "-m", "trainlane", "run", write_pipeline(tmp_path, variable, run, 6)]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as other:
        try:
            wait_until(Path(tmp_path, "up").exists)
            with pool(variable, devices=2).lease() as lease:
                assert lease.shares == [{variable: "6,7"}]
            other.kill()
            wait_until(Path(tmp_path, "ending").exists)
            assert not is_free(pool(variable, devices=3))
        finally:
            (tmp_path / "go").touch()
    wait_until(lambda: is_free(pool(variable, devices=8)))


@pytest.mark.parametrize(
    ("given", "said"),
    [(None, "this machine has 8"), ("4, 5,5", "=4, 5,5 has 2"), ("", "= has 0"), ("-1", "has 0")],
)
def test_a_job_that_can_never_fit_is_refused(variable, given, said):
    with pytest.raises(InputError, match=f"needs 2 x 8 devices, but .*{said}; lower jobs.train.nodes"):
        pool(variable, given, nodes=2, devices=8)


def test_without_a_count_of_the_devices_a_job_takes_the_first(variable):
    with pool(variable, monitor=None, nodes=2, devices=2).lease() as lease:
        assert lease.shares == [{variable: "0,1"}, {variable: "2,3"}]


def test_cuda_numbers_the_devices_as_the_tool_does():
    with pool("CUDA_VISIBLE_DEVICES", monitor="cnmon").lease() as lease:
        assert lease.shares == [{"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}]
