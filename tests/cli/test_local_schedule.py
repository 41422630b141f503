"""Nothing starts a local run on a schedule, so none is ever overdue."""

from datetime import timedelta
from pathlib import Path

import pytest

from tests.support.laptop import laptop, trainlane  # noqa: F401
from trainlane.core import clock

NIGHTLY = """
name: nightly
schedule: {cron: "0 2 * * *"}
jobs: {train: {probe: false, run: 'echo ''{"step": 1, "step_time_s": 1}'''}}
"""


@pytest.fixture(autouse=True)
def _keep_pytests_signals(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)


def a_week_later(monkeypatch):
    later = clock.now() + timedelta(days=7)
    monkeypatch.setattr(clock, "now", lambda: later)


@pytest.mark.parametrize(
    "check", [["history", "nightly", "--check"], ["board", "--check"]], ids=lambda it: it[0]
)
def test_a_local_run_of_a_scheduled_file_passes_the_checks_later(check, monkeypatch):
    Path("p.yaml").write_text(NIGHTLY)
    trainlane("run", "p.yaml")
    a_week_later(monkeypatch)

    assert "overdue" not in trainlane(*check).output


def test_a_local_run_that_fails_to_start_records_no_schedule_either():
    Path("p.yaml").write_text(NIGHTLY + "datasets: {DATA: 'volume://absent'}")
    trainlane("run", "p.yaml", status=1)

    (recorded,) = Path(".trainlane/history/nightly/runs").iterdir()
    assert "0 2 * * *" not in recorded.read_text()
