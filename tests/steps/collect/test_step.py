import json

import pytest

from tests.support.finished_runs import OUT_OF_MEMORY, Trained, cluster, log, nights, train
from trainlane.analysis.metrics.api import collect_logs
from trainlane.configs.errors import WorkError
from trainlane.configs.schema.job import Metrics
from trainlane.core.records.contracts import JobInput
from trainlane.core.records.results import JobResult, TrainState
from trainlane.steps.collect import publish_once
from trainlane.steps.collect.step import collect

ONCE = {"job": {"once": True}, "request": {"reuse": "once/abc"}}
SMALL_MODEL = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "num_attention_heads": 4,
    "intermediate_size": 128,
    "vocab_size": 1000,
}


def collected(volume, trained, notices=None, **where):
    return collect(train(volume, trained, **where), volume, ([] if notices is None else notices).append)


def test_a_result_records_what_is_needed_to_trust_it(tmp_path):
    data = JobInput(path="datasets/d/1", section="datasets", source="oss://b/d", revision="f00")
    job = {"nodes": 2, "devices": 4, "accelerator": "h100", "image": "torch:2"}
    trained = Trained(
        params={"MBS": "2"}, job=job, request={"inputs": {"DATA": data}}, image_digest="sha256:1"
    )
    result = collected(tmp_path, trained)
    assert result == JobResult.load(tmp_path / "runs/r1/p0/train/result.json")
    assert (result.status, result.attempts, result.duration_s) == ("succeeded", 1, 90)
    assert result.metrics["tokens_per_s_per_device"] == pytest.approx(1000 / 8)
    assert (result.params, result.inputs["DATA"].revision) == ({"MBS": "2"}, "f00")
    assert (result.image, result.image_digest, result.nodes, result.devices) == ("torch:2", "sha256:1", 2, 4)
    assert len((tmp_path / "runs/r1/p0/train/steps.csv").read_text().splitlines()) == 9


def test_only_the_last_attempt_is_measured(tmp_path):
    result = collected(tmp_path, Trained([log(10, steps=50), log(1000, steps=8)]))
    assert (result.attempts, result.metrics["steps"]) == (2, 8)
    assert result.metrics["tokens_per_s"] == pytest.approx(1000)


def test_a_later_attempt_with_no_metrics_keeps_those_of_an_earlier_one(tmp_path):
    collected(tmp_path, Trained(status="failed", failure=OUT_OF_MEMORY))
    result = collected(tmp_path, Trained([log(), "nothing\n"], status="failed", failure=OUT_OF_MEMORY))
    assert (result.cause, result.metrics["steps"]) == ("device-oom", 8)
    assert (tmp_path / "runs/r1/p0/train/steps.csv").exists()  # the curve is of all attempts


@pytest.mark.parametrize("trained", [Trained(status=None), Trained(logs=[])], ids=["no verdict", "no file"])
def test_training_without_a_verdict_failed(tmp_path, trained):
    result = collected(tmp_path, trained)
    assert (result.status, result.cause) == ("failed", "interrupted")
    assert "trainlane resume r1" in result.failure.advice
    assert bool(result.metrics) == bool(trained.logs)


def test_a_volume_that_cannot_be_written_does_not_hide_why_training_failed(tmp_path):
    request = train(tmp_path, Trained(status="failed", failure=OUT_OF_MEMORY))
    (tmp_path / request.folder / "steps.csv").mkdir()
    with pytest.raises(WorkError, match=f"cannot write the result .*{OUT_OF_MEMORY.message}"):
        collect(request, tmp_path, print)


@pytest.mark.parametrize("glob", ["log/workerlog.*", "**/workerlog.*", "log/**.[0-9]*"])
def test_metrics_files_are_read_in_place_of_the_output(tmp_path, glob):
    request = train(tmp_path, Trained(job={"metrics": {"files": [glob]}}))
    logs = tmp_path / request.folder / "output/log"
    logs.mkdir()
    (logs / "workerlog.2").write_text(log(500))
    (logs / "workerlog.10").write_text(log(7))
    assert collect(request, tmp_path, print).metrics["tokens_per_s"] == pytest.approx(500)


