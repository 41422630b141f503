"""Staging one input with several pods, each of which fetches a shard: a share of the files.

A finished shard is a folder beside the download, which holds its files and their manifest. The pod that finds
all shards finished stages the input as usual, but takes each file from its shard by rename.
"""

import heapq
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from trainlane.core.nfs import fresh
from trainlane.steps.staging.context import Progress
from trainlane.steps.staging.disk import discard, make_folder, moved
from trainlane.steps.staging.download.build import fetch_files, with_lease
from trainlane.steps.staging.download.lease import DownloadLease, LeaseLost
from trainlane.steps.staging.manifest import SHARD_MANIFEST, write_manifest
from trainlane.steps.staging.pinning import StagingPlan
from trainlane.steps.staging.sources.base import SourceFile

BYTES_A_REQUEST_IS_WORTH = 256 << 10


class Shard(NamedTuple):
    number: int
    """From 1."""
    of: int


def share_of(entries: Sequence[SourceFile], shard: Shard) -> list[SourceFile]:
    """Return a shard's files. Every pod deals them out alike: largest first, to the lightest shard."""
    loads, share = [(0, number) for number in range(1, shard.of + 1)], []
    for entry in sorted(entries, key=lambda entry: (-(entry.size or 0), entry.path)):
        load, number = loads[0]
        heapq.heapreplace(loads, (load + (entry.size or 0) + BYTES_A_REQUEST_IS_WORTH, number))
        if number == shard.number:
            share.append(entry)
    return share


class Shards:
    """The shards of the download at `place`."""

    def __init__(self, plan: StagingPlan, place: Path) -> None:
        self._plan, self._place = plan, place

    def fetch(self, shard: Shard, earlier: list[Path], progress: Progress) -> int:
        """Finish one shard, and return the bytes downloaded. `earlier` are manifests to link files from."""
        plan, finished, shared = self._plan, self._finished(shard), self._plan.source.site.shared

        def work(lease: DownloadLease) -> int:
            if fresh(finished).exists() or fresh(plan.source.site.volume / plan.pin.path).exists():
                return 0
            share = share_of(plan.entries(), shard)
            built = fetch_files(plan.source, share, lease, progress, [*self.manifests(), *earlier])
            draft = lease.folder / "shard"
            discard(draft, beside=self._place)
            make_folder(draft, shared)
            write_manifest(
                draft / SHARD_MANIFEST, plan.head, built.records.values(), 0o644 if shared else None
            )
            built.folder.rename((draft / SHARD_MANIFEST).with_suffix(""))
            if not moved(draft, finished) and not finished.exists():
                raise LeaseLost
            return built.downloaded

        place = self._place.with_name(f"{self._place.name}-shard-{shard.number}-of-{shard.of}")
        return with_lease(place, shared, plan.source, progress, work)

    def are_finished(self, count: int) -> bool:
        return all(fresh(self._finished(Shard(number, count))).exists() for number in range(1, count + 1))

    def manifests(self) -> list[Path]:
        """Return those of all finished shards, also of another count or of an earlier listing."""
        return sorted(self._place.parent.glob(f"{self._place.name}-finished-*/{SHARD_MANIFEST}"))

    def discard(self) -> None:
        """Remove this pin's finished shards."""
        for folder in self._place.parent.glob(f"{self._place.name}-finished-{self._plan.pin.digest}-*"):
            discard(folder, beside=self._place)

    def _finished(self, shard: Shard) -> Path:
        name = f"{self._place.name}-finished-{self._plan.pin.digest}-{shard.number}-of-{shard.of}"
        return self._place.with_name(name)
