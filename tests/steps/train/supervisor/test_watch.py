"""The step against a backend that plays a script, for what real processes cannot show."""

import os
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.training import job_request
from trainlane.configs.errors import TransientError, WorkError
from trainlane.configs.schema.cluster import Cluster, Volume
from trainlane.configs.schema.job import Metrics
from trainlane.core.records.contracts import Owner
from trainlane.core.records.results import TrainState
from trainlane.steps.train import causes
from trainlane.steps.train.backends.protocol import NotYetError, Observation
from trainlane.steps.train.step import LauncherInterruptedError, train
from trainlane.steps.train.supervisor import watch

RUNNING = Observation("running", hosts=("host-a", "host-b"))
SUCCEEDED = Observation("succeeded")
OUTAGE = TransientError("no answer")
XID = "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus."
PEER_GONE = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:5000"


def failed(node, status):
    return Observation("failed", failure=causes.exited(node, status))


class Scripted:
    """Each item is an Observation, an error to raise, files for the job to write, or a function to call."""

    poll_s = 0.01

    def __init__(self, volume, *script, refusals=()):
        self.volume, self.script, self.refusals = volume, list(script), list(refusals)
        self.acts, self.specs, self.said = [], [], []
        self.over, self.output, self.stopping = False, {}, threading.Event()

    def train(self, uid="first", **job):
        cluster = Cluster(name="c", volume=Volume(claim="v", mount=str(self.volume)))
        request = job_request(request={"cluster": cluster}, **{"nodes": 2, "kind": "job", **job})
        return train(
            request, self.volume, Owner(uid=uid, workflow="wf"), self, self.said.append, self.stopping
        )

    def submit(self, spec):
        if self.refusals:
            raise self.refusals.pop(0)
        self.specs.append(spec)
        self.acts.append(f"submit {spec.number}")

    def observe(self, spec):
        item = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        if isinstance(item, Exception):
            raise item
        if isinstance(item, dict):
            for order, (name, text) in enumerate(item.items()):
                Path(spec.log_folder, name).write_text(f"{text}\n")
                os.utime(Path(spec.log_folder, name), (order, order))
        elif callable(item):
            item(self)
        return item if isinstance(item, Observation) else RUNNING

    def delete(self, spec):
        self.acts.append(f"delete {spec.number}")

    def last_output(self, spec):
        return self.output

    def run_is_over(self, signalled):
        return self.over


def signal(backend):
    backend.stopping.set()


def stop(backend):
    backend.over = True


def test_an_outage_is_ridden_out_and_no_limit_fires_in_it(tmp_path):
    backend = Scripted(tmp_path, RUNNING, *[OUTAGE] * 30, SUCCEEDED, refusals=[OUTAGE])
    assert backend.train(stall_timeout_s=0.2).status == "succeeded"
    assert backend.acts == ["submit 1", "delete 1"]
    assert sum("no answer" in line for line in backend.said) == 2


def test_a_successor_attaches_and_submits_nothing(tmp_path):
    evicted = Scripted(tmp_path, RUNNING, signal)
    with pytest.raises(LauncherInterruptedError):
        evicted.train()
    successor = Scripted(tmp_path, RUNNING, SUCCEEDED)
    assert len(successor.train().attempts) == 1
    assert (evicted.acts, successor.acts) == (["submit 1"], ["delete 1"])


def test_a_new_owner_first_removes_the_job_that_the_last_one_left(tmp_path):
    old = Scripted(tmp_path, RUNNING, signal)
    with pytest.raises(LauncherInterruptedError):
        old.train()
    new = Scripted(tmp_path, SUCCEEDED)
    training = new.train("second")
    assert new.acts == ["delete 1", "submit 2", "delete 2"]
    assert [attempt.failure and attempt.failure.cause for attempt in training.attempts] == ["stopped", None]


def test_a_job_that_stop_deleted_is_not_retried(tmp_path):
    backend = Scripted(tmp_path, stop, failed(0, 143))
    assert backend.train(retries=3).failure.cause == "stopped"
    assert backend.acts == ["submit 1", "delete 1"]


def test_of_two_copies_of_the_step_the_first_result_stands(tmp_path):
    def twin_finishes(_):
        assert Scripted(tmp_path, SUCCEEDED).train().status == "succeeded"

    backend = Scripted(tmp_path, RUNNING, twin_finishes, failed(None, 143))
    assert backend.train(retries=1).status == "succeeded"
    assert "submit 2" not in backend.acts


