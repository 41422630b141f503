"""Sharding a sweep, and what one cluster's faults do to the others. Real runs are in tests/cluster."""

import json

import pytest
import yaml

from tests.support.argo_server import FakeArgo, pod_node, workflow
from tests.support.laptop import trainlane
from trainlane.analysis.probe.stacks import JobStacks
from trainlane.client.clusters import sweep
from trainlane.client.runs.running_jobs import ClusterJob
from trainlane.configs.resolve.resolver import resolve
from trainlane.core.records.contracts import Owner, RunRecord
from trainlane.core.records.progress import JobProgress
from trainlane.pipelines.argo.workflow import bundle_of

SWEEP = """
name: chips
jobs: {train: {image: trainer, run: train}}
sweep: {grid: {accelerator: [h100, ppu-810e, ascend-910b]}}
"""
BOTH = ("--cluster", "east.yaml", "--cluster", "west.yaml")


def write_cluster(folder, name, server, *accelerators):
    settings = {"name": name, "namespace": "team", "volume": {"claim": "nas"}, "argo": {"server": server}}
    (folder / f"{name}.yaml").write_text(
        yaml.safe_dump(settings | {"accelerators": dict.fromkeys(accelerators)})
    )


@pytest.fixture
def sites(laptop):
    (laptop / "sweep.yaml").write_text(SWEEP)
    with FakeArgo() as east, FakeArgo() as west:
        write_cluster(laptop, "east", east.url, "h100", "ppu-810e")
        write_cluster(laptop, "west", west.url, "ascend-910b", "h100")
        yield east, west


def only(server):
    (found,) = server.objects.values()
    return found


def points_on(server):
    return [point.id for point in resolve(bundle_of(only(server))).runnable]


def test_each_point_goes_to_the_first_cluster_that_has_its_chip(sites):
    done = trainlane("submit", "sweep.yaml", *BOTH)
    name = done.stdout.strip()
    assert "parity across the clusters will be unknown, since east has no `store`" in done.stderr
    assert [points_on(site) for site in sites] == [["p1-h100", "p2-ppu-810e"], ["p3-ascend-910b"]]
    assert [only(site)["metadata"]["name"] for site in sites] == [f"{name}-east", f"{name}-west"]


def test_a_cluster_that_lists_no_chip_gets_only_what_no_other_lists(sites, laptop):
    write_cluster(laptop, "east", sites[0].url)
    trainlane("submit", "sweep.yaml", *BOTH)
    assert [points_on(site) for site in sites] == [["p2-ppu-810e"], ["p1-h100", "p3-ascend-910b"]]


def test_a_cluster_with_no_point_gets_no_run(sites):
    said = trainlane("submit", "sweep.yaml", *BOTH, "--set", "accelerator=ascend-910b").stderr
    assert "east gets no point" in said
    assert (sites[0].objects, points_on(sites[1])) == ({}, ["main"])


@pytest.mark.parametrize("command", ["submit", "apply"])
def test_a_point_that_no_cluster_can_run_starts_nothing(command, sites, laptop):
    write_cluster(laptop, "west", sites[1].url, "h100")
    said = trainlane(command, "sweep.yaml", *BOTH, status=2).stderr
    assert "no cluster has ascend-910b, so the point p3-ascend-910b could run nowhere" in said
    assert [site.requests for site in sites] == [[], []]


def test_a_sweep_is_rerun_whole_under_a_new_name(sites):
    first = trainlane("submit", "sweep.yaml", *BOTH).stdout.strip()
    assert "one part of a sweep" in trainlane("rerun", f"{first}-east", *BOTH[:2], status=2).stderr
    assert (
        "leave west no point" in trainlane("rerun", first, *BOTH, "--set=accelerator=h100", status=2).stderr
    )

    again = trainlane("rerun", first, *BOTH).stdout.strip()

    for name, site in zip(("east", "west"), sites, strict=True):
        bundle = bundle_of(site.objects["workflows", f"{again}-{name}"])
        assert (bundle.reruns, bundle.sharding.sweep, len(site.objects)) == (f"{first}-{name}", again, 2)


