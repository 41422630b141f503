"""Staging, as the rest of the product sees it. The engine is imported on first use."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from trainlane.configs.schema.inputs import Section
from trainlane.core.records.pin import Pin
from trainlane.core.storage.local_files import local_files
from trainlane.steps.staging.context import Progress, Staged, StagingContext
from trainlane.steps.staging.progress import progress_bar
from trainlane.steps.staging.targets.damage import damaged_files, describe_damage, prepare_for_reuse
from trainlane.steps.staging.targets.inventory import StagedEntry, inventory, remove

if TYPE_CHECKING:
    from trainlane.configs.schema.inputs import Input

__all__ = [
    "Pin",
    "Progress",
    "Section",
    "Staged",
    "StagedEntry",
    "StagingContext",
    "damaged_files",
    "describe_damage",
    "inventory",
    "local_files",
    "pin",
    "prepare_for_reuse",
    "progress_bar",
    "remove",
    "stage",
    "stage_shard",
    "sync_to",
]


def pin(
    spec: Input, kind: Section, site: StagingContext, name: str | None = None, *, given: str | None = None
) -> Pin:
    """List the source and download nothing. `name` replaces the NAME in `KIND/NAME/DIGEST`.

    `given` is the revision to take, which another cluster has pinned.
    """
    from trainlane.steps.staging.pinning import working_on
    from trainlane.steps.staging.sources.base import source_for
    from trainlane.steps.staging.targets.volume import plan_on_volume

    with working_on(source_for(spec, kind, site)) as source:
        return plan_on_volume(source, name, given).pin


def stage(
    spec: Input, kind: Section, site: StagingContext, pin: Pin | None = None, progress: Progress | None = None
) -> Staged:
    """Make the pinned folder exist, complete or not at all. If it is complete, the source is not asked."""
    from trainlane.steps.staging.pinning import StagingPlan, following_changes, working_on
    from trainlane.steps.staging.sources.base import source_for
    from trainlane.steps.staging.targets.volume import plan_on_volume, stage_on_volume

    if pin:
        with working_on(source_for(spec, kind, site)) as source:
            return stage_on_volume(StagingPlan(source, pin), progress or _ignore)
    return following_changes(
        lambda: source_for(spec, kind, site),
        lambda source: stage_on_volume(plan_on_volume(source), progress or _ignore),
    )


def stage_shard(
    spec: Input,
    kind: Section,
    site: StagingContext,
    pin: Pin,
    shard: tuple[int, int],
    progress: Progress | None = None,
) -> Staged | None:
    """Fetch shard N of M. The call that ends the last one publishes the folder; the others return None."""
    from trainlane.steps.staging.pinning import StagingPlan, working_on
    from trainlane.steps.staging.sources.base import source_for
    from trainlane.steps.staging.targets import sharding, volume

    with working_on(source_for(spec, kind, site)) as source:
        return volume.stage_shard(StagingPlan(source, pin), sharding.Shard(*shard), progress or _ignore)


def sync_to(
    spec: Input, kind: Section, target: Path, site: StagingContext, progress: Progress | None = None
) -> Staged:
    """Put the files directly in `target`. Only files that an earlier sync wrote are ever removed."""
    from trainlane.steps.staging.pinning import following_changes
    from trainlane.steps.staging.sources.base import source_for
    from trainlane.steps.staging.targets.folder import FolderSync

    return following_changes(
        lambda: source_for(spec, kind, site),
        lambda source: FolderSync(source, target.absolute(), progress or _ignore).run(),
    )


def _ignore(done: int, total: int) -> None:
    pass
