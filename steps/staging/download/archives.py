"""`extract`: unpacking tar and zip archives without letting a member out of the target."""

import errno
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Literal, NamedTuple

from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.text import decode
from trainlane.core.checksums import BLOCK_BYTES
from trainlane.core.storage.paths import check_links, folders_of, problem_with, some_of
from trainlane.steps.staging.disk import check_space, link_or_copy, make_folder
from trainlane.steps.staging.download.workspace import CREATE, Workspace
from trainlane.steps.staging.manifest import ManifestEntry

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, UnicodeError)
ZIP_UTF8_FLAG = 0x800
SPACE_CHECKED_FROM_BYTES = 16 << 20


class Member(NamedTuple):
    name: str
    type: Literal["file", "folder", "symlink", "hardlink", "device"]
    size: int
    executable: bool
    open: Callable[[], IO[bytes] | None]
    target: str


def unpack(workspace: Workspace, root: Path) -> dict[str, ManifestEntry]:
    """Fill `root` from the workspace's tree: each archive is unpacked where it lies, other files are kept."""
    files = workspace.finished
    archives = sorted(path for path in files if len(files) == 1 or path.lower().endswith(SUFFIXES))
    if not archives:
        raise InputError(f"`extract` is set, but no file ends in {', '.join(SUFFIXES)}: {some_of(files)}")
    unpacker = _Unpacker(workspace, root)
    for path in sorted(files.keys() - archives):
        unpacker.keep(files[path])
    for path in archives:
        try:
            for member in _members(workspace.tree / path):
                unpacker.add(member, files[path])
        except (*DAMAGE, OSError, RuntimeError) as error:  # the last: encrypted, or an unknown method
            # The disk's errors have a number. Without a file's name, EINVAL is a seek to a damaged offset.
            if isinstance(error, OSError) and (error.filename or error.errno not in (None, errno.EINVAL)):
                raise
            raise WorkError(f"{path} is damaged, or is not a tar or zip archive: {error}") from None
    return unpacker.finish()


class _Unpacker:
    """Writes archives' members. Symbolic links are made last, so that nothing is written through one."""

    def __init__(self, workspace: Workspace, root: Path) -> None:
        self._workspace, self._root = workspace, root
        self._records: dict[str, ManifestEntry] = {}
        self._folders: set[str] = set()
        make_folder(root, workspace.shared)

    def keep(self, record: ManifestEntry) -> None:
        self._make_folders(record.path)
        if record.check != "link":
            link_or_copy(self._workspace.tree / record.path, self._root / record.path)
        self._records[record.path] = record

    def add(self, member: Member, archive: ManifestEntry) -> None:
        self._workspace.lease.check()
        if member.type == "folder" and member.name.strip("./") == "" and ".." not in member.name:
            return
        path = _place(member.name, archive)
        if member.type == "folder":
            self._make_folders(f"{path}/")
            return
        if member.type == "hardlink" and path in self._records and _place(member.target, archive) == path:
            return  # tar was given the file twice
        self._clear(path, member, archive)
        record = ManifestEntry(
            path, member.size, f"{archive.path}@{archive.version}", f"archive:{archive.check}", ""
        )
        if member.type == "symlink":
            if not member.target or "\0" in member.target:
                raise WorkError(f"{member.name!r} in {archive.path} is a link with no usable target")
            record = record._replace(size=0, check="link", digest=member.target)
        elif member.type == "hardlink":
            original = self._records.get(_place(member.target, archive))
            if not original or original.check == "link":
                raise WorkError(f"{member.name!r} in {archive.path} links to a file that is not in it")
            link_or_copy(self._root / original.path, self._root / path)
            record = record._replace(size=original.size)
        else:
            self._write(member, self._root / path)
        self._records[path] = record

    def finish(self) -> dict[str, ManifestEntry]:
        if not self._records:
            raise WorkError("the archive holds no files")
        links = [record for record in self._records.values() if record.check == "link"]
        for link in links:
            (self._root / link.path).symlink_to(link.digest)
        check_links(self._root, (link.path for link in links))
        return self._records

    def _clear(self, path: str, member: Member, archive: ManifestEntry) -> None:
        if member.type == "device":
            raise WorkError(f"{member.name!r} in {archive.path} is a device or a pipe")
        if path in self._folders:
            raise WorkError(f"{path!r} in {archive.path} is both a file and a folder")
        if earlier := self._records.pop(path, None):  # within one archive the later member wins, as with tar
            if earlier.version != f"{archive.path}@{archive.version}":
                raise WorkError(
                    f"{path!r} in {archive.path} also comes from another file; exclude one of them"
                )
            (self._root / path).unlink(missing_ok=True)
        self._make_folders(path)

    def _make_folders(self, path: str) -> None:
        for folder in sorted(folders_of([path]) - self._folders):
            if folder in self._records:
                raise WorkError(f"{path!r} lies below {folder!r}, which is a file or a link")
            make_folder(self._root / folder, self._workspace.shared)
            self._folders.add(folder)

    def _write(self, member: Member, path: Path) -> None:
        if member.size >= SPACE_CHECKED_FROM_BYTES:
            check_space(self._root, member.size, 1)
        with os.fdopen(os.open(path, CREATE, 0o755 if member.executable else 0o644), "wb") as file:
            self._workspace.open_to_all(file.fileno(), member.executable)
            if content := member.open():
                with content:
                    shutil.copyfileobj(content, file, BLOCK_BYTES)
            file.flush()
            if self._workspace.sync:
                os.fsync(file.fileno())


