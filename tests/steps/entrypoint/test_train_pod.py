"""The train pod's entry point, as Argo calls it for a pipeline, after Retry, and in somebody's own DAG."""

import json
import os
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from tests.support.documents import cluster_with
from tests.support.folder_buckets import buckets
from trainlane import components
from trainlane.cli.main import main as command_line
from trainlane.client.runs.stored_runs import StoredRuns
from trainlane.components.planned import PlannedSteps
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.loading.pipeline_file import load
from trainlane.configs.plan import Bundle
from trainlane.configs.schema.pipeline import Pipeline
from trainlane.core import clock
from trainlane.core.records import bundle_codec, contracts
from trainlane.core.records.contracts import Owner
from trainlane.core.records.labels import RESUBMITTED_LABEL
from trainlane.core.storage.open import open_store
from trainlane.pipelines.packing import pack
from trainlane.steps.entrypoint import context, main, retry
from trainlane.steps.report import argo_messages, shards
from trainlane.steps.train.backends import choose
from trainlane.steps.train.backends.local.backend import LocalBackend

__all__ = ["buckets"]
STORE = "s3://team/store"
LOSS = """printf '{"step": %s, "loss": 2.5, "step_time_s": 1}\\n' {1..30}"""
FLAKY = f'echo "try $TRAINLANE_ATTEMPT"; {LOSS}; ((TRAINLANE_ATTEMPT > 1))'


