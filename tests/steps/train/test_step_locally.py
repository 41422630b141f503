"""The step with real processes."""

import json
import sys
import threading

import pytest

from tests.support.training import job_request, survivors, wait_until
from trainlane.configs.schema.job import Metrics
from trainlane.core.records.contracts import JobInput, Owner, StageResult, stage_result_file
from trainlane.core.records.results import JobResult, TrainState
from trainlane.steps.train.backends.choose import choose_backend
from trainlane.steps.train.step import train

FOLDER = "runs/demo-1/main/train"
WAIT = "echo $$ > $NODE_RANK.pid; exec sleep 300"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


@pytest.fixture
def tmp_path(tmp_path):
    return tmp_path / "my volume"


@pytest.fixture
def said():
    return []


@pytest.fixture
def run(tmp_path, said):
    def run(request, uid="first", stopping=None):
        owner = Owner(uid=f"{uid}{tmp_path}")
        backend = choose_backend(request.cluster, owner)
        training = train(request, tmp_path, owner, backend, said.append, stopping or threading.Event())
        assert TrainState.load(tmp_path / FOLDER / "training.json") == training
        return training

    return run


def test_two_nodes_meet_on_one_port_with_devices_of_their_own(run, said, monkeypatch):
    monkeypatch.setenv("CHIPS", "4,5,6,7")
    request = job_request(
        "echo $NODE_RANK/$NNODES $CHIPS $MASTER_PORT", nodes=2, devices=2, visible_devices="CHIPS"
    )
    assert run(request).status == "succeeded"
    port = said[0].split()[-1]
    assert sorted(said) == [f"[node-0] 0/2 4,5 {port}", f"[node-1] 1/2 6,7 {port}"]


def test_more_devices_than_are_visible(run, monkeypatch):
    monkeypatch.setenv("CHIPS", "0")
    failure = run(job_request(nodes=2, visible_devices="CHIPS")).failure
    assert "needs 2 x 1 devices, but CHIPS=0 has 1" in failure.message


def test_more_nodes_than_one_machine_plays(run):
    assert "at most 64 nodes" in run(job_request(nodes=65)).failure.message


def test_the_rank_that_failed_is_named_and_the_others_are_ended(run, tmp_path):
    script = (
        f"if ((NODE_RANK == 0)); then {WAIT}; fi; until [ -s 0.pid ]; do sleep 0.05; done; echo why; exit 3"
    )
    training = run(job_request(script, nodes=2, retries=2))
    failure = training.failure
    assert (failure.message, failure.node, failure.last_lines) == ("node 1 exited with status 3", 1, ["why"])
    assert len(training.attempts) == 1
    assert not survivors(tmp_path)


def test_a_failure_that_would_repeat_is_not_retried(run):
    training = run(job_request(f"echo '{OOM}'; exit 1", retries=3))
    assert (len(training.attempts), training.failure.cause) == (1, "device-oom")
    assert training.failure.message == f"device-oom on node 0: {OOM}"


def test_a_killed_worker_restarts_from_its_checkpoint_with_logs_of_its_own(run, tmp_path):
    script = 'echo try $TRAINLANE_ATTEMPT; cd "$CHECKPOINT_DIR"; [ -e saved ] || { touch saved; kill -9 $$; }'
    training = run(job_request(script, retries=1))
    assert training.status == "succeeded"
    assert [attempt.failure and attempt.failure.cause for attempt in training.attempts] == ["killed", None]
    assert (tmp_path / FOLDER / "attempt-2/node-0.log").read_text() == "try 2\n"


def test_the_same_owner_gets_the_verdict_and_a_new_one_a_fresh_budget(run, tmp_path):
    request = job_request("((TRAINLANE_ATTEMPT == 4)) || kill -9 $$", retries=1)
    failed = run(request)
    assert (failed.status, len(failed.attempts)) == ("failed", 2)
    assert run(request) == failed
    (tmp_path / FOLDER / "result.json").write_text("{}")
    resumed = run(request, "second")
    assert (resumed.status, len(resumed.attempts)) == ("succeeded", 4)
    assert not (tmp_path / FOLDER / "result.json").exists()
    assert run(request, "third") == resumed


@pytest.mark.parametrize(
    ("limit", "script", "cause"),
    [
        ("stall_timeout_s", "echo $$ > 0.pid; exec sleep 300", "stall-timeout"),
        ("timeout_s", "echo $$ > 0.pid; while sleep 0.05; do echo .; done", "timeout"),
    ],
)
def test_limits_end_the_job(run, tmp_path, limit, script, cause):
    assert run(job_request(script, **{limit: 1})).failure.cause == cause
    assert not survivors(tmp_path)


def test_stopping_honours_the_grace_period_then_kills_even_what_hides(run, tmp_path):
    hidden = "import os,signal,time; os.setsid(); signal.signal(15, signal.SIG_IGN); "
    hidden += "print(os.getpid(), flush=True); time.sleep(300)"
    script = f"""env -i "{sys.executable}" -c '{hidden}' > hidden.pid 2>&1 &
        trap 'sleep 0.2; touch saved; exit 0' TERM
        until [ -s hidden.pid ]; do sleep 0.05; done; touch ready; sleep 300 & wait"""
    stopping, folder = threading.Event(), tmp_path / FOLDER / "work"
    threading.Thread(target=lambda: wait_until((folder / "ready").exists) and stopping.set()).start()
    training = run(job_request(script, retries=1), stopping=stopping)
    assert (training.status, training.failure.cause, len(training.attempts)) == ("failed", "stopped", 1)
    assert (folder / "saved").exists()
    assert not survivors(tmp_path)


