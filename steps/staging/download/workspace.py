"""The folder of a lease: `tree/` holds only verified files, and a journal says which versions they are."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from trainlane.core.atomic import replacing
from trainlane.core.checksums import Checksum, digest_of
from trainlane.core.storage.paths import folders_of
from trainlane.steps.staging.disk import make_folder, reports_errors_late
from trainlane.steps.staging.download.lease import DownloadLease
from trainlane.steps.staging.download.ranged import detach, ledger_of
from trainlane.steps.staging.manifest import ManifestEntry, read_records
from trainlane.steps.staging.sources.base import SourceFile

CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Workspace:
    """A download's files. Opening it keeps what earlier tries finished of `entries`, and drops the rest."""

    def __init__(self, lease: DownloadLease, entries: Sequence[SourceFile], shared: bool) -> None:
        self.lease, self.shared = lease, shared
        self.tree, self._parts = lease.folder / "tree", lease.folder / "parts"
        self.sync = reports_errors_late(lease.folder)
        make_folder(self.tree, shared)
        make_folder(self._parts, shared)
        self._umask_hides_files = shared and self._umask() & 0o055 != 0
        folders = folders_of(entry.path for entry in entries)
        self.finished = self._recover_files(entries, folders)
        self._recover_parts(entries)
        self._journal = self._start_journal()
        for folder in sorted(folders):
            make_folder(self.tree / folder, shared)

    def add(self, entry: SourceFile, checksum: Checksum, data: memoryview) -> None:
        """Write a small file that was verified in memory. If it is cut short, the next try drops it."""
        record = self._announce(entry, len(data), checksum)
        path = f"{self.tree}/{entry.path}"
        descriptor = os.open(path, CREATE, 0o755 if entry.executable else 0o644)
        try:
            try:
                self.open_to_all(descriptor, entry.executable)
                while data:
                    data = data[os.write(descriptor, data) :]
                if self.sync:
                    os.fsync(descriptor)
            finally:
                os.close(descriptor)
        except OSError:
            Path(path).unlink(missing_ok=True)
            raise
        self.finished[entry.path] = record

    def add_part(self, entry: SourceFile, checksum: Checksum) -> None:
        """Move a large file, complete, verified and closed, into the tree."""
        part = self.part_of(entry)
        if not self.sync:  # written out of order, so a power cut could leave it full-sized, with holes
            with part.open("rb") as file:
                os.fsync(file.fileno())
        if entry.executable:
            mode = part.stat().st_mode
            part.chmod(mode | (mode & 0o444) >> 2)
        record = self._announce(entry, part.stat().st_size, checksum)
        part.rename(self.tree / entry.path)
        ledger_of(part).unlink(missing_ok=True)
        self.finished[entry.path] = record

    def reuse(
        self, entry: SourceFile, record: ManifestEntry, folder: Path, take: Callable[[Path, Path], object]
    ) -> None:
        """Take an unchanged file from another version or from a shard, if it is still whole."""
        with suppress(FileNotFoundError, PermissionError):
            if (folder / entry.path).stat().st_size == record.size:
                self._announce(entry, record.size, Checksum(record.check, record.digest))
                take(folder / entry.path, self.tree / entry.path)
                self.finished[entry.path] = record

    def add_link(self, entry: SourceFile) -> None:
        (self.tree / entry.path).symlink_to(str(entry.link))
        self.finished[entry.path] = ManifestEntry(entry.path, 0, entry.version, "link", str(entry.link))

    def part_of(self, entry: SourceFile) -> Path:
        return self._parts / digest_of(entry.path, entry.size, entry.version)

    def drop_part(self, entry: SourceFile) -> None:
        self.part_of(entry).unlink(missing_ok=True)
        ledger_of(self.part_of(entry)).unlink(missing_ok=True)

    def bytes_in_parts(self) -> int:
        return sum(min(s.st_size, s.st_blocks * 512) for s in map(Path.stat, self._parts.iterdir()))

    def open_to_all(self, file: int | Path, executable: bool = False) -> None:
        if self._umask_hides_files:
            with suppress(PermissionError):
                os.chmod(file, 0o755 if executable else 0o644)  # noqa: PTH101 (takes a descriptor too)

    def close(self) -> None:
        descriptor, self._journal = self._journal, -1
        os.close(descriptor)

    def _announce(self, entry: SourceFile, size: int, checksum: Checksum) -> ManifestEntry:
        """Journal a file before writing it: a line with no file is harmless, a file with no line is lost."""
        self.lease.check()
        record = ManifestEntry(entry.path, size, entry.version, *checksum)
        os.write(self._journal, f"{record.to_line()}\n".encode())
        return record

    def _recover_files(self, entries: Sequence[SourceFile], folders: set[str]) -> dict[str, ManifestEntry]:
        records = {record.path: record for record in read_records(self.lease.folder / "journal")}
        wanted = {e.path: record for e in entries if (record := records.get(e.path)) and same_file(e, record)}
        finished = {}
        for path, found in self._walk("", folders):
            record = wanted.get(path)
            if record and not found.is_symlink() and found.stat().st_size == record.size:
                finished[path] = record
            else:
                Path(found.path).unlink()
        return finished

    def _walk(self, prefix: str, folders: set[str]) -> Iterator[tuple[str, os.DirEntry[str]]]:
        for found in list(os.scandir(self.tree / prefix)):
            if not found.is_dir(follow_symlinks=False):
                yield prefix + found.name, found
            elif prefix + found.name in folders:
                yield from self._walk(f"{prefix}{found.name}/", folders)
            else:
                shutil.rmtree(found.path)

    def _recover_parts(self, entries: Sequence[SourceFile]) -> None:
        if not (present := list(self._parts.iterdir())):
            return
        wanted = {self.part_of(entry).name for entry in entries if entry.path not in self.finished}
        for path in present:
            if path.stem not in wanted or path.suffix == ".copy":
                path.unlink(missing_ok=True)
        for part in (path for path in present if path.name in wanted):
            if not os.access(part, os.R_OK):
                part.unlink()
            elif self.lease.contested or not os.access(part, os.W_OK):  # the latter is another uid's
                detach(part)

    def _start_journal(self) -> int:
        journal = self.lease.folder / "journal"
        with replacing(journal, sync=False) as file:
            file.writelines(f"{record.to_line()}\n".encode() for record in self.finished.values())
            self.open_to_all(file.fileno())
        return os.open(journal, os.O_WRONLY | os.O_APPEND)

    def _umask(self) -> int:
        """Return the umask, which os.umask cannot read without changing it under the other threads."""
        probe = self._parts / "probe"
        probe.unlink(missing_ok=True)
        probe.touch(0o777)
        mask = ~probe.stat().st_mode
        probe.unlink()
        return mask


def same_file(entry: SourceFile, record: ManifestEntry) -> bool:
    return entry.version == record.version and entry.size in (record.size, None)
