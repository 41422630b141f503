"""Staging straight into a user's folder. Nothing in it changes until every new file is verified."""

import os
import re
import stat
import time
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from trainlane.configs.errors import InputError
from trainlane.core.checksums import Checksum, digest_of
from trainlane.core.storage.paths import SYNC_FOLDER, folders_of, problem_with, some_of
from trainlane.steps.staging.context import Progress, Staged
from trainlane.steps.staging.disk import moved
from trainlane.steps.staging.download.build import Built, build, report_done, with_lease
from trainlane.steps.staging.download.lease import DownloadLease
from trainlane.steps.staging.download.workspace import same_file
from trainlane.steps.staging.manifest import ManifestEntry, read_head, read_records, write_manifest
from trainlane.steps.staging.pinning import StagingPlan, announce_copy, is_fixed_to, make_plan, request_of
from trainlane.steps.staging.sources.base import Source, SourceFile
from trainlane.steps.staging.stamps import confirm, stamped, untouched

HASHES_AT_ONCE = 8
MERGE_FILE = "landing.json"


class FolderSync:
    def __init__(self, source: Source, target: Path, progress: Progress) -> None:
        self._source, self._target, self._progress = source, target, progress
        key = digest_of(source.label)  # several sources may share a folder
        self._manifest = target / SYNC_FOLDER / f"{key}.json"
        self._place = target / SYNC_FOLDER / f"partial-{key}"

    def run(self) -> Staged:
        if self._target.exists() and not self._target.is_dir():
            raise InputError(f"{self._target} is a file; give a folder")
        head = read_head(self._manifest)
        if head and is_fixed_to(self._source, head) and self._confirm_all() is not None:
            announce_copy(self._source, head.pin)
            plan, downloaded = StagingPlan(self._source, head.pin), None
        else:
            plan = make_plan(self._source)
            plan.pin = plan.pin.model_copy(update={"path": "."})
            downloaded = None if self._is_current(plan) else self._update(plan)
        report_done(plan, self._progress)
        return Staged(plan.pin, self._target, downloaded or 0, reused=downloaded is None)

    def _is_current(self, plan: StagingPlan) -> bool:
        if read_head(self._manifest) != plan.head or self._place.exists():
            return False
        count = 0
        for record in filter(self._asked_for, read_records(self._manifest)):
            if not untouched(self._target, record):
                return False
            count += 1
        return self._is_whole(count, plan.pin.files)

    def _is_whole(self, count: int, listed: int | None) -> bool:
        """Return whether the manifest lists all files. A damaged one lists too few."""
        return count > 0 if listed is None or self._source.spec.extract else count == listed

    def _confirm_all(self) -> list[ManifestEntry] | None:
        head, records = read_head(self._manifest), [*filter(self._asked_for, read_records(self._manifest))]
        confirmed = self._confirm(records)
        whole = head and len(confirmed) == len(records) and self._is_whole(len(records), head.pin.files)
        return confirmed if whole else None

    def _confirm(self, records: Iterable[ManifestEntry]) -> list[ManifestEntry]:
        confirmed: list[ManifestEntry] = []
        touched: list[ManifestEntry] = []
        for record in records:
            (confirmed if untouched(self._target, record) else touched).append(record)
        touched = [record for record in touched if os.path.lexists(f"{self._target}/{record.path}")]
        with ThreadPoolExecutor(HASHES_AT_ONCE) as pool:
            shares = [touched[start::HASHES_AT_ONCE] for start in range(HASHES_AT_ONCE)]
            for share in pool.map(lambda share: [confirm(self._target, record) for record in share], shares):
                confirmed += filter(None, share)
        return confirmed

    def _update(self, plan: StagingPlan) -> int | None:
        """Bring the folder up to date, and return the bytes downloaded; None if it was complete."""

        def work(lease: DownloadLease) -> int | None:
            self._finish_merge(lease)
            if read_head(self._manifest) == plan.head and (confirmed := self._confirm_all()):
                write_manifest(self._manifest, plan.head, sorted([*confirmed, *self._others()]))
                return None
            kept = {} if self._source.spec.extract else self._already_there(plan.entries())
            present = {path: self._target / path for path in kept}
            built = build(plan, lease, self._progress, shared=False, earlier=[], present=present)
            self._merge(plan, lease, built, kept)
            return built.downloaded

        self._manifest.parent.mkdir(parents=True, exist_ok=True)
        return with_lease(self._place, False, self._source, self._progress, work)

    def _already_there(self, entries: list[SourceFile]) -> dict[str, ManifestEntry]:
        """Return the files from an earlier sync, and any others that have the right checksum."""
        previous = self._previous()
        top = {path.name for path in self._target.iterdir()}
        candidates = []
        for entry in entries:
            if record := previous.get(entry.path):
                if same_file(entry, record):
                    candidates.append(record)
            elif entry.path.partition("/")[0] in top and (checksum := _known_checksum(entry)):
                candidates.append(
                    ManifestEntry(entry.path, entry.size or 0, entry.version, *checksum, adopted=True)
                )
        return {record.path: record for record in self._confirm(candidates)}

    def _merge(
        self, plan: StagingPlan, lease: DownloadLease, built: Built, kept: dict[str, ManifestEntry]
    ) -> None:
        # If this run is killed while moving in, a file without a digest is known only by its time.
        new = (
            record if record.digest else stamped(record, built.folder) for record in built.records.values()
        )
        records = sorted([*kept.values(), *new, *self._others()])
        write_manifest(lease.folder / MERGE_FILE, plan.head, records)
        self._move_in(built.folder, {record.path for record in records})
        final = (stamped(r, self._target) if r.path in built.records else r for r in records)
        write_manifest(self._manifest, plan.head, final)

    def _finish_merge(self, lease: DownloadLease) -> None:
        merge = lease.folder / MERGE_FILE
        if merge.exists():
            tree = next(folder for name in ("unpacked", "tree") if (folder := lease.folder / name).exists())
            self._move_in(tree, {record.path for record in read_records(merge)})
            merge.replace(self._manifest)

    def _move_in(self, tree: Path, wanted: set[str]) -> None:
        previous, source = self._previous(), self._source
        merge = FolderMerge(self._target, previous)
        head = read_head(self._manifest)
        # Filters choose archives, not their members: what other archives brought is not gone from the source.
        if not source.spec.extract or (head and head.request == request_of(source)):
            merge.remove([path for path in previous if path not in wanted])
        merge.move_in(tree)
        if merge.set_aside_paths:
            source.site.log(
                f"{some_of(merge.set_aside_paths)} differed from the source; "
                f"the old is now in {merge.replaced_folder}"
            )

    def _asked_for(self, record: ManifestEntry) -> bool:
        return self._source.spec.extract or record.path in self._source.selection

    def _others(self) -> list[ManifestEntry]:
        """Return the files that an earlier sync fetched with other filters.

        They stay, in the manifest too.
        """
        return [record for record in read_records(self._manifest) if not self._asked_for(record)]

    def _previous(self) -> dict[str, ManifestEntry]:
        return {
            record.path: record for record in read_records(self._manifest) if not problem_with(record.path)
        }


