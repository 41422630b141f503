import pytest

from trainlane.steps.staging import disk


@pytest.mark.parametrize(
    ("kind", "warned", "late"),
    [
        ("fuse.ossfs2", True, True),
        ("fuse.juicefs", False, True),
        ("nfs4", False, True),
        ("xfs", False, False),
    ],
)
def test_the_innermost_mount_says_what_the_volume_is(tmp_path, monkeypatch, kind, warned, late):
    (tmp_path / "mounts").write_text(f"a / overlay rw 0 0\nb {tmp_path}/my\\040nas {kind} rw 0 0\n")
    monkeypatch.setattr(disk, "MOUNTS", tmp_path / "mounts")
    volume = tmp_path / "my nas/team"
    assert (bool(disk.mount_warning(volume)), disk.reports_errors_late(volume)) == (warned, late)