@pytest.mark.parametrize("glob", ["x.log", ".", "./"])
def test_metrics_files_that_match_nothing_are_named(tmp_path, glob):
    notices = []
    assert collected(tmp_path, Trained(job={"metrics": {"files": [glob]}}), notices).metrics == {}
    assert notices == [f"nothing in the output matches {glob}"]


def test_the_formula_wins_over_a_printed_mfu_unless_a_pattern_asks_for_that(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SMALL_MODEL))
    (tmp_path / "log").write_text('{"step": 1, "tokens_per_s": 1e6, "seq_len": 128, "mfu": 0.9}')

    def mfu(**patterns):
        known = {"devices": 1, "model_config": tmp_path / "config.json", "peak_tflops": {"bf16": 10}}
        return collect_logs([tmp_path / "log"], Metrics(patterns=patterns), **known).summary["mfu"]

    assert mfu() == pytest.approx(0.0973824)  # 6 x 145,920 weights + 3 x 256 x 128 FLOPs a token
    assert mfu(mfu=r'"mfu": ([\d.]+)') == 0.9


@pytest.mark.parametrize(("models", "has_mfu"), [(1, True), (2, False)])
def test_mfu_needs_exactly_one_model(tmp_path, models, has_mfu):
    inputs = {
        f"M{n}": JobInput(path=f"models/{n}", section="models", source="hf://a/b") for n in range(models)
    }
    for given in inputs.values():
        (tmp_path / given.path).mkdir(parents=True)
        (tmp_path / given.path / "config.json").write_text(json.dumps(SMALL_MODEL))
    job = {"peak_tflops": {"bf16": 100}, "metrics": {"seq_len": 128}}
    assert ("mfu" in collected(tmp_path, Trained(job=job, request={"inputs": inputs})).metrics) == has_mfu


def test_mfu_is_a_share_of_the_peak_of_the_jobs_precision(tmp_path):
    (tmp_path / "models/m").mkdir(parents=True)
    (tmp_path / "models/m/config.json").write_text(json.dumps(SMALL_MODEL))
    inputs = {"MODEL": JobInput(path="models/m", section="models", source="hf://a/b")}
    job = {"peak_tflops": {"bf16": 100, "fp8": 200}, "metrics": {"seq_len": 128, "precision": "fp8"}}
    metrics = collected(tmp_path, Trained(job=job, request={"inputs": inputs})).metrics
    assert metrics["mfu"] == pytest.approx(metrics["tflops_per_device"] / 200)


@pytest.mark.parametrize(
    ("expect", "text", "message"),
    [
        ({"tokens_per_s": {"min": 900, "max": 1100}}, log(), None),
        ({"tokens_per_s": {"min": 2500}}, log(), "tokens_per_s 1,000 is below the minimum 2,500"),
        ({"step_time_s": {"max": 4}}, log(), "step_time_s 4.096 is above the maximum 4"),
        ({"loss": {"max": 2}}, '{"step": 1, "loss": 2.00001}\n', "loss 2.00001 is above the maximum 2"),
        ({"loss": {"max": 9}}, '{"step": 1, "loss": NaN}\n', "loss is NaN"),
        ({"loss": {}}, "no figures\n", "loss is missing: the log has no metrics"),
        ({"token_per_s": {"min": 1}}, log(), "token_per_s is missing (did you mean tokens_per_s?)"),
    ],
)
def test_expect(tmp_path, expect, text, message):
    result = collected(tmp_path, Trained([text], job={"expect": expect, "on_nan": "warn"}))
    assert (result.failure and result.failure.message) == message
    assert (result.status, result.cause) == (("failed", "expectation") if message else ("succeeded", None))
    json.loads((tmp_path / "runs/r1/p0/train/result.json").read_text(), parse_constant=pytest.fail)


def test_expect_does_not_hide_why_training_failed(tmp_path):
    trained = Trained(["oom\n"], "failed", OUT_OF_MEMORY, job={"expect": {"loss": {"max": 1}}})
    assert collected(tmp_path, trained).cause == "device-oom"


