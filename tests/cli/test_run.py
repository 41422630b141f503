"""The local engine, through the real command."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import both_engines

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def trainlane(tmp_path):
    def trainlane(*arguments, status=0):
        command = [sys.executable, "-m", "trainlane", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return trainlane


def test_text_stays_text(trainlane, tmp_path):
    (tmp_path / "text.yaml").write_text(both_engines.text_pipeline())

    done = trainlane("run", "text.yaml", f"--set=FLAG={both_engines.BY_FLAG}", "--json")

    both_engines.check_text(Path(json.loads(done.stdout)["folder"]))


def test_jobs_chain_and_a_second_run_reuses_inputs_and_the_once_job(trainlane, tmp_path):
    both_engines.write_chain(tmp_path)

    first, second = (trainlane("run", "chain.yaml", "--json", "--volume", "nas") for _ in range(2))

    for done in (first, second):
        both_engines.check_chain(json.loads(done.stdout), tmp_path / "nas")
    assert ("staged ./src" in first.stderr, "staged ./src" in second.stderr) == (True, False)
    assert len(list(tmp_path.glob("nas/runs/*/once-*/build/attempt-*"))) == 1


def test_a_once_job_runs_once_for_each_distinct_command_in_a_parallel_sweep(trainlane, tmp_path):
    (tmp_path / "p.yaml").write_text(f"""
        name: p
        jobs:
          build: {{once: true, run: 'echo $FLAVOUR | tee -a {tmp_path}/builds > "$OUTPUT_DIR/built"'}}
          train: {{inputs: {{B: job://build/output}}, run: 'cp "$B/built" "$OUTPUT_DIR"'}}
        sweep: {{grid: {{jobs.build.env.FLAVOUR: [a, b], SEED: [1, 2]}}, parallel: 4}}
    """)

    trainlane("run", "p.yaml")

    assert (tmp_path / "builds").read_text() == "a\nb\n"
    used = sorted(tmp_path.glob(".trainlane/runs/*/p*/train/output/built"))
    assert [path.read_text() for path in used] == ["a\n", "a\n", "b\n", "b\n"]


def test_a_failed_point_fails_the_run_stops_no_other_and_can_be_resumed(trainlane, tmp_path):
    (tmp_path / "flaky.yaml").write_text(both_engines.FLAKY_SWEEP)

    failed = json.loads(trainlane("run", "flaky.yaml", "--json", status=1).stdout)

    both_engines.check_flaky_failed(failed, Path(failed["folder"]))
    assert "the last words" in trainlane("status", failed["run"], status=1).stdout
    both_engines.check_flaky_resumed(json.loads(trainlane("resume", failed["run"], "--json").stdout))


def test_resume_keeps_the_pins(trainlane, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/word").write_text("old")
    run = '[ "$TRAINLANE_ATTEMPT" = 2 ]; cp "$SRC/word" "$OUTPUT_DIR"'
    (tmp_path / "p.yaml").write_text(f"name: p\ncode: {{SRC: ./src}}\njobs: {{train: {{run: '{run}'}}}}")
    failed = json.loads(trainlane("run", "p.yaml", "--json", status=1).stdout)
    (tmp_path / "src/word").write_text("new")

    trainlane("resume", failed["run"])

    assert Path(failed["folder"], "main/train/output/word").read_text() == "old"


def test_a_pipeline_with_no_jobs_only_stages(trainlane, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").write_text("a")
    (tmp_path / "p.yaml").write_text("name: p\ndatasets: {DATA: ./data}")

    assert json.loads(trainlane("run", "p.yaml", "--json").stdout)["status"] == "succeeded"
    assert [path.read_text() for path in tmp_path.glob(".trainlane/datasets/data/*/a")] == ["a"]


@pytest.mark.parametrize("text", ["name: p\nacclerator: cpu", "name: p\njobs: {t: {run: '<required: it>'}}"])
def test_bad_input_creates_nothing(trainlane, tmp_path, text):
    (tmp_path / "p.yaml").write_text(text)

    done = trainlane("run", "p.yaml", "--json", status=2)

    assert done.stdout == ""
    assert [path.name for path in tmp_path.iterdir()] == ["p.yaml"]


def test_the_chain_example_runs(trainlane):
    points = json.loads(trainlane("run", EXAMPLES / "chain.yaml", "--json").stdout)["points"]

    assert [point["jobs"]["train"]["metrics"]["loss"] for point in points] == [1, 2]


TWINS = {"a": "{once: true, run: 'echo $NNODES > $OUTPUT_DIR/n'}"}
TWINS["b"] = TWINS["a"].replace("{", "{nodes: 2, ")


def test_once_jobs_that_differ_only_in_size_never_share_an_output(trainlane, tmp_path):
    def run(*names):
        inputs = {name.upper(): f"job://{name}/output" for name in names}
        command = "; ".join(f"echo {variable}=$(cat ${variable}/n)" for variable in sorted(inputs))
        jobs = [f"{name}: {TWINS[name]}" for name in names] + [f"use: {{inputs: {inputs}, run: '{command}'}}"]
        (tmp_path / "p.yaml").write_text(f"name: p\njobs: {{{', '.join(jobs)}}}")
        done = trainlane("run", "p.yaml", "--json")
        results = json.loads(done.stdout)["points"][0]["jobs"]
        return re.findall(r"(?m)^[AB]=\d", done.stderr), [name for name in names if results[name]["reused"]]

    assert run("a") == (["A=1"], [])
    assert run("b", "a") == (["A=1", "B=2"], ["a"])
    assert run("b") == (["B=2"], ["b"])


def test_an_overridden_path_has_its_own_history(trainlane, tmp_path):
    (tmp_path / "p.yaml").write_text("""
        name: p
        jobs:
          train:
            env: {SPEED: 100}
            run: |
              echo "{\\"step\\": 1, \\"tokens_per_s\\": $SPEED}"
    """)

    trainlane("run", "p.yaml", "--set=jobs.train.retries=1")
    trainlane("run", "p.yaml", "--set=jobs.train.env.SPEED=5")

    series = json.loads(trainlane("history", "--json").stdout)["series"]
    found = sorted((each["values"], each["params"]) for each in series)
    assert found == [([5], {"jobs.train.env.SPEED": "5"}), ([100], {})]


def test_a_run_outlives_the_reader_of_its_output(tmp_path):
    (tmp_path / "p.yaml").write_text(
        "name: p\njobs: {train: {run: 'until [ -e $GO ]; do sleep .05; done; seq 9999'}}"
    )
    script = '"$0" -m trainlane run p.yaml 2>&1 | (head -1; exec <&-; touch go); exit ${PIPESTATUS[0]}'

    done = subprocess.run(
        ["bash", "-c", script, sys.executable],
        cwd=tmp_path,
        env=os.environ | {"GO": f"{tmp_path}/go"},
        timeout=200,
    )

    (results,) = tmp_path.glob(".trainlane/runs/*/results.json")
    assert (done.returncode, json.loads(results.read_text())["status"]) == (0, "succeeded")


def test_a_gbk_error_is_readable_live_in_the_last_lines_and_in_logs(trainlane, tmp_path):
    bar, error = "100%|████| 损失 2.5", "tee: out.log: 设备上没有空间"
    (tmp_path / "said").write_bytes(f"{bar}\n".encode() + f"{error}\n".encode("gbk"))
    (tmp_path / "p.yaml").write_text(f"name: p\njobs: {{train: {{run: cat {tmp_path}/said; exit 1}}}}")

    done = trainlane("run", "p.yaml", "--json", status=1)

    assert f"{bar}\n{error}\n" in done.stderr
    assert json.loads(done.stdout)["points"][0]["jobs"]["train"]["failure"]["last_lines"] == [bar, error]
    assert f"{bar}\n{error}\n" in trainlane("logs", "latest").stdout


def test_a_python_that_is_held_to_ascii_names_the_way_out(trainlane, tmp_path, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0"}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "p.yaml").write_text("name: p\nparams: {A: 好}\njobs: {train: {run: test $A = 好}}")

    assert "set PYTHONUTF8=1" in trainlane("run", "p.yaml", status=2).stderr


def test_chinese_text_works_under_an_ascii_locale(trainlane, tmp_path, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")
    (tmp_path / "数据").mkdir()
    (tmp_path / "数据/文").write_text("本")
    (tmp_path / "p.yaml").write_text("""
        name: p
        params: {A: 你好, B: x}
        datasets: {D: ./数据}
        jobs: {train: {run: 'echo "训练 $A $B $(cat $D/文)"'}}
        sweep: {grid: {A: [你好, 再见]}}
    """)

    assert "A=再见" in trainlane("validate", "p.yaml").stdout
    assert "训练 再见 世界 本" in trainlane("run", "p.yaml", "--set=B=世界").stderr
    assert "训练 你好 世界 本" in trainlane("logs", "latest").stdout

    (tmp_path / "api.yaml").write_text("name: p\nparams: {A: 好}\njobs: {train: {run: test $A = 好}}")
    script = "import trainlane as t; assert t.run(t.load('api.yaml')).status == 'succeeded'"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=200)
