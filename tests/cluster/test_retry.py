"""What a colleague with only the Argo UI can do about a failed run, in headless Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.cluster.faults import Run

FAILS_ONCE = """
echo "attempt $TRAINLANE_ATTEMPT of $CASE"
if [ "$CASE" = flaky ] && [ ! -e "$CHECKPOINT_DIR/saved" ]; then touch "$CHECKPOINT_DIR/saved"; exit 3; fi
"""
CAUSE = "exited with status 3"


def press(page, run, button):
    page.goto(f"{run.site.rig.argo_url}/workflows/{run.site.namespace}/{run.name}")
    page.get_by_role("button", name=button).click()
    return page.locator(".sliding-panel--opened")


@pytest.mark.parametrize(
    "cases", [["flaky"], pytest.param(["works", "flaky"], marks=pytest.mark.slow)], ids=["one", "sweep"]
)
def test_the_cause_is_shown_and_retry_runs_what_is_left_and_keeps_the_log(site, page, cases):
    run = Run(site, {"train": {"run": FAILS_ONCE}}, sweep={"grid": {"CASE": cases}})
    assert run.await_end() == "Failed"

    page.goto(f"{site.rig.argo_url}/workflows/{site.namespace}")
    expect(page.locator(".workflows-list__row-container")).to_contain_text(re.compile(f"train.*{CAUSE}"))
    nodes = run.state()["nodes"].values()
    (red,) = [node for node in nodes if node["displayName"] == "train" and node["phase"] == "Failed"]
    page.goto(f"{site.rig.argo_url}/workflows/{site.namespace}/{run.name}?nodeId={red['id']}")
    expect(page.locator(".workflow-node-info")).to_contain_text(CAUSE)

    press(page, run, "Retry").get_by_role("button", name="Retry").click()
    run.until(lambda: not run.state().get("finishedAt"), "Retry to begin")
    assert run.await_end() == "Succeeded"

    result = json.loads(site.trainlane("status", run.name, "--json").stdout)["result"]
    assert [point["jobs"]["train"]["attempts"] for point in result["points"]] == [1, 2][-len(cases) :]
    assert re.search(rf"attempt 1 of flaky\n.*{CAUSE}.*attempt 2 of flaky\n", run.told("train"), re.DOTALL)
    assert not run.state().get("message")


@pytest.mark.slow
def test_a_memoized_resubmit_of_a_night_ends_with_the_reason_and_frees_the_schedule(site, page):
    night = {"name": "night", "jobs": {"train": {"run": "exit 3"}}, "schedule": {"cron": "0 0 29 2 *"}}
    (site.folder / "night.yaml").write_text(json.dumps(night))
    site.trainlane("install")
    site.trainlane("apply", "night.yaml")
    run = Run.__new__(Run)
    run.site = site
    run.name = run.workflow = site.argo("submit", "--from=cronworkflow/night-rig", "--output=name").strip()
    assert run.await_end() == "Failed"

    form = press(page, run, "Resubmit")
    memoized = form.locator("div:has(> label:text-is('Memoized')) input")
    memoized.dispatch_event("click")  # the UI draws its own box over it
    expect(memoized).to_be_checked()
    form.get_by_role("button", name="Resubmit").click()
    names = f"--selector=workflows.argoproj.io/resubmitted-from-workflow={run.name}"
    (copy,) = run.until(lambda: site.get("workflows", names), "the copy")
    run.workflow = copy["metadata"]["name"]

    assert run.await_end() == "Failed"
    assert f"Retry {run.name}" in run.state()["message"]
    assert not run.state().get("synchronization", {}).get("mutex", {}).get("holding")
