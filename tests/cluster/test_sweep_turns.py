"""A sweep's points on Argo, whose train steps start early and wait for their turn."""

import json
import time

import pytest

from tests.cluster.faults import Run

pytestmark = pytest.mark.slow

TIMED = 'date +%s.%N > "$OUTPUT_DIR/times"; sleep {}; date +%s.%N >> "$OUTPUT_DIR/times"'


def most_at_once(site):
    """Of points, each from its first job's start to its last job's end."""
    spans = []
    for point in site.volume.glob("runs/*/*/"):
        if times := [
            float(line) for path in point.glob("*/output/times") for line in path.read_text().split()
        ]:
            spans.append((min(times), max(times)))
    return max(sum(start <= moment <= end for start, end in spans) for moment, _ in spans)


def statuses(run):
    results = json.loads((run.site.volume / "runs" / run.name / "results.json").read_text())
    return [point["status"] for point in results["points"]]


def test_a_point_keeps_its_turn_over_its_jobs_and_gives_it_up_when_one_fails(site):
    jobs = {
        "first": {"run": TIMED.format(2) + '; [ "$CASE" != fails ]'},
        "second": {"run": TIMED.format(2), "needs": ["first"]},
    }
    run = Run(site, jobs, sweep={"grid": {"CASE": ["works", "fails", "last"]}})
    assert run.await_end() == "Failed"
    assert (statuses(run), most_at_once(site)) == (["succeeded", "failed", "succeeded"], 1)


def test_a_stop_starts_no_job_of_a_point_that_was_waiting(site):
    run = Run(site, {"train": {"run": "echo training; sleep 3600"}}, sweep={"repeats": 3})
    run.until(lambda: list(site.volume.glob("runs/*/*/train/attempt-1/node-0.log")), "the first job")
    run.until(lambda: "not its turn" in site.trainlane("status", run.name).stdout, "the next point to wait")
    site.trainlane("stop", run.name)
    run.await_end()
    assert (len(list(site.volume.glob("runs/*/*/train/attempt-*"))), run.objects()) == (1, [])


def test_a_sweep_of_128_points_runs_to_its_end(site):
    began = time.monotonic()
    sweep = {"grid": {"A": list(range(16)), "B": list(range(8))}, "parallel": 4}
    run = Run(site, {"train": {"run": TIMED.format(0)}}, sweep=sweep)
    site.rig.wait_for(lambda: list(site.volume.glob("runs/*/results.json")), "the report", 3600)
    assert run.await_end() == "Succeeded"
    size = len(json.dumps(site.get("workflow", run.name), separators=(",", ":")))
    print(f"128 points: {time.monotonic() - began:.0f} s; the Workflow has {size:,} bytes")
    assert statuses(run) == ["succeeded"] * 128
    assert most_at_once(site) <= 4
