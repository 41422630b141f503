import json

import pytest

from tests.support.finished_runs import OUT_OF_MEMORY, Trained, cluster, finish, log, nights, plan, train
from trainlane.analysis.load_results import read_result
from trainlane.configs.errors import WorkError
from trainlane.core.records import contracts
from trainlane.core.records.contracts import JobInput, PinnedInput, PlannedPoint, StageResult
from trainlane.core.records.results import RunResult
from trainlane.steps.collect.step import collect
from trainlane.steps.report.argo_outputs import bounded_summary, headline
from trainlane.steps.report.step import report

FAILED = Trained(["oom\n"], "failed", OUT_OF_MEMORY, params={"MBS": "8"})
MODEL = PinnedInput(section="models", source="hf://a/b", revision="abc", path="models/b/1")


def statuses(result):
    return result.status, [point.status for point in result.points]


def test_every_planned_point_is_listed_and_one_failure_fails_the_run(tmp_path):
    result = finish(tmp_path, [Trained(), FAILED, Trained(logs=[]), Trained(skipped="no h100 here")])
    assert statuses(result) == ("failed", ["succeeded", "failed", "failed", "skipped"])
    assert result.points[2].reason == "the run ended before this job started"
    assert read_result("r1", tmp_path) == result
    assert {"results.csv", "report.html", "report.md"} < {
        path.name for path in (tmp_path / "runs/r1").iterdir()
    }


def test_a_skipped_point_fails_nothing(tmp_path):
    assert finish(tmp_path, [Trained(), Trained(skipped="no h100")]).status == "succeeded"
    assert finish(tmp_path, [Trained(skipped="no h100")], "r2").status == "skipped"


def test_a_stopped_runs_logs_are_collected_and_reach_the_store(tmp_path, buckets):
    plan(tmp_path, [Trained(status=None)], on=cluster(store="s3://s"))
    job = report("r1", tmp_path, print).points[0].jobs["train"]
    assert (job.cause, job.metrics["steps"]) == ("interrupted", 8)
    assert {"s/runs/r1/p0/train/attempt-1/node-0.log", "s/runs/r1/report.html", "s/runs/r1/run.json"} < set(
        buckets.files()
    )


def test_a_result_from_before_a_resume_is_not_taken_for_the_new_attempts(tmp_path):
    finish(tmp_path, [FAILED])
    train(tmp_path, Trained(["oom\n", log()], status=None))
    job = report("r1", tmp_path, print).points[0].jobs["train"]
    assert (job.attempts, job.cause) == (2, "interrupted")


def test_a_damaged_result_is_made_again_and_a_damaged_training_record_fails_its_point_alone(tmp_path):
    finish(tmp_path, [Trained(), Trained(params={"A": "1"})])
    (tmp_path / "runs/r1/p0/train/result.json").write_text("{")
    assert statuses(report("r1", tmp_path, print)) == ("succeeded", ["succeeded", "succeeded"])
    for name in ("result.json", "training.json"):
        (tmp_path / "runs/r1/p0/train" / name).write_text("{")
    result = report("r1", tmp_path, print)
    assert statuses(result) == ("failed", ["failed", "succeeded"])
    assert "is damaged" in result.points[0].jobs["train"].failure.message


def test_a_pipeline_with_no_jobs_succeeds_if_its_inputs_are_there(tmp_path):
    plan(tmp_path, [], inputs={"m": MODEL})
    record = contracts.RunRecord.load(tmp_path / "runs/r1/run.json")
    point = PlannedPoint(id="p0", accelerator="cpu", params={})
    record.model_copy(update={"points": [point]}).save(tmp_path / "runs/r1/run.json")
    StageResult(error="HTTP 404").save(tmp_path / contracts.stage_result_file("r1", MODEL.path))
    result = report("r1", tmp_path, print)
    assert (result.status, result.errors) == ("failed", ["hf://a/b was not staged: HTTP 404"])
    assert "HTTP 404" in (tmp_path / "runs/r1/report.html").read_text()
    (tmp_path / MODEL.path).mkdir(parents=True)
    assert statuses(report("r1", tmp_path, print)) == ("succeeded", ["succeeded"])


