import pytest
from junitparser import Error, Failure, JUnitXml, Skipped

from tests.support.finished_runs import OUT_OF_MEMORY, Trained, finish
from tests.support.laptop import laptop, trainlane  # noqa: F401
from trainlane.analysis.report.render import render
from trainlane.steps.report.notify import failed_start

AWKWARD = "]]> <a b='&'> 训练"


def suite_of(result):
    (suite,) = JUnitXml.fromstring(render(result, "junit").encode())
    stated = suite.tests, suite.failures, suite.errors, suite.skipped
    suite.update_statistics()
    assert stated == (suite.tests, suite.failures, suite.errors, suite.skipped)
    assert bool(suite.failures or suite.errors) == (result.status == "failed")
    return suite


def test_each_job_is_a_case_and_text_stays_text(tmp_path):
    failure = OUT_OF_MEMORY.model_copy(update={"message": AWKWARD, "last_lines": ["\x1b[31m\0red\uffff"]})
    points = [Trained(), Trained(["x"], "failed", failure, params={"P": "1"}), Trained(skipped="not here")]

    passed, failed, skipped = suite_of(finish(tmp_path, points))

    assert (passed.classname, passed.name, passed.time, passed.is_passed) == ("sft.train", "p0", 90, True)
    assert "Tokens/s: 1,000" in passed.system_out
    (reason,) = failed.result
    assert (type(reason), reason.message, reason.type) == (Failure, AWKWARD, "device-oom")
    assert OUT_OF_MEMORY.advice in reason.text
    assert [(type(each), each.message) for each in skipped.result] == [(Skipped, "not here")]


@pytest.mark.parametrize("errors", [["no such model"], []])
def test_a_run_that_failed_before_any_job_is_an_error(errors):
    (case,) = suite_of(failed_start("r", "p", "c", "2026-11-01T02:00:00Z", errors))
    assert [type(each) for each in case.result] == [Error]


def test_a_run_that_ended_before_its_job_started_is_not_merely_skipped(tmp_path):
    assert suite_of(finish(tmp_path, [Trained([])])).errors == 1


@pytest.mark.parametrize(
    ("name", "start"),
    [("x.xml", "<?xml"), ("x.MD", "# sft"), ("x.markdown", "# sft"), ("x.pdf", "<!DOCTYPE")],
)
def test_the_format_follows_the_extension(tmp_path, name, start):
    finish(tmp_path / ".trainlane", [Trained()])
    printed = trainlane("report", "-o", name).stderr
    assert (tmp_path / name).read_text().lstrip().startswith(start)
    assert ("is HTML" in printed) == (name == "x.pdf")
