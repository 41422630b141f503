"""Whole runs whose steps take turns on two NFS clients, well within the time for which those cache."""

import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import chain, count, repeat

import pytest

from tests.nfs.steps_on_nodes import Cluster
from tests.support.staging import wait_until, write_tree
from trainlane.client.admin import prune
from trainlane.client.admin.kept_runs import Policy
from trainlane.core.records.contracts import JobRequest
from trainlane.steps.train.job_stacks import job_stacks

CHAIN = """
name: chain
code: {CODE: ./code}
jobs:
  tokenize:
    image: any
    probe: false
    once: true
    run: mkdir "$OUTPUT_DIR/deep"; cp "$CODE/text" "$OUTPUT_DIR/deep/tokens"
  train:
    image: any
    probe: false
    inputs: {TOKENS: job://tokenize/output}
    run: test "$(cat "$TOKENS/deep/tokens")" = words
"""


@pytest.fixture(params=[None, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def cluster(nodes, tmp_path, monkeypatch, request):
    """The steps go to the two nodes in turn; with a seed, to any of the three."""
    write_tree(tmp_path, {"code/text": b"words"})
    cluster, chance = Cluster(nodes, tmp_path, monkeypatch), random.Random(request.param)
    if request.param:
        cluster.turns = (chance.choice(nodes) for _ in count())
    return cluster


def outcome(result):
    jobs = [job for point in result.points for job in point.jobs.values()]
    return [job.failure.message if job.failure else "reused" if job.reused else "ran" for job in jobs]


def test_a_job_finds_its_input_and_what_it_needs_and_a_later_run_reuses_them(cluster):
    assert outcome(cluster.run("first", CHAIN)) == ["ran", "ran"]
    assert outcome(cluster.run("second", CHAIN)) == ["reused", "ran"]


def test_a_repeat_is_run_when_those_before_it_disagree(cluster):
    pipeline = """
    name: noisy
    sweep: {repeats: {max: 3, within: 0.01}}
    jobs:
      train:
        image: any
        probe: false
        run: |
          speed=$(ls "$OUTPUT_DIR"/../../../*/train/training.json | wc -l)
          for step in $(seq 12); do printf '{"step": %s, "step_time_s": %s}\\n' $step $speed; done
    """
    assert outcome(cluster.run("run", pipeline)) == ["ran"] * 3


def test_a_retry_and_a_resumed_run_go_on_from_the_checkpoint(cluster):
    pipeline = """
    name: frail
    jobs:
      train:
        image: any
        probe: false
        retries: 1
        run: |
          echo saved >> "$CHECKPOINT_DIR/state"
          test $(wc -l < "$CHECKPOINT_DIR/state") = 3 || { echo Connection reset by peer; kill -9 $$; }
      score: {image: any, probe: false, needs: [train], run: "true"}
    """
    failed = cluster.run("run", pipeline)
    assert (failed.status, failed.points[0].jobs["train"].attempts) == ("failed", 2)
    resumed = cluster.run("again", pipeline, resumes="run")
    assert (outcome(resumed), resumed.points[0].jobs["train"].attempts) == (["ran", "ran"], 3)


def test_the_probe_answers_each_request_from_another_node(cluster, nodes, tmp_path):
    job = f"{{image: any, run: 'cd {tmp_path}; touch begun; until [ -e done ]; do sleep 1; done'}}"
    pipeline = f"{{name: waits, jobs: {{train: {job}}}}}"

    def ask_twice():
        try:
            wait_until((tmp_path / "begun").exists)
            wait_until(lambda: any("node.json" in names for *_, names in os.walk(nodes[2])))
            request = JobRequest.require(next(nodes[2].glob("runs/run/*/train/request.json")))
            return [job_stacks(request, nodes[1]).nodes for _ in range(2)]
        finally:
            (tmp_path / "done").touch()

    with ThreadPoolExecutor() as pool:
        asked = pool.submit(ask_twice)
        assert outcome(cluster.run("run", pipeline)) == ["ran"]
    (first,), (second,) = asked.result()
    assert first.answered
    assert second.request > first.request


@pytest.mark.slow
def test_what_prune_removed_on_one_node_is_made_anew_on_the_others(cluster, nodes):
    assert outcome(cluster.run("first", CHAIN)) == ["ran", "ran"]
    shutil.rmtree(nodes[2] / "runs/first")
    policy = Policy(older_than=timedelta(0), checkpoints_older_than=timedelta(0), keep=0)
    removals = prune.survey(nodes[2], policy).removals
    assert {each.what for each in removals if prune.remove(nodes[2], each)} == {"input", "once output"}
    assert outcome(cluster.run("second", CHAIN)) == ["ran", "ran"]


@pytest.mark.slow
def test_a_damaged_once_output_is_made_anew_though_a_node_has_just_seen_it(cluster, nodes):
    assert outcome(cluster.run("first", CHAIN)) == ["ran", "ran"]
    next(nodes[2].glob("once/*/output/deep/tokens")).write_text("other")
    assert outcome(cluster.run("second", CHAIN)) == ["ran", "ran"]


def test_a_metrics_file_is_read_by_the_node_that_looked_for_it_too_early(cluster, nodes):
    cluster.turns = repeat(nodes[0])
    pipeline = """
    name: late
    jobs:
      train:
        image: any
        probe: false
        metrics: {files: [logs/steps.log]}
        run: |
          mkdir "$OUTPUT_DIR/logs"
          echo begun; sleep 2
          echo '{"step": 1, "loss": 4}' > "$OUTPUT_DIR/logs/steps.log"
    """
    assert cluster.run("run", pipeline).points[0].jobs["train"].metrics.get("loss") == 4


def test_a_job_finds_an_input_that_its_own_node_had_found_absent(cluster, nodes):
    cluster.turns = chain([nodes[2]], repeat(nodes[0]))
    assert outcome(cluster.run("run", CHAIN)) == ["ran", "ran"]
