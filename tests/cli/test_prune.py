import json
import os
import shutil
import time
from datetime import timedelta
from pathlib import Path

import pytest

import trainlane as api
from tests.support.laptop import laptop, trainlane
from trainlane.client.admin import prune
from trainlane.client.admin.kept_runs import Policy
from trainlane.core.local_owner import this_process

__all__ = ["laptop"]
PIPELINE = """
name: p
datasets: {DATA: ./data}
jobs:
  build: {once: true, run: 'echo b | tee "$CHECKPOINT_DIR/b" > "$OUTPUT_DIR/b"'}
  train:
    run: |
      echo c > "$CHECKPOINT_DIR/c"; echo o > "$OUTPUT_DIR/o"
      echo '{"step": 1, "loss": 1}'
"""


@pytest.fixture
def runs(laptop):
    """Two runs on two versions of a dataset, 60 and 20 days old."""
    (laptop / "p.yaml").write_text(PIPELINE)
    (laptop / "data").mkdir()
    folders = []
    for days in (60, 20):
        (laptop / "data/version").write_text(str(days))
        folders.append(laptop / ".trainlane/runs" / api.run(api.load("p.yaml"), echo=len).run)
        then = time.time() - days * 86400
        for path in (laptop / ".trainlane").rglob("*"):
            os.utime(path, (min(then, path.stat().st_mtime),) * 2)
    return folders


def pruned(*flags):
    return sorted(item["what"] for item in json.loads(trainlane("prune", "--json", *flags).stdout)["items"])


def test_it_only_shows_until_told_to_go_ahead(runs, laptop):
    volume = laptop / ".trainlane"
    before = sorted(volume.rglob("*"))

    assert pruned() == ["checkpoints"]
    assert pruned("--checkpoints-older-than=90d") == []
    assert pruned("--keep=1") == ["input", "once output", "run"]
    assert "--yes goes ahead" in trainlane("prune").stdout
    assert sorted(volume.rglob("*")) == before

    pruned("--keep=1", "--yes")

    assert [path.read_text() for path in volume.glob("datasets/*/*/version")] == ["20"]
    assert (runs[0].exists(), (runs[1] / "main/train/output/o").exists()) == (False, True)
    assert (runs[1] / "main/train/checkpoints/c").exists()
    assert len(list(volume.glob("once/*/output/b"))) == 1
    assert sorted(volume.glob("history/**/*")) == [path for path in before if "history" in path.parent.parts]
    assert pruned("--keep=1") == []


def never_reported(folder, owner):
    (folder / "results.json").unlink()
    file = folder / "run.json"
    began = file.stat().st_mtime
    file.write_text(json.dumps(json.loads(file.read_text()) | {"owner": owner}))
    os.utime(file, (began, began))


def test_a_run_is_as_old_as_its_last_log_line_and_a_living_one_always_stays(runs):
    host, pid, started, token = this_process().uid.split(":")
    never_reported(runs[0], {"uid": f"{host}:{pid}:0:{token}"})
    (runs[0] / "main/train/attempt-1/node-0.log").touch()
    (runs[0] / "main/train/result.json").unlink()
    never_reported(runs[1], {"uid": f"{host}:{pid}:{int(started) + 1}:{token}"})  # the clock was corrected

    assert pruned("--keep=0") == []
    assert pruned("--keep=0", "--older-than=0", "--unfinished").count("run") == 1


def test_a_run_that_argo_retried_after_its_report_is_as_old_as_its_last_log_line(runs):
    (runs[0] / "main/train/attempt-1/node-0.log").touch()

    assert pruned("--keep=0") == []


def test_a_hand_written_dags_withheld_output_does_not_stand_for_its_last_good_model(runs):
    file = runs[1] / "main/train/result.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"withheld": "it has the finding diverged"}))
    for folder in runs:
        (folder / "results.json").unlink()
        (folder / "run.json").unlink()

    assert "run" not in pruned("--keep=0", "--older-than=0", "--unfinished")


def test_an_input_that_no_run_names_stays_until_it_is_old(runs, laptop):
    """Somebody's own DAG may stage a model, and train on it for weeks in a container of its own."""
    shutil.rmtree(laptop / ".trainlane/runs")

    assert pruned() == ["input", "once output"]  # those of 60 days, and not those of 20


def test_what_a_run_takes_up_while_prune_is_deleting_stays(runs, laptop):
    volume = laptop / ".trainlane"
    found = prune.survey(volume, Policy(timedelta(days=1), 0, timedelta(days=1))).removals
    (runs[0] / "results.json").unlink()
    (runs[0] / "run.json").touch()

    removed = sorted(each.what for each in found if prune.remove(volume, each))

    assert (len(found), removed) == (3, [])
    assert (runs[0] / "main/train/checkpoints/c").exists()
    assert len(list(volume.glob("once/*/output/b"))) == 2
    assert len(list(volume.glob("datasets/*/*/version"))) == 2


def test_folders_that_trainlane_did_not_make_stay(runs, laptop):
    theirs = [
        laptop / ".trainlane" / name / "mine" for name in ("runs/Jan01_tensorboard", "once/a", ".trash")
    ]
    for file in theirs:
        file.parent.mkdir()
        file.touch()
    (runs[0] / "main/train/output").chmod(0o555)

    pruned("--keep=0", "--older-than=0", "--yes")

    assert all(file.exists() for file in theirs)
    assert not any(folder.exists() for folder in [runs[0], laptop / ".trainlane/.trainlane-trash"])