@pytest.mark.parametrize("metric", ["tokens_per_s", "step_time_s"])
@pytest.mark.parametrize(("speed", "status"), [(960, "succeeded"), (940, "failed"), (2000, "succeeded")])
def test_max_drop_is_against_the_median_in_the_worse_direction(tmp_path, metric, speed, status):
    nights(tmp_path, [1000, 5000, 990])
    result = collected(tmp_path, Trained([log(speed)], job={"expect": {metric: {"max_drop": 0.05}}}))
    assert result.status == status


def test_max_drop_sees_only_its_own_series(tmp_path):
    nights(tmp_path, [1000])
    notices = []
    other = Trained([log(10)], params={"MBS": "1"}, job={"expect": {"tokens_per_s": {"max_drop": 0.05}}})
    assert collected(tmp_path, other, notices).status == "succeeded"
    assert notices == ["tokens_per_s has no history yet, so max_drop cannot fail"]


def once_job(volume, run, content, speed=1000):
    request = train(volume, Trained([log(speed)], **ONCE), run)
    (volume / request.folder / "output/data").write_text(content)
    return request


def test_of_two_once_jobs_the_loser_adopts_the_winners_output(tmp_path):
    first, second = once_job(tmp_path, "r1", "first"), once_job(tmp_path, "r2", "second")
    assert [collect(request, tmp_path, print).status for request in (first, second)] == ["succeeded"] * 2
    for folder in ("once/abc", first.folder, second.folder):
        assert (tmp_path / folder / "output/data").read_text() == "first"
    assert (tmp_path / "once/abc/checkpoints").is_dir()
    assert not list(tmp_path.rglob(".publishing"))


def test_a_reused_once_job_has_the_figures_of_the_run_that_made_it(tmp_path):
    collect(once_job(tmp_path, "r1", "x", speed=700), tmp_path, print)
    request = train(tmp_path, Trained(logs=[], **ONCE), "r2")
    TrainState(status="succeeded", reused=True).save(tmp_path / request.folder / "training.json")
    result = collect(request, tmp_path, print)
    assert (result.reused, result.run, result.metrics["tokens_per_s"]) == (True, "r1", pytest.approx(700))


def test_a_reused_once_job_meets_no_expectation_by_a_log_whose_end_was_lost(tmp_path):
    made = collect(once_job(tmp_path, "r1", "x"), tmp_path, print)
    made.model_copy(update={"lost_ends": ["node-0.log"]}).save(tmp_path / "once/abc/result.json")
    job = {"once": True, "expect": {"tokens_per_s": {"min": 1}}}
    request = train(tmp_path, Trained(logs=[], job=job, request=ONCE["request"]), "r2")
    TrainState(status="succeeded", reused=True).save(tmp_path / request.folder / "training.json")
    result = collect(request, tmp_path, print)
    assert (result.cause, result.attempts) == ("expectation", 0)
    assert "node-0.log" in result.failure.message


def test_a_step_that_died_while_publishing_is_finished_by_the_next(tmp_path, monkeypatch):
    request = once_job(tmp_path, "r1", "kept")
    rename = publish_once.Path.rename

    def die_before_the_last_rename(path, target):
        if path.name == ".publishing":
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(publish_once.Path, "rename", die_before_the_last_rename)
        collect(request, tmp_path, print)
    assert not (tmp_path / "once/abc").exists()
    assert collect(request, tmp_path, print).metrics["tokens_per_s"] == pytest.approx(1000)
    assert (tmp_path / "once/abc/output/data").read_text() == "kept"


def test_a_once_job_that_misses_its_expectation_is_not_published(tmp_path):
    trained = Trained(job={"once": True, "expect": {"loss": {"max": 0}}}, request=ONCE["request"])
    assert collected(tmp_path, trained).status == "failed"
    assert not (tmp_path / "once/abc").exists()


def uploading(volume, parts, **job):
    request = train(volume, Trained(job={"upload": parts, **job}))
    model = volume / request.folder / "output/model"
    (model / "shards").mkdir(parents=True)
    (model / "shards/0.bin").write_text("weights")
    (model.parent / "score.txt").write_text("1")
    return request


