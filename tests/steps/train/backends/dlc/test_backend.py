"""The real train step and the real SDK, against the strict local server."""

import json
import sys
import threading
from itertools import repeat

import pytest

from tests.support import pai_schema
from tests.support.pai_server import RefusalError
from trainlane.configs.plan import JobSpec
from trainlane.configs.schema.cluster import Cluster
from trainlane.core.records.contracts import JobInput, JobRequest, Owner
from trainlane.steps.train.attempt_spec import attempt_spec
from trainlane.steps.train.backends.choose import choose_platform
from trainlane.steps.train.backends.dlc.backend import DlcBackend
from trainlane.steps.train.step import LauncherInterruptedError, train

OWNER = Owner(uid="0f6e-11aa", workflow="demo-x1")
FOR_EVER = 'trap "echo saved; exit" TERM; echo started; sleep 60 & wait'
AWKWARD = "{{workflow.name}} $(HOME) $$ $$$ $(echo x) 'a' \"b\"\n中文 24.10"


class Run:
    def __init__(self, pai, volume):
        self.pai, self.volume, self.lines = pai, volume, []
        self.stopping, self.workflow_ends, self.signal_at = threading.Event(), True, None

    def describe(self, run, settings=None, inputs=None, **job):
        volume = {"claim": "nas", "mount": str(self.volume)}
        self.cluster = Cluster(name="pai", volume=volume, pai=self.pai.settings(**settings or {}))
        fields = {"kind": "pytorchjob", "nodes": 2, "resources": {"cpu": "4", "memory": "8Gi"}} | job
        spec = JobSpec(name="train", run=run, image="registry.test/torch:2", **fields)
        self.request = JobRequest(
            run="demo-x1", pipeline="demo", point="main", job=spec, cluster=self.cluster, inputs=inputs or {}
        )
        return self

    def backend(self, settle_s=60):
        backend = DlcBackend(self.cluster.pai, lambda signalled: signalled and self.workflow_ends)
        backend.poll_s, backend.settle_s = 0.02, settle_s
        return backend

    def train(self, owner=OWNER, **backend):
        self.stopping.clear()
        return train(self.request, self.volume, owner, self.backend(**backend), self._log, self.stopping)

    def log(self, node, attempt=1):
        return (self.volume / self.request.folder / f"attempt-{attempt}/node-{node}.log").read_text()

    def statuses(self):
        return [job.status for job in self.pai.jobs.values()]

    def _log(self, line):
        self.lines.append(line)
        if self.signal_at and self.signal_at in line:
            self.signal_at = None
            self.stopping.set()


@pytest.fixture
def run(pai, tmp_path):
    return Run(pai, tmp_path / "volume")


def test_two_nodes_get_their_ranks_and_log_to_the_volume(run):
    command = "echo $NODE_RANK/$PET_NNODES $NPROC_PER_NODE $MASTER_ADDR:$MASTER_PORT $WORLD_SIZE $DEVICE_TYPE"
    training = run.describe(command, devices=8, resource="nvidia.com/gpu", device_type="cuda").train()
    assert training.status == "succeeded"
    assert [run.log(0), run.log(1)] == [f"{rank}/2 8 dlc0001-master-0:23456 2 cuda\n" for rank in (0, 1)]
    assert training.attempts[0].hosts == ["host-of-dlc0001-master-0", "host-of-dlc0001-worker-0"]
    assert any("Queuing (JobEnqueued: the quota is in use)" in line for line in run.lines)
    assert "StopJob" not in run.pai.calls


def test_text_and_secrets_arrive_byte_for_byte(run, monkeypatch):
    monkeypatch.setenv("TRAINLANE_SECRET_TOKEN", "s3cret$$value")
    command = f"printf %s \"$TEXT\" $TOKEN; cat <<'END'\n{AWKWARD}\nEND"
    assert (
        run.describe(command, nodes=1, env={"TEXT": AWKWARD}, secrets=["TOKEN"]).train().status == "succeeded"
    )
    assert run.log(0) == f"{AWKWARD}s3cret$$value{AWKWARD}\n"
    assert "s3cret" not in "".join(run.lines)
    assert run.pai.jobs["dlc0001"].request["Accessibility"] == "PRIVATE"


