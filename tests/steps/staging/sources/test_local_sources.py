import os
import shutil

import pytest

from tests.support.staging import read_tree, write_tree
from trainlane.configs.errors import InputError, WorkError
from trainlane.steps.staging import api

CODE = {"main.py": b"print()", "bin/run.sh": b"echo"}


def names(folder, kind="code"):
    return {path.relative_to(folder).as_posix() for path in api.local_files(folder, kind)}


def test_the_digest_depends_on_content_and_the_executable_bit_alone(lab):
    here, there = write_tree(lab.folder / "src", CODE), write_tree(lab.folder / "unpacked", CODE)
    os.utime(there / "main.py", (1, 1))
    pin = lab.pin("code", source=str(here))
    assert api.pin(lab.spec(source=str(there)), "code", lab.site, name="src").path == pin.path
    assert read_tree(lab.stage("code", pin, source=str(there)).path) == CODE
    (here / "bin/run.sh").chmod(0o700)
    staged = lab.stage("code", source=str(here))
    assert staged.pin.digest != pin.digest
    assert [os.access(staged.path / name, os.X_OK) for name in CODE] == [False, True]
    assert not os.access(lab.volume / pin.path / "bin/run.sh", os.X_OK)


def test_the_staged_copy_is_frozen_and_an_edit_after_pinning_is_refused(lab):
    lab.source = str(write_tree(lab.folder / "src", CODE))
    staged = lab.stage("code")
    (lab.folder / "src/main.py").write_bytes(b"second")
    pin = lab.pin("code")
    (lab.folder / "src/main.py").write_bytes(b"third!")
    with pytest.raises(WorkError, match="changed since"):
        lab.stage("code", pin)
    assert read_tree(staged.path) == CODE


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_gitignore_is_honoured_and_secrets_stay_home(tmp_path, encoding):
    rules = "*.log\r\n/build/\r\n!keep.log\r\n输出\r\n!\r\nbad\\".encode(encoding)
    kept = {
        ".gitignore": rules,
        "sub/.gitignore": b"!a.log\nx",
        "keep.log": b"",
        "sub/a.log": b"",
        "sub/build/y": b"",
    }
    left = [
        "a.log",
        "build/keep.log",
        "sub/x",
        "输出/z",
        ".env",
        "sub/.env",
        ".git/config",
        ".trainlane/runs/r",
    ]
    assert names(write_tree(tmp_path, kept | dict.fromkeys(left, b""))) == set(kept)


def test_a_gitignore_in_gbk_may_have_chinese_comments_but_no_such_pattern(tmp_path):
    write_tree(tmp_path, {".gitignore": "# 日志\n*.log".encode("gbk"), "a.log": b""})
    assert names(tmp_path) == {".gitignore"}

    write_tree(tmp_path, {".gitignore": "输出".encode("gbk")})
    with pytest.raises(InputError, match="gitignore: a pattern is not UTF-8"):
        names(tmp_path)


def test_the_repository_s_gitignore_counts_for_code_but_never_hides_weights(tmp_path):
    files = {".git/HEAD": b"", ".gitignore": b"*.bin\nout/", "m/a.bin": b"", "m/b.py": b"", "out/c.bin": b""}
    write_tree(tmp_path, files)
    assert names(tmp_path / "m") == {"b.py"}
    assert names(tmp_path / "m", "models") == {"a.bin", "b.py"}
    assert names(tmp_path / "out") == {"c.bin"}


def test_links_are_followed_and_bad_ones_are_named(lab):
    source = write_tree(lab.folder / "snapshot", {"a": b"a"})
    (source / "weights").symlink_to(write_tree(lab.folder / "blobs", {"1": b"w"}) / "1")
    assert read_tree(lab.stage(source=str(source)).path) == {"a": b"a", "weights": b"w"}
    for target, said in ((".", "leads back"), ("absent", "leads nowhere")):
        (source / "bad").symlink_to(target)
        with pytest.raises(InputError, match=f"bad {said}"):
            lab.stage(source=str(source))
        (source / "bad").unlink()


def test_a_volume_inside_the_folder_is_not_staged_into_itself(lab):
    write_tree(lab.folder, CODE)
    first = lab.stage("code", source=str(lab.folder))
    assert lab.stage("code", source=str(lab.folder)).path == first.path


def test_a_missing_folder_and_a_name_that_is_not_utf8_are_errors(lab):
    with pytest.raises(InputError, match="no such folder"):
        lab.stage(source=str(lab.folder / "absent"))
    source = write_tree(lab.folder / "src", {os.fsdecode("数据".encode("gbk")): b"x"})
    with pytest.raises(WorkError, match="not valid UTF-8"):
        lab.stage(source=str(source))


def test_what_is_on_the_volume_is_used_in_place(lab):
    folder = write_tree(lab.volume / "datasets/mine/v1", {"a.txt": b"a", "b.bin": b"bb"})
    lab.source = "volume://datasets/mine/v1/"
    staged = lab.stage()
    assert (staged.path, staged.pin.path, staged.pin.bytes) == (folder, "datasets/mine/v1", 3)
    assert api.inventory(lab.volume) == []
    assert read_tree(lab.stage(include="*.txt").path) == {"a.txt": b"a"}
    (folder / "c").write_bytes(b"c")
    assert lab.pin().digest != staged.pin.digest
    shutil.rmtree(folder)
    for pin in (staged.pin, None):
        with pytest.raises(WorkError, match="there is no"):
            lab.stage(pin=pin)
    with pytest.raises(InputError, match="inside the volume"):
        lab.stage(source="volume://../home")
