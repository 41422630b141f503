import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.finished_runs import OUT_OF_MEMORY, PIPELINE, Trained, cluster, finish, log, nights
from trainlane.analysis.history.reader import accept, read_history
from trainlane.analysis.history.store import open_history
from trainlane.core.records.contracts import JobRequest
from trainlane.steps.collect.step import collect
from trainlane.steps.report.step import report

MAX_DROP = {"expect": {"tokens_per_s": {"max_drop": 0.05}}}


def history(place, log=pytest.fail):
    return open_history(str(place), {}, PIPELINE, log)


def speeds(place, log=pytest.fail):
    return [
        series.values(series.measured)
        for series in read_history(history(place, log)).series
        if series.measured
    ]


def accept_drops(place):
    chosen = [series for series in read_history(history(place)).series if series.runs_off_level()]
    accept(history(place), chosen)
    return chosen


def test_a_drop_is_suspect_then_regressed_until_it_is_accepted(tmp_path):
    nights(tmp_path, [1000] * 11)
    assert nights(tmp_path, [900], 11).trends[0].verdict == "suspect"
    result = nights(tmp_path, [900, 900], 12)
    assert (result.status, result.trends[0].alert, result.trends[0].limit) == ("succeeded", True, 980)
    assert len(accept_drops(tmp_path)) == 1
    assert speeds(tmp_path) == [[900] * 3]
    assert nights(tmp_path, [900] * 4, 14).trends[0].verdict == "steady"
    assert accept_drops(tmp_path) == []


def test_a_run_that_failed_only_expect_stays_and_one_that_crashed_does_not(tmp_path):
    assert nights(tmp_path, [1000, 500], job=MAX_DROP).status == "failed"
    finish(tmp_path, [Trained([log(1)], "failed", OUT_OF_MEMORY)], "crashed", 2)
    assert speeds(tmp_path) == [[1000, 500]]


def test_accepting_lets_max_drop_pass_in_later_runs_and_in_a_resumed_one(tmp_path):
    assert nights(tmp_path, [1000, 1000, 1000, 500], job=MAX_DROP).status == "failed"
    accept_drops(tmp_path)
    assert nights(tmp_path, [500], 4, job=MAX_DROP).status == "succeeded"
    request = JobRequest.load(tmp_path / "runs/n3/p0/train/request.json")
    assert collect(request, tmp_path, print).status == "succeeded"


def test_a_second_drop_is_accepted_without_the_first(tmp_path):
    for night, speed in enumerate([1000, 500, 250]):
        nights(tmp_path, [speed], night, job=MAX_DROP)
        accept_drops(tmp_path)
        assert speeds(tmp_path) == [[speed]]


def test_reporting_again_and_resuming_count_nothing_twice(tmp_path):
    failed = Trained(["oom\n"], "failed", OUT_OF_MEMORY, params={"MBS": "8"})
    finish(tmp_path, [Trained(), failed])
    report("r1", tmp_path, print)
    assert len(list((tmp_path / "history").rglob("*.json"))) == 1
    finish(tmp_path, [Trained(), Trained(["oom\n", log(700)], params={"MBS": "8"})])
    assert speeds(tmp_path) == [[1000], [700]]


def test_repeats_are_one_value(tmp_path):
    finish(tmp_path, [Trained([log(speed)]) for speed in (900, 1000, 5000)])
    assert speeds(tmp_path) == [[1000]]


@pytest.mark.parametrize(
    ("other", "series"),
    [
        (Trained(params={"MBS": "2"}), 2),
        (Trained(job={"accelerator": "h100"}), 2),
        (Trained(job={"nodes": 2}), 2),
        (Trained(job={"name": "eval"}), 2),
        (Trained(params={"jobs.pretrain.nodes": "2"}), 2),
        (Trained(params={"accelerator": "cpu", "jobs.train.nodes": "1", "jobs.train.retries": "3"}), 1),
        (Trained(job={"image": "newer"}), 1),
    ],
)
def test_what_makes_another_series(tmp_path, other, series):
    finish(tmp_path, [Trained()])
    finish(tmp_path, [other], "r2", 1)
    assert len(speeds(tmp_path)) == series


