from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.support.attempts import load_job, manifests_of, spec_of
from trainlane.configs.errors import InputError
from trainlane.configs.merge import merge
from trainlane.configs.resolve.job_rules import KUEUE_LABEL
from trainlane.configs.schema.ascend_options import FaultTolerance
from trainlane.configs.schema.pod_patch import patch_problems


def refusal(accelerator="ascend-910b", **job):
    with pytest.raises(InputError) as raised:
        load_job(accelerator, **({"nodes": 2} | job))
    return str(raised.value)


@pytest.mark.parametrize("kind", ["ascendjob", "volcano"])
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"sub_health": "graceExit", "dying_gasp": False}, "graceExit saves a checkpoint by the dying gasp"),
        ({"recover_strategy": ["dump"], "dying_gasp": False}, "dump saves a checkpoint by the dying gasp"),
        ({"rescheduling": "job", "recover_strategy": ["recover"]}, "set rescheduling: process"),
        ({"rescheduling": "job", "sub_health": "hotSwitch"}, "set rescheduling: process"),
        ({"rescheduling": "process", "fault_scheduling": "force"}, "set it to grace"),
        ({"dying_gasp": True, "fault_scheduling": "force"}, "set it to grace"),
        ({"rescheduling": "pod", "grace_period": "15m"}, "after 900s"),
        ({"grace_period": "0s"}, "above zero"),
        ({"fault_retries": 0}, "fault_retries"),
        ({"recover_strategy": "recover,dmup"}, "dump"),
        ({"rank_table_root": "/tables"}, "rank_table: true"),
    ],
)
def test_contradictory_options_are_refused_with_the_reason(kind, options, reason):
    assert reason in refusal(kind=kind, options=options)


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        ({"kind": "pod"}, "a pod is one node, and this job has 2"),
        ({"kind": "pytorchjob", "options": {"rescheduling": "pod"}}, "rescheduling"),
        ({"nodes": 1, "options": {"rescheduling": "process"}}, "this job has one"),
        ({"kind": "ascendjob", "devices": 0, "options": {"dying_gasp": True}}, "devices: 0"),
        ({"options": {"scheduler_resources": {"cpu": 1}}}, "framework: mindspore"),
        ({"labels": {KUEUE_LABEL: "team"}}, "Kueue cannot queue kind ascendjob"),
        ({"labels": {"app": "a", "jobID": "b"}}, "taken for inference"),
        ({"labels": {"fault-scheduling": "off"}, "options": {"dying_gasp": True}}, "options need 'grace'"),
        ({"patch": {"hostNetwork": True}}, "has metadata and spec"),
        ({"patch": {"spec": {"containers": [{"name": "ascend"}]}}}, "container is called main"),
        ({"patch": {"spec": {"containers": [{"name": "main", "env": {"A": 1}}]}}}, "must be a list"),
        ({"patch": {"spec": {"containers": [{"name": "main", "args": ["ls"]}]}}}, "use `run`"),
        ({"patch": {"spec": {"volumes": []}}}, "is empty"),
        ({"patch": {"spec": {"volumes": [{"emptyDir": {}}]}}}, "is required"),
    ],
)
def test_rules_across_fields(job, reason):
    assert reason in refusal(**job)


def test_the_grace_period_is_long_enough_for_a_checkpoint_by_default():
    assert spec_of("cpu").job.grace_period_s == 120
    assert spec_of("cpu", options={"grace_period": "1h"}).job.grace_period_s == 3600


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "rescheduling": st.sampled_from(["job", "pod", "process"]),
            "fault_scheduling": st.sampled_from(["grace", "force"]),
            "sub_health": st.sampled_from(["ignore", "graceExit", "forceExit", "hotSwitch"]),
            "dying_gasp": st.booleans(),
            "recover_strategy": st.lists(st.sampled_from(["retry", "recover", "dump", "exit"]), max_size=3),
        },
    )
)
def test_any_accepted_set_of_options_meets_mindclusters_rules(chosen):
    try:
        options = FaultTolerance.model_validate(chosen)
    except ValidationError:
        return
    labels = options.labels()
    strategies = options.annotations().get("recover-strategy", "").split(",")
    assert len(strategies) == len(set(strategies))
    if {"recover", "retry", "dump"} & set(strategies):
        assert labels["fault-scheduling"] == "grace"
    if "pod-rescheduling" in labels or "recover" in strategies:
        assert int(labels["fault-retry-times"]) > 0
    if labels.get("subHealthyStrategy") == "graceExit":
        assert "dump" in strategies


KEYS = [
    "metadata",
    "spec",
    "containers",
    "name",
    "env",
    "labels",
    "volumes",
    "affinity",
    "nodeAffinity",
    "ports",
]
VALUES = st.recursive(
    st.sampled_from([None, 1, True, "main", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=2),
    max_leaves=6,
)
PARTS = st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2)


@pytest.fixture(scope="module")
def launch():
    return spec_of(avoid_hosts=["faulty"])


@settings(max_examples=100)
@given(
    PARTS
    | PARTS.map(lambda spec: {"spec": spec})
    | PARTS.map(lambda c: {"spec": {"containers": [c | {"name": "main"}]}})
)
def test_a_patch_is_either_refused_or_leaves_a_pod_that_runs_the_job(launch, patch):
    patch = merge({}, patch)  # as the resolver does
    if not patch_problems(patch):
        (pod,) = manifests_of(replace(launch, job=launch.job.model_copy(update={"patch": patch})))
        assert pod["spec"]["containers"][0]["args"] == ["true"]
        assert pod["metadata"]["labels"]["trainlane/job"] == launch.name
