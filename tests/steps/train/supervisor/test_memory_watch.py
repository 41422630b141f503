"""Memory that grows until it would run out."""

import json
from types import SimpleNamespace

import pytest

from tests.steps.train.supervisor.test_watch import RUNNING, SUCCEEDED, Scripted
from trainlane.probe import layout
from trainlane.steps.train.supervisor import live_steps, memory_watch, progress, watch

POLLS = 24


@pytest.fixture
def findings(tmp_path, monkeypatch):
    """Runs a job that does a step and is sampled every 10 s, on a host of 64 GiB with a device of 16."""
    polls = []
    clock = SimpleNamespace(monotonic=lambda: 10.0 * len(polls), time=watch.time.time)
    for module in (live_steps, memory_watch, progress, watch):
        monkeypatch.setattr(module, "time", clock)
    attempt = tmp_path / "runs/demo-1/main/train/attempt-1"
    node = attempt / layout.FOLDER / "node-0"

    def play(host=lambda step: 2000, device=lambda step: 9000, total=10_000, **job):
        def advance(_):
            polls.append(step := len(polls) + 1)
            node.mkdir(parents=True, exist_ok=True)
            (node / layout.NODE).write_text('{"memory_mib": 65536, "device_memory_mib": 16384}')
            sample = {"time": 10 * step, "memory_mib": host(step), "devices": [[0, 90, device(step), 1, 1]]}
            for path, line in (
                (node / layout.SAMPLES, sample),
                (attempt / "node-0.log", {"step": step, "loss": 2, "total_steps": total}),
            ):
                with path.open("a") as file:
                    file.write(json.dumps(line) + "\n")

        backend = Scripted(tmp_path, *[advance] * POLLS, RUNNING, SUCCEEDED)
        backend.poll_s = 0
        return backend.train(**job).attempts[-1].findings

    return play


@pytest.mark.parametrize("what", ["host", "device"])
def test_a_leak_is_found_while_the_job_runs(findings, what):
    (finding,) = findings(**{what: lambda step: 3000 + 50 * step})
    assert (finding.kind, finding.node) == ("memory-growth", 0)
    assert finding.message.startswith(f"{what} memory grows by 17.6 GiB an hour")


@pytest.mark.parametrize(("job", "count"), [({}, 0), ({"resources": {"memory": "8Gi"}}, 1)])
def test_the_limit_is_the_jobs_own_or_else_the_hosts(findings, job, count):
    assert len(findings(host=lambda step: 3000 + 50 * step, total=500, **job)) == count


@pytest.mark.parametrize(
    "case",
    [
        {"host": lambda step: 3000 + 50 * step, "total": POLLS},
        {"host": lambda step: 3000 + 200 * min(step, 16)},
        {"device": lambda step: 9000 if step < 20 else 15_000},
        {"device": lambda step: 9000 + 900 * (step % 7)},
    ],
    ids=["it ends in time", "a cache fills", "one leap", "it comes and goes"],
)
def test_other_growth_is_no_finding(findings, case):
    assert findings(**case) == []
