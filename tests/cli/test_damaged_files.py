"""Files on the volume that were damaged or deleted, and `once` jobs that were cut short."""

import json
import shutil

import pytest

from tests.support.laptop import laptop, trainlane  # noqa: F401

CHAIN = """
name: chain
jobs:
  build:
    once: true
    probe: false
    run: |
      echo built >> {folder}/builds
      [ ! -e {folder}/break-build ] || {{ touch "$CHECKPOINT_DIR/at" "$OUTPUT_DIR/half"; exit 1; }}
      echo 12345 > "$OUTPUT_DIR/tool"
  train:
    probe: false
    inputs: {{TOOL: job://build/output}}
    run: |
      echo trained >> {folder}/trainings
      [ ! -e {folder}/break-train ] && grep -q 12345 "$TOOL/tool" && echo '{{"step": 1, "loss": 2.5}}'
"""


@pytest.fixture
def volume(tmp_path):
    (tmp_path / "chain.yaml").write_text(CHAIN.format(folder=tmp_path))
    return tmp_path / ".trainlane"


def run(*arguments, status=0):
    done = trainlane(*(arguments or ("run", "chain.yaml")), "--json", status=status)
    return json.loads(done.stdout), done.stderr


def times(path):
    return len(path.read_text().splitlines())


DAMAGE = {
    "no output": lambda once: shutil.rmtree(once / "output"),
    "no file": lambda once: (once / "output/tool").unlink(),
    "a short file": lambda once: (once / "output/tool").write_text("12"),
    "an empty result": lambda once: (once / "result.json").write_text(""),
    "no folder": shutil.rmtree,
}


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_once_output_is_made_anew(damage, resumed, volume, tmp_path):
    (tmp_path / "break-train").touch()
    first, _ = run(status=1)
    (tmp_path / "break-train").unlink()
    (once,) = volume.glob("once/*")
    DAMAGE[damage](once)

    again, said = run("resume", first["run"]) if resumed else run()

    assert again["points"][0]["jobs"]["train"]["metrics"]["loss"] == 2.5
    assert (f"once/{once.name} is made anew" in said) == (damage != "no folder")
    assert run()[0]["points"][0]["jobs"]["build"]["reused"]
    assert times(tmp_path / "builds") == 2


def test_a_once_job_that_began_on_leftovers_says_so_to_every_run_that_uses_it(volume, tmp_path):
    (tmp_path / "break-build").touch()
    first, said = run(status=1)
    assert "leftovers" not in said
    (tmp_path / "break-build").unlink()

    resumed, said = run("resume", first["run"])

    (once,) = volume.glob("once/*")
    note = resumed["points"][0]["jobs"]["build"]["notes"][0]
    assert "began on leftovers: its output held 1 file" in note
    assert f"delete once/{once.name}" in note
    assert note in said
    assert note in run()[0]["points"][0]["jobs"]["build"]["notes"]
    shutil.rmtree(once)
    run()
    assert [path.name for path in (once / "output").iterdir()] == ["tool"]


@pytest.mark.parametrize("file", ["main/train/result.json", "once-*/build/result.json", "results.json"])
def test_resume_writes_an_empty_result_again_without_training_again(file, volume, tmp_path):
    first, _ = run()
    (path,) = (volume / "runs" / first["run"]).glob(file)
    path.write_text("")
    resumed, _ = run("resume", first["run"])
    assert resumed["points"][0]["jobs"]["train"]["metrics"]["loss"] == 2.5
    assert json.loads(path.read_text())["status"] == "succeeded"
    assert (times(tmp_path / "builds"), times(tmp_path / "trainings")) == (1, 1)


def test_the_advice_for_a_damaged_training_record_works(volume, tmp_path):
    (tmp_path / "break-train").touch()
    name = run(status=1)[0]["run"]
    (tmp_path / "break-train").unlink()
    job = volume / "runs" / name / "main/train"
    (job / "training.json").write_text("{")
    assert "delete it, and" in run("resume", name, status=1)[1]
    (job / "training.json").unlink()
    shutil.rmtree(job / "attempt-1")
    assert run("resume", name)[0]["status"] == "succeeded"


def test_prune_keeps_a_run_with_a_damaged_record_and_what_it_uses_and_frees_the_rest(volume):
    damaged, other, _ = (run()[0]["run"] for _ in range(3))
    (volume / "runs" / damaged / "run.json").write_text('{"run": ')
    pruned, _ = run("prune", "--keep=0", "--older-than=0", "--yes")
    assert [item["path"] for item in pruned["items"]] == [f"runs/{other}"]
    assert f"{damaged}/run.json is damaged" in pruned["warnings"][0]


def test_a_report_is_not_written_over_the_result_that_it_reads(volume):
    name = run()[0]["run"]
    path = volume / "runs" / name / "results.json"
    for given in (name, path, path.parent):
        assert "would overwrite" in trainlane("report", given, "--format=md", "-o", path, status=2).stderr
    assert json.loads(path.read_text())["run"] == name