def test_an_mpi_job_runs_once_with_the_hostfile_and_links_on_every_worker(run, tmp_path):
    (run.volume / "code/src/1").mkdir(parents=True)
    (run.volume / "code/src/1/hello").write_text("hello\n")
    (at := tmp_path / "in the image").mkdir()
    (at / "old").touch()
    inputs = {"SRC": JobInput(path="code/src/1", source="./src", mount=str(at))}
    command = (
        f'cat "{at}/hello"; wc -l <$HOSTFILE; echo $MASTER_ADDR $OMPI_MCA_btl_tcp_if_include $PDSH_RCMD_TYPE'
    )
    settings = {"data_source": pai_schema.DATASET, "mpi_master": True}
    run.describe(command, settings, inputs, kind="mpijob", env={"OMPI_MCA_btl_tcp_if_include": "bond0"})
    assert run.train().status == "succeeded"
    assert run.log(0) == "hello\n2\ndlc0001-worker-0 bond0 ssh\n"
    job = run.pai.jobs["dlc0001"]
    assert (job.folder / "kubexec.sh.calls").read_text().split() == ["dlc0001-worker-0", "dlc0001-worker-1"]
    assert [(spec["Type"], spec["PodCount"]) for spec in job.request["JobSpecs"]] == [
        ("Master", 1),
        ("Worker", 2),
    ]


def test_a_failure_names_its_node_and_last_lines(run):
    training = run.describe('[ $NODE_RANK = 0 ] && sleep 60; echo "bad batch"; exit 3').train()
    assert (training.status, training.failure.node, training.failure.last_lines) == (
        "failed",
        1,
        ["bad batch"],
    )
    assert "status 3" in training.failure.message
    assert run.statuses() == ["Failed"]


def test_a_killed_node_is_retried_as_a_new_job(run):
    training = run.describe("[ $TRAINLANE_ATTEMPT = 2 ] || kill -KILL $$", nodes=1, retries=1).train()
    assert (training.status, training.attempts[0].failure.cause) == ("succeeded", "killed")
    assert run.statuses() == ["Failed", "Succeeded"]


def test_dlcs_own_log_is_read_when_the_volume_has_none(run):
    (run.volume / "data").mkdir(parents=True)
    inputs = {"DATA": JobInput(path="data", source="volume://data", mount="/dev/null/data")}
    training = run.describe("true", {"data_source": pai_schema.DATASET}, inputs, nodes=1).train()
    assert "dlc0001 is Failed" in training.failure.message
    assert "/dev/null" in training.failure.last_lines[0]


@pytest.mark.parametrize(
    "fault", ["reply-lost", "html", RefusalError(400, "Throttling", "slow down")], ids=str
)
def test_a_lost_reply_starts_no_second_job_even_if_the_listing_lags(run, fault):
    run.pai.faults["CreateJob"], run.pai.unlisted_for = [fault], 4
    assert run.describe("true").train().status == "succeeded"
    assert run.statuses() == ["Succeeded"]


def test_the_successor_of_a_launcher_that_lost_the_reply_starts_no_second_job(run):
    run.pai.faults["CreateJob"], run.pai.unlisted_for = ["reply-lost"], 4
    run.describe("true").signal_at = "no answer from PAI"
    with pytest.raises(LauncherInterruptedError):
        run.train()
    assert run.train().status == "succeeded"
    assert run.pai.calls.count("CreateJob") == 1


def test_a_request_that_never_arrived_is_sent_again_only_by_a_resumed_run(run):
    run.pai.faults["CreateJob"] = ["request-lost"]
    assert "trainlane resume" in run.describe("true", retries=2).train(settle_s=0.1).failure.message
    assert run.pai.calls.count("CreateJob") == 1
    assert run.train(Owner(uid="77aa", workflow="demo-x2"), settle_s=0.1).status == "succeeded"
    assert run.statuses() == ["Succeeded"]


