"""What staging on the volume and syncing to a folder share: a lease, and a complete tree in its folder."""

import shutil
import stat
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from trainlane.configs.errors import WorkError
from trainlane.core.nfs import fresh
from trainlane.steps.staging.context import Progress
from trainlane.steps.staging.disk import link_or_copy, withhold
from trainlane.steps.staging.download.lease import DownloadLease, LeaseLost, acquire
from trainlane.steps.staging.download.model_index import check_weights
from trainlane.steps.staging.download.transfer import Transfer
from trainlane.steps.staging.download.workspace import Workspace, same_file
from trainlane.steps.staging.manifest import SHARD_MANIFEST, ManifestEntry, read_records
from trainlane.steps.staging.pinning import StagingPlan
from trainlane.steps.staging.sources.base import Source, SourceFile
from trainlane.steps.staging.stamps import confirm_on_volume

T = TypeVar("T")


class Built(NamedTuple):
    folder: Path
    records: dict[str, ManifestEntry]
    downloaded: int


def with_lease(
    place: Path, shared: bool, source: Source, progress: Progress, work: Callable[[DownloadLease], T]
) -> T:
    """Do `work` as the only downloader. After a failure its folder stays, for the next try."""
    logged = False

    def waiting(done: int, total: int) -> None:
        nonlocal logged
        if not logged:
            source.site.log(f"{source.label}: another run is fetching it; waiting, or taking over if it died")
        logged = True
        if total:
            progress(done, total)

    while True:
        lease = acquire(place, shared, waiting)
        try:
            result = work(lease)
        except BaseException as error:
            lease.release()
            if not isinstance(error, LeaseLost | OSError | WorkError) or fresh(lease.folder).exists():
                raise
        else:
            lease.finish()
            return result


def build(
    plan: StagingPlan,
    lease: DownloadLease,
    progress: Progress,
    *,
    shared: bool,
    earlier: Sequence[Path],
    present: Mapping[str, Path],
    shards: Sequence[Path] = (),
) -> Built:
    """Make a complete, unpacked and checked tree of the files that are not `present`.

    Files are taken from the folders of the manifests in `shards`, linked from those in `earlier`, or fetched.
    """
    source = plan.source
    entries = [entry for entry in plan.entries() if entry.path not in present]
    unpacked = lease.folder / "unpacked"
    if unpacked.exists():
        shutil.rmtree(unpacked)
    is_private = not shared and any(entry.withheld for entry in entries)
    if is_private:
        withhold(lease.folder, stat.S_IRWXG | stat.S_IRWXO)
    with closing(Workspace(lease, entries, shared)) as workspace:
        _reuse(workspace, entries, shards, Path.rename)
        _reuse(workspace, entries, earlier, link_or_copy)
        downloaded = Transfer(source, workspace, entries).run(_size(plan.entries()), progress)
        built = Built(workspace.tree, workspace.finished, downloaded)
        if source.spec.extract:
            from trainlane.steps.staging.download.archives import unpack

            built = built._replace(folder=unpacked, records=unpack(workspace, unpacked))
    if is_private:
        keep_private(built.folder, entries, built.records.values())
    if source.kind == "models":
        paths = built.records.keys() | present.keys()
        check_weights(paths, lambda path: present.get(path) or built.folder / path, source.selection)
    lease.beat()
    return built


def keep_private(folder: Path, entries: Sequence[SourceFile], records: Iterable[ManifestEntry]) -> None:
    """Make each file no more readable than its source, or than the archive that it came from."""
    withheld = {entry.path: entry.withheld for entry in entries}
    for record in records:
        origin = record.version.rpartition("@")[0] if record.check.startswith("archive:") else record.path
        if record.check != "link" and withheld.get(origin):
            with suppress(FileNotFoundError, PermissionError):  # to be repaired, or another user's own copy
                withhold(folder / record.path, withheld[origin])


def fetch_files(
    source: Source,
    entries: list[SourceFile],
    lease: DownloadLease,
    progress: Progress,
    earlier: Sequence[Path],
) -> Built:
    """Make a tree of some of a source's files, verified but not unpacked."""
    with closing(Workspace(lease, entries, source.site.shared)) as workspace:
        _reuse(workspace, entries, earlier, link_or_copy)
        downloaded = Transfer(source, workspace, entries).run(_size(entries), progress)
    lease.beat()
    return Built(workspace.tree, workspace.finished, downloaded)


def report_done(plan: StagingPlan, progress: Progress) -> None:
    total = plan.pin.bytes or _size(plan.listed or []) or 1
    progress(total, total)


def _reuse(
    workspace: Workspace,
    entries: list[SourceFile],
    manifests: Sequence[Path],
    take: Callable[[Path, Path], object],
) -> None:
    wanted = {entry.path: entry for entry in entries if entry.link is None} if manifests else {}
    for manifest in manifests:
        for record in read_records(manifest):
            entry = wanted.get(record.path)
            if entry and entry.path not in workspace.finished and same_file(entry, record):
                # A job may have changed a staged version. A shard's files have no stamp, and no reader yet.
                folder = manifest.with_suffix("")
                if manifest.name == SHARD_MANIFEST or confirm_on_volume(folder, record):
                    workspace.reuse(entry, record, folder, take)


def _size(entries: list[SourceFile]) -> int:
    return sum(entry.size or 0 for entry in entries)
