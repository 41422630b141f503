"""The scripts that several recipes share, with small programs in place of the trainers and servers."""

import json
import os
import socket
import subprocess
import sys
import zipfile

import pytest

from tests.support.probed_jobs import stand_in
from trainlane.pipelines.recipe_index import RECIPES

TOOLS = RECIPES / "job_tools"
PRINT_FLAGS = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]


@pytest.fixture
def job(tmp_path):
    """Start a tool as a node of a job would."""
    folders = {"CHECKPOINT_DIR": tmp_path / "check points", "OUTPUT_DIR": tmp_path / "output"}
    for folder in folders.values():
        folder.mkdir()
    portable = {"NODE_RANK": 0, "DEVICE_TYPE": "cuda", "DIST_BACKEND": "nccl", "TRAINLANE_ATTEMPT": 1}

    def start(tool, *arguments, **variables):
        env = os.environ | {name: str(value) for name, value in (portable | folders | variables).items()}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([sys.executable, TOOLS / tool, *arguments], env=env, cwd=tmp_path, **pipes)

    start.checkpoints, start.output = folders.values()
    return start


def finish(process):
    output, _ = process.communicate(timeout=120)
    return process.returncode, output


def trainer_flags(job, *arguments, **variables):
    status, output = finish(job("hf_trainer.py", *PRINT_FLAGS, *arguments, **variables))
    assert status == 0, output
    words = next(json.loads(line) for line in output.splitlines() if line.startswith("["))
    return dict(zip(words[::2], words[1::2], strict=True))


def save_checkpoint(folder, step):
    checkpoint = folder / f"checkpoint-{step}"
    (checkpoint / "global_step").mkdir(parents=True)
    for name in ("optimizer.pt", "rng_state_1.pth", "global_step/rank_1_optim_states.pt"):
        with zipfile.ZipFile(checkpoint / name, "w") as archive:
            archive.writestr("data.pkl", "state" * 100)
    (checkpoint / "model.safetensors").write_text(f"weights of step {step}")
    (checkpoint / "trainer_state.json").write_text(json.dumps({"global_step": step}))
    return checkpoint


def cut_in_half(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("trainer_state.json", os.remove),
        ("trainer_state.json", cut_in_half),
        ("optimizer.pt", cut_in_half),
        ("rng_state_1.pth", cut_in_half),
        ("global_step/rank_1_optim_states.pt", cut_in_half),
    ],
)
def test_the_trainer_resumes_from_the_newest_complete_checkpoint(job, name, damage):
    damage(save_checkpoint(job.checkpoints, 200) / name)
    assert "--resume_from_checkpoint" not in trainer_flags(job)

    _, newest, _ = (save_checkpoint(job.checkpoints, step) for step in (99, 100, "best"))
    assert trainer_flags(job)["--resume_from_checkpoint"] == str(newest)


def test_the_commands_own_flags_win_and_only_the_cpu_is_asked_for(job):
    flags = trainer_flags(job, "--logging-steps", "50")

    assert flags["--logging-steps"] == "50" and flags["--output_dir"] == str(job.checkpoints)
    assert not flags.keys() & {"--logging_steps", "--use_cpu"}
    assert trainer_flags(job, DEVICE_TYPE="cpu")["--use_cpu"] == "true"
    status, output = finish(job("hf_trainer.py", *PRINT_FLAGS, "--output_dir=/tmp/lost"))
    assert status == 1 and "remove --output_dir" in output


def test_node_0_exports_the_model_without_the_training_state_and_only_after_success(job):
    save_checkpoint(job.checkpoints, 7)
    assert finish(job("hf_trainer.py", sys.executable, "-c", "exit(3)"))[0] == 3
    trainer_flags(job, NODE_RANK=1)
    assert not list(job.output.iterdir())

    trainer_flags(job)
    assert [path.read_text() for path in (job.output / "model").iterdir()] == ["weights of step 7"]

    (job.checkpoints / "config.json").write_text("{}")
    (job.checkpoints / "model.safetensors").write_text("final weights")
    trainer_flags(job)
    assert (job.output / "model/model.safetensors").read_text() == "final weights"


@pytest.fixture
def port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def serve(job, port, command, service, *options, **variables):
    health = f"--health=http://127.0.0.1:{port}/"
    return job(
        "service.py", health, f"--command={command}", *options, "--", "bash", "-c", service, **variables
    )


def web_server(port):
    return f"sleep 1; exec {sys.executable} -m http.server --bind 127.0.0.1 {port}"


def test_the_command_runs_once_when_the_service_is_healthy_and_then_every_node_ends(job, port, tmp_path):
    command = f"exec 3<>/dev/tcp/127.0.0.1/{port}; echo $NODE_RANK >> ran"
    nodes = [
        serve(job, port, command, web_server(port)),
        serve(job, port, command, "exec sleep 600", NODE_RANK=1),
    ]

    assert [finish(node)[0] for node in nodes] == [0, 0]
    assert (tmp_path / "ran").read_text() == "0\n"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_the_commands_failure_is_the_jobs(job, port):
    assert finish(serve(job, port, "exit 7", web_server(port)))[0] == 7


@pytest.mark.parametrize(
    ("service", "timeout", "message"),
    [("exit 4", "100", "ended with status 4 before it was ready"), ("exec sleep 600", "0.1", "timed out")],
)
def test_a_service_that_never_gets_healthy_fails_the_job(job, port, tmp_path, service, timeout, message):
    status, output = finish(serve(job, port, "touch ran", service, "--timeout", timeout))

    assert status == 1 and message in output
    assert not (tmp_path / "ran").exists()


def test_a_list_in_local_rank_reaches_neither_a_trainer_nor_ray(job, tmp_path):
    show = 'echo "local rank: ${LOCAL_RANK-unset}"; exit 3'
    path = stand_in(tmp_path / "bin", "ray", "exit 3")
    (tmp_path / "ray.py").write_text(f"import os; os.system({show!r}); raise SystemExit(3)")
    node = {"LOCAL_RANK": "0,1,2,3", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500, "NNODES": 1}
    node |= {"NPROC_PER_NODE": 4, "PATH": path, "PYTHONPATH": tmp_path}
    assert "local rank: unset" in finish(job("hf_trainer.py", "sh", "-c", show, **node))[1]
    assert "local rank: unset" in finish(job("ray_cluster.py", "true", **node))[1]