def test_another_persons_pipeline_on_one_cluster_stops_apply_on_all(sites, monkeypatch):
    trainlane("apply", "sweep.yaml", *BOTH[2:])
    monkeypatch.setenv("TRAINLANE_USER", "another")

    assert (
        "west: the pipeline chips was applied by" in trainlane("apply", "sweep.yaml", *BOTH, status=2).stderr
    )
    assert not sites[0].objects


def test_two_files_with_one_name_are_refused(sites, laptop):
    (laptop / "west.yaml").write_text((laptop / "east.yaml").read_text())
    assert "have `name: east`" in trainlane("submit", "sweep.yaml", *BOTH, status=2).stderr


@pytest.mark.parametrize("command", ["submit", "apply"])
def test_a_cluster_that_cannot_be_reached_stops_no_other(command, sites, laptop):
    write_cluster(laptop, "east", "http://127.0.0.1:1", "h100", "ppu-810e")
    east, west = json.loads(trainlane(command, "sweep.yaml", *BOTH, "--json", status=1).stdout)["clusters"]
    assert ("127.0.0.1:1" in east["error"], west["error"]) == (True, None)
    assert points_on(sites[1]) == ["p3-ascend-910b"]


def test_a_first_cluster_that_never_pins_holds_the_next_only_so_long(sites, laptop, monkeypatch):
    monkeypatch.setattr(sweep, "PIN_TIMEOUT_S", 0)
    (laptop / "sweep.yaml").write_text(SWEEP + "models: {MODEL: hf://org/model}\n")
    assert "Going on without the revisions of east" in trainlane("submit", "sweep.yaml", *BOTH).stderr
    assert bundle_of(only(sites[1])).sharding.revisions == {}


@pytest.mark.parametrize("asked", ["{}", "{}-west", "latest"])
def test_status_and_stop_find_every_run_and_points_with_no_result_fail(asked, sites, laptop):
    name = trainlane("submit", "sweep.yaml", *BOTH).stdout.strip()
    for site in sites:
        cleaned = pod_node(name, "onExit", "Succeeded", displayName="clean-up")
        only(site)["status"] = {
            "phase": "Running",
            "startedAt": "2026-01-01T00:00:00Z",
            "nodes": {cleaned["id"]: cleaned},
        }
    run = asked.format(name)

    running = json.loads(trainlane("status", run, *BOTH, "--json").stdout)
    stopped = trainlane("stop", run, *BOTH).stderr
    ended = json.loads(trainlane("status", run, *BOTH, "--json", status=1).stdout)

    assert (running["run"], [each["status"] for each in running["clusters"]]) == (name, ["running"] * 2)
    assert stopped.count("Stopping") == 2
    assert [(point["cluster"], point["status"]) for point in ended["points"]] == [
        ("east", "failed"),
        ("east", "failed"),
        ("west", "failed"),
    ]
    assert f"{name}-west stopped" in ended["points"][2]["reason"]
    assert "no result from the cluster west" in (laptop / f".trainlane/runs/{name}/report.html").read_text()


def test_a_sweep_that_no_cluster_knows_is_an_error(sites):
    assert "no sweep absent on east or west" in trainlane("status", "absent", *BOTH, status=2).stderr


def test_the_sharding_is_stored_under_the_key_that_every_release_reads(sites):
    trainlane("submit", "sweep.yaml", *BOTH)
    bundle = bundle_of(only(sites[0]))
    asked = {"run": "r", "pipeline": "chips", "started_at": "", "inputs": {}, "points": []}
    stored = RunRecord(owner=Owner(uid="u"), bundle=bundle, **asked).model_dump()

    assert list(stored["bundle"]["spread"]["accelerators"]) == ["east", "west"]
    assert RunRecord.parse(json.dumps(stored).encode(), "").bundle.sharding == bundle.sharding


