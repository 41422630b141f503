"""A local run with credentials, a silent store, and inputs that change."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from tests.support.loopback import Reply
from tests.support.object_storage import KEY_ID, SECRET
from tests.support.staging import open_lab

TOKEN, DECLARED = "hf_Dummy-Token-1", "Dummy-Declared-2"
COMMAND = [sys.executable, "-m", "trainlane"]
READER = 'name: p\ndatasets: {DATA: "s3://bucket/data"}\njobs: {train: {run: cat "$DATA"/*}}\n'


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.yaml").write_text("name: c\nvolume: {claim: nas}\nstore: s3://bucket/store\n")
    yield from open_lab(tmp_path, monkeypatch)


def trainlane(*arguments, status=0):
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=200)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def test_a_job_that_prints_its_environment_gives_no_credential_away(lab):
    s3 = lab.serve("s3", {})
    lab.set(HF_TOKEN=TOKEN, MINE=DECLARED)
    (lab.folder / "p.yaml").write_text("""
name: p
jobs:
  train:
    secrets: [MINE]
    run: |
      echo "{\\"step\\": 1, \\"loss\\": 2, \\"$HF_TOKEN\\": 3}"
      env | grep -E '^(AWS|HF|MINE)'
      echo "ValueError: bad key $AWS_SECRET_ACCESS_KEY"
      exit 1
""")
    ran = trainlane("run", "p.yaml", "--cluster", "./c.yaml", "--json", status=1)
    run = json.loads(ran.stdout)["run"]
    same_shell = trainlane("logs", run).stdout
    lab.set(HF_TOKEN=None, MINE=None)
    other_shell = trainlane("logs", run).stdout

    texts = {key: data.decode() for key, data in s3.files.items()} | {
        "run": ran.stdout + ran.stderr,
        "logs": same_shell,
    }
    assert "HF_TOKEN=***" in texts[f"store/runs/{run}/main/train/attempt-1/node-0.log"]
    assert "bad key ***" in texts[f"store/runs/{run}/report.html"]
    for secret in (TOKEN, "hf_dummy_token_1", DECLARED, SECRET, KEY_ID):
        assert [key for key, text in texts.items() if secret in text] == []
    assert {"HF_TOKEN=***", "MINE=***"} <= set(other_shell.splitlines())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_run_that_waits_for_a_silent_store(lab, number):
    lab.serve("s3", {})
    (lab.folder / "p.yaml").write_text("name: p\njobs: {train: {run: touch ran}}\n")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(100)
        lab.set(AWS_ENDPOINT_URL=f"http://127.0.0.1:{silent.getsockname()[1]}")
        with (
            subprocess.Popen(
                [*COMMAND, "run", "p.yaml", "--cluster", "./c.yaml"], stderr=subprocess.PIPE
            ) as run,
            silent.accept()[0],
        ):
            os.kill(run.pid, number)
            _, errors = run.communicate(timeout=100)
    assert (run.returncode, b"no answer" in errors) == (130, False)


def test_no_job_starts_on_a_damaged_input_until_it_is_repaired(lab):
    s3 = lab.serve("s3", {"data/a": b"first\n", "data/b": b"second\n"})
    (lab.folder / "p.yaml").write_text(READER)
    trainlane("run", "p.yaml")
    next(lab.folder.glob(".trainlane/datasets/*/*/b")).write_bytes(b"sec")
    s3.fail(Reply(403), "data/b")

    failed = json.loads(trainlane("run", "p.yaml", "--json", status=1).stdout)

    job = failed["points"][0]["jobs"]["train"]
    assert (job["cause"], job["attempts"]) == ("missing-input", 0)
    s3.faults.clear()
    assert "first\nsecond\n" in trainlane("resume", failed["run"]).stderr


def test_after_the_source_has_changed_the_advice_is_a_new_run(lab):
    s3 = lab.serve("s3", {"data/a": b"first\n"})
    (lab.folder / "p.yaml").write_text(READER)
    s3.fail(Reply(403), "data/a")
    failed = json.loads(trainlane("run", "p.yaml", "--json", status=1).stdout)
    s3.faults.clear()
    s3.files["data/a"] = b"changed\n"

    resumed = trainlane("resume", failed["run"], status=1)

    assert "Start a new run, which takes the source as it is now" in resumed.stdout
    assert "trainlane resume" not in resumed.stdout + resumed.stderr
    assert "changed\n" in trainlane("run", "p.yaml").stderr


def test_the_store_gets_whole_numbers_and_no_basic_header(lab):
    s3 = lab.serve("s3", {})
    lab.set(PORT="5432", MINE=DECLARED)
    (lab.folder / "p.yaml").write_text("""
name: p
jobs:
  train:
    secrets: [PORT, MINE]
    run: |
      echo '{"step": 1, "loss": 2.6254321}'
      echo "Authorization: Basic $(printf "user:$MINE" | base64)"
""")
    run = json.loads(trainlane("run", "p.yaml", "--cluster", "./c.yaml", "--json").stdout)["run"]
    assert b"1,2.6254321" in s3.files[f"store/runs/{run}/main/train/steps.csv"]
    assert b"Basic dXNlcjp***\n" in s3.files[f"store/runs/{run}/main/train/attempt-1/node-0.log"]
