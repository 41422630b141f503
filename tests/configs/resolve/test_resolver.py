from fractions import Fraction

import pytest

from tests.support.documents import cluster_with
from trainlane.configs.errors import InputError
from trainlane.configs.schema.fields import scale

BASE = "name: a\nparams: {MBS: 1, LR: 1e-5}\njobs:\n  train: {run: x}\n"


def values(plan, *names):
    return [tuple(point.params[name] for name in names) for point in plan.points]


def only_job(loaded_pipeline):
    (point,) = loaded_pipeline.plan.points
    return point.jobs["train"]


def test_later_layers_win(loaded):
    layers = ["profile", "cluster", "pipeline", "special", "point", "flag"]

    def env(layer):
        return dict.fromkeys(map(str.upper, layers[layers.index(layer) :]), layer)

    profile = f"name: chip\nenv: {env('profile')}\nimage: i"
    text = f"""
        name: a
        accelerator: ./chip.yaml
        jobs: {{train: {{run: x, env: {env("pipeline")}}}}}
        per_accelerator: {{./chip.yaml: {{jobs: {{train: {{env: {env("special")}}}}}}}}}
        sweep: {{points: [{{jobs.train.env: {env("point")}}}]}}
    """
    folder = loaded(BASE).bundle.base
    with open(f"{folder}/chip.yaml", "w") as file:  # noqa: PTH123
        file.write(profile)
    cluster = cluster_with(accelerators={"chip": {"env": env("cluster")}})

    job = only_job(loaded(text, {"jobs.train.env.FLAG": "flag"}, cluster))

    assert job.env == {layer.upper(): layer for layer in layers}


def test_a_job_gets_a_whole_node_or_its_share(loaded):
    whole = only_job(loaded(BASE, {"accelerator": "ppu-810e"}))
    quarter = only_job(loaded(BASE, {"accelerator": "ppu-810e", "jobs.train.devices": "4"}))
    none = only_job(
        loaded(BASE, {"accelerator": "ppu-810e", "jobs.train.devices": "0", "jobs.train.nodes": "2"})
    )

    assert (whole.devices, whole.kind, whole.resources["memory"]) == (16, "pod", "500G")
    assert quarter.resources == {"cpu": "22500m", "memory": "125G", "shm": "125G"}
    assert (none.resource, none.device_type, none.backend, none.kind, none.patch) == (
        None,
        "cpu",
        "gloo",
        "job",
        {},
    )


@pytest.mark.parametrize(
    ("whole", "share", "part"),
    [("1Ti", Fraction(1, 8), "128Gi"), ("100m", Fraction(1, 3), "33m"), ("8", 2, "16")],
)
def test_quantities_scale(whole, share, part):
    assert scale(whole, Fraction(share)) == part


def test_the_cluster_rewrites_images_and_adds_its_env(loaded):
    cluster = cluster_with(
        registries={"hub.example/": "x/", "hub.example/team": "vpc.example/team"}, env={"P": 1}
    )

    job = only_job(loaded(BASE, {"jobs.train.image": "hub.example/team/torch:2"}, cluster))

    assert (job.image, job.env["P"]) == ("vpc.example/team/torch:2", "1")


def test_grid_points_exclude_and_repeats_combine(loaded):
    sweep = """sweep:
      grid: {MBS: [1, 2]}
      points: [{LR: 1e-5, jobs.train.nodes: 1}, {LR: 0.10, jobs.train.nodes: 3}]
      exclude: [{MBS: 2, LR: 1e-5}]
      repeats: 2
      parallel: 2
    """

    plan = loaded(BASE + sweep).plan

    assert values(plan, "MBS", "LR") == [("1", "1e-5"), ("1", "0.10"), ("2", "0.10")] * 2
    assert [point.jobs["train"].nodes for point in plan.points] == [1, 3, 3] * 2
    assert [point.repeat for point in plan.points] == [1, 1, 1, 2, 2, 2]
    assert plan.points[1].id == "p2-lr-0-10-nodes-3-mbs-1"
    assert plan.most_devices() == 6


def test_a_flag_pins_its_axis_and_keeps_values_that_go_together(loaded):
    text = BASE + "sweep: {grid: {SEED: [1, 2]}, points: [{MBS: 1, LR: a}, {MBS: 2, LR: b}]}"

    assert values(loaded(text, {"SEED": "7"}).plan, "SEED", "MBS") == [("7", "1"), ("7", "2")]
    assert values(loaded(text, {"MBS": "2"}).plan, "SEED", "LR") == [("1", "b"), ("2", "b")]
    assert values(loaded(text, {"MBS": "9", "SEED": "1"}).plan, "MBS", "LR") == [("9", "a"), ("9", "b")]
    assert len(loaded(text, {"sweep": "null"}).plan.points) == 1


