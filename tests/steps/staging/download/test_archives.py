import io
import tarfile
import zipfile

import pytest

from tests.support.staging import checks_of, noise, read_tree, write_tree
from trainlane.configs.errors import InputError, WorkError

FILES = {"a.txt": b"a", "数据/b c.bin": noise(3000), "empty": b""}


def tar_of(files, mode="w", extra=(), **options):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode, **options) as archive:
        for name, kind, target in extra:
            item = tarfile.TarInfo(name)
            item.type, item.linkname = kind, target
            archive.addfile(item)
        for name, data in files.items():
            item = tarfile.TarInfo(name)
            item.size, item.mode = len(data), 0o4700 if name.endswith(".sh") else 0o600
            archive.addfile(item, io.BytesIO(data))
    return buffer.getvalue()


def zip_of(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def extract(lab, archives, how="stage"):
    return getattr(lab, how)(source=str(write_tree(lab.folder / "source", archives)), extract=True)


@pytest.mark.parametrize(
    "archive",
    [
        *(tar_of(FILES, mode) for mode in ("w", "w:gz", "w:bz2", "w:xz")),
        tar_of({f"./{name}": data for name, data in FILES.items()}, extra=[(".", tarfile.DIRTYPE, "")]),
        tar_of(FILES, format=tarfile.GNU_FORMAT, encoding="gbk"),
        zip_of(FILES),
        zip_of({name.replace("数据/", "XXXX\\"): data for name, data in FILES.items()}).replace(
            b"XXXX", "数据".encode("gbk")
        ),
    ],
    ids=["tar", "gz", "bz2", "xz", "dot", "gbk-tar", "zip", "windows-zip"],
)
def test_each_kind_of_archive_unpacks_to_the_same_files(lab, archive):
    staged = extract(lab, {"download": archive})
    assert read_tree(staged.path) == FILES
    assert checks_of(staged)["a.txt"] == "archive:sha256"


def test_archives_unpack_where_they_lie_and_other_files_stay(lab):
    staged = extract(
        lab, {"train/x.tgz": tar_of({"1": b"1"}, "w:gz"), "y.zip": zip_of({"2": b"2"}), "README": b"r"}
    )
    assert read_tree(staged.path) == {"train/1": b"1", "2": b"2", "README": b"r"}
    assert lab.stage(source=str(lab.folder / "source")).path != staged.path


def test_links_that_stay_inside_and_the_executable_bit_are_kept(lab):
    root = extract(
        lab, {"x.tar": tar_of({"run.sh": b"echo"}, extra=[("bin/go", tarfile.SYMTYPE, "../run.sh")])}
    ).path
    assert (root / "bin/go").is_symlink()
    assert (root / "bin/go").stat().st_mode & 0o7777 == 0o755


def test_a_hard_link_has_its_original_s_content(lab):
    both = tar_of({"a": b"a"})[:1024] + tar_of({}, extra=[("b", tarfile.LNKTYPE, "./a")])
    assert read_tree(extract(lab, {"x.tar": both}).path) == {"a": b"a", "b": b"a"}


def test_a_file_that_tar_was_given_twice_is_there_once(lab):
    """As by `find | tar -T -`: the second entry is a hard link to itself."""
    twice = tar_of({"a": b"a"})[:1024] + tar_of({}, extra=[("a", tarfile.LNKTYPE, "a")])
    assert read_tree(extract(lab, {"x.tar": twice}).path) == {"a": b"a"}


@pytest.mark.parametrize(
    ("archive", "named"),
    [
        (tar_of({"../bad": b"x"}), "../bad"),
        (tar_of({}, extra=[("void", tarfile.SYMTYPE, "")]), "void"),
        (tar_of({"/bad": b"x"}), "/bad"),
        (zip_of({"..\\bad": b"x"}), "../bad"),
        (tar_of({"n" * 256: b"x"}), "n" * 256),
        (tar_of({"a": b"x", "a/bad": b"x"}), "a/bad"),
        (tar_of({"l/bad": b"x"}, extra=[("l", tarfile.SYMTYPE, "..")]), "l/bad"),
        (tar_of({}, extra=[("bad", tarfile.SYMTYPE, "../x")]), "bad"),
        (tar_of({}, extra=[("bad", tarfile.SYMTYPE, "../unpacked/x")]), "bad"),
        (tar_of({}, extra=[("bad", tarfile.SYMTYPE, "here/.."), ("here", tarfile.SYMTYPE, ".")]), "bad"),
        (tar_of({}, extra=[("l", tarfile.LNKTYPE, "../bad")]), "../bad"),
        (tar_of({}, extra=[("bad", tarfile.FIFOTYPE, "")]), "bad"),
    ],
    ids=lambda value: value[:10] if isinstance(value, str) else "",
)
def test_a_member_that_would_leave_the_target_is_refused_by_name(lab, archive, named):
    with pytest.raises(WorkError) as error:
        extract(lab, {"x": archive})
    assert repr(named) in str(error.value)
    assert lab.published() == []
    assert not any(path.is_file() for path in lab.folder.rglob("bad"))


@pytest.mark.parametrize(
    "archive",
    [
        tar_of(FILES)[:1024],
        tar_of(FILES)[:3000],
        tar_of(FILES, "w:gz")[:-4],
        zip_of(FILES)[:-30],
        b"<html>",
        b"",
    ],
    ids=["between-members", "inside-a-member", "gzip-trailer", "zip", "page", "empty"],
)
def test_a_damaged_archive_is_never_half_unpacked(lab, archive):
    with pytest.raises(WorkError, match="x is damaged"):
        extract(lab, {"x": archive})
    assert lab.published() == []


def test_a_zip_s_damaged_offset_is_not_blamed_on_the_disk(lab):
    with pytest.raises(WorkError, match=r"x\.zip is damaged"):
        extract(lab, {"x.zip": zip_of(FILES)[:-6] + b"\xff\xff\xff\x0f\0\0"})


def test_two_archives_with_one_name_and_no_archive_at_all_are_errors(lab):
    with pytest.raises(InputError, match="no file ends in"):
        extract(lab, {"a": b"a", "b": b"b"})
    with pytest.raises(WorkError, match="also comes from another file"):
        extract(lab, {"1.zip": zip_of({"x": b"1"}), "2.zip": zip_of({"x": b"2"})})


def test_syncing_an_archive_again_follows_its_changes(lab):
    assert not extract(lab, {"x.zip": zip_of({"a": b"1", "b": b"2"})}, "sync").reused
    assert lab.sync(source=str(lab.folder / "source"), extract=True).reused
    extract(lab, {"x.zip": zip_of({"a": b"3"})}, "sync")
    assert (read_tree(lab.target), lab.notices) == ({"a": b"3"}, [])


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_a_name_that_starts_as_a_binary_format_does_is_still_text(lab, encoding):
    files = {"BMW数据/a.txt": b"1"}
    lab.serve("s3", {"all.tar": tar_of(files, format=tarfile.GNU_FORMAT, encoding=encoding)})
    assert read_tree(lab.stage(extract=True).path) == files


def test_a_name_from_a_western_windows_is_read_as_zip_specifies(lab):
    archive = zip_of({"cafX.txt": b"1"}).replace(b"cafX", "café".encode("cp437"))
    assert read_tree(extract(lab, {"download": archive}).path) == {"café.txt": b"1"}
