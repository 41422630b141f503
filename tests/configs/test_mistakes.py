import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainlane.configs.errors import InputError
from trainlane.configs.loading.profile_files import load_profiles
from trainlane.configs.plan import Bundle
from trainlane.configs.resolve.resolver import resolve
from trainlane.configs.schema.cluster import default_cluster
from trainlane.configs.schema.job import Job
from trainlane.configs.schema.pipeline import Pipeline

SOUND = "name: a\nparams: {MBS: 1}\njobs:\n  train:\n    run: x\n"


def test_every_mistake_is_told_at_once_in_the_files_order(refusal):
    message = refusal("""
        name: a
        acclerator: h100
        models:
          MODEL: https://me:hunter2@example.com/model.tar
        jobs:
          one:
            run: x
            needs: [two]
            nodes: many
          two:
            run: x
            run: y
            timeout: 30
    """)

    assert [line.strip().split(";")[0].split(" (")[0] for line in message.splitlines()] == [
        "6 problems",
        "p.yaml:2: acclerator: unknown key",
        "p.yaml:4: models.MODEL: this address holds a password or token, "
        "which would be stored with every run",
        "p.yaml:8: jobs.one.needs: is a cycle: one needs two needs one",
        "p.yaml:9: jobs.one.nodes: must be a whole number, not 'many'",
        "p.yaml:12: jobs.two.run: is given twice, first on line 11",
        "p.yaml:13: jobs.two.timeout: '30' is not a duration above zero",
    ]
    assert "did you mean `accelerator`?" in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ("    command: y", "p.yaml:6: jobs.train.command: unknown key; did you mean `run`?"),
        ("    sweep: {}", "jobs.train.sweep: unknown key; it belongs further out"),
        ("nodes: 2", "nodes: unknown key; it belongs in a job"),
        ("    kind: pytorch", "did you mean `pytorchjob`?"),
        ("    resources: {memroy: 1G}", "did you mean `memory`?"),
        ("    resources: {memory: 500GB}", "'500GB' is not a quantity"),
        ("    nodes: 0", "jobs.train.nodes: must be greater than or equal to 1, not 0"),
        ("    nodes: true", "must be a whole number, not true"),
        ("    env: {A: }", "jobs.train.env.A: has no value"),
        ("    env: {A-B: 1}", "'A-B' is not a variable name"),
        ("    needs: [trian]", "there is no job trian; did you mean `train`?"),
        ("    inputs: {X: job://train/output}", "is a cycle"),
        ("    inputs: {MBS: job://a/output}\n  a: {run: x, needs: []}", "is the same variable as params.MBS"),
        ("    upload: {../x: oss://b/p}", "must be a path inside the job's output folder"),
        ("    expect: {loss: {min: 2, max: 1}}", "no value could pass"),
        ("    metrics: {format: megatrn}", "did you mean `megatron`?"),
        ("    metrics: {patterns: {x: abc}}", "has no group"),
        ("  b: {run: x, once: true, needs: [train]}", "a `once` job can need only `once` jobs"),
        ("  b: {nodes: 2}", "p.yaml:6: jobs.b.run: is required"),
        ("    devices: 3\naccelerator: ascend-910", "ascend-910 cannot give 3 on a node, only 1, 2, 4, 8"),
        ("accelerator: h10", "p.yaml:6: accelerator: there is no profile 'h10'; did you mean `h100`?"),
        ("models: {M: Qwen/Qwen2.5}", "hf://Qwen/Qwen2.5"),
        ("models: {M: modelscop://a/b}", "did you mean modelscope://?"),
        ("models: {M: 'https://h/f?X-Amz-Signature=abc'}", "holds a password or token"),
        ("models: {NNODES: hf://a/b}", "trainlane sets this variable"),
        ("code: {SRC: ./absent}", "p.yaml:6: code.SRC: there is no absent"),
        ("schedule: {cron: 0 25 * * *}", "the hour of '0 25 * * *' is '25'; it takes 0 to 23"),
        ("schedule: {cron: '@daily', timezone: Beijing}", "'Beijing' is not a time zone"),
        ("per_accelerator: {h10: {}}", "p.yaml:6: per_accelerator.h10: there is no profile"),
        (
            "per_accelerator:\n  h100:\n    jobs: {train: {imag: x}}",
            "p.yaml:8: per_accelerator.h100.jobs.train.imag",
        ),
        ("per_accelerator: {h100: {jobs: {extra: {run: x}}}}", "only the file's own `jobs` can add"),
        ("per_accelerator: {h100: {sweep: {}}}", "cannot differ by accelerator"),
        (
            "sweep: {grid: {MSB: [1]}}",
            "sweep.grid.MSB: is neither a param nor a key of the pipeline; did you mean `MBS`?",
        ),
        ("sweep: {grid: {nodes: [1]}}", "write jobs.train.nodes"),
        (
            "sweep:\n  grid:\n    jobs.train.nodes: [1, x]",
            "p.yaml:8: sweep.grid.jobs.train.nodes[1]: must be a whole",
        ),
        ("sweep: {grid: {MBS: []}}", "is empty"),
        ("sweep: {grid: {name: [a, b]}}", "holds for the whole run"),
        ("sweep: {grid: {MBS: [1]}, exclude: [{MBS: 1}]}", "leaves no point to run"),
        ("sweep: {grid: {MBS: [1]}, exclude: [{accelerator: cpu}]}", "excludes nothing"),
        (
            "sweep: {grid: {accelerator: [cpu, h100]}, exclude: [{accelerator: H100}]}",
            "has no value H100, so this entry excludes nothing; did you mean `h100`?",
        ),
        ("sweep: {points: [{MBS: 1}, {MBS: 2}], exclude: [{MBS: [1, 2]}]}", "has no value [1, 2]"),
        ("sweep: {grid: {MBS: [1], params.MBS: [2]}}", "is given twice"),
        ("sweep: {grid: {GBS: [1]}}", "If not, params.GBS adds it"),
        ("  b: {run: x, once: y, needs: [train]}", "a `once` job can need only `once` jobs"),
        ("    resources: {memory: \uff15G}", "is not a quantity"),
        ("    metrics: {patterns: {x: '(a{99999999999})'}}", "is not a regular expression"),
        ("models: {M: 's3://AKID:se/cret@bucket/x'}", "holds a password or token"),
        ("models: {M: 'HTTPS://me:secret@h/x'}", "holds a password or token"),
        ("code: {SRC: 'git@example.com:team/x.git'}", "write git+ssh://git@example.com/team/x.git"),
        ('code: {SRC: "./a\\0"}', "holds a NUL character"),
        (f"code: {{SRC: ./{'long' * 99}}}", "there is no longlong"),
        ("accelerator: ~nobody-here.yaml", "cannot be read"),
        (f"models: {{M: {{source: 'hf://a/b', sha256: {'a' * 64}}}}}", "sha256: is for a single plain URL"),
        (
            "models: {A: {source: 'hf://a/a', mount: /m}, B: {source: 'hf://a/b', mount: /m/}}",
            "models.B.mount: A is mounted there too",
        ),
        ("models: {PET_NNODES: hf://a/b}", "trainlane sets this variable"),
        ("schedule: {cron: 0 2 * * fri-mon}", "the weekday of"),
        ("sweep: {repeats: 1001}", "has 1,001 points; a run holds at most 1,000 jobs"),
    ],
)
def test_a_mistake_is_told_with_its_fix(refusal, more, expected):
    assert expected in refusal(f"{SOUND}{more}\n")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"MSB": "2"}, "--set MSB: is neither a param nor a key of the pipeline; did you mean `MBS`?"),
        ({"jobs.trian.nodes": "2"}, "--set jobs.trian.nodes: `jobs` has no trian; did you mean `train`?"),
        ({"jobs.train.nodes": "two"}, "--set jobs.train.nodes: must be a whole number, not 'two'"),
        ({"jobs.train.node": "2"}, "--set jobs.train.node: unknown key; did you mean `nodes`?"),
        ({"jobs.train.once": "true"}, "only the file's own `jobs`"),
        ({"jobs.train.secrets": "[A"}, "--set jobs.train.secrets"),
        ({"sweep.repeats": "x"}, "--set sweep.repeats: must be a whole number"),
        ({"accelerator": ""}, "--set accelerator: has no value"),
        ({"jobs.train.nodes": ""}, "--set jobs.train.nodes: has no value"),
        ({"code.SRC": "/absent"}, "--set code.SRC: there is no /absent"),
        ({"sweep.grid.MSB": "[1]"}, "--set sweep.grid.MSB: is neither a param"),
        ({"sweep.grid.jobs.train.nodes": "[0]"}, "--set sweep.grid.jobs.train.nodes: must be greater"),
        ({"MBS": "\udcff"}, "--set MBS"),
    ],
)
def test_a_wrong_flag_is_blamed_on_the_flag(refusal, overrides, expected):
    assert expected in refusal(SOUND, overrides)