def test_a_cluster_skips_by_name_the_accelerators_that_it_lacks(loaded, refusal):
    text = BASE + "sweep: {grid: {accelerator: [h100, ppu-810e]}}"
    cluster = cluster_with(accelerators={"ppu-810e": None})

    plan = loaded(text, cluster=cluster).plan

    assert [point.skipped for point in plan.points] == ["the cluster site has no h100", None]
    assert (
        refusal(text, {"accelerator": "h100"}, cluster)
        == "--set accelerator: the cluster site has no h100; choose from ppu-810e"
    )


def test_points_never_upload_over_each_other(loaded):
    text = "name: a\njobs: {train: {run: x, upload: {.: 'oss://b/m/'}}}\n"

    assert only_job(loaded(text)).upload == {".": "oss://b/m/"}
    assert [
        point.jobs["train"].upload["."] for point in loaded(text, {"sweep.repeats": "2"}).plan.points
    ] == [
        "oss://b/m/p1",
        "oss://b/m/p2",
    ]


def test_a_new_source_keeps_the_mount_and_drops_the_old_revision(loaded):
    text = BASE + "models: {MODEL: {source: 'hf://a/b', revision: v1, mount: /m}}"

    spec = loaded(text, {"models.MODEL": "hf://c/d"}).plan.points[0].inputs["MODEL"].spec

    assert (spec.source, spec.revision, spec.mount) == ("hf://c/d", None, "/m")


def test_a_key_with_dots_can_be_set(loaded):
    job = only_job(loaded(BASE, {"jobs.train.labels.example.com/team": "0010"}))

    assert job.labels == {"example.com/team": "0010"}


def test_needs_defaults_to_the_job_above_and_includes_what_is_read(loaded):
    plan = loaded("""
        name: a
        params: {P: 1}
        jobs:
          a: {run: x, nodes: 2}
          build: {run: x, once: true}
          b: {run: x, nodes: 3, needs: []}
          c: {run: x, inputs: {FROM: job://a/output}}
    """).plan
    jobs = plan.points[0].jobs

    assert {name: job.needs for name, job in jobs.items()} == {"a": [], "build": [], "b": [], "c": ["b", "a"]}
    assert (jobs["a"].env, jobs["build"].env) == ({"P": "1"}, {})
    assert plan.most_devices() == 6


def test_placeholders_load_but_cannot_run(loaded):
    text = (
        "name: a\ndatasets: {D: '<required: your data>'}\njobs: {t: {run: x, image: '<required: an image>'}}"
    )

    with pytest.raises(InputError, match=r"datasets\.D=…  \(your data\)"):
        loaded(text).require_complete(local=True)
    with pytest.raises(InputError, match=r"jobs\.t\.image"):
        loaded(text, {"datasets.D": "oss://b/d"}).require_complete()
    loaded(text, {"datasets.D": "oss://b/d"}).require_complete(local=True)


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ("{run: pip install vllm}", "vendor's patches"),
        ("{run: x, env: {MASTER_PORT: 1}}", "env.MASTER_PORT has no effect"),
        ("{run: 'x {{params.MBS}}'}", "there is no template language"),
        ("{run: x, resources: {shm: 1000Gi}}", "counts against memory"),
        ("{run: x, resources: {shm: 64}}", "shm: 64 is less than 1 MiB"),
        ("{run: x, env: {D: 1}}", "env.D has no effect, since the input's path wins"),
        ("{run: x, timeout: 4d}", "longer than schedule.deadline"),
    ],
)
def test_what_is_legal_but_probably_wrong_gets_a_warning(loaded, job, expected):
    head = "name: a\naccelerator: ppu-810e\nparams: {MBS: 1}\nschedule: {cron: '0 2 * * MON-FRI'}\n"

    (warning,) = loaded(f"{head}datasets: {{D: 'oss://b/d'}}\njobs: {{t: {job}}}").plan.warnings

    assert expected in warning


def test_a_channel_that_the_cluster_lacks_gets_a_warning(loaded):
    text = BASE + "notify: {to: taem}"
    cluster = cluster_with(notify={"team": {"type": "slack", "secret": "s"}})

    assert loaded(text).plan.warnings == []
    assert loaded(text, cluster=cluster).plan.warnings == [
        "notify.to: the cluster site has no channel taem; did you mean `team`?"
    ]


