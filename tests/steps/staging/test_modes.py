"""On one's own machine, files follow the umask, and no copy is more readable than its source."""

import os
import shutil
import stat

import pytest

from tests.support.staging import noise, write_tree
from trainlane.core.atomic import write_atomic

FILES = {"open.py": b"1", "mine.txt": b"2", "ours.sh": b"3", "closed/a": b"4", "large": noise(9 << 20)}
MODES = {"mine.txt": 0o600, "ours.sh": 0o750, "closed": 0o700, "large": 0o600}


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def rights_of_others(folder):
    return {name: mode(folder / name) & 0o055 for name in FILES}


@pytest.mark.parametrize("umask", [0o022, 0o027, 0o077])
def test_a_staged_input_follows_the_umask(lab, umask):
    lab.serve("s3", {"a": b"a", "below/b": b"b"})
    os.umask(umask)
    assert mode(lab.stage().path / "below") & 0o055 == 0o055 & ~umask
    assert [path for path in lab.volume.rglob("*") if mode(path) & umask] == []


@pytest.mark.parametrize("how", ["stage", "sync", "again", "next version"])
def test_no_copy_is_more_readable_than_its_source(lab, how):
    source = write_tree(lab.folder / "src", FILES)
    (source / "ours.sh").chmod(0o755)
    if how in ("again", "next version"):
        assert all(rights_of_others(lab.stage("code", source=str(source)).path).values())
    if how == "next version":
        (source / "open.py").write_text("changed")
    for name, given in MODES.items():
        (source / name).chmod(given)

    copy = (lab.sync if how == "sync" else lab.stage)("code", source=str(source)).path

    assert rights_of_others(copy) == dict.fromkeys(FILES, 0) | {"open.py": 0o044, "ours.sh": 0o050}


def test_a_private_archive_unpacks_to_private_files(lab):
    archive = shutil.make_archive(lab.folder / "data", "tar", write_tree(lab.folder / "src", {"a": b"a"}))
    os.chmod(archive, 0o600)  # noqa: PTH101
    assert mode(lab.stage("datasets", source=archive, extract=True).path / "a") & 0o077 == 0


def test_on_a_cluster_any_uid_can_read_the_copy_of_a_private_file(lab):
    lab.shared = True
    source = write_tree(lab.folder / "src", {"a": b"a"})
    (source / "a").chmod(0o600)
    assert mode(lab.stage("code", source=str(source)).path / "a") & 0o044 == 0o044


def test_a_private_file_stays_private_when_it_is_rewritten(tmp_path):
    (tmp_path / "mine").touch(0o600)
    write_atomic(tmp_path / "mine", "new")
    write_atomic(tmp_path / "other", "new")
    assert (mode(tmp_path / "mine"), mode(tmp_path / "other")) == (0o600, 0o644)