def test_a_job_that_is_listed_too_late_is_stopped_before_a_resumed_run_starts_its_own(run):
    run.pai.faults["CreateJob"], run.pai.unlisted_for = ["reply-lost"], 10**6
    assert run.describe("true").train(settle_s=0).status == "failed"
    assert run.statuses() == ["Creating"]
    run.pai.unlisted_for = 0
    assert run.train(Owner(uid="77aa", workflow="demo-x2")).status == "succeeded"
    assert run.statuses() == ["Stopped", "Succeeded"]


def test_a_new_job_that_dlc_does_not_show_yet_is_waited_for_and_a_deleted_one_has_failed(run):
    absent = RefusalError(404, "NotFound", "there is no such job")
    run.pai.faults["GetJob"] = [absent, None, absent]
    assert run.describe("true").train().failure.message.endswith("the DLC job was deleted")
    assert any("does not show its new job" in line for line in run.lines)


def test_an_outage_and_lapsed_keys_do_not_cost_the_job(run):
    lapsed = RefusalError(404, "InvalidAccessKeyId.NotFound", "the key is unknown")
    run.pai.faults["GetJob"] = [None, None, "request-lost", "html", lapsed]
    assert run.describe("true").train().status == "succeeded"


@pytest.mark.parametrize("moment", ["[node-1] started", "Queuing"])
def test_a_stopped_or_terminated_workflow_stops_the_paid_job(run, moment):
    run.pai.waits = repeat("Queuing") if moment == "Queuing" else []
    run.describe(FOR_EVER).signal_at = moment
    assert run.train().failure.cause == "stopped"
    assert run.statuses() == ["Stopped"]
    assert moment == "Queuing" or run.log(1).endswith("saved\n")


def test_deleting_waits_for_a_job_whose_reply_was_lost(run):
    run.pai.faults["CreateJob"], run.pai.unlisted_for = ["reply-lost"], 3
    run.describe(FOR_EVER).signal_at = "looking for the job"
    assert run.train().failure.cause == "stopped"
    assert run.statuses() == ["Stopped"]


def test_an_evicted_launcher_leaves_the_job_and_a_resumed_run_stops_it_first(run):
    run.workflow_ends = False
    run.describe(f"[ $TRAINLANE_ATTEMPT = 1 ] || exit 0; {FOR_EVER}", nodes=1).signal_at = "started"
    with pytest.raises(LauncherInterruptedError):
        run.train()
    assert run.statuses() == ["Running"]
    assert run.train(Owner(uid="77aa", workflow="demo-x2")).status == "succeeded"
    assert run.statuses() == ["Stopped", "Succeeded"]


def test_the_exit_handler_stops_its_own_workflows_jobs_and_no_others(run, monkeypatch):
    monkeypatch.setattr("trainlane.core.pai.jobs.time.sleep", lambda _: None)
    run.pai.waits = repeat("Queuing")
    run.describe("true")
    for attempt, uid in enumerate([OWNER.uid] * 3 + [f"{OWNER.uid}0", f"0{OWNER.uid}"], 1):
        spec = attempt_spec(run.request, Owner(uid=uid, workflow="w"), attempt, str(run.volume))
        (run.volume / run.request.folder / f"attempt-{attempt}").mkdir(parents=True)
        run.backend().submit(spec)
    assert choose_platform(run.cluster).clean_up(OWNER) == [f"DLC job dlc000{number}" for number in (1, 2, 3)]
    assert run.statuses() == ["Stopped"] * 3 + ["Creating"] * 2


def test_a_refusal_fails_the_job_with_pais_words(run):
    training = run.describe("true", {"quota": "quota1other"}).train()
    assert training.failure.cause == "rejected"
    assert "InvalidParameter" in training.failure.message and "ResourceId" in training.failure.message
    assert run.pai.calls == ["ListJobs", "CreateJob"]


def test_wrong_keys_fail_at_once_and_are_not_shown(run, monkeypatch):
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_SECRET", "another-secret")
    training = run.describe("true").train()
    assert "InvalidAccessKeyId" in training.failure.message
    assert "another-secret" not in json.dumps(training.model_dump())


def test_a_missing_sdk_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "alibabacloud_pai_dlc20201203.client", None)
    assert "pip install 'trainlane[pai]'" in run.describe("true").train().failure.message
