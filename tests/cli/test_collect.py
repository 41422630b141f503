import json
import math
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tests.support.logs import json_lines, write_logs
from trainlane.analysis import timed_pattern
from trainlane.cli.main import main

LOG = json_lines(3, loss=lambda step: math.nan if step == 3 else 2, step_time_s=0.5, tokens_per_s=100)


def collect(*arguments, text=LOG):
    return CliRunner().invoke(main, ["collect", "-", *map(str, arguments)], input=text)


def test_json_has_the_steps_as_printed_and_spells_nan():
    document = json.loads(collect("--json").stdout, parse_constant=pytest.fail)
    assert (document["format"], document["throughput_unit"]) == ("trainlane", "tokens/s")
    assert (
        document["steps"][2].items()
        >= {"step": 3, "loss": "NaN", "step_time_s": 0.5, "throughput": 100}.items()
    )


def test_summary_leaves_the_steps_out_but_csv_still_gets_them(tmp_path):
    document = json.loads(collect("--json", "--summary", "--devices", 4, "--csv", tmp_path / "s.csv").stdout)
    assert "steps" not in document
    assert document["summary"]["tokens_per_s_per_device"] == 25
    assert len((tmp_path / "s.csv").read_text().splitlines()) == 4


def test_text_names_each_figure_as_expect_does(tmp_path):
    config = {
        "model_type": "gpt2",
        "n_layer": 6,
        "n_embd": 768,
        "n_head": 12,
        "n_inner": None,
        "vocab_size": 50257,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    result = collect("--devices", 1, "--seq-len", 64, "--model-config", tmp_path, "--peak-tflops", 1)
    assert dict(map(str.split, result.stdout.splitlines())).items() >= {"mfu": "4.88%", "loss": "nan"}.items()
    assert "note: the loss is NaN" in result.stderr
    flags = ["--devices", 1, "--seq-len", 64, "--model-config", tmp_path, "--peak-tflops", 1, "--json"]
    summary = json.loads(collect(*flags, "--attention", "full", "--precision", "fp8").stdout)["summary"]
    assert (summary["flops_convention"], summary["peak_precision"]) == ("full", "fp8")


def test_each_rule_reaches_the_summary():
    log = json_lines(6, step_time_s=lambda step: [50, 1, 2, 2, 2, 9][step - 1])
    rules = ["--json", "--skip", 1, "--trim", 1, "--tokens-per-step", 100]
    summary = json.loads(collect(*rules, text=log).stdout)["summary"]
    assert (summary["step_time_s"], summary["tokens_per_s"]) == (2, 50)
    assert collect(*rules, "--format", "megatron", text=log).exit_code == 1


def test_no_metrics_is_a_failure_and_never_a_zero():
    result = collect("--json", text="hello\n")
    assert (result.exit_code, json.loads(result.stdout)["summary"]) == (1, {})
    assert "no metrics found" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--skip", "-1"], "neither auto nor a number"),
        (["--pattern", "loss"], "NAME=REGEX"),
        (["--peak-tflops", "312"], "needs --model-config"),
        (["absent.log"], "cannot read the log absent.log"),
        (["."], "is a folder"),
    ],
)
def test_bad_input(arguments, message):
    result = collect(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_the_command_does_not_wait_for_heavy_imports(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "trainlane", "collect", *write_logs(tmp_path, LOG)]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not [name for name in ("yaml", "rich", "pydantic") if f" {name}" in imports]


@pytest.mark.parametrize("link", [False, True])
def test_the_csv_never_overwrites_an_input(tmp_path, link):
    (log,) = write_logs(tmp_path, LOG)
    (tmp_path / "alias").symlink_to(log)
    done = CliRunner().invoke(main, ["collect", str(log), "--csv", str(tmp_path / "alias" if link else log)])
    assert (done.exit_code, log.read_text()) == (2, LOG)
    assert "would overwrite an input" in done.output


def test_findings_are_in_the_json_and_on_the_terminal():
    (finding,) = json.loads(collect("--json").stdout)["findings"]
    assert (finding["kind"], finding["node"], finding["rank"]) == ("nonfinite-loss", None, None)
    assert f"finding: nonfinite-loss: {finding['message']}" in collect().stderr


def test_a_pattern_that_backtracks_is_named_and_costs_only_its_own_metric(monkeypatch):
    monkeypatch.setattr(timed_pattern, "_LINE_LIMIT_S", 0.2)
    pattern = r"(?:a|aa|a\s?)+: ([\d.]+)"
    done = collect("--json", "--pattern", f"top={pattern}", text=f"a: 1\n{LOG}{'a' * 90}! : x\n")
    document = json.loads(done.stdout)
    assert (document["summary"]["tokens_per_s"], "top" in document["summary"]) == (100, False)
    assert [note for note in document["notes"] if "top" in note] == [
        f"the pattern for top, {pattern!r}, passed its time limit and was not used: "
        "it backtracks, as a repeat inside a repeat does"
    ]


def test_the_json_of_a_long_log_has_every_step(tmp_path):
    (log,) = write_logs(tmp_path, "".join(f'{{"step": {n}, "loss": 2}}\n' for n in range(1, 9001)))
    document = json.loads(CliRunner().invoke(main, ["collect", str(log), "--json"]).stdout)
    assert [step["step"] for step in document["steps"]] == list(range(1, 9001))
