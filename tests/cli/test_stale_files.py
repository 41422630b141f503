"""What a job or an earlier attempt leaves behind reaches neither a later job nor a verdict."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.laptop import laptop, trainlane  # noqa: F401

STEP = """echo '{"step": 1, "loss": 5}'"""


def run(jobs, status=0, **keys):
    jobs = {name: {"probe": False, **job} for name, job in jobs.items()}
    Path("p.yaml").write_text(yaml.safe_dump({"name": "p", "jobs": jobs, **keys}, sort_keys=False))
    return command("run", "p.yaml", status=status)


def command(*arguments, status=0):
    done = trainlane(*arguments, "--json", status=status)
    return json.loads(done.stdout), done.stderr


def job_folder(result):
    (folder,) = Path(".trainlane/runs", result["run"]).glob("*/train")
    return folder


def twice(first, **job):
    """A job that appends to its output, and whose first attempt also does this and fails."""
    script = f'echo a >> "$OUTPUT_DIR/log"; if [ $TRAINLANE_ATTEMPT = 1 ]; then {first}; exit 1; fi'
    return run({"train": {"run": script, **job}}, status=1)[0]


@pytest.mark.parametrize(
    ("saves", "once", "continues"),
    [
        (":", False, False),
        (":", True, False),
        ('touch "$CHECKPOINT_DIR/.trainlane-signal"', False, False),
        ('touch "$CHECKPOINT_DIR/step"', False, True),
        ('touch "$CHECKPOINT_DIR/step"', True, True),
        ('cd "$OUTPUT_DIR"; mkdir checkpoint-500; touch checkpoint-500/trainer_state.json', False, True),
        ('touch "$OUTPUT_DIR/epoch_3.pth"', False, True),
        ('touch "$OUTPUT_DIR/tokens-0.pt"', True, False),
    ],
)
def test_an_attempt_gets_the_earlier_output_only_with_a_checkpoint(saves, once, continues):
    first = twice(saves, once=once)

    result, said = command("resume", first["run"])

    folder, notes = job_folder(first), result["points"][0]["jobs"]["train"]["notes"]
    assert (folder / "output/log").read_text() == ("a\na\n" if continues else "a\n")
    assert (folder / "attempt-1/output/log").exists() != continues
    assert ("attempt 2 starts from nothing" in said) != continues
    assert any("starts from nothing" in note for note in notes) != continues


def test_resume_says_that_checkpoints_were_removed():
    first = twice('touch "$CHECKPOINT_DIR/step"')
    shutil.rmtree(job_folder(first) / "checkpoints")

    result, said = command("resume", first["run"])

    assert [each["kind"] for each in result["points"][0]["jobs"]["train"]["findings"]] == ["checkpoints-lost"]
    assert "its checkpoints were removed" in said


IS_AS_STAGED = r"""test "$(ls; cat a)" = $'a\n1' """
CHANGES = {
    "edit": "echo 2 1<> a",
    "edit with its time set back": 'touch -r a "$OUTPUT_DIR/t"; echo 2 1<> a; touch -r "$OUTPUT_DIR/t" a',
    "add": "echo 2 > b; mkdir more; echo 3 > more/c",
    "remove": "rm a",
    "a folder in a file's place": "rm a; mkdir a",
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_job_changes_no_input_for_a_later_run(change):
    Path("data").mkdir()
    Path("data/a").write_text("1\n")
    script = f'for each in "$DATA" "$BUILT"; do cd "$each"; {IS_AS_STAGED}; {CHANGES[change]}; done'
    jobs = {
        "build": {"once": True, "run": 'echo 1 > "$OUTPUT_DIR/a"'},
        "train": {"inputs": {"BUILT": "job://build/output"}, "run": script},
    }
    run(jobs, datasets={"DATA": "./data"})

    again, _ = run(jobs, datasets={"DATA": "./data"})

    assert again["points"][0]["jobs"]["build"]["reused"] == (change == "add")
    assert len(list(Path(".trainlane").glob("trainlane-strays/*/more/c"))) == (2 if change == "add" else 0)


def test_a_point_changes_no_input_for_the_next_and_prune_frees_what_it_added():
    Path("data").mkdir()
    Path("data/a").write_text("1\n")
    script = f'cd "$DATA"; {IS_AS_STAGED}; echo 2 | tee a > b'

    run({"train": {"run": script}}, datasets={"DATA": "./data"}, sweep={"repeats": 2})

    assert command("prune")[0]["items"] == []
    assert "stray files" in [item["what"] for item in command("prune", "--older-than=0")[0]["items"]]


def test_a_copied_volume_is_reused_with_its_links_and_odd_names():
    made = "cd \"$OUTPUT_DIR\"; mkdir d empty; echo 1 > d/a; ln -s d link; touch $'\\xff'; mkfifo pipe"
    jobs = {"build": {"once": True, "run": made}}
    run(jobs)
    (output,) = Path(".trainlane").glob("once/*/output")
    before = sorted(output.iterdir())
    shutil.copyfile(output / "d/a", "a")
    Path("a").replace(output / "d/a")

    assert run(jobs)[0]["points"][0]["jobs"]["build"]["reused"]
    assert sorted(output.iterdir()) == before


def test_a_once_output_belongs_to_its_size():
    def reused(**size):
        return run({"build": {"once": True, "run": "true", **size}})[0]["points"][0]["jobs"]["build"][
            "reused"
        ]

    assert [reused(), reused(nodes=2), reused(devices=2), reused(nodes=2)] == [False, False, False, True]


SUCCESS = {"status": "succeeded", "accelerator": "cpu", "nodes": 1, "devices": 1, "metrics": {"loss": 0}}
FORGERIES = {
    "result": f"echo '{json.dumps(SUCCESS)}' > result.json; {STEP}",
    "request": f'sed -i \'s/"max": 1.0/"max": 9/\' request.json; grep -q \'"max": 9\' request.json; {STEP}',
    "steps": f"printf 'step,loss\\n1,0\\n' | tee steps.csv > devices.csv; {STEP}",
    "journal": 'sleep 0.3; sed -i \'s/"finished_at": null/"finished_at": "2100-01-01T00:00:00Z"/\' '
    """training.json; echo '{"step": 1, "loss": 0}'; exit 3""",
}


@pytest.mark.parametrize("record", FORGERIES)
def test_a_job_cannot_write_its_own_verdict(record):
    job = {"run": f'cd "$OUTPUT_DIR/.."; {FORGERIES[record]}', "expect": {"loss": {"max": 1}}}

    first, said = run({"train": job}, status=1)

    assert first["points"][0]["jobs"]["train"]["cause"] == (None if record == "journal" else "expectation")
    assert ("is not the job's to write" in said) == (record != "journal")
    assert not (job_folder(first) / "devices.csv").exists()
    command("resume", first["run"], status=1)


def test_a_result_that_a_job_wrote_before_its_launcher_died_is_not_believed():
    first, _ = run({"train": {"run": "exit 1"}}, status=1)
    journal = json.loads((job_folder(first) / "training.json").read_text())
    journal["attempts"][0] |= {"finished_at": None, "failure": None}
    (job_folder(first) / "training.json").write_text(json.dumps(journal | {"status": None, "failure": None}))
    (job_folder(first) / "result.json").write_text(json.dumps(SUCCESS))

    assert command("resume", first["run"], status=1)[0]["points"][0]["jobs"]["train"]["attempts"] == 2