class Pods:
    """Runs one Workflow's steps in this process."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.volume, self.patch = folder, folder / "volume", monkeypatch
        self.cluster = cluster_with(volume={"claim": "nas", "mount": str(self.volume)}, store=STORE)
        self.workflow = {"metadata": {"name": "w", "uid": "u"}, "spec": {}, "status": {}}
        self.retry()
        self.outputs, self.stored = {}, StoredRuns(open_store(STORE, {}))
        monkeypatch.setattr(choose, "choose_backend", lambda *_: LocalBackend())
        monkeypatch.setattr(main, "_workflow", lambda _: self.workflow)
        monkeypatch.setattr(main, "stop_signal", threading.Event)
        monkeypatch.setattr(main, "OUTPUTS", str(folder))
        monkeypatch.setattr(context.StepContext, "answer", lambda _, outputs: self.outputs.update(outputs))

    def step(self, step, **parameters):
        self.outputs, metadata = {}, self.workflow["metadata"]
        with self.patch.context() as patch:
            for name, value in parameters.items():
                patch.setenv(context.variable(name), value)
            owner = Owner(uid=metadata["uid"], workflow=metadata["name"])
            main.ENTRIES[step](context.StepContext(self.volume, owner, metadata["name"]))
        return self.outputs

    def start(self, run, **more):
        pipeline = {"name": "p", "jobs": {"train": {"run": run, "image": "any", "probe": False}}, **more}
        (self.folder / "p.yaml").write_text(json.dumps(pipeline))
        bundle = pack(load(self.folder / "p.yaml", self.cluster, None), upload=False)
        return self.step("pin-inputs", bundle=bundle_codec.encode(bundle))

    def retry(self):
        self.workflow["status"]["startedAt"] = clock.timestamp()

    def train(self, point="main"):
        return self.step("train", point=point, job="train", also="collect report")

    def call_train(self, task, run, **given):
        template = components.train(self.cluster)
        values = {each.name: each.default for each in template.inputs}
        values |= {"bundle": next(it.value for it in template.env if it.name == bundle_codec.BUNDLE_VARIABLE)}
        given = {"run": run, "node": f"w.{task}(0)", "image": "any", "job": "{probe: false}", **given}
        return self.step("train", **values | given)["folder"]


@pytest.fixture
def pods(tmp_path, monkeypatch, buckets):
    return Pods(tmp_path, monkeypatch)


def test_retry_trains_again_shows_the_earlier_log_and_reports(pods, capsys):
    assert pods.start(FLAKY)["one-point"] is True
    for _ in ("the pod", "its successor, had it been evicted"):
        with pytest.raises(WorkError, match="exited with status 1"):
            pods.train()
    assert (pods.outputs["status"], pods.outputs["summary"]) == ("failed", "")
    capsys.readouterr()

    pods.retry()
    summary = pods.train()["summary"]

    assert (summary["status"], summary["points"][0]["jobs"]["train"]["attempts"]) == ("succeeded", 2)
    assert [line for line in capsys.readouterr().out.splitlines() if "try " in line] == ["try 1", "try 2"]
    assert pods.stored.state("w").status == "succeeded"


def test_retry_after_a_secret_was_changed_does_not_show_the_old_one(pods, monkeypatch, capsys):
    job = {"run": f"echo key $MINE; {FLAKY}", "image": "any", "probe": False, "secrets": ["MINE"]}
    monkeypatch.setenv("MINE", "zebra-crossing")
    pods.start("", jobs={"train": job})
    with pytest.raises(WorkError):
        pods.train()

    monkeypatch.setenv("MINE", "pelican-crossing")
    pods.retry()
    pods.train()

    shown = capsys.readouterr().out
    assert "attempt-1 is not shown" in shown and shown.count("key ***") == 2 and "crossing" not in shown


def report_in_store(*arguments):
    return CliRunner().invoke(command_line, ["report", *arguments, "--store", STORE]).stdout


def test_a_run_whose_input_is_missing_is_the_latest_report_until_retry_mends_it(pods):
    pods.start(LOSS)
    pods.train()
    pods.workflow["metadata"] = {"name": "next", "uid": "n"}
    with pytest.raises(WorkError, match="volume://data"):
        pods.start(LOSS, datasets={"DATA": "volume://data"})

    assert 'errors="1"' in report_in_store("--format=junit")
    failed = json.loads(report_in_store("--json"))
    assert (failed["run"], failed["status"]) == ("next", "failed")
    assert "volume://data" in failed["errors"][0]

    (pods.volume / "data").mkdir()
    (pods.volume / "data/file").write_text("text")
    pods.retry()
    pods.start(LOSS, datasets={"DATA": "volume://data"})
    pods.train()
    assert json.loads(report_in_store("--json"))["status"] == "succeeded"


def test_a_fault_of_the_cluster_that_this_pod_finds_is_reported(pods, monkeypatch):
    def refuse(_):
        raise WorkError("the Secret hub is missing")

    monkeypatch.setattr(main, "_check_cluster", refuse)
    monkeypatch.setenv(context.variable("also"), "prepare")
    with pytest.raises(WorkError):
        pods.start(LOSS)
    assert pods.stored.result("w").errors == ["the Secret hub is missing"]


def fail_in_prepare(pods, monkeypatch, name, explain_steps=None, **keys):
    monkeypatch.setattr(choose, "choose_platform", lambda _: SimpleNamespace(clean_up=lambda _: []))
    monkeypatch.setattr(argo_messages, "show_cause", lambda *_: None)
    pods.workflow["metadata"] = {"name": name, "uid": "n"}
    pods.retry()
    pods.workflow["status"]["nodes"] = node("prepare(0)", "Pod", "main: Error (exit code 1): no Secret hub")
    bundle = Bundle(
        pipeline={"name": "p", **keys}, profiles={}, cluster=pods.cluster, explain_steps=explain_steps
    )
    template = PlannedSteps(bundle).clean_up(Pipeline.model_validate(bundle.pipeline))
    carried = next(it.value for it in template.env if it.name == bundle_codec.BUNDLE_VARIABLE)
    return pods.step("clean-up", bundle=carried)


def test_the_exit_handler_reports_a_run_that_failed_in_prepare_and_replaces_no_report(pods, monkeypatch):
    pods.start(LOSS)
    pods.train()

    fail_in_prepare(pods, monkeypatch, "w")
    assert pods.stored.state("w").status == "succeeded"

    fail_in_prepare(pods, monkeypatch, "next")
    latest = json.loads(report_in_store("--json"))
    assert (latest["run"], latest["status"], latest["errors"]) == ("next", "failed", ["no Secret hub"])


def test_a_run_that_failed_in_prepare_fails_the_checks_until_retry_mends_it(pods, monkeypatch):
    def seen():
        asked = (["history", "p", "--check"], ["board", "--check", "--json"])
        codes = [CliRunner().invoke(command_line, [*words, "--store", STORE]).exit_code for words in asked]
        return [*codes, b"no Secret hub" in store.get("board.html")]

    store, schedule = open_store(STORE, {}), {"cron": "0 3 * * *", "timezone": "UTC"}
    pods.start(LOSS)
    pods.train()
    assert seen() == [0, 0, False]

    fail_in_prepare(pods, monkeypatch, "next", schedule=schedule)
    assert seen() == [1, 1, True]
    assert json.loads(store.get(store.list("history/p/runs")[-1]))["schedule"] == list(schedule.values())

    pods.retry()
    pods.start(LOSS)
    pods.train()
    assert seen() == [0, 0, False]


@pytest.mark.parametrize(
    ("asked", "typed", "entries"),
    [({"explain_steps": 5}, "", 0), ({}, "true", 0), ({}, "please", 1), ({"params": {"explain": 1}}, "2", 1)],
)
def test_an_explained_run_that_failed_in_prepare_enters_no_history(pods, monkeypatch, asked, typed, entries):
    pods.workflow["spec"]["arguments"] = {"parameters": [{"name": "explain", "value": typed}]}
    fail_in_prepare(pods, monkeypatch, "w", **asked)
    assert pods.stored.result("w").status == "failed"
    assert len(open_store(STORE, {}).list("history/p/runs")) == entries


def test_the_exit_handler_outlasts_a_store_that_is_away(pods, monkeypatch, buckets):
    buckets.away, said = True, []
    monkeypatch.setattr(main, "log", said.append)
    assert fail_in_prepare(pods, monkeypatch, "w") == {"unreported": False}
    assert said[0].startswith("the failed run is not in the store")


def test_a_shard_that_failed_to_start_is_not_joined(pods, monkeypatch):
    pods.start(LOSS)
    fail_in_prepare(pods, monkeypatch, contracts.name_on("other", "sweep"))
    sharding = SimpleNamespace(stores={"other": STORE}, sweep="sweep")
    record = SimpleNamespace(bundle=SimpleNamespace(cluster=pods.cluster, sharding=sharding))
    assert pods.stored.result(pods.workflow["metadata"]["name"]).status == "failed"
    assert shards.ended_shards(record, print) == []


def test_a_workflow_that_is_refused_an_earlier_runs_name_leaves_its_results_and_history(pods, buckets):
    pods.start(LOSS)
    pods.train()
    before = set(buckets.files())
    pods.workflow["metadata"]["uid"] = "another"
    with pytest.raises(InputError, match="already has a run called w"):
        pods.start(LOSS)
    assert (set(buckets.files()), pods.stored.state("w").status) == (before, "succeeded")


def test_a_job_after_a_failed_one_says_which_it_needed(pods):
    job = {"image": "any", "probe": False}
    pods.start("", jobs={"tokenize": {"run": "exit 3", **job}, "train": {"run": LOSS, **job}})
    with pytest.raises(WorkError, match="status 3"):
        pods.step("train", point="main", job="tokenize", also="collect")
    with pytest.raises(WorkError, match="1 of 1 points failed"):
        pods.step("report")
    skipped = pods.stored.result("w").points[0].jobs["train"]
    assert skipped.failure.message == "it needs the job tokenize, which did not succeed"


def test_a_point_of_several_leaves_the_report_to_its_own_step(pods):
    work = pods.start(LOSS, sweep={"repeats": 2})
    outputs = pods.train(work["points"][0])
    assert (work["one-point"], outputs["status"], outputs["summary"]) == (False, "succeeded", "")


def test_retry_of_a_failed_baseline_also_judges_again_the_point_whose_parity_it_had_failed(pods):
    run = f"((N == 2 || TRAINLANE_ATTEMPT > 1)) || exit 1; {LOSS}"
    more = {"sweep": {"grid": {"N": [1, 2]}}, "parity": {"baseline": {"N": 1}}}
    baseline, other = pods.start(run, params={"N": 1}, **more)["points"]
    with pytest.raises(WorkError, match="exited with status 1"):
        pods.train(baseline)
    pods.train(other)
    with pytest.raises(WorkError, match="2 of 2 points failed"):
        pods.step("report")

    pods.retry()
    pods.train(baseline)

    assert pods.step("report")["summary"]["status"] == "succeeded"


def test_retry_repeats_an_upload_that_failed_in_the_report(pods, buckets):
    job = {
        "run": f'touch "$OUTPUT_DIR/w"; {LOSS}',
        "image": "any",
        "probe": False,
        "upload": {".": "s3://team/out"},
    }
    more = {"sweep": {"grid": {"N": [1, 2]}}, "parity": {"baseline": {"N": 1}}}
    for point in pods.start("", jobs={"train": job}, params={"N": 1}, **more)["points"]:
        pods.train(point)
    buckets.away = True
    with pytest.raises(WorkError, match="points failed"):
        pods.step("report")

    buckets.away = False
    pods.retry()

    assert pods.step("report")["summary"]["status"] == "succeeded"
    assert sum(name.endswith("/w") for name in buckets.files()) == 2


def test_a_job_that_misses_its_expectation_fails_the_pod(pods):
    job = {"run": LOSS, "image": "any", "probe": False, "expect": {"loss": {"max": 1}}}
    pods.start("", jobs={"train": job})
    with pytest.raises(WorkError, match="loss"):
        pods.train()
    assert pods.outputs["summary"] == ""


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"metadata": {"name": "copy", "uid": "c", "labels": {RESUBMITTED_LABEL: "w"}}}, "Retry w to"),
        ({"metadata": {"name": "w", "uid": "an earlier one"}}, "has resumed this run since"),
        ({"spec": {"arguments": {"parameters": [{"name": "LR", "value": "2"}]}}}, "cannot change LR"),
    ],
)
@pytest.mark.parametrize("step", ["train", "report", "sync-dataset"])
def test_a_workflow_that_cannot_go_on_with_the_run_says_why(pods, monkeypatch, change, reason, step):
    ended = []
    monkeypatch.setattr(argo_messages, "end_as_failed", lambda *given: ended.append(given))
    pods.start(LOSS, params={"LR": 1})
    pods.workflow |= change
    with pytest.raises(InputError, match=reason):
        pods.step(step, point="main", job="train", input="data")
    assert bool(ended) == (reason == "Retry w to")


def test_each_part_of_the_pod_sees_only_its_own_keys(monkeypatch):
    monkeypatch.setenv(f"{contracts.TRAINING_PREFIX}SOME_KEY", "pai")
    monkeypatch.setenv(f"{contracts.COLLECTING_PREFIX}SOME_KEY", "storage")
    for prefix, value in ((contracts.TRAINING_PREFIX, "pai"), (contracts.COLLECTING_PREFIX, "storage")):
        with context.secrets_under(prefix):
            assert os.environ["SOME_KEY"] == value
    assert "SOME_KEY" not in os.environ


def test_an_own_dag_is_reported_whenever_all_its_jobs_are_and_is_never_green_before(pods):
    pods.step("collect", folder=pods.call_train("first", LOSS))
    assert pods.stored.state("w").status == "succeeded"
    shown = CliRunner().invoke(command_line, ["report", "w", "--store", STORE, "--json"])
    assert json.loads(shown.stdout)["points"][0]["jobs"]["train"]["metrics"]["loss"] == 2.5

    second = pods.call_train("second", LOSS, name="other")
    assert pods.stored.state("w").status == "unfinished"
    pods.step("collect", folder=second)
    for name in ("custom", "other"):
        shown = CliRunner().invoke(command_line, ["history", name, "--store", STORE, "--json"])
        assert (shown.exit_code, "second" in shown.stdout) == (0, True)

    with pytest.raises(WorkError, match="exited with status 3"):
        pods.call_train("third", "exit 3")
    assert sorted(point.status for point in pods.stored.result("w").points) == ["failed", *["succeeded"] * 2]


def test_the_component_leaves_the_record_of_a_pipelines_run_alone(pods):
    pods.start(LOSS)
    pods.step("collect", folder=pods.train()["folder"])
    assert "jobs" in pods.stored.record("w").bundle.pipeline


def node(name, kind, message="", finished="2"):
    shown = name.rpartition(".")[2]
    fields = {"type": kind, "phase": "Failed", "message": message, "finishedAt": finished}
    return {name: {"id": name, "name": name, "displayName": shown, **fields}}


def test_the_first_cause_becomes_the_workflows_message_and_each_steps_own():
    long = "rank 0 " * 20 + "ended"
    first, second = (f"w.sweep.point({number}:p{number}).train" for number in (1, 2))
    nodes = (
        node("w", "DAG") | node("w.report", "Retry", finished="0") | node("w.report(0)", "Pod", "2 failed")
    )
    nodes |= node(first, "Retry", finished="1") | node(second, "Retry") | node(f"{second}(0)", "Pod", "hang")
    nodes |= node(f"{first}(9)", "Pod", "pod deleted")
    nodes |= node(f"{first}(10)", "Pod", f"main: Error (exit code 1): device-oom:\n{long}")

    assert argo_messages.failure_messages({"metadata": {"name": "w"}, "status": {"nodes": nodes}}) == {
        "w": f"train (p1): device-oom: {long} (and 1 more)",
        first: f"device-oom: {long}",
        second: "hang",
        "w.report": "2 failed",
    }


@pytest.mark.parametrize(
    ("finished", "holds"), [("2030-01-01T00:00:09Z", True), ("2029-01-01T00:00:00Z", False)]
)
def test_a_summary_from_before_retry_does_not_stand_for_a_report(finished, holds):
    outputs = {"parameters": [{"name": "summary", "value": json.dumps({"finished_at": finished})}]}
    workflow = {"status": {"startedAt": "2030-01-01T00:00:00Z", "outputs": outputs}}
    assert ("summary" in retry.present_outputs(workflow)) == holds


def test_each_attempt_reaches_the_metrics_once(pods):
    def figures():
        with suppress(WorkError):
            pods.train()
        return pods.outputs["figures"]

    pods.start(FLAKY)
    failed, repeated = figures(), figures()
    pods.workflow["status"]["startedAt"] = "second"
    retried = figures()

    assert (failed["cause"], "speed" in failed, repeated) == ("error", False, {})
    assert (retried["metric"], float(retried["speed"]), "cause" in retried) == ("step_time_s", 1, False)
    total = pods.outputs["metrics"]["device_hours"]
    assert float(failed["device_hours"]) + float(retried["device_hours"]) == pytest.approx(total)


def test_a_job_that_ends_in_its_trials_reaches_the_metrics_once(pods):
    (pods.folder / "chip.yaml").write_text("{name: chip, extend: cpu, price_per_hour: 1}")
    job = {"run": "sleep 0.1; exit 3", "image": "any", "probe": False, "tune": {"grid": {"MBS": [1]}}}
    pods.start("", accelerator="./chip.yaml", params={"MBS": 1}, jobs={"train": job})
    figures = []
    for _ in range(2):
        with pytest.raises(WorkError, match="tune found no values"):
            pods.train()
        figures.append(pods.outputs["figures"])

    assert (figures[0]["cause"], figures[1]) == ("error", {})
    assert float(figures[0]["device_hours"]) == pods.outputs["metrics"]["device_hours"] > 0


def test_a_job_that_max_steps_ends_has_a_speed_in_the_metrics(pods):
    pods.start("", jobs={"train": {"run": LOSS, "image": "any", "probe": False, "max_steps": 20}})
    assert float(pods.train()["figures"]["speed"]) == 1
