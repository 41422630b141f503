"""The recipes whose frameworks need a GPU. Each one's command is checked against the released package."""

import json
import os
import re
import shutil
import subprocess

import pytest

from tests.frameworks import environments
from tests.frameworks.runs import OFFLINE, ON_LOOPBACK
from trainlane.pipelines.recipe_index import RECIPES, load_pipeline

PORTABLE = {
    "NNODES": "2",
    "NODE_RANK": "1",
    "NPROC_PER_NODE": "8",
    "MASTER_ADDR": "head",
    "MASTER_PORT": "29500",
}
FOLDERS = {name: f"/my {name}" for name in ("MODEL", "DATA", "TOOLS", "OUTPUT_DIR", "CHECKPOINT_DIR")}
COMPOSE = """
import json, sys, hydra, omegaconf
with hydra.initialize_config_dir(sys.argv[1], version_base=None):
    config = hydra.compose("ppo_trainer", sys.argv[2:])
shown = {name: omegaconf.OmegaConf.select(config, name) for name in json.loads(sys.stdin.read())}
print(json.dumps(shown))
"""


def variables(recipe):
    return PORTABLE | FOLDERS | load_pipeline(recipe).plan.points[0].jobs["train"].env


def arguments_of(program, script, env):
    """Return the arguments that bash gives the program."""
    stub = f'{program}() {{ printf "%s\\0" "$@"; }}\n'
    return subprocess.check_output([shutil.which("bash"), "-ec", stub + script], env=env, text=True).split(
        "\0"
    )[:-1]


def python_arguments(recipe):
    return arguments_of("python", load_pipeline(recipe).plan.points[0].jobs["train"].run, variables(recipe))


def package(name):
    return next(environments.provide(name).glob(f"lib/*/site-packages/{name}"))


def python(name, *arguments, **options):
    command = [*ON_LOOPBACK, environments.provide(name) / "bin/python", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def test_torchtitan_builds_its_config_from_the_recipes():
    run = load_pipeline("torchtitan").plan.points[0].jobs["train"].run
    env = os.environ | OFFLINE | variables("torchtitan") | {"SRC": str(RECIPES / "torchtitan")}

    config = python(
        "torchtitan",
        *arguments_of("torchrun", run, env),
        "--print-config",
        env=env | {"PYTHONPATH": env["SRC"]},
    )

    for setting in (
        "folder='/my CHECKPOINT_DIR'",
        "hf_assets_path='/my MODEL'",
        "'/my DATA/*.jsonl'",
        "steps=100,",
    ):
        assert setting.replace(" ", "") in re.sub(r"'\s+'|\s", "", config)  # pprint wraps long text
    assert "VarlenInnerAttention" not in config  # it needs a package that torchtitan does not bring


def test_verls_config_takes_every_setting_of_the_recipe():
    _, _, _, module, *overrides = python_arguments("verl-grpo")
    expected = {
        "trainer.nnodes": 2,
        "trainer.n_gpus_per_node": 8,
        "trainer.resume_mode": "auto",
        "trainer.default_local_dir": "/my CHECKPOINT_DIR",
        "data.train_files": "/my DATA/train.parquet",
        "actor_rollout_ref.actor.optim.lr": 1e-6,
        # Else verl refuses to start without a micro-batch size for each of these.
        "actor_rollout_ref.rollout.log_prob_use_dynamic_bsz": True,
        "actor_rollout_ref.ref.log_prob_use_dynamic_bsz": True,
    }

    # Hydra refuses a key that the config does not have.
    shown = python(
        "verl", "-c", COMPOSE, package("verl") / "trainer/config", *overrides, input=json.dumps([*expected])
    )

    assert json.loads(shown) == expected
    assert (
        'config_name="ppo_trainer"' in (package("verl").parent / f"{module.replace('.', '/')}.py").read_text()
    )


@pytest.mark.parametrize(
    ("command", "sources"),
    [
        ("serve", ["engine/arg_utils.py", "entrypoints/**/cli_args.py"]),
        ("bench", ["benchmarks/serve.py", "benchmarks/datasets/datasets.py"]),
    ],
)
def test_vllm_knows_every_flag_of_the_recipe(command, sources):
    arguments = python_arguments("vllm-bench")
    bench = arguments_of("vllm", arguments[arguments.index("--command") + 1], variables("vllm-bench"))
    words = {"serve": arguments[arguments.index("--") + 2 :], "bench": bench}[command]
    source = "".join(path.read_text() for glob in sources for path in package("vllm").glob(glob))
    # The server's own flags are made from the fields of a dataclass.
    known = {*re.findall(r'"--([a-z-]+)"', source), *re.findall(r"(?m)^    ([a-z]+): \w", source)}

    flags = {word[2:] for word in words if word.startswith("--")}
    assert words[0] == command and len(flags) > 8 and flags - known == set()


def test_vllm_has_the_address_and_the_line_that_the_recipe_relies_on():
    vllm = package("vllm")

    assert '@router.get("/health"' in (vllm / "entrypoints/serve/instrumentator/health.py").read_text()
    assert '"Failed requests:", metrics.failed' in (vllm / "benchmarks/serve.py").read_text()