def test_an_old_run_reported_again_is_judged_as_it_stood(tmp_path):
    nights(tmp_path, [1000, 900, 800])
    assert report("n1", tmp_path, print).trends[0].values == [1000, 900]


def test_a_metric_of_the_users_own_is_judged_in_the_direction_of_its_bound(tmp_path):
    job = {"metrics": {"patterns": {"latency": r"took (\d+)"}}, "expect": {"latency": {"max": 99}}}
    (trend,) = finish(tmp_path, [Trained(["took 12\n"], job=job)]).trends
    assert (trend.metric, trend.better, trend.latest) == ("latency", "lower", 12)


def test_clusters_that_write_at_once_meet_in_the_store(tmp_path, buckets):
    def nightly(name):
        return nights(tmp_path / name, [1000] * 3, on=cluster(name, store="s3://s"))  # the same runs' names

    with ThreadPoolExecutor() as pool:
        list(pool.map(nightly, ["east", "west"]))
    assert speeds("s3://s") == [[1000] * 3] * 2
    new_volume = nights(tmp_path / "east-2", [500], 3, on=cluster("east", store="s3://s"), job=MAX_DROP)
    assert (new_volume.status, len(new_volume.trends[0].values)) == ("failed", 4)
    newcomer = nights(tmp_path / "north", [500], 3, on=cluster("north", store="s3://s"), job=MAX_DROP)
    assert (newcomer.status, newcomer.trends[0].values) == ("succeeded", [500])


def test_max_drop_does_not_heal_itself(tmp_path):
    nights(tmp_path, [1000, 1000], job=MAX_DROP)
    assert {nights(tmp_path, [500], night, job=MAX_DROP).status for night in range(2, 14)} == {"failed"}
    assert nights(tmp_path, [500], 14, job=MAX_DROP).trends[0].median is None
    accept_drops(tmp_path)
    assert speeds(tmp_path) == [[500] * 13]
    assert nights(tmp_path, [500], 15, job=MAX_DROP).status == "succeeded"


def test_a_level_accepted_in_the_store_reaches_the_cluster(tmp_path, buckets):
    on = cluster(store="s3://s")
    nights(tmp_path, [1000, 1000, 500], on=on, job=MAX_DROP)
    accept_drops("s3://s")
    assert nights(tmp_path, [500], 3, on=on, job=MAX_DROP).status == "succeeded"


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[]",
        '{"format_version": 2, "series": {}}',
        '{"format_version": 1, "series": {"abc": {"job": "train"}}}',
        '{"format_version": 1, "series": {"abc": 3}}',
    ],
)
def test_a_file_that_cannot_be_read_is_left_out_with_a_notice(tmp_path, content):
    nights(tmp_path, [1000, 900])
    min((tmp_path / "history").rglob("*.json")).write_text(content)
    (tmp_path / f"history/{PIPELINE}/runs/a_stray_file_of_notes.txt").write_text("")
    notices = []
    assert speeds(tmp_path, notices.append) == [[900]]
    assert len(notices) == 1


@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(lambda entry: entry.pop("dropped"), id="written before a field was added"),
        pytest.param(lambda entry: entry.update(added_later={"a": 1}), id="written by a later release"),
    ],
)
def test_an_entry_with_fewer_or_more_keys_still_counts(tmp_path, edit):
    nights(tmp_path, [1000, 900])
    path = min((tmp_path / "history").rglob("*.json"))
    document = json.loads(path.read_text())
    for entry in document["series"].values():
        edit(entry)
    path.write_text(json.dumps(document))
    assert speeds(tmp_path) == [[1000, 900]]