@pytest.mark.parametrize("owner", [{"uid": "u", "workflow": "w"}, {"uid": "another-machine:1:1:a"}])
def test_what_a_running_run_uses_stays(runs, owner):
    never_reported(runs[0], owner)

    assert pruned("--keep=0", "--older-than=0") == []
    assert pruned("--keep=0", "--older-than=0", "--unfinished").count("run") == 1


@pytest.mark.parametrize("by_link", [False, True])
def test_what_a_kept_run_reads_from_an_old_run_stays(runs, laptop, by_link):
    path = f"runs/{runs[0].name}/main/train/checkpoints"
    (laptop / ".trainlane/latest").symlink_to(path)
    source = f"volume://{'latest' if by_link else path}"
    (laptop / "q.yaml").write_text(f"name: q\nmodels: {{M: '{source}'}}")
    api.run(api.load("q.yaml"), echo=len)

    pruned("--keep=1", "--yes")

    assert (runs[0] / "main/train/checkpoints/c").exists()


def test_nothing_is_deleted_when_the_folder_is_no_volume(runs, laptop):
    assert "is not a trainlane volume" in trainlane("prune", "--volume", laptop / "data", status=2).stderr


EVERYTHING = ("--keep=0", "--older-than=0", "--checkpoints-older-than=0")
TRAINER = """
name: t
params: {STATUS: 0, SAVED: model.safetensors}
jobs:
  train:
    probe: false
    run: |
      echo c > "$CHECKPOINT_DIR/state.pt"; echo o > "$OUTPUT_DIR/$SAVED"
      echo '{"step": 1, "loss": 1}'; exit "$STATUS"
"""


def train(text=TRAINER, **overrides):
    Path("t.yaml").write_text(text)
    return api.run(api.load("t.yaml", overrides=overrides), echo=len).run


def kept(*flags):
    listed = json.loads(trainlane("prune", "--json", "--yes", *flags).stdout)["kept"]
    assert all(Path(".trainlane", each["path"]).exists() for each in listed)
    return {each["path"].removeprefix("runs/"): each["why"] for each in listed}


def left(pattern="*"):
    return {path.relative_to(".trainlane/runs").parts[0] for path in Path(".trainlane/runs").glob(pattern)}


def test_failures_evict_neither_the_newest_success_nor_their_own_checkpoints():
    older, good, _, failed = train(), train(), train(STATUS="1"), train(STATUS="1")
    trainlane("resume", older)  # its report is now the latest

    assert "it is its pipeline's newest success" in trainlane("prune", *EVERYTHING).stdout
    assert kept(*EVERYTHING, "--keep=1") == {
        good: "it is its pipeline's newest success",
        f"{good}/main/train/checkpoints": "they may be the only copy of its pipeline's newest model",
        failed: "it is among its pipeline's newest 1",
        f"{failed}/main/train/checkpoints": "the job has not succeeded, and `resume` continues from them",
    }
    assert (left(), left("*/*/*/checkpoints/state.pt")) == ({good, failed}, {good, failed})


def test_a_success_that_has_lost_its_report_stays_beside_the_newest_that_has_one():
    _, good, unreported = train(), train(), train()
    Path(".trainlane/runs", unreported, "results.json").write_text("")

    assert "lacks only its report" in kept(*EVERYTHING)[unreported]
    assert left() == {good, unreported}


@pytest.mark.parametrize("form", ["{}", ".trainlane/runs/{}/results.json"])
def test_the_baseline_of_a_kept_run_stays(form):
    baseline, newest = train(), train()
    other = train(TRAINER.replace("name: t", f"name: u\nparity: {{baseline_run: {form.format(baseline)}}}"))

    assert kept(*EVERYTHING)[baseline] == f"it is the parity baseline of {other}"
    assert left() == {baseline, newest, other}


def test_checkpoints_stay_in_the_newest_success_and_in_a_named_run():
    _, named, newest = (train(SAVED="training_args.bin") for _ in range(3))

    assert "the only copy" in kept(*EVERYTHING, f"--keep-run={named}")[f"{newest}/main/train/checkpoints"]
    assert left() == left("*/*/*/checkpoints/state.pt") == {named, newest}


def test_checkpoints_stay_while_a_job_that_reads_them_is_unfinished():
    run = train(TRAINER + "  score: {inputs: {FROM: job://train/checkpoints}, run: exit 1}")

    assert "the job score reads them" in kept(*EVERYTHING, "--keep=1")[f"{run}/main/train/checkpoints"]


@pytest.mark.parametrize("dry_run", ["true", "echo > $OUTPUT_DIR/log"])
@pytest.mark.parametrize("folder", ["$OUTPUT_DIR", "$CHECKPOINT_DIR"])
def test_a_success_that_wrote_little_or_nothing_replaces_no_model(folder, dry_run):
    pipeline = "name: t\njobs: {train: {probe: false, run: '%s'}}"
    _, model, _, dry = (train(pipeline % run) for run in [f"seq 99 > {folder}/4f2a"] * 2 + [dry_run] * 2)

    assert "no newer run replaces" in kept(*EVERYTHING)[model]
    assert (left(), left("*/*/*/*/4f2a")) == ({model, dry}, {model})


def test_the_models_of_a_sweep_with_a_failed_point_stay():
    _, sweep = (train(**{"sweep.grid.STATUS": "[0, 1]"}) for _ in range(2))
    train(STATUS="1")

    assert kept(*EVERYTHING)[sweep] == "no newer run replaces the output of its job train"
    assert left() == left("*/*/*/output/model.safetensors") == {sweep}
