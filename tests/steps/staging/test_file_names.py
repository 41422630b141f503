import posixpath
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.staging import read_tree
from trainlane.configs.errors import WorkError
from trainlane.core.http.urls import split_url, without_secrets
from trainlane.core.storage.paths import Selection, problem_with

ODD_NAMES = ["a b.txt", "c+d", "100%", "%41", "数据/训练 集.txt", "q?x=1&y#z", "~*'\"<>;=", "back\\slash"]
ODD_NAMES += [
    "line\nbreak",
    " edge ",
    "-rf",
    "n" * 255,
    "汉" * 85,
    "/".join(["deep" * 20] * 10),
    "🙂",
    "a..b",
]


@pytest.mark.parametrize("scheme", ["hf", "modelscope", "s3", "oss"])
@pytest.mark.parametrize("how", ["stage", "sync"])
def test_any_legal_name_works(lab, scheme, how):
    files = {name: name.encode() for name in ODD_NAMES} | {"empty": b""}
    lab.serve(scheme, files)
    assert read_tree(getattr(lab, how)().path) == files
    assert getattr(lab, how)().reused


BAD_NAMES = ["../out", "a/../../out", "/abs", "./a", "n" * 256, "汉" * 86, "ok/x", "a\0"]


@pytest.mark.parametrize(
    ("scheme", "name"),
    [*product(["hf", "modelscope"], [*BAD_NAMES, "a//b"]), *product(["s3"], BAD_NAMES)],
)
def test_a_name_that_cannot_be_held_is_refused_by_name_before_any_download(lab, scheme, name):
    server = lab.serve(scheme, {"ok": b"1", name: b"2"})
    with pytest.raises(WorkError, match="Rename or exclude it") as error:
        lab.stage()
    assert repr("ok" if name == "ok/x" else name) in str(error.value)
    assert server.fetched() == set()
    assert not lab.volume.exists()


@pytest.mark.parametrize("how", ["stage", "sync"])
def test_doubled_slashes_in_a_key_are_collapsed(lab, how):
    large = bytes(9 << 20)
    lab.serve("s3", {"d//a": b"1", "d/b///c": large, "d/e//": b"", "d/same": b"2", "d//same": b"2"})
    assert read_tree(getattr(lab, how)(source="s3://bucket/d").path) == {
        "a": b"1",
        "b/c": large,
        "same": b"2",
    }
    assert getattr(lab, how)(source="s3://bucket/d").reused


def test_two_keys_with_one_path_and_different_content_are_refused(lab):
    lab.serve("s3", {"a/b": b"1", "a//b": b"2"})
    with pytest.raises(WorkError, match=r"'a/b' is listed twice \(in a bucket, a//b counts as a/b"):
        lab.stage()


def test_such_a_name_can_be_excluded(lab):
    lab.serve("s3", {"ok": b"1", "../out": b"2"})
    assert read_tree(lab.stage(exclude="../out").path) == {"ok": b"1"}


@pytest.mark.parametrize(
    ("include", "exclude", "expected"),
    [
        (["*.json"], [], {"a.json", "d/b.json", "d/e/c.json"}),
        (["**/*.json"], ["d/e"], {"a.json", "d/b.json"}),
        (["d/"], ["*.json"], {"d/x.bin"}),
        (["./d/**/*.json"], [], {"d/b.json", "d/e/c.json"}),
        (["[1].txt"], [], {"[1].txt"}),
        ([], ["d", "*.txt"], {"a.json", "dd"}),
    ],
)
def test_globs(include, exclude, expected):
    paths = ["a.json", "d/b.json", "d/e/c.json", "d/x.bin", "[1].txt", "dd"]
    assert {path for path in paths if path in Selection(include, exclude)} == expected


@given(st.text("a./\\\0[]*?!-", max_size=8))
def test_an_accepted_path_stays_inside_and_is_selected_by_its_own_name(path):
    if problem_with(path) is None:
        assert posixpath.normpath(f"/root/{path}") == f"/root/{path}"
        assert path in Selection([path], [])


@given(st.text("a%4?#/ \r\n\t\0\x7f汉", max_size=12))
def test_no_url_can_break_out_of_the_request_line(tail):
    _, target = split_url(f"http://127.0.0.1/{tail}")
    assert target.isascii() and target.isprintable() and " " not in target


def test_logins_and_signatures_are_dropped_from_text():
    said = "cannot reach 'https://me:p@ss@host/a?Signature=x' or ssh://git@host/b"
    assert without_secrets(said) == "cannot reach 'https://host/a' or ssh://host/b"