def test_a_fault_of_our_own_does_not_leak_the_job(tmp_path):
    backend = Scripted(tmp_path, RUNNING, KeyError("status"))
    with pytest.raises(KeyError):
        backend.train()
    assert backend.acts == ["submit 1", "delete 1"]


def test_a_retry_follows_the_deletion_and_keeps_off_the_faulty_host(tmp_path):
    logs = {"node-0.log": PEER_GONE, "node-1.log": XID, "node-0.exit": 1}
    backend = Scripted(tmp_path, logs, failed(0, 1), SUCCEEDED)
    first = backend.train(retries=1).attempts[0].failure
    assert (first.cause, first.node, first.evidence) == ("hardware", 1, XID)
    assert backend.acts == ["submit 1", "delete 1", "submit 2", "delete 2"]
    assert [spec.avoid_hosts for spec in backend.specs] == [(), ("host-b",)]


ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"


@pytest.mark.parametrize(
    ("log", "avoided"),
    [
        (f"JOB-worker-1.JOB.team.svc: {ECC}", ("host-b",)),  # pdsh
        (f"host-b:77:80 [0] NCCL WARN {XID}", ("host-b",)),  # on the host's network
        (f"[rank3]: {ECC}", ("host-a",)),
        (f"[1,4]<stderr>:{ECC}", ("host-b",)),
        (f"{ECC}\nJOB-worker-0: waiting\n  Process name: [[4242,1],7]\n  Exit code:    1", ("host-b",)),
        (f"{ECC}\nmpirun noticed that process rank 1 with PID 0 on node JOB-worker-1 exited", ("host-b",)),
        (f"[rank8]: {ECC}", ()),
        (f"host-bb: {ECC}", ()),
    ],
)
def test_an_mpi_job_keeps_off_the_worker_that_its_one_log_names(tmp_path, log, avoided):
    def write(backend):
        [spec] = backend.specs
        Path(spec.log_folder, "node-0.log").write_text(log.replace("JOB", spec.name))

    backend = Scripted(tmp_path, write, failed(0, 1), SUCCEEDED)
    assert backend.train(kind="mpijob", devices=4, retries=1).attempts[0].failure.cause == "hardware"
    assert backend.specs[1].avoid_hosts == avoided


def test_an_mpi_job_keeps_off_its_only_worker_and_off_a_lost_one(tmp_path):
    def lose(backend):
        lost = causes.failure("node-lost", f"{backend.specs[0].name}-worker-1 (on host-b): NodeLost")
        backend.script.insert(0, Observation("failed", failure=lost))

    two = Scripted(tmp_path / "two", lose, SUCCEEDED)
    two.train(kind="mpijob", retries=1)
    alone = Observation("running", hosts=("host-a",))
    one = Scripted(tmp_path / "one", {"node-0.log": ECC}, alone, failed(0, 1), SUCCEEDED)
    one.train(kind="mpijob", nodes=1, retries=1)
    assert [each.specs[1].avoid_hosts for each in (two, one)] == [("host-b",), ("host-a",)]


@pytest.mark.parametrize(
    ("files", "seen", "expected"),
    [
        # The operator ended node 0 because node 1 had a bug.
        (
            {"node-1.log": "bye", "node-1.exit": 2, "node-0.log": "", "node-0.exit": 143},
            failed(0, 143),
            (1, None),
        ),
        # Node 0 only missed node 1, whose pod was deleted.
        (
            {"node-1.log": "", "node-1.exit": 143, "node-0.log": "KeyError: 3", "node-0.exit": 1},
            failed(0, 1),
            (1, "killed"),
        ),
        # Node 1 had no time to leave a status.
        ({"node-1.log": "", "node-0.log": PEER_GONE, "node-0.exit": 1}, failed(1, 137), (1, "killed")),
        # A silent exit is no lost peer, whatever the others say.
        (
            {"node-1.log": "", "node-1.exit": 1, "node-0.log": PEER_GONE, "node-0.exit": 1},
            failed(0, 1),
            (1, None),
        ),
        # The operator says Succeeded.
        ({"node-0.exit": 0, "node-1.exit": 5}, SUCCEEDED, (1, None)),
        ({"node-0.exit": 0}, Observation("succeeded", unseen=(0, 1)), (1, "killed")),
        ({"node-1.again": ""}, RUNNING, (1, "killed")),
    ],
)
def test_the_volume_settles_who_failed_first(tmp_path, files, seen, expected):
    failure = Scripted(tmp_path, files, seen).train().failure
    assert (failure.node, failure.cause) == expected
    assert failure.retryable == (failure.cause == "killed")


