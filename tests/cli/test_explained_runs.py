"""The rules of a run with `--explain`, on trainers that need no PyTorch."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support.laptop import laptop, trainlane  # noqa: F401
from trainlane.configs.errors import InputError
from trainlane.configs.resolve.resolver import resolve
from trainlane.pipelines.argo.workflow import bundle_of, workflow
from trainlane.pipelines.recipe_index import load_pipeline
from trainlane.steps.train.supervisor import step_limit

TRAINER = (
    "echo ${TRAINLANE_EXPLAIN_STEPS-none} > $OUTPUT_DIR/steps; "
    """for n in $(seq 1 %d); do echo '{"step": '$n', "loss": '$L', "total_steps": 900}'; sleep 0.01; done"""
)


def write(jobs, **keys):
    document = {"name": "p", "params": {"L": 1}, "jobs": jobs, **keys}
    Path("p.yaml").write_text(yaml.safe_dump(document, sort_keys=False))


def run(*flags, status=0):
    return json.loads(trainlane("run", "p.yaml", "--json", *flags, status=status).stdout)


def test_it_shortens_training_alone_and_judges_and_delivers_nothing(monkeypatch):
    monkeypatch.setattr(step_limit, "_HOOK_DELAY_S", 0)
    nowhere = {"upload": {".": "s3://none/x"}, "expect": {"loss": {"max": 0}}}
    write(
        {
            "prepare": {"once": True, "run": "L=1; " + TRAINER % 20, "upload": nowhere["upload"]},
            "count": {"run": 'for n in $(seq 1 20); do echo "$n/20 [00:01<00:01, 9.00it/s]"; done'},
            "train": {"run": TRAINER % 900, **nowhere},
            "export": {"run": "false"},
            "score": {"run": "false"},
        },
        sweep={"grid": {"L": [1, 2]}, "repeats": {"max": 3}},
        parity={"baseline": {"L": 1}},
    )
    result = run("--explain-steps", 5)
    base, other = (point["jobs"] for point in result["points"])
    assert (result["status"], result["rankings"], result["trends"]) == ("succeeded", [], [])
    assert [(job["status"], job["cut_short"]) for job in other.values()] == [
        *[("succeeded", False)] * 2,
        ("succeeded", True),
        *[("skipped", False)] * 2,
    ]
    assert "train, which --explain has cut short" in other["score"]["failure"]["message"]
    train = other["train"]
    assert (train["parity"], train["checks"], train["findings"], train["uploaded"]) == (None, [], [], [])
    assert (base["train"]["explanation"]["baseline"], train["explanation"]["baseline"]) == (None, "p1-l-1")
    assert train["explanation"].keys() >= {"baseline", "setup", "speed", "numbers", "first_nonfinite"}
    folder = Path(result["folder"])
    assert json.loads((folder / "p2-l-2/train/result.json").read_text()) == train
    assert len((folder / "p2-l-2/train/steps.csv").read_text().splitlines()) == 1 + 5
    seen = {path.parts[-3]: path.read_text() for path in folder.glob("*/*/output/steps")}
    assert seen == {"prepare": "none\n", "train": "5\n"}
    assert not list(Path(".trainlane/history").rglob("*.json"))


def test_it_leaves_later_runs_no_once_output_that_fails_its_checks(tmp_path):
    loss = tmp_path / "loss"
    prepare = {"once": True, "run": f"L=$(cat {loss}); " + TRAINER % 3, "expect": {"loss": {"max": 1}}}
    write({"prepare": prepare | {"accept": ["ended-early"]}})
    loss.write_text("5")
    assert run("--explain", status=1)["points"][0]["jobs"]["prepare"]["cause"] == "expectation"

    loss.write_text("0.5")
    made = run()["points"][0]["jobs"]["prepare"]
    assert (made["reused"], made["metrics"]["loss"]) == (False, 0.5)


def test_it_is_no_success_to_build_on_and_no_baseline_for_parity():
    write({"train": {"run": TRAINER % 3}})
    ordinary = run("--set", "jobs.train.accept=[ended-early]")
    explained = run("--explain")
    job = explained["points"][0]["jobs"]["train"]
    assert (explained["explain_steps"], job["findings"], job["cut_short"]) == (12, [], False)
    assert ordinary["points"][0]["jobs"]["train"]["explanation"] is None
    against = ("--set", f"parity.baseline_run={explained['run']}")
    job = run("--explain", *against)["points"][0]["jobs"]["train"]
    assert job["explanation"]["baseline"] == f"{explained['run']}/main"
    assert "short, explained run" in trainlane("run", "p.yaml", *against, status=1).output

    write({"train": {"run": "true"}}, name="q", models={"M": "run://p/train/output"})
    assert ordinary["run"] in json.dumps(run()["points"][0]["jobs"]["train"]["inputs"])
    named = f"models.M=run://{explained['run']}/train/output"
    assert "--explain" in trainlane("run", "p.yaml", "--set", named, status=1).output
    trainlane("prune", "--older-than", "0", "--keep", "0", "--yes")
    left = {path.name for path in Path(".trainlane/runs").iterdir()}
    assert ordinary["run"] in left and explained["run"] not in left


@pytest.mark.parametrize(("typed", "steps"), [("", None), ("true", 12), ("No", None), ("40", 30), ("5", 5)])
def test_the_field_in_the_argo_ui(typed, steps):
    assert from_the_ui(typed).explain_steps == steps


def test_the_field_refuses_other_words_and_leaves_a_param_its_name():
    with pytest.raises(InputError, match="true, or a number of steps"):
        from_the_ui("please")
    job = from_the_ui("please", params={"explain": "no"})
    assert (job.explain_steps, job.env["explain"]) == (None, "please")


def from_the_ui(typed, **keys):
    write({"train": {"run": "true", "image": "i", "max_steps": 30}}, **keys)
    loaded = load_pipeline("p.yaml")
    made = workflow(loaded.bundle, loaded.plan)
    (field,) = (each for each in made["spec"]["arguments"]["parameters"] if each["name"] == "explain")
    field["value"] = typed
    return resolve(bundle_of(made)).points[0].jobs["train"]


def test_no_reader_takes_it_for_an_ordinary_run():
    write({"train": {"run": TRAINER % 3, "accept": ["ended-early"]}})
    ordinary, explained = run()["run"], run("--explain")["run"]
    for pair in ((ordinary, explained), (explained, ordinary)):
        assert f"{explained} is a short run" in trainlane("compare", *pair).stderr
        assert "can pass no check" in trainlane("compare", *pair, "--check", status=1).stderr
        assert "join it only with others" in trainlane("report", *pair, status=2).stderr
    junit = trainlane("report", explained, "--format=junit").stdout
    assert 'tests="1" failures="0" errors="0" skipped="1"' in junit and "Succeeded with --explain" in junit
    listed = json.loads(trainlane("list", "--volume=.trainlane", "--json").stdout)["runs"]
    assert [each["run"] for each in listed if "--explain" in each["main_result"]] == [explained]


def test_the_terminal_says_how_many_explanations_it_leaves_out(monkeypatch):
    monkeypatch.setattr("trainlane.cli.show_result.MAX_ITEMS", 1)
    write({"train": {"run": TRAINER % 1}}, sweep={"grid": {"L": [1, 2]}})
    assert "` has 1 more." in trainlane("run", "p.yaml", "--explain").stdout