def start_training(sites):
    name = trainlane("submit", "sweep.yaml", *BOTH).stdout.strip()
    for site, point in zip(sites, ("p1-h100", "p3-ascend-910b"), strict=True):
        run = only(site)["metadata"]["name"]
        loop = {"id": f"{run}-0", "name": "loop", "displayName": f"point(0:{point})", "type": "DAG"}
        nodes = [loop, pod_node(run, "train", "Running", boundaryID=loop["id"])]
        only(site)["status"] = workflow(run, nodes=nodes)["status"]
        site.logs[f"{run}-train-1"] = [f"2026-01-01T00:00:00Z hello from {point}"]
    return name


def test_status_and_logs_show_the_jobs_of_every_cluster(sites):
    name = start_training(sites)

    shown = trainlane("status", name, *BOTH).stdout

    assert "east: train (p1-h100)" in shown
    assert "train (p3-ascend-910b)  running" in shown
    assert trainlane("logs", name, *BOTH).stdout == "hello from p1-h100\nhello from p3-ascend-910b\n"


def test_exec_and_cp_need_a_point_when_several_clusters_have_the_job(sites):
    name = start_training(sites)

    assert "--point p3-ascend-910b --job train" in trainlane("exec", name, *BOTH, status=2).stderr
    assert "2 clusters have such a job" in trainlane("cp", name, "train/output", ".", *BOTH, status=2).stderr


def test_exec_passes_over_a_job_that_waits_and_stacks_asks_both(sites, monkeypatch):
    name = start_training(sites)
    sites[0].logs[f"{name}-east-train-1"] = [
        f"2026-01-01T00:00:00Z {JobProgress(waiting='queued').to_line()}"
    ]
    asked = []
    monkeypatch.setattr(ClusterJob, "execute", lambda job, *_: asked.append(job.point) or 7)
    monkeypatch.setattr(
        ClusterJob, "stacks", lambda job: asked.append(job.point) or JobStacks(point="p", job="j", nodes=[])
    )

    trainlane("exec", name, *BOTH, status=7)
    assert asked == ["p3-ascend-910b"]

    asked.clear()
    trainlane("stacks", name, *BOTH, status=1)
    assert sorted(asked) == ["p1-h100", "p3-ascend-910b"]


def test_watch_follows_until_the_last_cluster_has_ended(sites):
    name = start_training(sites)
    for site, polls in zip(sites, (2, 6), strict=True):
        site.script = [only(site)] * polls + [only(site) | {"status": {"phase": "Failed"}}]

    shown = json.loads(trainlane("watch", name, *BOTH, "--json", status=1).stdout)

    assert [each["status"] for each in shown["clusters"]] == ["failed", "failed"]
    assert [site.script for site in sites] == [[], []]


def test_resume_waits_for_every_cluster_to_end_and_then_resumes_each(sites):
    name = start_training(sites)
    only(sites[0])["status"] = {"phase": "Failed"}
    assert f"{name}-west is still running" in trainlane("resume", name, *BOTH, status=2).stderr
    assert [len(site.objects) for site in sites] == [1, 1]

    only(sites[1])["status"] = {"phase": "Failed"}
    assert trainlane("resume", name, *BOTH).stdout == f"{name}\n"
    resumed = [bundle_of(site.objects["workflows", "chips-abcde"]).resumes for site in sites]
    assert resumed == [f"{name}-east", f"{name}-west"]


@pytest.mark.parametrize("command", ["status", "stop"])
def test_a_cluster_that_has_become_unreachable_fails_the_command_but_not_the_others(command, sites, laptop):
    name = start_training(sites)
    only(sites[1])["status"]["nodes"]["c"] = pod_node(
        name, "onExit", "Succeeded", displayName="clean-up", id="c"
    )
    write_cluster(laptop, "east", "http://127.0.0.1:1", "h100", "ppu-810e")

    east, west = json.loads(trainlane(command, name, *BOTH, "--json", status=1).stdout)["clusters"]

    assert (east["status"], "127.0.0.1:1" in east["error"]) == ("unreachable", True)
    assert west["status"] == {"status": "running", "stop": "stopped"}[command]
