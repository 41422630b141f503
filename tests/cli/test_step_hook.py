"""Whole local runs of trainers that print nothing, and `max_steps`."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support.hooked_trainers import command, run_job, trainlane, truth_in

PRINTER = (
    """for n in $(seq 1 {}); do echo '{{"step": '$n', "loss": 1, "total_steps": 9000}}'; sleep {}; done"""
    "; touch $OUTPUT_DIR/model"
)


@pytest.mark.real
def test_a_silent_trainer_that_is_killed_has_one_curve_and_its_goodput(tmp_path):
    result, rows, own = run_job(tmp_path, "cd $OUTPUT_DIR; " + command("loops.py resumed"), retries=1)
    truth = {name: values[:5] + values[7:] for name, values in truth_in(own / "output").items()}
    assert [int(row["step"]) for row in rows] == list(range(1, 13))
    assert [float(row["loss"]) for row in rows] == pytest.approx(truth["loss"], rel=1e-5)
    assert result["sources"] == dict.fromkeys(("loss", "step_time_s", "tokens_per_s"), "hook")
    assert result["time"]["repeated_s"] > 0 < result["metrics"]["goodput"]
    assert [row["step"] for row in rows if not row["step_time_s"]] == ["5", "9"]


@pytest.mark.real
def test_a_silent_trainer_is_stopped_for_nan(tmp_path):
    result, rows, _ = run_job(tmp_path, command("loops.py endless 5"), status=1)
    assert result["cause"] == "nan-loss"
    assert "since step 5" in result["failure"]["message"]
    assert len(rows) < 9000


@pytest.mark.real
@pytest.mark.slow
def test_a_silent_trainer_that_hangs_is_stopped_and_its_stack_is_its_own(tmp_path):
    result, rows, _ = run_job(
        tmp_path, command("loops.py hangs"), status=1, retries=0, progress_timeout="60s"
    )
    assert (result["cause"], len(rows)) == ("stall-timeout", 12)
    assert "after step 12" in result["failure"]["message"]
    assert "_trainlane_probe" not in json.dumps(result["failure"])


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(PRINTER.format(9000, 0.02), id="log"),
        pytest.param(PRINTER.format(25, 0), id="quicker than a poll"),
        pytest.param(command("loops.py endless"), id="hook", marks=pytest.mark.real),
    ],
)
def test_max_steps_ends_a_job_as_a_success(tmp_path, script):
    result, rows, _ = run_job(tmp_path, script, max_steps=20)
    assert (result["status"], result["cut_short"], result["findings"]) == ("succeeded", True, [])
    assert (len(rows), result["metrics"]["steps"]) == (20, 20)


@pytest.mark.real
@pytest.mark.slow
def test_a_retry_ends_at_the_jobs_max_steps(tmp_path):
    result, rows, _ = run_job(
        tmp_path, "cd $OUTPUT_DIR; " + command("loops.py resumed"), retries=1, max_steps=9
    )
    assert (result["cut_short"], [int(row["step"]) for row in rows]) == (True, list(range(1, 10)))


@pytest.mark.parametrize(
    ("began", "resumed", "every"), [(0, 12, 1), (500, 512, 1), (0, 10, 5), (0, 0, 1)], ids=str
)
def test_a_retry_with_no_hook_ends_at_the_jobs_max_steps(tmp_path, began, resumed, every):
    script = f"""
        show() {{ printf '{{"step": %s, "loss": 1}}\\n' $(seq $(($1 + {every})) {every} $2); }}
        if ((TRAINLANE_ATTEMPT == 1)); then show {began} {began + 15}; kill -9 $$; fi
        show {resumed} {began + 90}
    """
    result, rows, _ = run_job(tmp_path, script, retries=1, max_steps=20)
    assert (result["cut_short"], result["attempts"]) == (True, 2)
    assert [int(row["step"]) for row in rows] == list(range(began + every, began + 21, every))


@pytest.mark.parametrize(("nan_from", "cause"), [(21, None), (20, "nan-loss")])
def test_only_a_nan_within_max_steps_fails_the_job(tmp_path, nan_from, cause):
    log = "".join(f'{{"step": {n}, "loss": {"NaN" if n >= nan_from else 1}}}\n' for n in range(1, 61))
    (tmp_path / "burst").write_text(log)
    result, rows, _ = run_job(tmp_path, f"cat {tmp_path}/burst; sleep 60", int(bool(cause)), max_steps=20)
    assert (result["cause"], len(rows)) == (cause, 20)


def test_a_retry_that_begins_past_max_steps_leaves_the_figures_to_the_attempt_before(tmp_path):
    script = """
        show() { for n in $(seq $1 $2); do echo '{"step": '$n', "loss": '$((200 - n))'}'; done; }
        if ((TRAINLANE_ATTEMPT == 1)); then echo "$(show 1 35)"; kill -9 $$; fi
        show 31 90
    """
    result, rows, _ = run_job(tmp_path, script, retries=1, max_steps=20)
    assert (result["metrics"]["loss"], len(rows), result["cut_short"]) == (180, 20, True)


def test_a_job_that_was_cut_short_is_no_source_and_no_newest_success(tmp_path):
    saves = "touch $OUTPUT_DIR/model $CHECKPOINT_DIR/state; "
    whole = run_job(tmp_path, saves + PRINTER.format(3, 0).replace("9000", "3"), max_steps=20)[0]
    short = run_job(tmp_path, saves + PRINTER.format(9000, 0.02), max_steps=2)[0]
    for source, status in (("p", 0), (short["run"], 1)):
        reader = {
            "name": "q",
            "models": {"M": f"run://{source}/train/output", "C": f"run://{source}/train/checkpoints"},
            "jobs": {"a": {"run": "true"}},
        }
        (tmp_path / "q.yaml").write_text(yaml.safe_dump(reader))
        done = trainlane(tmp_path, "run", "q.yaml", "--json")
        assert done.returncode == status, done.stderr
        assert ("ended at max_steps" if status else whole["run"]) in done.stdout + done.stderr
        assert status or short["run"] not in done.stdout


def test_max_steps_holds_for_steps_that_only_corrected_patterns_show(tmp_path):
    job = {"run": "for n in $(seq 60); do echo at $n of $((100 - n)); done", "max_steps": 20}
    (tmp_path / "p.yaml").write_text(yaml.safe_dump({"name": "p", "jobs": {"train": job}}))
    trainlane(tmp_path, "run", "p.yaml")
    patterns = (rf"--set=jobs.train.metrics.patterns.{it} (\d+)" for it in ("step=at", "loss=of"))
    (point,) = json.loads(trainlane(tmp_path, "resume", "latest", *patterns, "--json").stdout)["points"]
    assert [point["jobs"]["train"]["metrics"][name] for name in ("steps", "loss")] == [20, 80]
    assert point["jobs"]["train"]["cut_short"]  # so its output, of unjudged steps, is no source


def test_what_is_made_from_a_job_that_was_cut_short_is_withheld(tmp_path):
    jobs = {
        "train": {"run": "touch $OUTPUT_DIR/model; " + PRINTER.format(9000, 0.02), "max_steps": 2},
        "convert": {"run": "cp $M/model $OUTPUT_DIR", "inputs": {"M": "job://train/output"}},
    }
    (tmp_path / "p.yaml").write_text(yaml.safe_dump({"name": "p", "jobs": jobs}, sort_keys=False))
    done = trainlane(tmp_path, "run", "p.yaml", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(Path(json.loads(done.stdout)["folder"], "main/convert/result.json").read_text())
    assert result["withheld"] == "it was made from the job train, which was ended at max_steps"


@pytest.mark.parametrize("other", [{"once": True}, {"upload": {".": "s3://bucket/model"}}])
def test_max_steps_is_refused_where_the_output_must_be_whole(tmp_path, other):
    job = {"run": "true", "max_steps": 5, **other}
    (tmp_path / "p.yaml").write_text(yaml.safe_dump({"name": "p", "jobs": {"train": job}}))
    done = trainlane(tmp_path, "validate", "p.yaml")
    assert done.returncode == 2
    assert f"cannot have `{next(iter(other))}`" in " ".join(done.stderr.split())
