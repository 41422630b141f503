import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainlane.configs.errors import InputError
from trainlane.configs.parsing.typing_warnings import typing_warnings
from trainlane.configs.parsing.yaml_file import parse_document, read_document

ROOT = Path(__file__).parents[3]
JOB = "jobs: {train: {run: x}}\n"
TOKEN = "hf_" + "aB3" * 11


def axis(typed):
    return f"name: a\n{JOB}sweep:\n  grid:\n    MBS: {typed}\n"


def param(typed, name="P"):
    return f"name: a\n{JOB}params:\n  {name}: {typed}\n"


def command(typed):
    return "name: a\njobs:\n  train:\n    run: " + typed.replace("\n", "\n      ") + "\n    nodes: 1\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (axis("[1，2，4]"), "p.yaml:5: sweep.grid.MBS[0]: has a full-width comma (，), so it is one value"),
        (axis("[1, 2，4]"), "MBS[1]: has a full-width comma"),
        (axis("1、2"), "sweep.grid.MBS: has an ideographic comma (、)"),
        (axis("【1, 2】"), "has a full-width bracket (【)"),
        (axis("1, 2, 4"), "is one value, since `,` does not make a list"),
        (axis("(1,2)"), "is one value, since `,`"),
        (axis("[1; 2]"), "is one value, since `;`"),
        (axis("[1 2 4]"), "since spaces do not make a list"),
        (axis("[1, ２]"), "is a number in full-width characters"),
        (axis("[a, “b”]"), "MBS[1]: has a curly quote (“)"),
        (param("“hello world”"), "p.yaml:4: params.P: has a curly quote (“), which stays in the value"),
        (param("‘a’"), "has a curly quote (‘)"),
        (param("try #2"), "params.P: is cut at ` #`"),
        (
            f"name: a\n{JOB}models: {{M: {{source: hf://a/b, include: [a.json，b.json]}}}}",
            "so it is one item",
        ),
        (command("cd src\npython train.py"), "p.yaml:4: jobs.train.run: has several lines and no `|`"),
        (command("\ncd src\npython train.py"), "has several lines and no `|`"),
        (
            "name: a\nx-go: &go cd src\n  make\njobs: {t: {run: *go}}\n",
            "p.yaml:2: jobs.t.run: has several lines",
        ),
        (command('"cd src\npython train.py"'), "has several lines and no `|`"),
        (command("python train.py \\\n--lr 1"), "has several lines and no `|`"),
        (command(">\npython train.py \\\n--lr 1"), "has `>`, which joins the lines, so each backslash"),
        (command(">-\npython train.py\n# the rate\n--lr 1"), "so a ` #` comments out those after it"),
        (command('echo "第 #1 步" && python train.py'), "is cut at ` #`"),
        (command("python train.py --tag try #3 --lr 1"), "is cut at ` #`"),
        (command("echo try # 3 && python train.py"), "is cut at ` #`"),
        (command("|\npython train.py --name=“a b”"), "which the shell does not take for a quote"),
        (param(TOKEN[3:20], "MY_TOKEN"), "params.MY_TOKEN: looks like a token or password"),
        (param("'0123456789abcdef'", "WANDB_API_KEY"), "under the job's `secrets`"),
        (
            f"name: a\njobs: {{t: {{run: x, env: {{DB: 'pg://me:{TOKEN[3:]}@db'}}}}}}",
            "jobs.t.env.DB: looks like",
        ),
    ],
    ids=range(28),
)
def test_a_likely_slip_gets_one_warning_that_names_it(loaded, text, expected, newline):
    (warning,) = loaded(text.replace("\n", newline).encode()).plan.warnings
    assert expected in warning
    assert TOKEN[3:] not in warning


@pytest.mark.parametrize(
    "text",
    [
        axis("[1, 2, 4]  # 一，二，四"),
        axis("4"),
        axis('"0,1"'),
        axis("\n    - 0,1\n    - 2,3"),
        axis('["你好，世界"]'),
        param("你好，世界"),
        param("他说“你好”"),
        param('"“hello”"'),
        param("4  #2 is too few"),
        param("<|endoftext|>", "EOS_TOKEN"),
        param("100000000", "MAX_TOKEN"),
        param("meta-llama/Llama-3-8B", "TOKENIZER"),
        param("/run/secrets/hf", "HF_TOKEN"),
        command("python train.py  # try --lr 1 too"),
        command("python train.py # the usual"),
        command("python train.py\n--lr 1\n--steps 2"),
        command(">\npython train.py\n--lr 1"),
        command(">\npython train.py \\\n  --lr 1"),
        command(">\necho 'a # b'\nc"),
        command("|\ncd src # “here”\necho '“a” #1' \\\nb"),
    ],
    ids=range(20),
)
def test_what_means_what_it_says_gets_no_warning(loaded, text):
    assert loaded(text).plan.warnings == []


def test_a_password_in_a_flag_is_named_and_not_shown(loaded):
    (warning,) = loaded(param("x", "PASSWORD"), {"PASSWORD": TOKEN[3:20]}).plan.warnings
    assert warning.startswith("--set PASSWORD: looks like a token")


def test_no_recipe_or_example_gets_a_warning():
    files = [*ROOT.glob("pipelines/recipes/*.yaml"), *ROOT.glob("examples/*.yaml")]
    assert len(files) > 10
    assert [warning for file in files for warning in typing_warnings(read_document(file))] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            f"name: a\nparams: {{A: 1，B: 2}}\n{JOB}",
            "p.yaml:2: is not valid YAML: this line has a full-width comma (，)",
        ),
        (f"name: a\nparams: {{A: 1, B：2}}\n{JOB}", "full-width colon (：)"),
        (f"name: a\nparams:\n  MBS：4\n{JOB}", "full-width colon (：)"),
        (f"name: a\nparams:\n  A: 1\n  MBS ： 4\n{JOB}", "full-width colon (：)"),
        ("name: a\njobs：\n  train:\n    run: x\n", "full-width colon (：)"),
        ("name: a\njobs:\n  train：\n    run: x\n", "full-width colon (：)"),
        (axis('["a"，"b"]'), "p.yaml:5: is not valid YAML: this line has a full-width comma (，)"),
        (axis("[1, 2】"), "full-width bracket (】)"),
        (axis("[1，2]").replace("MBS", "jobs.train.nodes"), "full-width comma (，)"),
        ("name: a\njobs: {a: {run: x}, b: {run: x}, c: {run: x, needs: [a，b]}}\n", "full-width comma (，)"),
        (f"name: a\naccelerator: “cpu”\n{JOB}", "curly quote (“)"),
        (param("“a: b”"), "curly quotes"),
    ],
    ids=range(12),
)
def test_an_error_names_the_character_that_caused_it(refusal, text, expected):
    assert expected in refusal(text)


@given(st.sampled_from([axis, param, command]), st.text("a1，、“”'\" #\\\n>|[],", max_size=12))
def test_any_value_gives_warnings_or_a_clear_error(place, typed):
    with contextlib.suppress(InputError):
        assert all(warning.startswith("f:") for warning in typing_warnings(parse_document(place(typed), "f")))
