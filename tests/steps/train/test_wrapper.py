import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from tests.support.training import job_request, survivors, wait_until
from trainlane.configs.resolve.point_checks import PORTABLE_VARIABLES
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.contracts import Owner
from trainlane.steps.train.attempt_spec import attempt_spec
from trainlane.steps.train.wrapper import Rendezvous, command


class Wrapped:
    def __init__(self, volume, run, rendezvous=None, workflow=None, **job):
        attempt = attempt_spec(job_request(run, **job), Owner(uid="u", workflow=workflow), 1, str(volume))
        self.attempt = attempt
        self.command = command(attempt, rendezvous or Rendezvous())
        self.logs = Path(attempt.log_folder)
        self.logs.mkdir(parents=True, exist_ok=True)

    def start(self, **env):
        return subprocess.Popen(
            self.command, env=os.environ | env, cwd=self.logs.parent, stdout=subprocess.PIPE, text=True
        )

    def run(self, **env):
        with self.start(**env) as process:
            output = process.stdout.read()
        return process.returncode, output

    def read(self, name="node-0.log"):
        path = self.logs / name
        return path.read_text() if path.exists() else ""


@pytest.mark.parametrize(
    ("run", "status", "output"),
    [
        ("echo out; echo err >&2", 0, "out\nerr\n"),
        ("echo last words; exit 7", 7, "last words\n"),
        ("false\necho not reached", 1, ""),
        ("(exit 3) | cat", 3, ""),
        ("printf %s '$(HOME) $$ {{x}} \"中文\"'", 0, '$(HOME) $$ {{x}} "中文"'),
        ("cat; echo $#", 0, "0\n"),
    ],
)
def test_keeps_the_output_and_the_exit_status(tmp_path, run, status, output):
    job = Wrapped(tmp_path / "a folder's $name", run)
    assert job.run() == (status, output)
    assert (job.read(), job.read("node-0.exit")) == (output, f"{status}\n")


def test_the_portable_environment_wins_and_leaves_world_size_alone(tmp_path):
    place = Rendezvous("$((RANK + 1))", "$MASTER_ADDR", "23456")
    job = Wrapped(tmp_path, "env", place, nodes=2, devices=4, device_type="npu", backend="hccl")
    _, output = job.run(RANK="0", WORLD_SIZE="2", MASTER_ADDR="m-0", PET_NPROC_PER_NODE="auto", NNODES="9")
    portable = {
        "NNODES": "2",
        "NODE_RANK": "1",
        "NPROC_PER_NODE": "4",
        "MASTER_ADDR": "m-0",
        "MASTER_PORT": "23456",
    }
    expected = portable | {f"PET_{name}": value for name, value in portable.items()}
    expected |= {"RANK": "0", "WORLD_SIZE": "2", "DEVICE_TYPE": "npu", "DIST_BACKEND": "hccl"}
    assert {f"{name}={value}" for name, value in expected.items()} <= set(output.splitlines())
    assert job.read("node-1.log") == output


def test_a_job_without_devices_has_one_process(tmp_path):
    assert Wrapped(tmp_path, "echo $NPROC_PER_NODE", devices=0).run() == (0, "1\n")


def test_torchrun_is_told_the_grace_period_unless_the_user_has_done_so(tmp_path):
    job = Wrapped(tmp_path, "echo $TORCH_ELASTIC_SHUTDOWN_TIMEOUT", options={"grace_period": "5m"})
    assert (job.run(), job.run(TORCH_ELASTIC_SHUTDOWN_TIMEOUT="7")) == ((0, "300\n"), (0, "7\n"))


def test_sigterm_reaches_a_grandchild_and_its_exit_0_is_no_success(tmp_path):
    saver = "trap 'sleep 0.3; echo saved; exit 0' TERM; echo ready; while :; do sleep 0.05; done"
    job = Wrapped(tmp_path, f'(bash -c "{saver}"; true); echo not reached')
    with job.start() as process:
        wait_until(lambda: "ready" in job.read())
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 143
        assert job.read().endswith("saved\n")


def test_a_background_child_that_holds_the_pipe_is_ended(tmp_path):
    job = Wrapped(tmp_path, "sleep 300 & echo $! > child.pid; echo done")
    assert job.run() == (0, "done\n")
    wait_until(lambda: not survivors(tmp_path))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_costs_neither_the_job_nor_its_output(tmp_path):
    job = Wrapped(tmp_path, "seq 50000; exit 5")
    (job.logs / "node-0.log").symlink_to("/dev/full")
    status, output = job.run()
    assert (status, output.split()[-1]) == (5, "50000")
    assert (job.logs / "node-0.cut").exists()


def test_logging_resumes_when_the_volume_takes_writes_again(tmp_path):
    job = Wrapped(
        tmp_path, "for word in first second; do until [ -e $word ]; do sleep 0.02; done; echo $word; done"
    )
    folder, log = AttemptDir(job.logs), job.logs / "node-0.log"
    log.mkdir()  # no append works, on any system
    with job.start() as process:
        wait_until(folder.cut_logs)
        log.rmdir()
        for word in ("first", "second"):
            (job.logs.parent / word).touch()
            wait_until(lambda word=word: word in job.read())
        assert process.stdout.read() == "first\nsecond\n"
    assert job.read() == f"\n{AttemptDir.GAP_LINE}\nfirst\nsecond\n"
    assert (folder.cut_logs(), folder.logs_with_gaps()) == ([], [log])


def test_a_param_named_path_reaches_the_command_and_breaks_nothing(tmp_path):
    job = Wrapped(tmp_path, "echo $PATH", env={"PATH": "/data/set"})
    assert job.run(PATH="/data/set") == (0, "/data/set\n")
    assert (job.read(), AttemptDir(job.logs).cut_logs()) == ("/data/set\n", [])


def test_the_names_that_a_pipeline_may_not_use_are_those_that_every_job_gets(tmp_path):
    job = Wrapped(tmp_path, "compgen -e")
    given = subprocess.run(job.command, env=job.attempt.env, capture_output=True, text=True).stdout.split()
    own_or_default = {"PATH", "PWD", "SHLVL", "_", "PYTHONUNBUFFERED", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"}
    of_explained_jobs = {"TRAINLANE_EXPLAIN_STEPS"}
    assert set(given) - own_or_default == set(PORTABLE_VARIABLES) - of_explained_jobs


def test_the_last_lines_are_kept_when_the_containers_log_is_slow(tmp_path):
    job = Wrapped(tmp_path, "seq 18000; echo last words", workflow="wf")
    with job.start() as process:
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(3.5)
        process.communicate()
    assert job.read().endswith("last words\n")


def test_a_second_start_of_one_rank_leaves_a_mark(tmp_path):
    job = Wrapped(tmp_path, "true")
    job.run()
    assert not (job.logs / "node-0.again").exists()
    job.run()
    assert (job.logs / "node-0.again").exists()


@pytest.mark.parametrize(("workflow", "modes"), [("wf", (0o777, 0o666)), (None, (0o700, 0o600))])
def test_on_a_cluster_other_uids_may_use_what_the_job_wrote(tmp_path, workflow, modes):
    job = Wrapped(tmp_path, "umask 077; mkdir model; touch model/weights", workflow=workflow)
    job.run()
    made = (job.logs.parent / "model", job.logs.parent / "model/weights")
    assert tuple(stat.S_IMODE(path.stat().st_mode) for path in made) == modes
