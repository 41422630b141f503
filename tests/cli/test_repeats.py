"""`repeats: {max: N}` on the local engine. The same pipeline runs on Argo in tests/cluster."""

import json

import pytest

from tests.support import both_engines
from tests.support.laptop import laptop, trainlane  # noqa: F401
from trainlane.core.records.results import JobResult
from trainlane.steps.report.step import report


@pytest.fixture
def volume(tmp_path):
    (tmp_path / "p.yaml").write_text(both_engines.REPEATED)
    return tmp_path / ".trainlane"


def test_only_the_unclear_point_is_repeated_and_resume_adds_nothing(volume):
    both_engines.write_steady_history(volume, "local")
    document = json.loads(trainlane("run", "p.yaml", "--json").stdout)
    both_engines.check_repeated(document, volume / "runs" / document["run"])
    resumed = json.loads(trainlane("resume", document["run"], "--json").stdout)
    both_engines.check_repeated(resumed, volume / "runs" / document["run"])
    assert len(json.loads(trainlane("status", "latest", "--json").stdout)["jobs"]) == 3
    trainlane("history", "repeated", "--check", status=1)


@pytest.mark.parametrize(("repeats", "points"), [("{max: 3}", 2), ("{max: 3, within: 0.02}", 4)])
def test_with_no_history_only_within_asks_for_more(repeats, points, volume):
    done = trainlane("run", "p.yaml", "--set", f"sweep.repeats={repeats}", "--json")
    assert len(json.loads(done.stdout)["points"]) == points


def test_a_point_that_fails_is_not_repeated(volume):
    flags = ["--set", "jobs.train.run=exit 1", "--set", "sweep.repeats.within=0.02", "--json"]
    assert len(json.loads(trainlane("run", "p.yaml", *flags, status=1).stdout)["points"]) == 2


def run_repeated(volume):
    """Returns the run's folder, in which the third repeat of the slow point was not needed."""
    both_engines.write_steady_history(volume, "local")
    return volume / "runs" / json.loads(trainlane("run", "p.yaml", "--json").stdout)["run"]


def slow_repeats(folder):
    return sorted(path / "train" for path in folder.glob("*slow*"))


def resume(folder, status=0):
    return json.loads(trainlane("resume", folder.name, "--json", status=status).stdout)


def statuses(document):
    return [(point["params"]["CASE"], point["repeat"], point["status"]) for point in document["points"]]


def test_a_repeat_that_is_not_needed_has_an_ordinary_skipped_result(volume):
    result = JobResult.require(slow_repeats(run_repeated(volume))[2] / "result.json")

    assert (result.status, result.attempts, result.cause) == ("skipped", 0, "not-needed")
    assert "not needed" in result.failure.message


def test_a_damaged_record_of_a_later_repeat_fails_only_that_point(volume):
    folder = run_repeated(volume)
    (slow_repeats(folder)[2] / "training.json").write_text("{")

    document = resume(folder, status=1)

    assert [status for _, _, status in statuses(document)] == ["succeeded"] * 3 + ["failed"]
    assert "training.json is damaged" in document["points"][3]["jobs"]["train"]["failure"]["message"]


def as_release_0_1_0_left_it(folder):
    """It stored no file of an unneeded job but its request, and a marker in the point's folder."""
    for job in folder.glob("*/train"):
        if not (job / "attempt-1").exists():
            (job / "result.json").unlink()
            (job / "training.json").unlink()
            (job.parent / ".not-needed").touch()


def test_a_run_with_marker_files_is_read_and_resumed(volume):
    folder = run_repeated(volume)
    as_release_0_1_0_left_it(folder)

    assert len(json.loads(trainlane("status", folder.name, "--json").stdout)["jobs"]) == 3
    both_engines.check_repeated(resume(folder), folder)


@pytest.mark.parametrize("store", [lambda _: None, as_release_0_1_0_left_it], ids=["today", "0.1.0"])
def test_a_resumed_run_decides_again(store, volume, tmp_path):
    pipeline = both_engines.REPEATED.replace("run: |\n", f"run: |\n      test -e {tmp_path}/go || exit 1\n")
    (tmp_path / "p.yaml").write_text(pipeline)
    both_engines.write_steady_history(volume, "local")
    folder = volume / "runs" / json.loads(trainlane("run", "p.yaml", "--json", status=1).stdout)["run"]
    store(folder)
    (tmp_path / "go").touch()

    assert statuses(resume(folder)) == [
        ("steady", 1, "succeeded"),
        ("slow", 1, "succeeded"),
        ("slow", 2, "succeeded"),
    ]


@pytest.mark.parametrize(("needed", "status"), [(True, "failed"), (False, "succeeded")])
def test_the_report_of_a_stopped_run_lacks_only_the_repeats_that_it_needed(needed, status, volume):
    folder = run_repeated(volume)
    for job in slow_repeats(folder)[1 if needed else 2 :]:
        for name in ("training.json", "result.json"):
            (job / name).unlink()

    result = report(folder.name, volume, len)

    assert (result.status, len(result.points)) == (status, 3)


def test_each_job_of_a_repeat_that_is_not_needed_is_left_out(volume):
    pipeline = both_engines.REPEATED.replace("jobs:\n", "jobs:\n  build: {once: true, run: 'true'}\n")
    (volume.parent / "p.yaml").write_text(pipeline + "  after: {run: 'true', probe: false}\n")

    points = json.loads(trainlane("run", "p.yaml", "--json").stdout)["points"]

    assert [(point["repeat"], list(point["jobs"])) for point in points] == [
        (1, ["build", "train", "after"])
    ] * 2


def test_every_planned_repeat_counts_towards_the_limit(volume):
    assert (
        "has 1,002 points" in trainlane("validate", "p.yaml", "--set=sweep.repeats.max=501", status=2).stderr
    )
