"""Whatever is run, killed, resumed, pruned or lost, the verdict fails closed.

VERDICT_SEQUENCES=100 tries that many seeds.
"""

import os
import random
from contextlib import suppress

import pytest

from tests.support.folder_buckets import buckets  # noqa: F401
from tests.support.laptop import laptop  # noqa: F401
from tests.verdicts.rules import Rules, views
from tests.verdicts.world import SECRET, World
from trainlane.configs.errors import WorkError
from trainlane.steps.report.step import write_report

STEPS = 12


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("KEY", SECRET)


def play(seed, buckets):  # noqa: F811
    draw, world = random.Random(seed), World(buckets, has_parity=seed % 2 == 0, has_max_drop=seed % 4 < 2)
    rules = Rules(world)
    try:
        world.start("healthy")
        rules.check("run")
        for _ in range(STEPS):
            action, run = world.step(draw)
            rules.check(action)
            if action == "lose":
                world.resume(run)
                rules.check("resume")
        # Failing everything would keep every rule.
        world.set_store(away=False)
        for run in world.runs:
            if run.kind == "healthy" and (run.folder / "run.json").exists() and not run.has_lost_files:
                world.resume(run)
                assert set(views(run).values()) == {"succeeded"}, "a healthy run is not green"
    finally:
        print("\n".join(world.story))


@pytest.mark.parametrize("seed", range(int(os.environ.get("VERDICT_SEQUENCES", 4))))
def test_no_sequence_breaks_a_rule(seed, buckets):  # noqa: F811
    play(seed, buckets)


def hiding_an_outage(result, folder, cluster=None):
    write_report(result, folder)
    with suppress(WorkError):
        write_report(result, folder, cluster)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "broken", "complaint"),
    [
        ("steps.report.step.settle", lambda run, *_: run, "disagree"),
        ("analysis.runs.verdict._parity_failure", lambda _: None, "is green|was published|run:// gives"),
        ("steps.collect.measure._lost_evidence", lambda *_: None, "is green"),
        ("steps.collect.deliver.is_due", lambda result: bool(result.waiting_uploads), "was published"),
        ("steps.report.step.write_report", hiding_an_outage, "links to a store"),
        ("steps.collect.upload_address.UploadAddress.leftovers", lambda *_: set(), "not one model"),
        ("steps.collect.mirror.stream_holds_any", lambda *_: False, "a secret is in"),
        ("client.admin.kept_runs._newest_successes", lambda *_: {}, "prune removed"),
    ],
    ids=["one-owner", "evidence", "lasts", "effects", "delivered", "one-model", "secret", "prune"],
)
def test_a_rule_that_is_broken_on_purpose_is_found(name, broken, complaint, buckets, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(f"trainlane.{name}", broken)

    def search():
        for seed in range(60):
            (home := tmp_path / str(seed)).mkdir()
            monkeypatch.chdir(home)
            monkeypatch.setenv("HOME", str(home))
            buckets.root, buckets.away = home / "buckets", False
            play(seed, buckets)

    with pytest.raises(AssertionError, match=complaint):
        search()
