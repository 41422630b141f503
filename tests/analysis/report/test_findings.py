import csv
import io

import pytest

from tests.support.finished_runs import Trained, finish
from trainlane.analysis.report.headlines import finding_groups, status_line, tone
from trainlane.analysis.report.render import render
from trainlane.cli.show_result import show_result
from trainlane.core.records.results import Failure, Finding, RunResult
from trainlane.steps.report.argo_outputs import bounded_summary

SLOW = Finding(kind="straggler", message="rank 5 <b>costs</b> 18% of each step", node=1, rank=5)


@pytest.fixture
def warned(tmp_path):
    return finish(
        tmp_path, [Trained(params={"MBS": "1"}), Trained(params={"MBS": "2"}, result={"findings": [SLOW]})]
    )


def test_a_failed_result_is_never_headed_as_a_success(warned):
    joined = warned.model_copy(update={"status": "failed", "errors": ["lab: the other run did not start"]})
    assert status_line(joined).startswith("Failed, though 2 points succeeded")


def test_findings_head_the_report_in_amber(warned):
    html = render(warned, "html")
    assert (warned.status, status_line(warned)) == ("succeeded", "All 2 points succeeded, with 1 finding")
    assert html.index('<header class="warned">') < html.index("&lt;b&gt;costs") < html.index("<h2>Results")
    assert "- **straggler** in MBS=2: rank 5" in render(warned, "md")
    lines = csv.DictReader(io.StringIO(render(warned, "csv")))
    assert [line["finding_kinds"] for line in lines] == ["", "straggler"]


def test_findings_are_printed_when_the_run_ends(warned, capsys):
    show_result(warned, False, "")
    assert (
        f"straggler in MBS=2: {SLOW.message}\nr1: All 2 points succeeded, with 1" in capsys.readouterr().out
    )


def test_a_healthy_run_is_green(tmp_path):
    result = finish(tmp_path, [Trained()])
    assert (tone(result), "Findings" in render(result, "html")) == ("succeeded", False)


def test_a_finding_that_is_the_failure_is_said_once(tmp_path):
    hang = Finding(kind="hang", message="rank 5 never entered all_reduce 31")
    failure = Failure(message=f"stall-timeout: {hang.message}", cause="stall-timeout")
    result = finish(tmp_path, [Trained(["x"], "failed", failure, result={"findings": [hang, SLOW]})])
    assert [group.kind for group in finding_groups(result)] == ["straggler"]


def test_a_workflows_summary_keeps_the_points_with_findings(warned):
    healthy, slow = warned.points
    summary = bounded_summary(warned.model_copy(update={"points": [healthy] * 500 + [slow]}))
    assert summary["left_out"]["succeeded"] > 0
    assert tone(RunResult.model_validate(summary)) == "warned"