def _place(name: str, archive: ManifestEntry) -> str:
    inside = "/" * name.startswith("/") + "/".join(part for part in name.split("/") if part not in ("", "."))
    if problem := problem_with(inside):
        raise WorkError(f"{name!r} in {archive.path} {problem}")
    return f"{archive.path.rpartition('/')[0]}/{inside}".removeprefix("/")


def _members(path: Path) -> Iterator[Member]:
    with path.open("rb") as file:
        is_zip = file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
    return _zip_members(path) if is_zip else _tar_members(path)


def _tar_members(path: Path) -> Iterator[Member]:
    with tarfile.open(path, encoding="utf-8") as archive:
        while item := archive.next():
            name, target = (
                _decode(text.encode(errors="surrogateescape")) for text in (item.name, item.linkname)
            )
            content = partial(archive.extractfile, item)
            member = Member(name, "device", item.size, bool(item.mode & stat.S_IXUSR), content, target)
            if item.isreg() or item.isdir():
                member = member._replace(type="file" if item.isreg() else "folder")
            elif item.issym() or item.islnk():
                member = member._replace(type="symlink" if item.issym() else "hardlink")
            yield member
            archive.members.clear()  # type: ignore[attr-defined]  # or memory grows with the archive
        # tarfile takes a cut or garbled header for the end. Reading on also checks the compression's CRC.
        stream = archive.fileobj
        stream.seek(archive.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it stops short of its end mark")
        while stream.read(BLOCK_BYTES):
            pass


def _zip_members(path: Path) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        for item in archive.infolist():
            name = (
                item.filename
                if item.flag_bits & ZIP_UTF8_FLAG
                else _decode(item.orig_filename.encode("cp437"))
            )
            name, mode = name.replace("\\", "/"), item.external_attr >> 16
            member = Member(
                name, "file", item.file_size, bool(mode & stat.S_IXUSR), partial(archive.open, item), ""
            )
            if name.endswith("/"):
                member = member._replace(type="folder")
            elif stat.S_ISLNK(mode):
                with archive.open(item) as content:
                    member = member._replace(type="symlink", target=_decode(content.read(4096)))
            yield member


def _decode(name: bytes) -> str:
    """Return a member's name. Chinese Windows writes GBK without saying so, and zip's default is cp437."""
    try:
        return decode(name, "strict")
    except UnicodeDecodeError:
        return name.decode("cp437")
