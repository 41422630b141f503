"""`cp`, `exec` and `logs --rank` on local runs, and both ends of `cp`. Real pods are in tests/cluster."""

import json
import os
import subprocess
import sys
from functools import partial

import pytest

from tests.support.argo_server import pod_node, workflow
from tests.support.laptop import argo, laptop, trainlane  # noqa: F401
from tests.support.training import wait_until
from trainlane.client.runs.rank_logs import rank_of
from trainlane.client.runs.receive_files import Receiver
from trainlane.configs.errors import TransientError
from trainlane.configs.plan import JobSpec
from trainlane.core.checksums import BLOCK_BYTES
from trainlane.steps import volume_files

WEIGHTS = os.urandom(3 * BLOCK_BYTES)


def write(folder, command, **more):
    job = {"run": command, "nodes": 2, "probe": False}
    (folder / "p.yaml").write_text(json.dumps({"name": "p", "jobs": {"train": job}, **more}))


@pytest.fixture
def output(tmp_path):
    write(tmp_path, 'echo "hello from $NODE_RANK"')
    trainlane("run", "p.yaml")
    (folder,) = tmp_path.glob(".trainlane/runs/*/main/train/output")
    (folder / "model/空").mkdir(parents=True)
    (folder / "model/weights").write_bytes(WEIGHTS)
    return folder


def copy(status=0):
    return json.loads(trainlane("cp", "latest", "train/output/model", "got", "--json", status=status).stdout)


def test_a_second_copy_fetches_only_what_differs(output, tmp_path):
    assert (copy()["fetched_bytes"], copy()["fetched_bytes"]) == (len(WEIGHTS), 0)
    (tmp_path / "got/model/weights").write_bytes(WEIGHTS[::-1])
    assert copy()["fetched_bytes"] == len(WEIGHTS)
    assert (tmp_path / "got/model/weights").read_bytes() == WEIGHTS
    assert (tmp_path / "got/model/空").is_dir()


@pytest.mark.parametrize(("corrupt", "blocks_fetched"), [(False, 2), (True, 3)])
def test_a_copy_that_was_cut_goes_on_within_the_file(corrupt, blocks_fetched, output, tmp_path):
    volume = tmp_path / ".trainlane"
    listing = volume_files.list_files(
        volume, volume_files.JobPath(run=output.parts[-4], path="train/output/model")
    )
    receiver = Receiver(listing, tmp_path / "got", lambda *_: None)
    for frame, payload in list(volume_files.read_files(volume, receiver.request()))[:2]:
        receiver.take(frame, payload[::-1] if corrupt else payload)
    assert not (tmp_path / "got/model/weights").exists()
    assert copy()["fetched_bytes"] == blocks_fetched * BLOCK_BYTES
    assert (tmp_path / "got/model/weights").read_bytes() == WEIGHTS


def test_a_link_off_the_volume_is_named_and_the_rest_is_copied(output, tmp_path):
    (output / "model/outside").symlink_to(tmp_path / "p.yaml")
    copied = copy(status=1)
    assert (copied["files"], copied["problems"]) == (
        1,
        ["model/outside: it is a link that leads off the volume"],
    )


@pytest.mark.parametrize(
    ("path", "folder", "problem"),
    [
        ("train/output/modle", "got", "did you mean `model`?"),
        ("trian/output", "got", "did you mean `train`?"),
        ("train/output/../request.json", "got", "is not among a job's files"),
        ("train/output/model", "{output}", "would write over"),
    ],
)
def test_a_wrong_path_is_refused(path, folder, problem, output):
    assert problem in trainlane("cp", "latest", path, folder.format(output=output), status=2).stderr


def test_with_one_device_a_node_a_ranks_log_is_its_nodes(output):
    assert trainlane("logs", "latest", "--rank=1").stdout == "hello from 1\n"
    assert "have lines of the ranks 0, 1" in trainlane("logs", "latest", "--rank=2", status=1).stderr


@pytest.mark.parametrize(
    ("line", "rank"),
    [
        ("[default1]:loss", 9),
        ("[rank9]: Traceback", 9),
        ("[rank1]:loss", 9),
        ("[1,9]<stdout>:loss", 9),
        ("loss", None),
    ],
)
def test_the_rank_of_a_line_on_the_second_node_of_eight_devices(line, rank):
    assert rank_of(line, 1, JobSpec(name="train", run="true", nodes=2, devices=8)) == rank


def test_exec_has_the_variables_of_its_node(tmp_path):
    write(
        tmp_path,
        f"touch {tmp_path}/up-$NODE_RANK; until [ -e {tmp_path}/go ]; do sleep 0.1; done",
        params={"A": 7},
    )
    command = [sys.executable, "-m", "trainlane"]
    with subprocess.Popen([*command, "run", "p.yaml"], stdout=subprocess.DEVNULL) as running:
        try:
            wait_until(lambda: len(list(tmp_path.glob("up-*"))) == 2)
            words = ["exec", "latest", "--node=1", "--", "sh", "-c", "echo $NODE_RANK $A; exit 5"]
            done = subprocess.run([*command, *words], capture_output=True, text=True)
        finally:
            (tmp_path / "go").touch()
    assert (done.returncode, done.stdout, running.returncode) == (5, "1 7\n", 0)
    assert "has ended" in trainlane("exec", "latest", status=1).stderr


def test_cp_reads_through_a_pod_and_goes_on_after_a_lost_connection(output, tmp_path, argo, monkeypatch):  # noqa: F811
    volume, run = (tmp_path / ".trainlane").rename(tmp_path / "nas"), output.parts[-4]
    pod = os.environ | {"TRAINLANE_STEP_WORKFLOW": "w", "TRAINLANE_STEP_VOLUME": str(volume)}
    name, asked = "trainlane-cp-abcde", []

    def run_in_pod(_kube, _container, command, stdout, stderr, _silence_s, stdin):
        words = [sys.executable, "-m", *command]
        done = subprocess.run(words, input=b"".join(stdin), env=pod, capture_output=True)
        asked.append(command[-1])
        if len(asked) == 2:
            stdout(done.stdout[: 2 * BLOCK_BYTES])
            raise TransientError("the connection was lost")
        stdout(done.stdout)
        stderr(done.stderr)
        return done.returncode

    monkeypatch.setattr("trainlane.client.runs.step_pods.run_in_pod", run_in_pod)
    for module in ("step_pods", "copy"):
        monkeypatch.setattr(f"trainlane.client.runs.{module}.Kube", lambda context: None)
    started = partial(workflow, name, nodes=[pod_node(name, "cp", "Running")], labels={})

    argo.script = [None, started()]  # Argo no longer has the run
    copied = json.loads(trainlane("cp", run, "train/output/model", "got", "--json").stdout)

    assert (tmp_path / "got/model/weights").read_bytes() == WEIGHTS
    assert copied["fetched_bytes"] == len(WEIGHTS)
    assert asked == ["list-files", "read-files", "read-files"]
    assert argo.objects["workflows", name]["spec"]["shutdown"] == "Stop"

    argo.objects.clear()
    argo.script = [None, started()]
    assert "did you mean `model`?" in trainlane("cp", run, "train/output/modl", "got", status=2).stderr
