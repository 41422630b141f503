"""Published logs of failed jobs get the cause that is listed beside them."""

import json

import pytest

from tests.support.logs import traceback, write_logs
from trainlane.analysis.diagnosis.api import diagnose_logs


@pytest.fixture
def cases(shared):
    folder = shared / "logs/failures"
    return [(folder / case["file"], case) for case in json.loads((folder / "expected.json").read_text())]


def test_every_published_failure(cases):
    assert len(cases) >= 26
    for path, case in cases:
        found = diagnose_logs([path])
        assert (found.cause, found.retryable) == (case["cause"], case["retryable"]), path.name
        assert (found.evidence is None) == (case["evidence"] is None), path.name
        assert (case["evidence"] or "") in (found.evidence or ""), path.name
        assert (found.evidence or "") in path.read_text(errors="replace"), path.name


def test_each_is_found_behind_another_nodes_echo(cases, tmp_path):
    (echo,) = write_logs(
        tmp_path, traceback("RuntimeError: [pair.cc:598] Connection closed by peer [10.0.0.2]:7")
    )
    for path, case in cases:
        if case["cause"]:
            found = diagnose_logs([echo, path])
            assert (found.cause, found.node) == (case["cause"], path.stem)


def test_healthy_training_logs_have_no_cause(shared):
    causes = {path.stem: diagnose_logs([path]).cause for path in (shared / "logs/metrics").glob("*.log")}
    assert {name: cause for name, cause in causes.items() if cause} == {
        "megatron-pai-qwen2vl-moe": "host-oom"
    }


@pytest.mark.parametrize("folder", ["cases", "cases-2"])
def test_every_reported_case(shared, folder):
    cases = json.loads((shared / folder / "expected.json").read_text())
    cases = [case for case in cases if case["kind"] == "diagnose"]
    assert len(cases) >= 6
    for case in cases:
        found = diagnose_logs([shared / folder / case["file"]]).to_dict()
        assert {key: found[key] for key in case["expect"]} == case["expect"], case["file"]
        assert all(found[key] for key in case.get("not_null", [])), case["file"]
        assert not case.get("differs_from", {}).items() & found.items(), case["file"]
