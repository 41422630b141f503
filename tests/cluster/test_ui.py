"""The real Argo UI in headless Chromium: fill in the form, submit, and watch the run succeed."""

import json
import re

from playwright.sync_api import expect

PIPELINE = """
name: by-hand
description: A pipeline for the form
params: {LOSS: 1, NOTE: from the file}
jobs:
  train:
    run: |
      echo "node $NODE_RANK of $NNODES says $NOTE"
      printf '{"step": %s, "loss": %s, "step_time_s": 0.5, "tokens_per_s": 100}\\n' 1 "$LOSS" 2 "$LOSS"
    metrics: {skip: 0}
per_accelerator:
  ppu-810e: {params: {NOTE: from per_accelerator}}
"""


def field(form, name):
    return form.locator(f"div:has(> label:text-is('{name}'))")


def test_a_run_from_the_form_to_the_report(site, page):
    site.use_artifact_repository()
    site.write_cluster(argo={"artifacts": True}, accelerators={"ppu-810e": {"resource": None}})
    (site.folder / "pipeline.yaml").write_text(PIPELINE)
    site.trainlane("install")
    (change,) = json.loads(site.trainlane("apply", "pipeline.yaml", "--json").stdout)["changes"]

    page.goto(change["url"])
    page.get_by_role("button", name="Submit").click()
    form = page.locator(".sliding-panel--opened")
    field(form, "NOTE").locator("i").hover()
    expect(page.get_by_text("In the file: from the file")).to_be_visible()
    field(form, "accelerator").locator(".select__value").click()
    options = field(form, "accelerator").locator(".select__option")
    expect(options).to_have_text(["as in the file", "cpu", "ppu-810e"])
    page.screenshot(path=site.folder / "form.png")
    options.last.click()
    field(form, "nodes").locator("textarea").fill("2")
    field(form, "LOSS").locator("textarea").fill("0.25")
    form.get_by_role("button", name="Submit").click()

    page.wait_for_url(f"**/workflows/{site.namespace}/by-hand-*")
    run = page.url.partition("?")[0].rpartition("/")[2]
    state = json.loads(site.trainlane("status", run, "--wait", "--json", timeout=1500).stdout)
    (point,) = state["result"]["points"]
    assert (point["accelerator"], point["jobs"]["train"]["nodes"]) == ("ppu-810e", 2)

    look_at_the_run(page, site.folder)


def look_at_the_run(page, pictures):
    def node(name):
        return page.locator(f".graph g:has(> title:has-text('({name})')) .node")

    for name in ("prepare", "pin-inputs", "train"):
        expect(node(name)).to_have_class(re.compile("Succeeded"))

    node("train(0)").click()
    page.get_by_text("Inputs/Outputs").click()
    expect(page.locator(".workflow-node-info")).to_contain_text(
        re.compile(r"loss\s*0\.25\s*step_time_s\s*0\.5")
    )
    page.screenshot(path=pictures / "outputs.png")

    node("report.html").click()
    page.get_by_text("Continue").click()  # the UI explains its panel to each new user
    expect(page.frame_locator("iframe").locator("body")).to_contain_text("by-hand")
    page.screenshot(path=pictures / "report.png")

    node("train(0)").click()
    page.get_by_text("SUMMARY", exact=True).click()
    with page.expect_request(re.compile(r"/log\?.*podName=")) as shown:  # the UI draws it on a canvas
        page.locator(".workflow-node-info").get_by_role("button", name="Logs").click()
    assert "node 1 of 2 says from per_accelerator" in page.request.get(shown.value.url).text()
    page.screenshot(path=pictures / "log.png")
