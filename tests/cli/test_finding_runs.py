"""`list`, `logs --tail` and the completion of run names."""

import io
import json

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from tests.support.argo_server import pod_node, workflow
from tests.support.laptop import argo, laptop, trainlane
from trainlane.cli.main import main
from trainlane.client.runs import log_text
from trainlane.core.records.labels import label_value

__all__ = ["argo", "laptop"]
PIPELINE = """
name: p
params: {SPEED: 1500, CODE: 0}
jobs:
  train:
    image: i
    probe: false
    metrics: {skip: 0}
    run: |
      echo "[rank1]: one"; echo "[rank1]: two"
      printf '{"step": %s, "loss": 2, "step_time_s": 1, "tokens_per_s": '$SPEED'}\\n' 1 2 3
      exit $CODE
"""


def listed(*flags):
    return json.loads(trainlane("list", "--json", *flags).stdout)["runs"]


def completed(words):
    asked = {"_TRAINLANE_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    output = CliRunner().invoke(main, env=asked, prog_name="trainlane").stdout
    return [line.removeprefix("plain,") for line in output.split()]


def test_local_runs_are_found_by_status_tag_user_and_name(laptop, monkeypatch):
    (laptop / "p.yaml").write_text(PIPELINE)
    (laptop / "sweep.yaml").write_text(PIPELINE + "sweep: {grid: {SPEED: [10, 20]}}")
    monkeypatch.setenv("TRAINLANE_USER", "first")
    trainlane("run", "p.yaml", "--tag=a", "--tag=b")
    trainlane("run", "p.yaml", "--tag=a", "--set=CODE=3", status=1)
    monkeypatch.setenv("TRAINLANE_USER", "second")
    trainlane("run", "sweep.yaml")
    good, bad, sweep = every = listed()

    assert [run["main_result"] for run in every] == [
        "1,500 tokens/s/device, loss 2.000",
        "error",
        "2 points, at best 20.00 tokens/s/device",
    ]
    assert listed("--tag=a") == [good, bad]
    assert listed("--tag=a", "--tag=b") == listed("--status=succeeded", "--user=first") == [good]
    assert listed("--limit=2") == [bad, sweep]
    assert listed("--tag=a", "--limit=1") == listed("--status=failed") == [bad]
    assert "first   a,b   1,500 tokens/s/device" in trainlane("list").stdout
    assert "\nby first; tagged a,b\n" in trainlane("status", good["run"]).stdout
    assert "None of the runs" in trainlane("list", "--tag=c").stderr

    names = sorted(run["run"] for run in every)
    assert completed("trainlane status p-") == completed(f"trainlane compare {names[0]} p") == names
    assert completed(f"trainlane logs --volume {laptop} ") == ["latest"]

    assert trainlane("logs", good["run"], "--tail=1").stdout.startswith('{"step": 3')
    assert trainlane("logs", good["run"], "--tail=2", "-f").stdout.count("\n") == 2
    assert trainlane("logs", good["run"], "--tail=1", "--rank=1").stdout == "[rank1]: two\n"
    assert trainlane("logs", good["run"], "--tail=0").output == ""


def test_runs_on_argo_have_their_origin_before_they_start_and_their_result_afterwards(argo, laptop):
    (laptop / "p.yaml").write_text(PIPELINE)
    summary = trainlane("run", "p.yaml", "--json", "--tag=old", "--volume=elsewhere").stdout
    argo.add(
        workflow("p-ended", "Succeeded", outputs={"parameters": [{"name": "summary", "value": summary}]})
    )
    trainlane("submit", "p.yaml", "--tag=新", "--note={{workflow.name}}")

    assert [run["origin"]["note"] for run in listed("--tag=新")] == ["{{workflow.name}}"]
    assert [run["main_result"] for run in listed("--tag=old")] == ["1,500 tokens/s/device, loss 2.000"]
    assert completed("trainlane rerun p") == ["p-abcde", "p-ended"]


def test_a_workflow_that_failed_before_it_had_a_run_is_listed_as_not_started(argo):
    argo.add(workflow("early", "Failed"))
    argo.add(workflow("late", "Failed", outputs={"parameters": [{"name": "run", "value": "late"}]}))
    argo.add(workflow("live"))
    results = {run["run"]: run["main_result"] for run in listed()}
    assert results == {"early": "not-started", "late": None, "live": None}


@pytest.mark.parametrize("flags", [[], ["-f"]])
def test_the_tail_of_a_pods_log(argo, flags):
    running, ended = (
        workflow("w", phase, [pod_node("w", "train", phase)]) for phase in ("Running", "Succeeded")
    )
    argo.add(running)
    argo.script = [running, running, running, ended]
    argo.logs["w-train-1"] = [f"2026-01-01T00:00:0{number // 2}Z line {number}" for number in range(6)]

    assert trainlane("logs", "w", "--tail=2", *flags).stdout == "line 4\nline 5\n"


@given(st.text("a\n", max_size=30), st.integers(0, 12), st.integers(1, 7))
def test_a_tail_has_the_last_lines_wherever_the_blocks_end(text, count, block):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_text, "BLOCK_BYTES", block)
        start = log_text.tail_start(io.BytesIO(text.encode()), len(text), count)

    assert text[start:] == "".join(text.splitlines(keepends=True)[-count:] if count else [])


@pytest.mark.parametrize(
    ("name", "label"), [("first@example.com", "first.at.example.com"), ("DOMAIN\\first_", "DOMAIN-first")]
)
def test_a_users_label_is_readable(name, label):
    assert label_value(name) == label


@given(st.text("aZ0-_.@ /张", min_size=1, max_size=80))
def test_any_name_makes_a_label(name):
    value = label_value(name)

    assert len(value) <= 63
    assert value.isascii()
    assert (value[0] + value[-1]).isalnum()
    assert label_value(value) == value
    assert label_value(name + "一") != label_value(name + "二")
