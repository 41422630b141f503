import codecs
import contextlib
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from trainlane.configs.errors import InputError
from trainlane.configs.parsing.yaml_file import parse_document, parse_value
from trainlane.configs.schema.fields import to_text

CLEAN = "# 训练任务\nname: sft  # 名称\nparams: {LR: 1e-5}\njobs:\n  train:\n    run: |\n      a\n      b\n"
JOB = "jobs: {train: {run: x}}\n"


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-32"),
        CLEAN.encode("gbk"),
        f"---\n{CLEAN}---\n".encode(),
    ],
    ids=["bom", "crlf", "cr", "utf16", "utf16be", "utf16-bare", "utf32", "gbk", "markers"],
)
def test_a_file_as_people_save_it_gives_the_same_plan(loaded, saved):
    assert loaded(saved).plan == loaded(CLEAN).plan


def test_a_value_in_a_legacy_encoding_is_refused_and_not_guessed(refusal):
    message = refusal(f"name: a\nparams:\n  PROMPT: 你好\n{JOB}".encode("gbk"))

    assert message == "p.yaml:3: params.PROMPT: is not UTF-8 (GBK, perhaps); save the file as UTF-8"


def test_gbk_that_happens_to_be_valid_utf_8_is_refused_too(refusal):
    message = refusal(f"# 训练\nname: a\nparams:\n  A: 一\n{JOB}".encode("gbk"))

    assert message == "p.yaml:4: params.A: is not UTF-8 (GBK, perhaps); save the file as UTF-8"


def test_a_final_ctrl_z_is_named(refusal):
    assert "p.yaml:3: holds the control character '\\x1a'" in refusal(f"name: a\n{JOB}\x1a".encode())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "name: a\njobs:\n\ttrain: {run: x}\n",
            "p.yaml:3: is not valid YAML: this line is indented with a tab",
        ),
        (
            "name: a\naccelerator：cpu\n" + JOB,
            "p.yaml:2: is not valid YAML: this line has a full-width colon",
        ),
        ("name: a\naccelerator:cpu\n" + JOB, "p.yaml:2: is not valid YAML: put a space after the colon"),
        (
            "name: a\njobs:\n  t:\n    run: echo a: b\n",
            "p.yaml:4: is not valid YAML: write the command as a block",
        ),
        ("name: a\nparams:\n  A: {{x}}\n", "p.yaml:3: params.A: YAML takes { and [ for a mapping"),
        ("name: a\nparams:\n  A: !important\n", "p.yaml:3: params.A: YAML takes !important for a tag"),
        ("name: a\nname: b\n", "p.yaml:2: name: is given twice, first on line 1"),
        ("name: a\n---\nname: b\n", "p.yaml:3: a second document starts here"),
        ("name: a\nx: \x01\n", "p.yaml:2: holds the control character '\\x01'"),
        ("```yaml\nname: a\n```\n", "p.yaml:1: is not valid YAML: this is a Markdown fence"),
        ("a: &a " + "[" * 30 + "]" * 30 + "\nb: " + "[" * 30 + "*a", "p.yaml:2: is nested more than 40"),
        ("# nothing\n", "p.yaml:1: is empty"),
        ("- a\n", "p.yaml:1: holds no `key: value` lines"),
        ("name: &a [*a]\n", "*a names no anchor above it"),
        ("name: " + "[" * 50, "is nested more than 40 levels deep"),
        ("# " + "x" * 1024 * 1024, "is over the limit of 1 MiB"),
    ],
    ids=range(16),
)
def test_a_broken_file_is_refused_with_its_line_and_cause(refusal, text, expected):
    assert expected in refusal(text)


@pytest.mark.parametrize("seed", ["x", "x" * 100_000])
def test_an_alias_bomb_is_refused(refusal, seed):
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 30)]

    assert "with its aliases expanded" in refusal("\n".join([f"l0: &l0 {seed}", *levels]))


def test_anchors_and_merge_keys_work(loaded):
    text = "name: a\njobs:\n  one: &job {run: x, nodes: 2}\n  two: {<<: *job, nodes: 3}\n"

    assert [(job.run, job.nodes) for job in loaded(text).plan.points[0].jobs.values()] == [("x", 2), ("x", 3)]


@given(
    st.from_regex(r"[-+]?[0-9_.:xoeE]{0,9}[0-9]|on|off|[yYnN]|[tT]rue|FALSE|No|\.inf|Null", fullmatch=True)
)
def test_a_bare_value_keeps_its_spelling(typed):
    assert to_text(parse_document(f"key: {typed}", "f").data["key"]) == typed


@given(
    st.recursive(st.text(st.characters(codec="utf-8", exclude_characters="\ufffd")), st.lists, max_leaves=5)
)
def test_what_another_writer_quoted_comes_back_unchanged(value):
    assert parse_value(yaml.safe_dump(value, default_style='"'), "f") == value


@given(st.text("ab1: -\n\t#[]{},&*!|>'\"?<", max_size=40))
def test_any_text_gives_plain_data_or_a_clear_error(text):
    with contextlib.suppress(InputError):
        data = parse_document(text, "f").data
        assert json.loads(json.dumps(data)) == data