def test_a_vast_grid_is_refused_without_being_expanded(refusal):
    axes = "".join(f"    params.P{n}: {list(range(100))}\n" for n in range(20))

    assert "a run holds at most 1,000 jobs" in refusal(f"{SOUND}sweep:\n  grid:\n{axes}")


def test_a_mistake_in_every_job_is_told_for_the_first_few(refusal):
    lines = refusal(SOUND + "".join(f"  j{n}: {{run: x, needs: trian}}\n" for n in range(100))).splitlines()

    assert lines[-2:] == [
        "  p.yaml:35: jobs.j29.needs: there is no job trian; did you mean `train`?",
        "  and 70 more",
    ]


def test_too_many_jobs_are_refused_before_they_are_read(refusal):
    jobs = "".join(f"  j{n}: {{needs: absent}}\n" for n in range(1000))

    assert refusal(SOUND + jobs) == "p.yaml:3: jobs: has 1,001; a run holds at most 1,000 jobs"


@pytest.mark.parametrize(
    "more",
    [
        "schedule: {cron: 0 2 * 3-DEC 1-fri}",
        "code: {SRC: 'git+https://host:8443/team/x.git@main'}",
        "code: {SRC: 'git+ssh://git@host:22/team/x.git@main'}",
    ],
)
def test_what_only_looks_like_a_mistake_is_accepted(loaded, more):
    assert loaded(SOUND + more).plan.warnings == []


