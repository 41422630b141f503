"""What the probe adds to a local run, through the real commands, with stand-ins for the vendors' tools."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.probed_jobs import PYTHON, nvidia_csv, printing, stand_in
from tests.support.training import wait_until
from trainlane.analysis.probe.usage import read_usage_csv

# It steps until the sampler has read the tool READINGS times, so that nothing depends on the machine's speed.
TRAIN = """
import glob, json, os, time
def readings():
    files = glob.glob("../attempt-1/probe/*/samples.jsonl")
    return min((len(open(path).readlines()) for path in files), default=0)
step, wanted = 0, int(os.environ.get("READINGS", 2))
while step < 12 or readings() < wanted + first:
    step += 1
    first = readings() if step <= 11 else first
    time.sleep(0.02)
    print(json.dumps({"step": step, "loss": 2.0, "tokens_per_s": 8000}), flush=True)
"""
# What the hook reads of PyTorch, for a process that has started a group.
TORCH = """
import os, sys, types
sys.modules["torch.distributed.distributed_c10d"] = types.SimpleNamespace(
    is_initialized=lambda: "SIZE" in os.environ,
    get_rank=lambda: int(os.environ["NODE_RANK"]) % int(os.environ["SIZE"]),
    get_world_size=lambda: int(os.environ["SIZE"]),
)
"""


class Laptop:
    def __init__(self, folder):
        self.folder, self.env = folder, dict(os.environ)
        (folder / "code").mkdir()
        (folder / "code/train.py").write_text(TRAIN)

    def tool(self, script, name="nvidia-smi"):
        self.env["PATH"] = stand_in(self.folder / "bin", name, script)

    def start(self, *arguments):
        command = [sys.executable, "-m", "trainlane", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=self.env, **pipes)

    def call(self, *arguments, status=0):
        process = self.start(*arguments)
        output, errors = process.communicate(timeout=200)
        assert process.returncode == status, output + errors
        return output if status == 0 else errors

    def write(self, accelerator="h100", **job):
        job = {"run": f"{PYTHON} {self.folder}/code/train.py", "devices": 2, **job}
        pipeline = {"name": "demo", "accelerator": accelerator, "jobs": {"train": job}}
        (self.folder / "demo.yaml").write_text(yaml.safe_dump(pipeline))

    def run(self, *arguments, **job):
        self.write(**job)
        run = json.loads(self.call("run", "demo.yaml", "--json", *arguments))
        self.job_folder = Path(run["folder"], run["points"][0]["id"], "train")
        return run["points"][0]["jobs"]["train"]


@pytest.fixture
def laptop(tmp_path):
    return Laptop(tmp_path)


def messages(result):
    return {finding["kind"]: finding["message"] for finding in result["findings"]}


def test_a_healthy_job_has_device_metrics_an_environment_and_no_finding(laptop):
    laptop.tool(printing(nvidia_csv({"power": 300}, {"busy": 70, "used": 51200}, {"busy": 0, "ecc": 9})))

    result = laptop.run()

    metrics, rows = result["metrics"], read_usage_csv((laptop.job_folder / "devices.csv").read_text())
    assert result["findings"] == []
    assert (metrics["device_utilization"], metrics["power_w"], metrics["peak_device_memory_gib"]) == (
        0.8,
        400,
        50,
    )
    assert metrics["tokens_per_joule"] == 8000 / 800
    assert (
        rows[-1].time_s - rows[0].time_s - 0.02
        <= metrics["energy_kwh"] * 3.6e6 / 800
        <= result["duration_s"] + 1
    )
    assert {row[3:] for row in rows} == {(0.8, 50, 400)}
    environment = result["environment"]
    assert (environment["device"], environment["driver"]) == ("NVIDIA H100 80GB HBM3", "550.54.15")
    assert environment["python"] == sys.version.split()[0]


def test_each_fault_of_the_devices_is_a_finding(laptop):
    h200 = {"name": "NVIDIA H200"}
    laptop.tool(printing(nvidia_csv(h200 | {"reasons": 0x40}, h200 | {"busy": 0}, h200 | {"ecc": 3})))

    found = messages(laptop.run(accelerator="h20", devices=3, env={"READINGS": "4"}))

    assert found.keys() == {"wrong-device", "throttled", "idle-device", "device-errors"}
    assert found["wrong-device"] == "the profile is h20, but node 0 ran on NVIDIA H200"
    assert [found[kind][:8] for kind in ("throttled", "idle-device", "device-errors")] == [
        f"device {n}" for n in range(3)
    ]


def test_a_machine_without_the_chip_is_told_so(laptop):
    result = laptop.run(accelerator="cambricon-mlu", run="true")
    assert "shows no such device: cnmon is not installed" in messages(result)["wrong-device"]
    assert "power_w" not in result["metrics"]


@pytest.mark.parametrize(("env", "apart"), [({}, True), ({"SIZE": "1"}, True), ({"SIZE": "2"}, False)])
def test_nodes_that_train_alone_count_only_their_own_devices(laptop, env, apart):
    (laptop.folder / "code/torch.py").write_text(TORCH)
    (laptop.folder / "code/train.py").write_text("import torch" + TRAIN)

    result = laptop.run(accelerator="cpu", nodes=2, devices=1, env=env | {"READINGS": "0"})

    assert list(messages(result)) == ["not-distributed"] * apart
    assert result["metrics"]["tokens_per_s_per_device"] == (8000 if apart else 4000)


@pytest.mark.parametrize(("size", "noted"), [("2", True), ("1", False)])
def test_several_ranks_that_leave_no_record_of_collectives_get_a_note(laptop, size, noted):
    (laptop.folder / "code/torch.py").write_text(TORCH)
    (laptop.folder / "code/train.py").write_text("import torch")
    notes = laptop.run(accelerator="cpu", devices=1, nodes=2, env={"SIZE": size})["notes"]
    assert any("left no record of their collectives" in note for note in notes) == noted


def test_a_trainer_without_the_hook_is_not_taken_to_train_alone(laptop):
    (laptop.folder / "code/torch.py").write_text(TORCH)
    run = f"export PYTHONPATH=$PYTHONPATH:{laptop.folder}/code; {PYTHON} -c 'import torch'; "
    run += f"PYTHONPATH=src {PYTHON} {laptop.folder}/code/train.py"

    result = laptop.run(accelerator="cpu", nodes=2, devices=1, run=run, env={"READINGS": "3"})

    assert (result["findings"], result["metrics"]["tokens_per_s_per_device"]) == ([], 4000)
    assert "add to PYTHONPATH instead" in " ".join(result["notes"])


def test_a_secret_that_the_tool_or_a_package_shows_is_in_no_result(laptop):
    laptop.env["TOKEN"] = "7hunter2secret"
    laptop.tool(
        printing(nvidia_csv(*[{"name": "7hunter2secret"}] * 2).replace("550.54.15", "7hunter2secret"))
    )
    (laptop.folder / "site/torch-7hunter2secret.dist-info").mkdir(parents=True)

    result = laptop.run(secrets=["TOKEN"], env={"PYTHONPATH": f"{laptop.folder}/site"})

    everything = laptop.job_folder.parents[2].parent.rglob("*")
    stored = [path for path in everything if path.is_file() and "probe" not in path.parts[-3:-1]]
    assert {"devices.csv", "result.json", "report.html"} <= {path.name for path in stored}
    assert [path for path in stored if b"hunter2" in path.read_bytes()] == []
    assert result["environment"] | {"python": ""} == {
        "device": "***",
        "driver": "***",
        "python": "",
        "packages": {"torch": "***"},
    }


def test_a_secret_in_a_hung_ranks_stack_is_in_no_result(laptop):
    laptop.env["TOKEN"] = "7hunter2secret"
    (laptop.folder / "7hunter2secret.py").write_text("import time; open('up', 'w'); time.sleep(600)")
    run = "until [ -e up -a -e ../attempt-1/probe/node-0/arrivals ]; do echo starting; sleep 0.1; done &"
    laptop.write(
        "cpu", run=f"{run}\nexec {PYTHON} {laptop.folder}/$TOKEN.py", secrets=["TOKEN"], stall_timeout="1s"
    )

    errors = laptop.call("run", "demo.yaml", "--volume", "nas", status=1)

    (result,) = (json.loads(path.read_text()) for path in laptop.folder.glob("nas/runs/*/*/*/result.json"))
    assert "is in `<module>`, ***.py:" in result["failure"]["message"]
    assert "***.py:" in messages(result)["hang"]
    files = (
        path
        for path in (laptop.folder / "nas").rglob("*")
        if path.is_file() and "probe" not in path.parts[-3:-1]
    )
    assert [path for path in files if b"hunter2" in path.read_bytes()] == []
    assert "hunter2" not in errors


def test_devices_shows_one_reading(laptop):
    laptop.tool(printing(nvidia_csv({"power": "[N/A]"})))

    assert json.loads(laptop.call("devices", "--accelerator", "h100", "--json"))["devices"] == [
        {
            "index": 0,
            "name": "NVIDIA H100 80GB HBM3",
            "utilization_percent": 90,
            "memory_used_mib": 40960,
            "memory_total_mib": 81559,
            "power_w": None,
            "temperature_c": 60,
        }
    ]
    assert "90%   40,960 / 81,559  -      60 C" in laptop.call("devices")
    assert "mx-smi is not installed" in laptop.call("devices", "-a", "metax", status=1)
    assert "did you mean `metax`" in laptop.call("devices", "-a", "metaxx", status=2)


@pytest.mark.parametrize(
    ("monitor", "status", "said"),
    [
        ({"command": "echo 0 75W", "pattern": r"(?P<index>\d) (?P<power_w>\d+)W"}, 0, "75 W"),
        ({"command": "true", "pattern": "(?P<power>.)"}, 2, "did you mean `power_w`"),
        ({"command": "true", "pattern": "(.)"}, 2, "has no named group"),
        ("nvidia_smi", 2, "did you mean `nvidia-smi`"),
    ],
)
def test_a_profile_of_the_users_own(laptop, monitor, status, said):
    (laptop.folder / "chip.yaml").write_text(yaml.safe_dump({"name": "chip", "monitor": monitor}))
    assert said in laptop.call("devices", "-a", "chip.yaml", status=status)


def test_stacks_shows_a_running_job_and_leaves_it_running(laptop):
    script = f"""
import os, time
def load_batch():
    open("stuck-" + os.environ["NODE_RANK"], "w").close()
    while not os.path.exists("{laptop.folder}/go"): time.sleep(0.05)
load_batch()
"""
    laptop.env["TOKEN"] = "7hunter2secret"
    (laptop.folder / "7hunter2secret.py").write_text(script)
    laptop.write("cpu", run=f"{PYTHON} {laptop.folder}/$TOKEN.py", nodes=2, devices=1, secrets=["TOKEN"])
    with laptop.start("run", "demo.yaml") as running:
        try:
            wait_until(lambda: len([*laptop.folder.rglob("stuck-*"), *laptop.folder.rglob("arrivals")]) == 4)
            text, document = (
                laptop.call("stacks", "latest"),
                json.loads(laptop.call("stacks", "latest", "--json")),
            )
        finally:
            (laptop.folder / "go").touch()

    assert "ranks 0-1 (nodes 0-1):\n" in text
    assert "all 2 ranks are in `load_batch`, ***.py:5." in text
    ((group,),) = (job["groups"] for job in document["jobs"])
    assert [rank["rank"] for rank in group["ranks"]] == [0, 1]
    assert running.returncode == 0
    assert "has ended" in laptop.call("stacks", "latest", status=1)