def test_upload_copies_folders_and_files(tmp_path, buckets):
    request = uploading(tmp_path, {"model": "oss://b/m", "score.txt": "s3://b/scores/"})
    assert collect(request, tmp_path, print).uploaded == ["oss://b/m", "s3://b/scores/"]
    assert buckets.files() == ["b/m/shards/0.bin", "b/scores/score.txt"]


def test_upload_follows_a_link_to_a_folder_and_refuses_one_to_nothing(tmp_path, buckets):
    request = uploading(tmp_path, {"model": "oss://b/m"})
    folder = tmp_path / request.folder
    (folder / "output/model/best").symlink_to("../../checkpoints/step-9")
    assert "best leads nowhere" in collect(request, tmp_path, print).failure.message
    (folder / "checkpoints/step-9").mkdir()
    (folder / "checkpoints/step-9/w.bin").write_text("weights")
    assert collect(request, tmp_path, print).status == "succeeded"
    assert buckets.files() == ["b/m/best/w.bin", "b/m/shards/0.bin"]


def test_nothing_is_uploaded_unless_expect_holds(tmp_path, buckets):
    request = uploading(tmp_path, {"model": "oss://b/m"}, expect={"loss": {"max": 0}})
    assert collect(request, tmp_path, print).cause == "expectation"
    assert buckets.files() == []


def test_a_failed_upload_fails_the_job_keeps_its_metrics_and_can_be_tried_again(tmp_path, buckets):
    request = uploading(tmp_path, {"model": "oss://b/m"})
    buckets.away = True
    result = collect(request, tmp_path, print)
    assert (result.status, result.cause, result.metrics["steps"]) == ("failed", "upload", 8)
    buckets.away = False
    assert collect(request, tmp_path, print).status == "succeeded"
    assert buckets.files() == ["b/m/shards/0.bin"]


def test_uploading_what_the_job_did_not_write_names_what_it_did(tmp_path, buckets):
    result = collect(uploading(tmp_path, {"modle": "oss://b/m"}), tmp_path, print)
    assert "did not write it (beside it: model, score.txt)" in result.failure.message


def test_links_that_lead_off_the_volume_are_neither_uploaded_nor_mirrored(tmp_path, buckets):
    volume = tmp_path / "volume"
    (tmp_path / "elsewhere").write_text("not the job's")
    request = uploading(volume, {"model": "oss://b/m"}).model_copy(
        update={"cluster": cluster(store="s3://s")}
    )
    (volume / request.folder / "output/model/link").symlink_to(tmp_path / "elsewhere")
    (volume / request.folder / "attempt-1/node-1.log").symlink_to(tmp_path / "elsewhere")
    assert "leads off the volume" in collect(request, volume, print).failure.message
    assert [name.rpartition(".")[2] for name in buckets.files()] == ["log", "json", "csv"]


def test_the_store_gets_every_attempts_log_with_secrets_masked(tmp_path, buckets, monkeypatch):
    monkeypatch.setenv("TRAINLANE_SECRET_KEY", "hunter2-dummy")
    trained = Trained(["key=hunter2-dummy\n", log()], job={"secrets": ["KEY"]})
    collected(tmp_path, trained, on=cluster(store="oss://s/team"))
    names = ("attempt-1/node-0.log", "attempt-2/node-0.log", "result.json", "steps.csv")
    assert buckets.files() == [f"s/team/runs/r1/p0/train/{name}" for name in names]
    assert (buckets.root / buckets.files()[0]).read_text() == "key=***\n"


def test_logs_that_cannot_be_masked_stay_on_the_volume(tmp_path, buckets):
    notices = []
    collected(tmp_path, Trained(job={"secrets": ["NOT_SET"]}), notices, on=cluster(store="oss://s"))
    assert not [name for name in buckets.files() if name.endswith(".log")]
    assert "stay on the volume" in notices[0]


def test_a_store_that_is_away_fails_nothing(tmp_path, buckets):
    buckets.away, notices = True, []
    assert collected(tmp_path, Trained(), notices, on=cluster(store="oss://s")).status == "succeeded"
    assert "not all of it is in the store" in notices[0]
