"""A local run masks the secrets of all its jobs, or does not go on."""

import json
from pathlib import Path

import pytest

from tests.support.laptop import laptop, trainlane  # noqa: F401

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