def _known_checksum(entry: SourceFile) -> Checksum | None:
    """Return the listed checksum, or the ETag as an MD5: a file whose MD5 equals it is right."""
    looks_like_md5 = re.fullmatch(r"[0-9A-Fa-f]{32}", entry.version)
    return entry.checksum or (Checksum("md5", entry.version.lower()) if looks_like_md5 else None)


class FolderMerge:
    """Moves files into the folder. Each step can be repeated, so the next run finishes a killed one."""

    def __init__(self, target: Path, previous: dict[str, ManifestEntry]) -> None:
        self._target, self._previous = target, previous
        self.replaced_folder = (
            target / SYNC_FOLDER / "replaced" / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        )
        self.set_aside_paths: list[str] = []
        """What stood in the way and was not ours. It is moved to `replaced_folder`."""

    def remove(self, paths: list[str]) -> None:
        removed = [path for path in paths if self._is_ours(path)]
        for path in removed:
            (self._target / path).unlink()
        for folder in sorted(folders_of(removed), reverse=True):
            with suppress(OSError):  # not empty
                (self._target / folder).rmdir()

    def move_in(self, tree: Path, prefix: str = "") -> None:
        for found in list(os.scandir(tree / prefix)):
            path = prefix + found.name
            new, old = f"{tree}/{path}", f"{self._target}/{path}"
            is_folder = found.is_dir(follow_symlinks=False)
            if os.path.lexists(old):
                if is_folder and stat.S_ISDIR(os.lstat(old).st_mode):
                    self.move_in(tree, f"{path}/")
                    continue
                if is_folder or not self._is_ours(path):
                    self._set_aside(path)
            if not is_folder:
                os.replace(new, old)  # noqa: PTH105 (a Path for each of a million files is slow)
            elif not moved(Path(new), Path(old)):
                self.move_in(tree, f"{path}/")

    def _is_ours(self, path: str) -> bool:
        record = self._previous.get(path)
        return bool(record and not record.adopted and confirm(self._target, record))

    def _set_aside(self, path: str) -> None:
        (self.replaced_folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self._target / path).rename(self.replaced_folder / path)
        self.set_aside_paths.append(path)