def test_where_the_operator_recovers_ranks_its_status_is_the_result(tmp_path):
    def replace(_):
        (tmp_path / "runs/demo-1/main/train/attempt-1/node-1.again").touch()
        backend.script[:0] = [Observation("running", recovers=True), Observation("succeeded", recovers=True)]
        raise OUTAGE

    backend = Scripted(tmp_path, {"node-1.exit": 1}, replace, RUNNING)
    assert backend.train().status == "succeeded"


def test_each_reason_to_wait_is_told_once_and_the_last_ends_the_job(tmp_path):
    reasons = [Observation("waiting", reason) for reason in ("no pods", "no pods", "no devices")]
    backend = Scripted(tmp_path, *reasons, refusals=[NotYetError("exceeded quota")] * 2)
    failure = backend.train(queue_timeout_s=1, retries=1).failure
    assert failure.message == "queue-timeout: not started within 1s: no devices"
    told = [line.partition("waiting: ")[2] for line in backend.said if "waiting: " in line]
    assert told == ["exceeded quota", "no pods", "no devices"]
    assert backend.acts == ["submit 1", "delete 1"]


def test_a_refused_job_fails_with_the_refusal(tmp_path):
    training = Scripted(tmp_path, RUNNING, refusals=[WorkError("unknown field x")]).train(retries=1)
    assert (training.failure.message, len(training.attempts)) == ("rejected: unknown field x", 1)


def test_a_hang_after_a_fault_that_would_repeat_is_not_retried(tmp_path):
    logs = {"node-1.log": "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"}
    training = Scripted(tmp_path, logs, RUNNING).train(stall_timeout_s=0.1, retries=1)
    assert (training.failure.cause, len(training.attempts)) == ("device-oom", 1)
    assert "no node has printed" in training.failure.message


@pytest.mark.parametrize("place", ["metrics file", "platform log"])
def test_a_job_that_writes_elsewhere_is_not_hung(tmp_path, place):
    def write(backend):
        if place == "platform log":
            backend.output = {0: f"step {len(backend.script)}\n"}
        else:
            with (tmp_path / "runs/demo-1/main/train/output/train.log").open("a") as file:
                file.write("step\n")

    backend = Scripted(tmp_path, *[write] * 15, SUCCEEDED)
    assert backend.train(stall_timeout_s=0.03, metrics=Metrics(files=[".", "**.log"])).status == "succeeded"


def test_a_job_that_wrote_elsewhere_is_hung_after_one_timeout_not_two(tmp_path, monkeypatch):
    minutes = []
    clock = SimpleNamespace(monotonic=lambda: 60 * len(minutes), time=time.time)
    monkeypatch.setattr(watch, "time", clock)
    backend = Scripted(tmp_path, {"../output/train.log": "step"}, minutes.append)
    backend.poll_s = 0
    training = backend.train(stall_timeout_s=3600, metrics=Metrics(files=["*.log"]))
    assert training.failure.cause == "stall-timeout"
    assert 60 < len(minutes) < 70


def test_without_a_log_on_the_volume_the_platforms_is_diagnosed(tmp_path):
    backend = Scripted(tmp_path, failed(0, 1))
    backend.output = {0: "OSError: [Errno 28] No space left on device\n"}
    assert backend.train().failure.cause == "disk-full"
    assert TrainState.load(tmp_path / "runs/demo-1/main/train/training.json").failure.last_lines


@pytest.mark.parametrize("limit", ["stall_timeout_s", "timeout_s"])
def test_a_job_that_has_finished_is_not_overdue_while_the_cluster_lags(tmp_path, limit):
    def outcome(name, exits):
        (tmp_path / name).mkdir()
        return Scripted(tmp_path / name, exits, OUTAGE, RUNNING).train(**{limit: 0.05}).status

    assert outcome("both", {"node-0.exit": 0, "node-1.exit": 0}) == "succeeded"
    assert outcome("one", {"node-0.exit": 0}) == "failed"
