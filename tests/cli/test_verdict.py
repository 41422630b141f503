"""A verdict is stored once, passes only on evidence, lasts, and comes before its effects."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.finished_runs import Trained, cluster, finish, log, nights
from tests.support.folder_buckets import buckets  # noqa: F401
from tests.support.laptop import laptop, trainlane  # noqa: F401
from tests.support.trainings import training_log
from trainlane.analysis.report.headlines import tone
from trainlane.steps.report.notify import message, occasions
from trainlane.steps.report.step import report

pytestmark = pytest.mark.usefixtures("buckets")
UPLOAD = {"upload": {".": "s3://models/m"}}
SWEEP = {"sweep": {"grid": {"CHIP": ["a", "b"]}}, "parity": {"baseline": {"CHIP": "a"}}}
DROP = {"expect": {"tokens_per_s": {"max_drop": 0.1}}}


def start(kind, job=(), *, status, later=(), baseline="healthy", **keys):
    """Run a pipeline whose chip `b` trains in this way, and return the run's name."""
    Path("a.log").write_text(training_log(baseline))
    Path("b.log").write_text(training_log(kind))
    run = f"cat {Path.cwd()}/$CHIP.log; echo {kind} > $OUTPUT_DIR/model; echo >> {Path.cwd()}/trainings"
    jobs = {"train": {"run": run, "probe": False, **dict(job)}, **dict(later)}
    pipeline = {"name": "sft", "params": {"CHIP": "b"}, "jobs": jobs, **keys}
    Path("p.yaml").write_text(yaml.safe_dump(pipeline, sort_keys=False))
    return json.loads(trainlane("run", "p.yaml", "--json", status=status).stdout)["run"]


def folder(run, job="train"):
    return sorted(Path(".trainlane/runs", run).glob(f"*/{job}"))[-1]


def stored(run, job="train"):
    return json.loads((folder(run, job) / "result.json").read_text())


def models():
    return {
        str(path.parent.relative_to("buckets/models")): path.read_text().strip()
        for path in Path("buckets").rglob("model")
    }


def read(source, *, status):
    reader = {
        "name": "reader",
        "models": {"M": source},
        "jobs": {"use": {"run": "cat $M/model", "probe": False}},
    }
    Path("reader.yaml").write_text(yaml.safe_dump(reader))
    return trainlane("run", "reader.yaml", status=status).output


@pytest.mark.parametrize("kind", ["drifting", "cut-short", "no-loss"])
def test_a_job_that_fails_parity_is_red_everywhere_and_replaces_no_model(kind):
    start("healthy", UPLOAD, status=0, **SWEEP)

    run = start(kind, UPLOAD, status=1, **SWEEP)

    assert (stored(run)["status"], stored(run)["cause"]) == ("failed", "parity")
    assert models() == {"m/p1-chip-a": kind, "m/p2-chip-b": "healthy"}
    jobs = json.loads(trainlane("status", run, "--json", status=1).stdout)["jobs"]
    assert [job["status"] for job in jobs] == ["succeeded", "failed"]
    assert "is withheld" in read(f"run://{run}/p2-chip-b/train/output", status=1)


def test_an_upload_that_waits_for_parity_is_made_though_a_secret_is_part_of_its_address(monkeypatch):
    monkeypatch.setenv("TEAM", "models")

    start("healthy", UPLOAD | {"secrets": ["TEAM"]}, status=0, **SWEEP)

    assert models() == {"m/p1-chip-a": "healthy", "m/p2-chip-b": "healthy"}


@pytest.mark.parametrize(("kind", "finding"), [("diverged", "diverged"), ("cut-short", "ended-early")])
def test_a_finding_about_the_training_withholds_the_output_until_it_is_accepted(kind, finding):
    run = start(kind, UPLOAD, status=1)
    assert (stored(run)["cause"], models()) == ("upload", {})
    assert finding in read(f"run://{run}/train/output", status=1)
    trainlane("resume", run, status=1)

    trainlane("resume", run, "--set", f"jobs.train.accept=[{finding}]")

    result = stored(run)
    assert (result["findings"], result["amended"]) == ([], {"jobs.train.accept": f"[{finding}]"})
    assert result["notes"][-1].startswith(f"accepted {finding}: ")
    assert (models(), Path("trainings").read_text()) == ({"m": kind}, "\n")
    read(f"run://{run}/train/output", status=0)


def test_a_last_loss_that_is_not_finite_is_never_published():
    assert stored(start("nan", UPLOAD, status=1))["cause"] == "nan-loss"
    assert stored(start("nan", UPLOAD | {"on_nan": "warn"}, status=1))["cause"] == "upload"
    assert models() == {}


