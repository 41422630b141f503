import io
import os
import shutil
import tarfile

import pytest

from tests.support.loopback import Reply
from tests.support.staging import MIB, noise, read_tree
from trainlane.configs.errors import WorkError
from trainlane.steps.staging import api, stamps

FILES = {"a": b"1", "deep/b": b"22", "deep/er/c": b"333", "large": noise(2 * MIB), "empty": b""}


@pytest.mark.parametrize("scheme", ["s3", "hf"])
def test_only_what_was_deleted_or_cut_short_is_fetched_again(lab, scheme):
    server = lab.serve(scheme, FILES)
    first = lab.stage()
    shutil.rmtree(first.path / "deep")
    (first.path / "large").write_bytes(b"cut")
    (first.path / "index.cache").write_bytes(b"a job's own")
    server.requests.clear()

    again = lab.stage(pin=first.pin)

    assert read_tree(again.path) == FILES
    assert (server.fetched(), again.reused) == ({"deep/b", "deep/er/c", "large"}, False)
    assert "missing or changed: deep/b, deep/er/c, large" in lab.notices[-1]
    server.requests.clear()
    assert (lab.stage(pin=first.pin).reused, server.requests) == (True, [])


def test_a_member_of_an_archive_is_unpacked_again(lab):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, data in FILES.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    lab.serve("s3", {"all.tar": archive.getvalue()})
    folder = lab.stage(extract=True).path
    (folder / "deep/b").unlink()
    assert read_tree(lab.stage(extract=True).path) == FILES


def test_a_file_that_versions_share_is_not_repaired_from_its_damaged_twin(lab):
    server = lab.serve("s3", FILES)
    old = lab.stage()
    server.files["a"] = b"new"
    new = lab.stage()
    (old.path / "large").write_bytes(b"cut")
    assert api.damaged_files(new.path) == ["large"]
    assert read_tree(lab.stage().path) == server.files


def test_a_damaged_copy_is_not_used_while_the_source_is_down(lab):
    server = lab.serve("hf", FILES)
    first = lab.stage()
    (first.path / "a").unlink()
    server.fail(Reply(503))
    with pytest.raises(WorkError, match="HTTP 503"):
        lab.stage(revision=first.pin.revision)


def test_a_new_version_does_not_link_a_file_that_was_edited_at_equal_size(lab):
    server = lab.serve("s3", FILES)
    (lab.stage().path / "deep/b").write_bytes(b"xx")
    server.files["a"] = b"new"
    assert read_tree(lab.stage().path) == server.files


def test_only_a_touched_file_is_read_and_only_once(lab, monkeypatch):
    read, hash_file = [], stamps.hash_file
    monkeypatch.setattr(
        stamps, "hash_file", lambda path, check: read.append(path.name) or hash_file(path, check)
    )
    server = lab.serve("s3", FILES)
    old = lab.stage()
    server.files["a"] = b"new"
    new = lab.stage()
    assert (lab.stage(pin=old.pin).reused, read) == (True, [])
    shutil.rmtree(old.path)
    os.utime(new.path / "large", (0, 0))
    assert ([lab.stage().reused for _ in range(2)], read) == ([True, True], ["large"])


def test_files_are_not_taken_for_added_when_the_manifest_is_cut_short(lab):
    lab.serve("s3", FILES)
    first = lab.stage()
    manifest = first.path.with_suffix(".json")
    manifest.write_text("".join(manifest.read_text().splitlines(keepends=True)[:2]))
    assert read_tree(lab.stage(pin=first.pin).path) == FILES
