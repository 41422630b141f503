import pytest

from tests.support.finished_runs import PIPELINE, Trained, cluster, log, nights, plan
from tests.support.minio import running_minio
from trainlane.analysis.history.reader import read_history
from trainlane.analysis.history.store import open_history
from trainlane.analysis.load_results import read_result
from trainlane.steps.collect.step import collect
from trainlane.steps.report.step import report

STORE = "s3://team/results"


@pytest.mark.real
def test_uploads_masked_logs_and_history_in_minio(tmp_path, monkeypatch):
    with running_minio(tmp_path / "minio") as minio:
        for name, value in {**minio.environment, "TRAINLANE_SECRET_KEY": "hunter2-dummy"}.items():
            monkeypatch.setenv(name, value)
        client = minio.client()
        client.create_bucket(Bucket="team")
        nights(tmp_path / "earlier-volume", [1000, 1010], on=cluster("west", store=STORE))

        job = {
            "secrets": ["KEY"],
            "upload": {".": "s3://team/model"},
            "expect": {"tokens_per_s": {"max_drop": 0.05}},
        }
        trained = Trained(["key hunter2-dummy\n" + log(990)], job=job)
        west = tmp_path / "west"
        (request,) = plan(west, [trained], "w", 2, cluster("west", store=STORE))
        (west / request.folder / "output/weights").write_text("0.5")
        assert collect(request, west, print).checks[0].limit == pytest.approx(1005 * 0.95)
        result = report("w", west, pytest.fail)

        def content(key):
            return client.get_object(Bucket="team", Key=key)["Body"].read()

        assert content("model/weights") == b"0.5"
        assert content("results/runs/w/p0/train/attempt-1/node-0.log").startswith(b"key ***\n")
        assert read_result("latest", STORE) == result
        (series,) = read_history(open_history(STORE, {}, PIPELINE, pytest.fail)).series
        assert series.values(series.measured) == [1000, 1010, 990]
