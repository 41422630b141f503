"""The lines that a launcher repeats after a failure."""

import pytest

from tests.support.logs import write_logs
from trainlane.analysis import log_file
from trainlane.analysis.metrics.api import collect_logs
from trainlane.analysis.metrics.live import LiveLog


def steps(first, last):
    return "".join(f'{{"step": {step}, "loss": {50 - step}}}\n' for step in range(first, last + 1))


@pytest.mark.parametrize("size", [7, 100, 10_000])
@pytest.mark.parametrize("restarted", ["", steps(13, 15)], ids=["ended", "restarted"])
def test_they_are_no_steps(tmp_path, monkeypatch, size, restarted):
    monkeypatch.setattr(log_file, "BLOCK_BYTES", size)
    replay = f"LAUNCH INFO 10:00 --- ERROR LOG DETAIL ---\n{steps(1, 12)}LAUNCH INFO 10:01 Exit code -9\n"
    (path,) = write_logs(tmp_path, steps(1, 12) + replay + restarted)
    live, data = LiveLog("auto", {}), path.read_bytes()

    seen = [record.step for at in range(0, len(data), size) for record in live.feed(data[at : at + size])]

    assert seen == [row["step"] for row in collect_logs([path]).steps] == [*range(1, 16 if restarted else 13)]


def test_another_programs_title_hides_nothing(tmp_path):
    paths = write_logs(tmp_path, steps(1, 4) + "--- ERROR LOG DETAIL ---\n" + steps(5, 9))
    assert collect_logs(paths).summary["steps"] == 9
