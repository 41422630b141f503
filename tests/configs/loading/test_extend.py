"""What teams share: `extend`, a top-level `env`, `x-` keys and a job's own accelerator."""

import json
import re
import textwrap
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.documents import cluster_with
from trainlane.configs.errors import InputError
from trainlane.configs.loading.json_schema import json_schema
from trainlane.configs.loading.pipeline_file import local_path
from trainlane.pipelines.recipe_index import RECIPES, load_pipeline

BASE = """
    name: base
    models: {MODEL: {source: "hf://a/b", revision: v1, include: ["*.json"]}}
    code: {SRC: ./src}
    params: {MBS: 1, OLD: 1}
    env: {A: base, B: base}
    jobs:
      train:
        run: go
        retries: 2
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Writes the files, and loads the first."""
    monkeypatch.chdir(tmp_path)

    def load(texts, **settings):
        for name, text in ({"shared/src/a.py": "", "shared/base.yaml": BASE} | texts).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(textwrap.dedent(text).lstrip("\n"))
        return load_pipeline(next(iter(texts)), **settings)

    return load


def mistakes(files, texts, **settings):
    with pytest.raises(InputError) as caught:
        files(texts, **settings)
    return str(caught.value)


def test_a_file_merges_over_its_base_and_adds_jobs(files, tmp_path):
    team = """
        extend: ../shared/base.yaml
        name: team
        x-small: &small {nodes: 2, env: {B: job}}
        models: {MODEL: "hf://c/d"}
        params: {MBS: 4, OLD: null}
        env: {A: team}
        jobs:
          evaluate: {run: judge}
          train: *small
    """
    loaded = files({"team/p.yaml": team})

    (point,) = loaded.plan.points
    train, evaluate = point.jobs.values()
    assert (train.run, train.retries, train.nodes, evaluate.needs) == ("go", 2, 2, ["train"])
    assert (train.env, evaluate.env["B"]) == ({"A": "team", "B": "job", "MBS": "4"}, "base")
    model = point.inputs["MODEL"].spec
    assert (model.source, model.revision, model.include) == ("hf://c/d", None, ["*.json"])
    assert local_path(point.inputs["SRC"].spec.source, loaded.bundle.base) == tmp_path / "shared/src"
    assert not {"extend", "x-small"} & loaded.bundle.pipeline.keys()
    jsonschema.validate(yaml.safe_load(textwrap.dedent(team)), json_schema("pipeline"))


def test_every_local_path_stays_relative_to_the_file_that_gave_it(files, tmp_path):
    base = """
        name: base
        accelerator: chip.yaml
        jobs: {train: {run: x}, other: {run: x, accelerator: ./chip.yaml}}
        per_accelerator: {chip.yaml: {code: {SRC: {source: ./src}}}}
        sweep: {grid: {datasets.D: [., ./src]}, exclude: [{datasets.D: ./src}]}
    """
    texts = {
        "p.yaml": "extend: a/mid.yaml",
        "a/mid.yaml": "extend: ../shared/base.yaml",
        "shared/base.yaml": base,
    }

    (point,) = files(texts | {"shared/chip.yaml": "name: mine"}).plan.points

    assert {name: it.spec.source for name, it in point.inputs.items()} == {
        "SRC": "./shared/src",
        "D": "./shared",
    }
    assert [job.accelerator for job in point.jobs.values()] == ["mine", "mine"]


def test_a_recipe_brings_its_own_folder(files):
    (point,) = files({"reference.yaml": "extend: reference\nname: mine"}).plan.points

    assert Path(point.inputs["SRC"].spec.source).is_relative_to(RECIPES.resolve())


def test_a_null_in_a_later_layer_still_removes_its_key(files):
    own = """
        extend: shared/base.yaml
        per_accelerator: {cpu: {params: {OLD: null}}}
    """
    assert files({"p.yaml": own}).plan.points[0].params == {"MBS": "1"}
    own = "extend: shared/base.yaml\naccelerator: ppu-810e\njobs: {train: {patch: {spec: {hostIPC: null}}}}"
    assert "hostIPC" not in files({"p.yaml": own}).plan.points[0].jobs["train"].patch["spec"]


def test_each_mistake_names_the_file_and_line_that_gave_the_value(files):
    own = "extend: shared/base.yaml\nmodels: {MODEL: nowhere}\njobs:\n  train: {nodes: many}"
    base = BASE.replace("retries: 2", "retries: -1").replace("./src", "./gone")

    lines = mistakes(files, {"p.yaml": own, "shared/base.yaml": base}).splitlines()[1:]

    assert [line.split(": ")[:2] for line in lines] == [
        ["  p.yaml:2", "models.MODEL.source"],
        ["  p.yaml:4", "jobs.train.nodes"],
        ["  shared/base.yaml:3", "code.SRC"],
        ["  shared/base.yaml:9", "jobs.train.retries"],
    ]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (
            {"a.yaml": "extend: b.yaml", "b.yaml": "\nname: b\nextend: ./a.yaml"},
            "b.yaml:2: extend: is a circle: a.yaml extends b.yaml extends a.yaml",
        ),
        ({"a.yaml": "extend: a.yaml"}, "a.yaml:1: extend: is a circle"),
        ({"a.yaml": "extend: referense"}, "did you mean `reference`?"),
        ({"a.yaml": "extend: [b.yaml]"}, "must be one pipeline file or recipe"),
        ({"a.yaml": "extend: b.yaml", "b.yaml": "a: ["}, "b.yaml:"),
        ({f"{n}.yaml": f"extend: {n + 1}.yaml" for n in range(30)}, "more than 20 files"),
    ],
)
def test_a_bad_extend(files, texts, message):
    assert message in mistakes(files, texts)