def test_a_pipelines_name_stands_for_its_latest_output_that_may_be_published():
    start("healthy", status=0)
    start("diverged", status=0)
    assert "healthy" in read("run://sft/train/output", status=0)


@pytest.mark.parametrize(("kind", "keys"), [("diverged", {}), ("drifting", SWEEP)])
def test_what_is_made_from_a_withheld_output_is_withheld(kind, keys):
    export = {
        "run": "cp $IN/model $OUTPUT_DIR",
        "inputs": {"IN": "job://train/output"},
        "probe": False,
        **UPLOAD,
    }

    run = start(kind, later={"export": export}, status=1, **keys)

    assert "it was made from the job train" in stored(run, "export")["failure"]["message"]
    assert list(models()) == (["m/p1-chip-a"] if keys else [])


@pytest.mark.parametrize(
    ("kind", "job", "keys"), [("nan", {}, {}), ("diverged", UPLOAD, {}), ("drifting", {}, SWEEP)]
)
@pytest.mark.parametrize("lost", [["steps.csv"], ["result.json", "steps.csv", "attempt-1/node-0.log"]])
def test_no_lost_file_turns_red_into_green(kind, job, keys, lost):
    run = start(kind, job, status=1, **keys)
    cause, steps = stored(run)["cause"], (folder(run) / "steps.csv").read_text()
    for name in lost:
        (folder(run) / name).write_text("")

    trainlane("resume", run, status=1)

    assert stored(run)["cause"] == cause
    assert len(lost) > 1 or (folder(run) / "steps.csv").read_text() == steps


@pytest.mark.parametrize(("kind", "wait"), [("nan", "; sleep 20"), ("nan", ""), ("diverged", "")])
@pytest.mark.parametrize("lost", [["attempt-1"], ["training.json"], ["attempt-1", "training.json"]])
def test_a_trainer_with_no_step_left_does_not_turn_a_lost_failure_green(kind, wait, lost):
    nans = 'for n in $(seq 41 70); do echo "{\\"step\\": $n, \\"loss\\": NaN}"; done' if wait else "true"
    once = "[ -e $CHECKPOINT_DIR/last ] && exit; touch $CHECKPOINT_DIR/last $OUTPUT_DIR/model; cat ~/b.log"
    run = start(kind, UPLOAD | {"run": f"{once}; {nans}{wait}"}, status=1)
    for path in (folder(run) / name for name in ("result.json", *lost)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()

    trainlane("resume", run, status=1)
    trainlane("resume", run, "--set", "jobs.train.metrics.skip=1", status=1)

    assert models() == {}


def test_prune_keeps_the_newest_model_that_may_be_published():
    for kind in ("healthy", "diverged", "diverged"):
        start(kind, status=0)
    said = trainlane("prune", "--keep=0", "--older-than=0s", "--yes").stdout
    assert said.count("its pipeline's newest success") == 1
    assert len(list(Path(".trainlane/runs").iterdir())) == 2
    assert "healthy" in read("run://sft/train/output", status=0)


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_text("")], ids=["removed", "emptied"])
def test_a_file_lost_after_the_job_is_not_passed_on(lose, buckets):  # noqa: F811
    run = start("healthy", {"run": "date | tee $OUTPUT_DIR/config > $OUTPUT_DIR/model"}, status=0)
    lose(folder(run) / "output/model")

    assert "model has been removed or cut short" in read(f"run://{run}/train/output", status=1)
    trainlane("resume", run, "--set", "jobs.train.upload={.: s3://models/m}", status=1)
    assert buckets.files() == []

    (folder(run) / "output-sizes.json").unlink()
    trainlane("resume", run)
    assert "models/m/config" in buckets.files()


def test_an_upload_names_the_run_that_it_replaces():
    old, new = start("diverged", UPLOAD, status=1), start("healthy", UPLOAD, status=0)
    assert (
        f"in place of the upload of {new}"
        in trainlane("resume", old, "--set=jobs.train.accept=[diverged]").output
    )


def test_a_few_steps_verify_no_longer_training():
    accept = {"accept": ["ended-early"]}
    run = start("drifting", accept, baseline="cut-short", status=1, **SWEEP)
    assert "the baseline has a loss for only 3 steps" in stored(run)["failure"]["message"]

    whole, short = start("healthy", status=0), start("cut-short", accept, status=0)
    assert "3 of the baseline's 40 steps" in trainlane("compare", whole, short, "--check", status=1).output


