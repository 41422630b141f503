"""Staging on the volume: `KIND/NAME/DIGEST/` appears by one rename, with its manifest in `DIGEST.json`."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from trainlane.configs.errors import WorkError
from trainlane.core.checksums import digest_of
from trainlane.core.nfs import fresh
from trainlane.steps.staging.context import Progress, Staged
from trainlane.steps.staging.disk import make_folders, moved, size_text
from trainlane.steps.staging.download.build import build, keep_private, report_done, with_lease
from trainlane.steps.staging.download.lease import DownloadLease, LeaseLost
from trainlane.steps.staging.manifest import manifests_in, read_head, read_records, write_manifest
from trainlane.steps.staging.pinning import (
    StagingPlan,
    announce_copy,
    is_fixed_to,
    make_plan,
    request_of,
    versions_folder,
)
from trainlane.steps.staging.sources.base import Source
from trainlane.steps.staging.stamps import stamp_of, stamped
from trainlane.steps.staging.targets.damage import damaged_files, describe_damage, prepare_for_reuse, restamp
from trainlane.steps.staging.targets.sharding import Shard, Shards

VERSIONS_LINKED_FROM = 3
MANIFEST_MODE = 0o666  # its time is the last use, which any uid must be able to set


def plan_on_volume(source: Source, name: str | None = None, given: str | None = None) -> StagingPlan:
    heads = [
        head
        for path in manifests_in(source.site.volume / versions_folder(source, name))
        if (head := read_head(path))
    ]
    if fixed := next((head for head in heads if is_fixed_to(source, head, given)), None):
        announce_copy(source, fixed.pin)
        plan = StagingPlan(source, fixed.pin)
    else:
        try:
            plan = make_plan(source, name, given)
        except WorkError as error:
            latest = next((head.pin for head in heads if head.request == request_of(source)), None)
            if given or not latest:
                raise
            hint = f"The volume has a complete copy; to use it, set `revision: {latest.revision}`"
            raise WorkError(f"{error}. {hint}") from None
    if not source.in_place:
        folder = _folder(plan)
        _mark_used(folder)
        if not source.site.shared and any(entry.withheld for entry in plan.listed or ()):
            # A digest does not depend on modes, so this copy may be from when the source was more open.
            keep_private(folder, plan.entries(), read_records(folder.with_suffix(".json")))
    return plan


def stage_on_volume(plan: StagingPlan, progress: Progress) -> Staged:
    """Make the pinned folder exist with all its files."""
    source, folder = plan.source, _folder(plan)
    downloaded = None
    if source.in_place:
        if not folder.exists():
            raise WorkError(f"there is no {folder} on the volume")
    elif folder.exists() and not prepare_for_reuse(source.site.volume, plan.pin.path, source.site.log):
        _mark_used(folder)
    else:
        make_folders(folder.parent, plan.source.site.shared)
        downloaded = with_lease(
            _download_place(plan), source.site.shared, source, progress, partial(_complete, plan, progress)
        )
    report_done(plan, progress)
    return Staged(plan.pin, folder, downloaded or 0, reused=downloaded is None)


def stage_shard(plan: StagingPlan, shard: Shard, progress: Progress) -> Staged | None:
    """Fetch one shard, and publish the folder if it was the last. Return None while others are unfinished."""
    folder, shards = _folder(plan), Shards(plan, _download_place(plan))
    make_folders(folder.parent, plan.source.site.shared)
    downloaded = shards.fetch(shard, _earlier_versions(folder), progress)
    plan.source.site.log(
        f"{plan.source.label}: shard {shard.number} of {shard.of} is done ({size_text(downloaded)} fetched)"
    )
    if not shards.are_finished(shard.of) and not folder.exists():
        return None
    staged = stage_on_volume(plan, progress)
    return replace(staged, downloaded_bytes=staged.downloaded_bytes + downloaded)


def _complete(plan: StagingPlan, progress: Progress, lease: DownloadLease) -> int | None:
    """Publish or repair the folder, and return the bytes downloaded. None if another run has done it."""
    folder, shards = _folder(plan), Shards(plan, _download_place(plan))
    if folder.exists():
        damaged = damaged_files(folder)
        return _repair(plan, progress, lease, damaged) if damaged else None
    earlier, shared = _earlier_versions(folder), plan.source.site.shared
    built = build(
        plan, lease, progress, shared=shared, earlier=earlier, present={}, shards=shards.manifests()
    )
    records = (stamped(built.records[path], built.folder) for path in sorted(built.records))
    write_manifest(folder.with_suffix(".json"), plan.head, records, MANIFEST_MODE if shared else None)
    if not moved(built.folder, folder) and not folder.exists():
        raise LeaseLost
    shards.discard()
    return built.downloaded


def _repair(plan: StagingPlan, progress: Progress, lease: DownloadLease, damaged: list[str]) -> int:
    """Replace the damaged files one by one, since running jobs may be reading the others."""
    source, folder = plan.source, _folder(plan)
    source.site.log(f"{source.label}: {describe_damage(damaged)}; fetching them again")
    intact = set() if source.spec.extract else {entry.path for entry in plan.entries()} - set(damaged)
    present = {path: folder / path for path in intact}
    shared = source.site.shared
    built = build(plan, lease, progress, shared=shared, earlier=_earlier_versions(folder), present=present)
    for path in damaged:
        if path not in built.records:
            raise WorkError(f"it no longer has {path!r}; delete {folder} to stage it anew")
        make_folders((folder / path).parent, shared)
        (built.folder / path).replace(folder / path)
    restamp(folder, {path: stamp_of((folder / path).lstat()) for path in damaged})
    return built.downloaded


def _folder(plan: StagingPlan) -> Path:
    return fresh(plan.source.site.volume.absolute() / plan.pin.path)


def _download_place(plan: StagingPlan) -> Path:
    """Return the download's folder. It is named by the request, so its files outlive a change of pin."""
    return _folder(plan).with_name(f".partial-{digest_of(request_of(plan.source), plan.source.revision)}")


def _earlier_versions(folder: Path) -> list[Path]:
    return manifests_in(folder.parent)[:VERSIONS_LINKED_FROM]


def _mark_used(folder: Path) -> None:
    with suppress(OSError):  # not staged yet, or the volume is read-only here
        os.utime(folder.with_suffix(".json"))
