"""One sweep over two sites, each with its own namespace, volume, store and chip."""

import json

import pytest

SWEEP = """
name: sites
datasets: {{DATA: "s3://{bucket}/data/"}}
jobs:
  train:
    run: |
      {before}
      for step in 1 2 3 4 5 6; do echo "{{\\"step\\": $step, \\"loss\\": $((9 + SLOPE * step))}}"; done
params: {{SLOPE: -1}}
per_accelerator: {{ppu-810e: {{params: {{SLOPE: {slope}}}}}}}
sweep: {{grid: {{accelerator: [cpu, ppu-810e]}}}}
parity: {{baseline: {{accelerator: cpu}}}}
"""


@pytest.fixture
def sites(make_site):
    east, west = make_site(), make_site()
    east.write_cluster(name="east", accelerators={"ppu-810e": ...})
    west.write_cluster(name="west", accelerators={"cpu": ...})
    for site in (east, west):
        site.trainlane("install")
    east.rig.s3.put_object(Bucket=east.bucket, Key="data/a.txt", Body=b"one")
    return east, west


def on_both(sites, *arguments, status=0):
    flags = [word for site in sites for word in ("--cluster", site.cluster_file)]
    return json.loads(sites[0].trainlane(*arguments, *flags, "--json", status=status).stdout)


def write_sweep(site, slope=-1, before=""):
    (site.folder / "sweep.yaml").write_text(SWEEP.format(bucket=site.bucket, slope=slope, before=before))


def test_two_sites_give_one_result_with_the_same_pins_and_parity_between_them(sites):
    east, west = sites
    write_sweep(east)
    result = on_both(sites, "submit", "sweep.yaml", "--wait")

    assert [(point["id"], point["cluster"], point["status"]) for point in result["points"]] == [
        ("p1-cpu", "east", "succeeded"),
        ("p2-ppu-810e", "west", "succeeded"),
    ]
    assert result["points"][1]["jobs"]["train"]["parity"]["verdict"] == "matches"
    first, second = (json.loads(next(site.volume.glob("runs/*/run.json")).read_text()) for site in sites)
    assert second["bundle"]["spread"]["revisions"] == first["revisions"] != {}
    assert not list(west.volume.glob("runs/*/p1-cpu"))
    assert "ppu-810e" in (east.folder / ".trainlane/runs" / result["run"] / "report.html").read_text()
    assert on_both(sites, "status", "latest")["points"] == result["points"]


@pytest.mark.slow
def test_a_loss_that_differs_on_the_other_site_fails_the_sweep(sites):
    write_sweep(sites[0], slope=1)
    result = on_both(sites, "submit", "sweep.yaml", "--wait", status=1)
    assert [point["jobs"]["train"]["cause"] for point in result["points"]] == [None, "parity"]
    assert "failed: parity" in sites[1].trainlane("history", "sites", "--check", status=1).stderr


@pytest.mark.slow
def test_a_site_that_cannot_be_reached_stops_no_other(sites):
    east, _ = sites
    east.write_cluster(name="east", accelerators={"ppu-810e": ...}, argo={"server": "http://127.0.0.1:1"})
    write_sweep(east)
    lost, ran = on_both(sites, "submit", "sweep.yaml", "--wait", status=1)["points"]
    job = ran["jobs"]["train"]  # it trains to its end, and cannot pass without its baseline
    assert (lost["status"], job["metrics"]["loss"], job["cause"]) == ("failed", 3, "parity")
    assert "no result from the cluster east" in lost["reason"]


@pytest.mark.slow
def test_stop_ends_the_jobs_on_both(sites):
    write_sweep(sites[0], before="sleep 600 & wait")
    name = on_both(sites, "submit", "sweep.yaml")["run"]
    for site in sites:
        site.rig.wait_for(lambda site=site: site.get("pods", "--selector=trainlane/job"), "a job")
    assert [each["status"] for each in on_both(sites, "stop", name)["clusters"]] == ["stopped"] * 2
    assert [site.get("pods", "--selector=trainlane/job") for site in sites] == [[], []]
