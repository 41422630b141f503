import io
import json
import math

import pytest
from tensorboardX.record_writer import RecordWriter

from tests.support import trackers
from tests.support.finished_runs import OUT_OF_MEMORY, Trained, cluster, finish, log
from tests.support.laptop import laptop, trainlane  # noqa: F401
from tests.support.training import wait_until
from trainlane.analysis.metrics.api import collect_logs
from trainlane.analysis.trackers import mlflow, tensorboard
from trainlane.analysis.trackers.scalars import Scalars
from trainlane.core.records.results import JobResult

ODD = json.dumps({"step": 9, "loss": math.nan, "acc@1 (%)": 5, "../up": 1}) + "\n"
POINTS = [
    Trained([log(1000)], params={"MBS": "1"}),
    Trained([log(500) + ODD], params={"MBS": "2"}, status="failed", failure=OUT_OF_MEMORY),
    Trained(skipped="no such chip"),
]
LOSSES = [json.loads(line)["loss"] for line in log().splitlines()]


def export(volume, *flags, status=0):
    return trainlane("export", "r1", "--volume", volume, *flags, status=status)


def test_event_files_are_replaced_and_read_back_as_the_same_curve(tmp_path):
    finish(tmp_path, POINTS)
    for _ in range(2):
        export(tmp_path, "--tensorboard", "tb")
    first, _ = sorted(path for path in (tmp_path / "tb").rglob("*") if path.is_file())
    assert first.parent == tmp_path / "tb/r1/p0/train"
    assert [step["loss"] for step in collect_logs([first]).steps] == pytest.approx(LOSSES)


def test_a_tracker_that_is_down_fails_no_run_and_fails_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    said, url = [], "http://127.0.0.1:1"
    assert finish(tmp_path, POINTS[:1], on=cluster(mlflow={"url": url}), notices=said).status == "succeeded"
    assert f"To try again: trainlane export r1 --mlflow {url}" in said[-1]
    assert f"MLflow at {url}" in export(tmp_path, "--mlflow", url, status=1).stderr


@pytest.mark.parametrize(
    "flags", [[], ["--mlflow", "./mlruns"], ["--mlflow", "http://me:secret@127.0.0.1:1"]]
)
def test_no_target_or_a_wrong_address_is_refused(flags, tmp_path):
    export(tmp_path, *flags, status=2)


@pytest.mark.slow
def test_a_real_tensorboard_shows_each_step_once(tmp_path):
    finish(tmp_path, POINTS)
    for _ in range(2):
        export(tmp_path, "--tensorboard", "tb")
    with trackers.running_tensorboard(tmp_path / "tb") as server:

        def values(tag):
            answer = server.get("/data/plugin/scalars/scalars", params={"run": "r1/p0/train", "tag": tag})
            return [value for *_, value in answer.json()] if answer.is_success else []

        wait_until(lambda: values("tokens_per_s") and len(server.get("/data/runs").json()) == 2)
        assert (values("loss"), values("tokens_per_s")) == (pytest.approx(LOSSES), [1000])


@pytest.mark.slow
def test_a_real_mlflow_server_has_each_job_once(tmp_path):
    with trackers.running_mlflow(tmp_path) as server:
        url, api = str(server.base_url), "/api/2.0/mlflow"

        def runs():
            found = server.get(f"{api}/experiments/get-by-name", params={"experiment_name": "sft"}).json()
            ids = {"experiment_ids": [found["experiment"]["experiment_id"]]}
            listed = server.post(f"{api}/runs/search", json=ids).json()["runs"]
            return sorted(
                (run["info"]["run_name"], run["info"]["status"], run["info"]["run_id"]) for run in listed
            )

        finish(tmp_path / "volume", POINTS, on=cluster(mlflow={"url": url}))
        by_the_step = runs()
        assert [run[:2] for run in by_the_step] == [("r1/p0/train", "FINISHED"), ("r1/p1/train", "FAILED")]
        assert len(json.loads(export(tmp_path / "volume", "--mlflow", url, "--json").stdout)["mlflow"]) == 2
        assert runs() == by_the_step
        history = server.get(
            f"{api}/metrics/get-history",
            params={"run_id": runs()[0][2], "metric_key": "loss", "max_results": 99},
        )
        assert [each["value"] for each in history.json()["metrics"]] == pytest.approx(LOSSES)

        resumed = [POINTS[0], Trained([log(500)], params={"MBS": "2"})]
        finish(tmp_path / "volume", resumed, on=cluster(mlflow={"url": url}))
        assert runs()[0] == by_the_step[0]
        assert [run[:2] for run in runs()[1:]] == [("r1/p1/train", "FINISHED")]


@pytest.mark.parametrize("stored_unmasked", [False, True])
def test_no_metrics_name_gives_away_a_secret_that_the_shell_lacks(tmp_path, monkeypatch, stored_unmasked):
    monkeypatch.setenv("MINE", "dummy-value")
    line = json.dumps({"step": 9, "loss": 1, "k_dummy-value": 5}) + "\n"
    finish(tmp_path, [Trained([log() + line], job={"secrets": ["MINE"]})])
    monkeypatch.delenv("MINE")
    table = tmp_path / "runs/r1/p0/train/steps.csv"
    assert "k_***" in table.read_text()
    if stored_unmasked:
        table.write_text(table.read_text().replace("***", "dummy-value"))

    export(tmp_path, "--tensorboard", "tb")

    (events,) = (path.read_bytes() for path in (tmp_path / "tb").rglob("*") if path.is_file())
    assert (b"dummy" in events, b"summary/k_***" in events, b"step_time_s" in events) == (False, True, True)


def test_a_long_curve_is_thinned_for_mlflow_back_from_its_last_step(monkeypatch):
    monkeypatch.setattr(mlflow, "MOST_STEPS", 100)
    rows = "".join(f"{step},{step / 2},{'' if step % 700 else 5}\n" for step in range(1, 2002))
    job = JobResult(status="succeeded", accelerator="cpu", nodes=1, devices=0)
    curves = mlflow._thinned(Scalars(io.BytesIO(f"step,loss,accuracy\n{rows}".encode()), job))
    assert list(curves["loss"]) == [each for step in range(6, 2002, 21) for each in (step, step / 2)]
    assert list(curves["accuracy"]) == [700, 5, 1400, 5]


def test_an_event_is_framed_as_tensorboardx_frames_it(tmp_path):
    writer = RecordWriter(str(tmp_path / "events"))
    writer.write(b"any event")
    writer.close()
    assert tensorboard._record(b"any event") == (tmp_path / "events").read_bytes()