def test_secrets_reach_the_job_and_nothing_that_the_step_writes(run, said, tmp_path, monkeypatch):
    request = job_request(
        'echo "FileNotFoundError: [Errno 2] No such file or directory: $TOKEN"; exit 1', secrets=["TOKEN"]
    )
    monkeypatch.delenv("TOKEN", raising=False)
    assert "export TOKEN=" in run(request).failure.message
    monkeypatch.setenv("TOKEN", "s3cr3t-value")
    assert run(request, "second").failure.last_lines[-1].endswith("directory: ***")
    assert "s3cr3t" not in "".join(said) + (tmp_path / FOLDER / "training.json").read_text()


def test_a_secret_is_masked_before_a_long_line_is_cut(run, tmp_path, monkeypatch):
    secret, start = "s3cr3t-" + "v" * 3000, "OSError: [Errno 28] No space left on device: "
    monkeypatch.setenv("TOKEN", secret)
    failure = run(job_request(f'echo "{start}$TOKEN"; exit 1', secrets=["TOKEN"])).failure
    assert failure.cause == "disk-full"
    assert "s3cr3t" not in (tmp_path / FOLDER / "training.json").read_text()


def test_each_attempt_keeps_its_own_metric_files(run, tmp_path):
    script = """
        cd "$OUTPUT_DIR"; mkdir -p log; ln -sfn "$CHECKPOINT_DIR" linked
        echo "$TRAINLANE_ATTEMPT" | tee -a log/workerlog.0 linked/workerlog.0 other
        ((TRAINLANE_ATTEMPT > 1)) || exit 137
    """
    request = job_request(script, retries=1, metrics=Metrics(files=["*/workerlog.0"]))
    assert run(request).status == "succeeded"
    expected = {
        "attempt-1/output/log/workerlog.0": "1\n",
        "output/log/workerlog.0": "2\n",
        "output/other": "1\n2\n",
        "checkpoints/workerlog.0": "1\n2\n",
    }
    assert {name: (tmp_path / FOLDER / name).read_text() for name in expected} == expected


def test_the_volumes_signatures_are_used(run, tmp_path):
    (tmp_path / "signatures").mkdir(parents=True)
    signature = {"cause": "licence", "retryable": False, "advice": "Renew it.", "phrases": ["no seats left"]}
    (tmp_path / "signatures/site.yaml").write_text(json.dumps([signature]))
    assert run(job_request("echo no seats left; exit 1")).failure.cause == "licence"


def test_a_job_is_skipped_until_what_it_needs_has_succeeded(run, tmp_path):
    request = job_request(request={"after": ["runs/demo-1/main/build"]})
    for status, expected in (("failed", "skipped"), ("succeeded", "succeeded")):
        result = JobResult(status=status, accelerator="cpu", nodes=1, devices=1)
        result.save(tmp_path / "runs/demo-1/main/build/result.json")
        assert run(request).status == expected


def test_an_absent_input_fails_with_the_error_of_its_staging(run, tmp_path):
    StageResult(error="no such model").save(tmp_path / stage_result_file("demo-1", "models/m/1"))
    training = run(job_request(request={"inputs": {"MODEL": JobInput(path="models/m/1", source="hf://a/m")}}))
    assert training.failure.message == "the input MODEL (hf://a/m) is missing: no such model"
    assert not training.attempts


def test_a_once_job_is_reused(run, tmp_path):
    (tmp_path / "once/abc").mkdir(parents=True)
    assert run(job_request("exit 1", {"reuse": "once/abc"})) == TrainState(status="succeeded", reused=True)


def test_a_writable_input_is_a_private_copy(run, tmp_path):
    source = tmp_path / "code/src/1/main.py"
    source.parent.mkdir(parents=True)
    source.write_text("old\n")
    source.chmod(0o444)
    given = JobInput(path="code/src/1", source="./src", writable=True)
    assert run(job_request('echo new >> "$SRC/main.py"', {"inputs": {"SRC": given}})).status == "succeeded"
    copy = tmp_path / FOLDER / "inputs/SRC/main.py"
    assert (source.read_text(), copy.read_text(), copy.stat().st_mode & 0o777) == (
        "old\n",
        "old\nnew\n",
        0o644,
    )


@pytest.mark.real
def test_open_mpi_runs_the_command_once_over_a_host_for_each_node(run, said):
    each = "echo rank $OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE local $OMPI_COMM_WORLD_LOCAL_RANK $CHIPS"
    script = f"""echo once; mpirun --hostfile "$HOSTFILE" --npernode $NPROC_PER_NODE sh -c '{each}'"""
    assert (
        run(job_request(script, kind="mpijob", nodes=2, devices=2, visible_devices="CHIPS")).status
        == "succeeded"
    ), said
    ranks = [
        f"[node-0] rank {rank}/4 local {rank % 2} {chips}"
        for rank, chips in enumerate(["0,1", "0,1", "2,3", "2,3"])
    ]
    assert sorted(said) == ["[node-0] once", *ranks]


@pytest.mark.real
def test_an_mpi_rank_that_fails_ends_the_others(run, tmp_path):
    each = """echo $$ > $OMPI_COMM_WORLD_RANK.pid; [ $OMPI_COMM_WORLD_RANK = 0 ] || exec sleep 300
        until [ -s 1.pid ]; do sleep 0.1; done; exit 4"""
    training = run(job_request(f"mpirun sh -c '{each}'", kind="mpijob", nodes=2))
    assert training.failure.message.startswith("node 0 exited with status 4")
    assert not survivors(tmp_path)