WORDS = [
    *Pipeline.model_fields,
    *Job.model_fields,
    "train",
    "grid",
    "points",
    "source",
    "cpu",
    "jobs.train.nodes",
]
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.sampled_from([*WORDS, "", "./x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=3),
    max_leaves=6,
)
PROFILES = load_profiles()


@given(
    st.dictionaries(st.sampled_from(list(Pipeline.model_fields)), ANYTHING, max_size=2),
    st.dictionaries(st.sampled_from(list(Job.model_fields)), ANYTHING, max_size=2),
)
def test_any_document_gives_a_plan_or_a_clear_error(top, job):
    pipeline = {"name": "a", "jobs": {"train": {"run": "x", **job}}, **top}

    with contextlib.suppress(InputError):
        assert resolve(Bundle(pipeline=pipeline, profiles=PROFILES, cluster=default_cluster())).points


def test_one_mistake_hides_no_independent_one(refusal, tmp_path):
    (tmp_path / "chip.yaml").write_text("name: chip\ndevices_per_node: 0")

    message = refusal("""
        name: p
        models: {M: nowhere}
        code: {SRC: ./gone}
        params: {NNODES: 1}
        jobs:
          a: {image: i}
          b: {run: x, needs: c, metrics: {format: megatorn}}
          d: {run: x, options: {grace: 1}, patch: {hostIPC: true}, accelerator: chip.yaml}
    """)

    assert sorted(line.split(": ")[1] for line in message.splitlines()[1:]) == [
        *("code.SRC", "devices_per_node", "jobs.a.run", "jobs.b.metrics.format", "jobs.b.needs"),
        *("jobs.d.options.grace", "jobs.d.patch.hostIPC", "models.M", "params.NNODES"),
    ]


def test_a_wrong_value_that_a_job_inherits_names_its_profile(refusal, tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINLANE_CONFIG", str(tmp_path))
    (tmp_path / "accelerators").mkdir()
    (tmp_path / "accelerators/site.yaml").write_text("name: site\npatch: {hostIPC: true}")
    (tmp_path / "accelerators/mine.yaml").write_text("name: mine\nextend: site")

    _, own, inherited = refusal("name: p\naccelerator: mine\njobs: {a: {run: x, nodes: 2, kind: pod}}").split(
        "\n"
    )

    own, inherited = sorted([own, inherited])
    assert inherited.endswith("(this value comes from the profile site, which mine extends)")
    assert ("jobs.a.kind" in own, "profile" in own) == (True, False)


@pytest.mark.parametrize(
    ("label", "value"), [("fault-retry-times", "10"), ("fault-scheduling", "force"), ("tor-affinity", "null")]
)
def test_following_the_advice_about_an_ascend_label_keeps_its_value(refusal, loaded, label, value):
    text = "name: p\naccelerator: ascend-910b\njobs: {a: {run: x, options: {%s}, labels: {%s}}}"
    options = {"rescheduling": "pod", "switch_affinity": "normal-schema"}

    def written():
        return ", ".join(f"{key}: {it}" for key, it in options.items())

    key, advised = re.search(
        r"write `(\w+): (.*)` under", refusal(text % (written(), f"{label}: '{value}'"))
    ).groups()
    options[key] = advised

    assert loaded(text % (written(), "")).plan.points[0].jobs["a"].typed_options.labels()[label] == value


@pytest.mark.parametrize(
    ("keys", "warned"),
    [
        ("params: {PATH: /data}", ["params.PATH"]),
        ("env: {PATH: '/opt:$PATH'}", ["env.PATH"]),
        ("env: {PATH: /bin}", []),
    ],
)
def test_a_value_that_would_lose_the_path_gets_a_warning(loaded, keys, warned):
    warnings = loaded(f"name: p\n{keys}\njobs: {{a: {{run: x}}}}").plan.warnings

    assert [warning.partition(" replaces the PATH")[0] for warning in warnings] == warned