def test_a_once_job_in_the_middle_does_not_break_the_chain(loaded):
    text = "name: a\njobs: {a: {run: x}, b: {run: x, once: true}, c: {run: x}, d: {run: x}}"

    jobs = loaded(text).plan.points[0].jobs

    assert {name: job.needs for name, job in jobs.items()} == {"a": [], "b": [], "c": ["a", "b"], "d": ["c"]}


def test_per_accelerator_applies_however_the_profile_file_is_spelled(loaded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "chip.yaml").write_text("name: chip")
    text = BASE + "per_accelerator: {./chip.yaml: {params: {MBS: 8}}}"

    assert values(loaded(text, {"accelerator": "chip.yaml"}).plan, "MBS") == [("8",)]


def test_one_address_with_and_without_a_slash_is_shared(loaded):
    sweep = "sweep: {grid: {jobs.train.upload.m: ['oss://b/m', 'oss://b/m/']}}"

    points = loaded(BASE + sweep).plan.points

    assert [point.jobs["train"].upload["m"] for point in points] == [f"oss://b/m/{p.id}" for p in points]


def test_exclude_leaves_points_that_lack_its_axis(loaded):
    sweep = "sweep: {points: [{MBS: 1, LR: a}, {MBS: 1}, {MBS: 2, LR: a}], exclude: [{MBS: 1, LR: a}]}"

    assert values(loaded(BASE + sweep).plan, "MBS", "LR") == [("1", "1e-5"), ("2", "a")]


ONCE = """
name: a
datasets: {D: 'oss://b/d'}
jobs:
  fetch: {run: x, once: true}
  build: {run: x, once: true, inputs: {FROM: job://fetch/output}}
  train: {run: x}
sweep:
"""


@pytest.mark.parametrize(
    ("axis", "key"),
    [("retries: [1, 2]", "retries"), ("expect.loss.max: [1, 2]", "expect"), ("timeout: [1h, 2h]", "timeout")],
)
def test_a_sweep_cannot_vary_what_a_once_job_would_run_only_once_for(refusal, axis, key):
    message = refusal(f"{ONCE}  grid:\n    jobs.build.{axis}")

    assert message.startswith("p.yaml:9: sweep.grid.jobs.build.")
    assert f"build is a `once` job, so it would run once for all values of {key}" in message


@pytest.mark.parametrize(
    "run",
    ["x $N", 'x "${N:-1}"', "N=${N:-1}; x", "x $((2 * N))", "x $N; N=1", "printenv N", "x os.environ['N']"],
)
def test_a_once_job_that_reads_a_param_is_refused(refusal, run):
    message = refusal(f"name: a\nparams: {{N: 1}}\njobs:\n  b:\n    once: true\n    run: |\n      {run}")

    assert message.startswith("p.yaml:6: jobs.b.run: reads the param N, but a `once` job gets no params")


@pytest.mark.parametrize(
    "job",
    [
        "run: x $N, env: {N: 2}",
        "run: x $NNODES --N 1",
        "run: 'N=2; x $N'",
        "run: 'for N in 1 2; do x $N; done'",
        'run: "# not $N\\nx"',
    ],
)
def test_a_once_job_may_have_its_own_variable_of_a_params_name(loaded, job):
    assert loaded(f"name: a\nparams: {{N: 1}}\njobs:\n  b: {{once: true, {job}}}").plan.warnings == []


@pytest.mark.parametrize(
    "other",
    [
        "jobs.build.devices: 1",
        "jobs.build.env.N: 2",
        "jobs.fetch.run: y",
        "accelerator: h100",
        "datasets.D: 'oss://b/e'",
    ],
)
def test_a_once_job_may_differ_where_its_output_is_another(loaded, other):
    points = loaded(f"{ONCE}  points: [{{}}, {{jobs.build.nodes: 2, {other}}}]").plan.points

    assert [point.jobs["build"].nodes for point in points] == [1, 2]


@pytest.mark.parametrize(
    "flag", [{"jobs.train.env.A": "5"}, {"jobs.train.env": "{A: 5}"}, {"jobs.train": "{env: {A: 5}}"}]
)
def test_an_overridden_path_counts_as_a_param_however_it_is_spelled(loaded, flag):
    (point,) = loaded("name: p\nparams: {B: 1}\njobs: {train: {run: x}}", flag | {"B": "2"}).plan.points

    assert (point.params, point.varied) == ({"B": "2", "jobs.train.env.A": "5"}, {})
    assert point.jobs["train"].env == {"A": "5", "B": "2"}
