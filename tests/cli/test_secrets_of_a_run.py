"""A local run masks the secrets of all its jobs, or does not go on."""

import json
from pathlib import Path

import pytest

from tests.support.folder_buckets import buckets  # noqa: F401
from tests.support.laptop import laptop, trainlane  # noqa: F401
from trainlane.configs import credentials
from trainlane.configs.errors import WorkError
from trainlane.core.storage.store import FolderStore

SECRET = "zebra-crossing"


def write(jobs):
    Path("p.yaml").write_text(json.dumps({"name": "p", "jobs": jobs}))


def results():
    files = [path for name in ("result*", "report.*", "training.json") for path in Path().rglob(name)]
    assert files
    return "".join(path.read_text() for path in files)


def test_one_jobs_secret_is_masked_in_anothers_output(monkeypatch):
    monkeypatch.setenv("MINE", SECRET)
    write({"first": {"secrets": ["MINE"], "run": "true"}, "second": {"run": "echo Error: $MINE; exit 1"}})
    shown = trainlane("run", "p.yaml", status=1).output + results()
    assert "Error: ***" in shown and SECRET not in shown


@pytest.mark.parametrize(("code", "flags"), [(0, ["--set=jobs.train.metrics.skip=1"]), (1, [])])
def test_resume_reads_no_log_again_without_them(monkeypatch, code, flags):
    monkeypatch.setenv("MINE", SECRET)
    line = """echo '{"step": 1, "loss": 1, "'$MINE'": 1}'"""
    write({"train": {"secrets": ["MINE"], "run": f"{line}; exit {code}"}})
    trainlane("run", "p.yaml", status=code)
    before = results()
    monkeypatch.delenv("MINE")

    assert "export MINE=" in trainlane("resume", "latest", *flags, status=2).output
    assert results() == before


def run_with_store(job):
    write({"train": {"image": "i", "probe": False, **job, "run": job["run"] + "; ((TRAINLANE_ATTEMPT > 1))"}})
    Path("c.yaml").write_text("name: c\nvolume: {claim: nas}\nstore: s3://b/store\n")
    trainlane("run", "p.yaml", "--cluster=c.yaml", status=1)
    credentials._remembered.clear()  # `resume` is another process


def stored_logs():
    return [path.read_text() for path in sorted(Path("buckets").rglob("node-0.log"))]


@pytest.mark.usefixtures("buckets")
@pytest.mark.parametrize(
    ("name", "listed", "then"),
    [("MINE", ["MINE"], "pelican-crossing"), ("MY_TOKEN", [], "pelican-crossing"), ("MY_TOKEN", [], "")],
)
def test_resume_keeps_a_changed_credential_out_of_the_store(monkeypatch, name, listed, then):
    monkeypatch.setenv(name, SECRET)
    run_with_store({"secrets": listed, "run": f"echo key ${name}"})
    monkeypatch.setenv(name, then)
    trainlane("resume", "latest")
    assert stored_logs() == ["key ***\n", "key ***\n" if then else "key\n"]


@pytest.mark.usefixtures("buckets")
@pytest.mark.parametrize(("printed", "stored"), [("hello", ["hello\n"] * 2), ("$MY_TOKEN", ["***\n"])])
def test_logs_that_the_store_refused_follow_unless_they_hold_a_changed_key(monkeypatch, printed, stored):
    def refuse(*_):
        raise WorkError("wrong key")

    monkeypatch.setenv("MY_TOKEN", SECRET)
    with monkeypatch.context() as patch:
        patch.setattr(FolderStore, "put_file", refuse)
        run_with_store({"run": f"echo {printed}"})
    assert not stored_logs()
    monkeypatch.setenv("MY_TOKEN", "pelican-crossing")
    trainlane("resume", "latest")
    assert stored_logs() == stored
