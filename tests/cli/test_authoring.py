"""init, validate, render, schema and the lists."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.support.laptop import laptop, trainlane
from trainlane.cli.main import LISTED
from trainlane.configs.loading.profile_files import BUILT_IN
from trainlane.pipelines.recipe_index import recipe_files

__all__ = ["laptop"]
EXAMPLES = Path(__file__).parents[2] / "examples"


def test_init_writes_a_file_that_is_valid_and_overwrites_nothing(laptop):
    trainlane("init")

    assert "reference is valid: 1 point" in trainlane("validate", "pipeline.yaml").stdout
    assert (laptop / "reference/train.py").is_file()
    (laptop / "pipeline.yaml").write_text("mine")
    assert "exists already" in trainlane("init", "sdxl", status=2).stderr
    assert (laptop / "pipeline.yaml").read_text() == "mine"


def test_init_writes_nothing_where_it_cannot_write_all(laptop):
    (laptop / "pipeline.yaml").symlink_to("elsewhere")

    assert "exists already" in trainlane("init", status=2).stderr
    assert "reference.yaml" in trainlane("init", "--to", "reference", status=2).stderr
    assert [path.name for path in laptop.iterdir()] == ["pipeline.yaml"]


def test_render_gives_the_warnings_too():
    done = trainlane("render", "reference", "--job=train", "--set=jobs.train.env.NNODES=2")

    assert "warning: jobs.train.env.NNODES has no effect" in done.stderr


def test_what_the_file_system_refuses_is_told_without_a_traceback():
    Path("a.log").write_text('{"step": 1, "loss": 2.5}\n')
    assert "File name too long" in trainlane("collect", "a.log", "--csv", "long" * 99, status=1).stderr


def test_the_keys_that_init_suggests_are_valid(laptop):
    trainlane("init")
    head, suggestions = (laptop / "pipeline.yaml").read_text().split("\n# More keys of a job:\n")
    lines = [line[2:] for line in suggestions.splitlines() if not line.endswith("):")]
    (laptop / "pipeline.yaml").write_text(head + "\n".join(lines))

    assert "4 points" in trainlane("validate", "pipeline.yaml").stdout


def test_validate_lists_the_points_and_the_most_devices():
    document = json.loads(trainlane("validate", EXAMPLES / "nightly.yaml", "--json").stdout)

    shapes = [(point["accelerator"], point["jobs"]["train"]["nodes"]) for point in document["points"]]
    assert shapes == [("ppu-810e", 1), ("ppu-810e", 4), ("h100", 1), ("h100", 4)]
    assert document["most_devices"] == 64
    assert "at most 64 devices at a time" in trainlane("validate", EXAMPLES / "nightly.yaml").stdout


@pytest.mark.parametrize(
    ("flags", "kinds"),
    [
        ([], ["WorkflowTemplate", "CronWorkflow"]),
        (["--workflow"], ["Workflow"]),
        (["--job=train"], ["Pod"]),
        (["--job=train", "--set=jobs.train.nodes=2"], ["PyTorchJob"]),
    ],
)
def test_render_needs_no_cluster(flags, kinds):
    documents = list(yaml.safe_load_all(trainlane("render", EXAMPLES / "nightly.yaml", *flags).stdout))

    assert [document["kind"] for document in documents] == kinds
    assert (
        json.loads(trainlane("render", EXAMPLES / "nightly.yaml", *flags, "--json").stdout)["items"]
        == documents
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["validate", "referense"], "did you mean `reference`?"),
        (["render", "reference", "--job=trian"], "did you mean `train`?"),
        (["validate", "reference", "--set", "STEPS"], "write KEY=VALUE"),
        (["validate", "reference", "--cluster", "prod"], "has no cluster 'prod'"),
        (["valdate"], "validate"),
    ],
)
def test_a_wrong_argument_is_bad_input(arguments, expected):
    assert expected in trainlane(*arguments, status=2).stderr


def test_the_schemas_accept_the_built_in_files_and_refuse_a_typo():
    def validator(*name):
        return jsonschema.Draft202012Validator(json.loads(trainlane("schema", *name).stdout))

    pipelines, profiles = validator(), validator("accelerator")

    for path in recipe_files().values():
        pipelines.validate(yaml.safe_load(path.read_text()))
    for path in BUILT_IN.glob("*.yaml"):
        profiles.validate(yaml.safe_load(path.read_text()))
    assert not pipelines.is_valid({"name": "a", "jobs": {"t": {"run": "x", "nods": 2}}})
    assert not validator("cluster").is_valid({"name": "a"})


def test_the_lists_name_what_is_built_in():
    recipes = json.loads(trainlane("recipes", "--json").stdout)["recipes"]

    assert all(recipe["description"] for recipe in recipes)
    assert "reference" in trainlane("recipes").stdout
    assert "alibabacloud.com/ppu" in trainlane("accelerators").stdout


@pytest.mark.parametrize("name", LISTED)
def test_every_command_has_help(name):
    assert "Usage:" in trainlane(name, "--help").stdout


@pytest.mark.parametrize(
    ("words", "expected"), [("trainlane val", "validate"), ("trainlane run refe", "reference")]
)
def test_a_shell_completes_commands_and_recipes(words, expected):
    asked = {"_TRAINLANE_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}

    done = subprocess.run(
        [Path(sys.executable).with_name("trainlane")], env=asked, capture_output=True, text=True
    )

    assert done.stdout == f"plain,{expected}\n"


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"pydantic", "yaml"}),
        (["validate", "reference"], {"hera", "botocore", "pycurl"}),
        (["render", "reference"], {"botocore", "pycurl"}),
    ],
)
def test_a_command_imports_only_what_it_needs(arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "trainlane", *arguments]

    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr

    assert "click" in imported
    assert not unwanted & {line.rpartition("|")[2].strip() for line in imported.splitlines()}


def test_validate_takes_a_python_file(tmp_path):
    file = tmp_path / "dag.py"
    file.write_text("from hera.workflows import Workflow\nw = Workflow(name='mine')")
    assert "defines the workflow mine" in trainlane("validate", file).stdout

    file.write_text("\nundefined")
    assert "dag.py:2: NameError" in trainlane("validate", file, status=2).stderr
