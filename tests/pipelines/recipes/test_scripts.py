"""The scripts of `reference` and `allreduce`, under the real torchrun on two nodes."""

import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.cluster.rig.layout import TORCH

pytestmark = pytest.mark.real
RECIPES = Path(__file__).parents[3] / "pipelines" / "recipes"
TINY_LLAMA = """
import sys, torch, transformers
torch.manual_seed(0)
config = transformers.LlamaConfig(
    vocab_size=256, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2
)
transformers.LlamaForCausalLM(config).save_pretrained(sys.argv[1])
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    torchrun = shutil.which("torchrun")
    assert torchrun, "torchrun is not on PATH"
    subprocess.run([Path(torchrun).resolve().with_name("python"), "-c", TINY_LLAMA, folder], check=True)
    return folder


@contextmanager
def two_nodes(script, **variables):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    portable = {"DEVICE_TYPE": "cpu", "DIST_BACKEND": "gloo", "PET_NNODES": 2, "PET_NPROC_PER_NODE": 1}
    portable |= {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": port, "OMP_NUM_THREADS": 1}
    env = os.environ | {name: str(value) for name, value in (portable | variables).items()}
    nodes = [
        subprocess.Popen(
            ["torchrun", RECIPES / script],
            env=env | {"PET_NODE_RANK": str(rank)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in (0, 1)
    ]
    try:
        yield nodes
    finally:
        for node in nodes:
            node.terminate()
            node.wait()


def reference(model, folder, steps):
    settings = {"MODEL": model, "DATA": RECIPES / "reference/data", "SEQ_LEN": 32, "MBS": 2, "LR": "3e-3"}
    folders = {"CHECKPOINT_DIR": folder, "OUTPUT_DIR": folder}
    return two_nodes("reference/train.py", STEPS=steps, SAVE_MODEL="true", **settings, **folders)


def finish(nodes):
    outputs = [node.stdout.read() for node in nodes]
    return outputs, [node.wait() for node in nodes]


def records(output):
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def wait_for_step(node, step):
    assert any(f'"step": {step},' in line for line in iter(node.stdout.readline, ""))


def test_a_run_that_one_sigterm_interrupts_resumes_to_the_losses_of_an_unbroken_run(model, tmp_path):
    with reference(model, tmp_path, steps=100_000) as nodes:
        wait_for_step(nodes[0], 5)
        nodes[1].send_signal(signal.SIGTERM)
        (output, _), statuses = finish(nodes)
    saved = int(output.rpartition("saved a checkpoint at step ")[2])
    assert all(statuses)
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.pt"]

    with reference(model, tmp_path, steps=saved + 30) as nodes:
        (resumed, _), statuses = finish(nodes)
    assert statuses == [0, 0]
    with reference(model, tmp_path / "unbroken", steps=saved + 30) as nodes:
        (unbroken, second), _ = finish(nodes)

    whole = records(unbroken)
    assert [line["step"] for line in records(resumed)] == list(range(saved + 1, saved + 31))
    assert [line["loss"] for line in records(resumed)] == pytest.approx(
        [line["loss"] for line in whole[saved:]], abs=1e-3
    )
    assert whole[-1]["loss"] < 0.8 * whole[0]["loss"]
    assert whole[0]["tokens_per_s"] == pytest.approx(2 * 2 * 32 / whole[0]["step_time_s"], rel=0.01)
    assert not records(second)
    assert (tmp_path / "model/model.safetensors").exists()


def test_the_survivor_saves_when_the_first_rank_is_killed(model, tmp_path):
    with reference(model, tmp_path, steps=100_000) as nodes:
        wait_for_step(nodes[0], 5)
        worker = subprocess.check_output(["ps", "-o", "pid=", "--ppid", str(nodes[0].pid)])
        os.kill(int(worker), signal.SIGKILL)
        (_, survivor), statuses = finish(nodes)
    assert int(survivor.rpartition("saved a checkpoint at step ")[2]) >= 4
    assert all(statuses)
    assert (tmp_path / "checkpoint.pt").exists()


def test_allreduce_reports_each_size_once():
    with two_nodes("allreduce/allreduce.py", MIN_MIB=0.25, MAX_MIB=1.5, ITERS=2) as nodes:
        outputs, statuses = finish(nodes)
    lines = records("".join(outputs))
    assert statuses == [0, 0]
    assert [line["bytes"] for line in lines] == [2**18, 2**19, 2**20]
    assert lines[0]["busbw_gbs"] == pytest.approx(2**18 / lines[0]["step_time_s"] / 1e9, rel=0.01)


@pytest.mark.parametrize("script", ["allreduce/allreduce.py", "reference/train.py", "qualify/this_rank.py"])
def test_a_chips_plug_in_that_does_not_load_by_itself_is_imported(tmp_path, script):
    (tmp_path / "torch_mlu.py").write_text("raise SystemExit('imported the plug-in')")
    (tmp_path / "transformers.py").write_text("AutoModelForCausalLM = AutoTokenizer = None")
    numbers = "RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE STEPS SEQ_LEN MBS MIN_MIB MAX_MIB ITERS"
    env = os.environ | dict.fromkeys(numbers.split(), "1") | {"DEVICE_TYPE": "mlu"}
    env |= dict.fromkeys(["PYTHONPATH", "MODEL", "CHECKPOINT_DIR"], str(tmp_path))
    done = subprocess.run([TORCH / "bin/python", RECIPES / script], env=env, capture_output=True, text=True)
    assert "imported the plug-in" in done.stderr