def test_a_job_that_never_started_names_its_missing_input(tmp_path):
    needs = {"inputs": {"MODEL": JobInput(path=MODEL.path, source=MODEL.source)}}
    result = finish(tmp_path, [Trained(logs=[], request=needs)], inputs={"m": MODEL})
    assert result.points[0].reason == "hf://a/b was not staged: its step did not finish"


def test_a_run_that_was_never_prepared_is_an_error(tmp_path):
    with pytest.raises(WorkError, match="nothing to report"):
        report("r1", tmp_path, print)


def test_what_an_outage_kept_from_the_store_gets_there_with_the_report(tmp_path, buckets):
    (request,) = plan(tmp_path, [Trained()], on=cluster(store="s3://s"))
    buckets.away, notices = True, []
    collect(request, tmp_path, print)
    assert report("r1", tmp_path, notices.append).status == "succeeded"
    assert len(notices) == 2
    buckets.away = False
    report("r1", tmp_path, print)
    assert "s/runs/r1/p0/train/attempt-1/node-0.log" in buckets.files()
    assert read_result("latest", "s3://s").run == "r1"


@pytest.mark.parametrize(
    "line",
    [
        '{{"step": {0}, "loss": 2.5}}\n{{"step": {0}, "val_loss": {1}}}\n',
        " 50%|#| {0}/2 [00:01<00:01, 1.00s/it]\n"
        "{{'loss': 2.5, 'epoch': {0}}}\n{{'eval_loss': {1}, 'epoch': {0}}}\n",
        " iteration {0}/ 2 | elapsed time per iteration (ms): 9.0 | lm loss: 2.5 |\n"
        " validation loss at iteration {0} | lm loss value: {1} | lm loss PPL: 9.0 |\n",
        "iter {0}: loss 2.5, val loss {1}\n",
    ],
    ids=["our lines", "the Trainer", "Megatron", "any line"],
)
def test_the_report_draws_the_evaluation_loss(tmp_path, line):
    (curve,) = finish(tmp_path, [Trained([line.format(1, 3.5) + line.format(2, 3.25)])]).curves
    assert curve.eval_loss == [(1, 3.5), (2, 3.25)]
    assert "Evaluation loss by step" in (tmp_path / "runs/r1/report.html").read_text()


def test_curves_are_thinned_and_leave_out_what_is_not_finite(tmp_path):
    text = log(steps=1000) + '{"step": 1001, "loss": NaN}\n'
    (curve,) = finish(tmp_path, [Trained([text])]).curves
    assert 100 < len(curve.loss) <= 120
    assert curve.loss[-1][0] == 1000


def test_the_curve_of_repeats_is_of_one_that_ran_to_its_end(tmp_path):
    result = finish(tmp_path, [Trained([log(steps=2)], "failed"), Trained([log(steps=8)])])
    assert [(curve.point, len(curve.loss)) for curve in result.curves] == [("p1", 8)]


def test_headline_is_of_one_point_or_its_repeats(tmp_path):
    repeats = finish(tmp_path, [Trained([log(speed)]) for speed in (512, 1024, 4096)])
    assert {name: round(float(text), 6) for name, text in headline(repeats).items() if name != "loss"} == {
        "step_time_s": 4,
        "tokens_per_s": 1024,
        "tokens_per_s_per_device": 1024,
    }
    assert headline(finish(tmp_path, [Trained(), Trained(params={"A": "1"})], "r2")) == {}


def test_a_small_summary_loses_no_point_and_no_metric(tmp_path):
    result = finish(tmp_path, [Trained(), FAILED])
    assert RunResult.model_validate(bounded_summary(result)).points == result.points


@pytest.mark.parametrize("limit", [2000, 30_000])
@pytest.mark.parametrize("text", ["x", "训练" * 10_000])
def test_a_summary_of_a_thousand_points_fits_and_counts_the_rest(tmp_path, limit, text):
    result = nights(tmp_path, [1000])
    good, bad = finish(tmp_path, [Trained(params={"T": text}), FAILED]).points
    points = [point.model_copy(update={"id": f"p{n}"}) for n, point in enumerate([good] * 990 + [bad] * 10)]
    summary = json.dumps(bounded_summary(result.model_copy(update={"points": points}), limit))
    assert len(summary) <= limit
    read = RunResult.parse(summary.encode(), "summary")
    assert (read.count("succeeded"), read.count("failed")) == (990, 10)
    assert "failed" in [point.status for point in read.points]