def test_a_new_rule_judges_again_without_training():
    run = start("drifting", UPLOAD, status=1, **SWEEP)

    trainlane("resume", run, "--set", "parity.tolerance=0.5")

    assert stored(run)["parity"]["verdict"] == "matches"
    assert (len(models()), Path("trainings").read_text()) == (2, "\n\n")
    trainlane("resume", run, "--set", "jobs.train.expect.loss.max=0.5", status=1)
    assert stored(run)["cause"] == "expectation"


def test_a_new_pattern_reads_the_log_again():
    run = start("healthy", status=0)
    trainlane("resume", run, "--set", r'jobs.train.metrics.patterns.last="step": (\d+)')
    assert (stored(run)["metrics"]["last"], Path("trainings").read_text()) == (40, "\n")


@pytest.mark.parametrize("change", ["CHIP=a", "jobs.train.nodes=2", "jobs.train={run: date}", "name=other"])
def test_resume_refuses_to_change_the_training(change):
    run = start("healthy", status=0)
    assert "needs a new run" in trainlane("resume", run, "--set", change, status=2).output
    trainlane("status", run)


def test_parity_waits_for_a_baseline_that_is_trained_later():
    run = start("healthy", UPLOAD | {"expect": {"loss": {"max": 9}}}, baseline="no-loss", status=1, **SWEEP)
    assert (stored(run)["cause"], models()) == ("parity", {})
    for name in ("training.json", "result.json"):
        (folder(run).parent.parent / "p1-chip-a/train" / name).unlink()
    shutil.rmtree(folder(run).parent.parent / "p1-chip-a/train/attempt-1")
    Path("a.log").write_text(training_log("healthy"))

    trainlane("resume", run)

    assert len(models()) == 2


@pytest.mark.parametrize("baseline", ["typo", "no-loss", "diverged"])
def test_a_baseline_run_that_cannot_serve_fails_the_run_before_it_trains(baseline):
    name = baseline if baseline == "typo" else start(baseline, status=0)
    Path("trainings").write_text("")
    Path("q.yaml").write_text(
        f"name: q\nparity: {{baseline_run: {name}}}\njobs: {{t: {{run: date > {Path.cwd()}/trainings}}}}"
    )

    assert "parity.baseline_run" in trainlane("run", "q.yaml", status=1).output
    assert Path("trainings").read_text() == ""


def test_a_reused_once_output_is_judged_again():
    keys = {"parity": {"baseline_run": start("healthy", status=0)}, "params": {}, "env": {"CHIP": "b"}}
    start("drifting", {"once": True}, status=1, **keys)
    result = stored(start("drifting", {"once": True}, status=1, **keys))
    assert (result["reused"], result["parity"]["verdict"]) == (True, "differs")


def test_a_drop_stays_red_until_a_person_accepts_it():
    start("healthy", DROP, status=0)
    *_, run = (start("slower", DROP, status=1) for _ in range(3))
    for path in (*Path(".trainlane/history/sft/runs").iterdir(), folder(run).parent.parent / "baseline.json"):
        path.unlink()
    trainlane("resume", run, status=1)

    trainlane("history", "--accept")

    trainlane("resume", run)


def test_max_drop_fails_on_a_history_that_cannot_be_read(tmp_path, buckets):  # noqa: F811
    on = cluster(store="s3://store")
    nights(tmp_path / "old", [1000], on=on, job=DROP)
    buckets.away = True

    fresh = finish(tmp_path / "new", [Trained([log(500)], job=DROP)], night=1, on=on)
    assert "max_drop of tokens_per_s cannot be judged" in fresh.points[0].jobs["train"].failure.message
    assert nights(tmp_path / "old", [1000], 1, on=on, job=DROP).status == "succeeded"

    next((tmp_path / "old/history/sft/runs").iterdir()).write_text("")
    damaged = nights(tmp_path / "old", [1000], 2, on=on, job=DROP)
    assert "it is damaged" in damaged.points[0].jobs["train"].failure.message


def test_results_that_the_store_refused_get_a_warning_and_no_link(tmp_path, buckets):  # noqa: F811
    buckets.away = True
    result = finish(tmp_path, [Trained()], on=cluster(store="s3://store"))

    assert (result.store, tone(result), occasions(result)) == (None, "warned", ["succeeded", "warned"])
    assert "the store refused them" in message(result)
    assert "report.html" not in message(result)
    assert json.loads((tmp_path / "runs/r1/results.json").read_text())["warnings"] == result.warnings

    buckets.away = False
    again = report("r1", tmp_path, print)
    assert (again.store, again.warnings) == ("s3://store/runs/r1", [])