def test_the_top_level_env_can_be_set_and_swept_and_a_param_may_still_be_called_env(files):
    text = "name: p\nparams: {env: dev}\njobs: {train: {run: x}}\nsweep: {grid: {env.A: [1, 2]}}"

    points = files({"p.yaml": text}, overrides={"env": "prod", "env.B": "0010"}).plan.points

    assert [point.jobs["train"].env for point in points] == [
        {"A": a, "B": "0010", "env": "prod"} for a in "12"
    ]


MIXED = (
    "name: p\naccelerator: h100\njobs:\n  tokenize: {run: x, accelerator: cpu}\n  train: {run: x, image: i}"
)


def test_a_job_with_its_own_accelerator_keeps_off_the_pipelines_nodes(files):
    (point,) = files({"p.yaml": MIXED}, cluster=cluster_with(accelerators={"h100": {}})).plan.runnable

    tokenize, train = point.jobs.values()
    assert (tokenize.accelerator, tokenize.resource, tokenize.node_selector, tokenize.patch) == (
        "cpu",
        None,
        {},
        {},
    )
    assert (point.accelerator, train.resource, train.devices) == ("h100", "nvidia.com/gpu", 8)


def test_a_jobs_own_accelerator_must_exist_and_be_in_the_cluster(files):
    cluster = cluster_with(accelerators={"h100": {}})

    assert "p.yaml:4: jobs.tokenize.accelerator: there is no profile 'cpus'" in mistakes(
        files, {"p.yaml": MIXED.replace("cpu", "cpus")}
    )
    assert "has no a100" in mistakes(files, {"p.yaml": MIXED.replace("cpu", "a100")}, cluster=cluster)


VALUES = st.recursive(
    st.sampled_from([None, 1, "x", "./src", "a.yaml", True]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["train", "MODEL", "source", "patch", "grid", "cpu", "jobs", "accelerator"]),
            inner,
            max_size=2,
        )
    ),
    max_leaves=5,
)
KEYS = st.dictionaries(
    st.sampled_from(["jobs", "models", "env", "sweep", "per_accelerator", "accelerator"]), VALUES, max_size=2
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(own=KEYS, middle=KEYS)
def test_any_values_in_an_extending_file_load_or_are_refused(files, own, middle):
    texts = {
        "p.yaml": own | {"extend": "shared/mid.yaml"},
        "shared/mid.yaml": middle | {"extend": "base.yaml"},
    }
    try:
        assert (
            files({name: json.dumps(data) for name, data in texts.items()}).plan.pipeline.name == "base-mid-p"
        )
    except InputError as error:
        assert ".yaml" in str(error)


def test_a_wrong_value_from_an_anchor_names_the_anchors_line(files):
    text = """
        name: p
        x-env: &env
          not-a-name: 1
        x-job: &job
          run: x
          retries: many
          env: *env
        jobs:
          a: *job
          b: {<<: [*job], nodes: 0}
          c: {<<: *job, retries: -1, env: {}}
    """
    places = [line.split(": ")[:2] for line in mistakes(files, {"p.yaml": text}).splitlines()[1:]]

    assert [f"{where.strip()} {key}" for where, key in places] == [
        *("p.yaml:3 jobs.a.env.not-a-name", "p.yaml:3 jobs.b.env.not-a-name"),
        *("p.yaml:6 jobs.a.retries", "p.yaml:6 jobs.b.retries"),
        *("p.yaml:10 jobs.b.nodes", "p.yaml:11 jobs.c.retries"),
    ]


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("Big_LR.yaml", "reference-big-lr"),
        ("reference.yaml", "reference-reference"),
        ("reference-big.yaml", "reference-big"),
        ("微调.yaml", "reference-[0-9a-f]{6}"),
        (f"{'x' * 60}.yaml", "reference-x{35}-[0-9a-f]{6}"),
    ],
)
def test_a_file_does_not_take_over_the_name_of_its_base(files, file, name):
    assert re.fullmatch(name, files({file: "extend: reference"}).plan.pipeline.name)


def test_each_file_of_a_chain_has_its_own_name(files):
    texts = {"c.yaml": "extend: b.yaml", "b.yaml": "extend: reference"}

    assert files(texts).plan.pipeline.name == "reference-b-c"
