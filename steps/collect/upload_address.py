"""An address in a bucket that holds one upload at a time, as its manifest records."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from trainlane.configs.errors import WorkError
from trainlane.core.records.upload_manifest import UploadedFile, UploadManifest, UploadOwner
from trainlane.core.storage.paths import UPLOAD_MANIFEST, some_of
from trainlane.core.storage.store import Store

WAY_OUT = "Upload to another address, or remove those files"


class Occupied(WorkError):
    """The address holds files that this upload may not remove."""


@dataclass(frozen=True)
class Contents:
    listed: set[str]
    """The files that the owner's last upload left, whether it was completed or not."""
    unlisted: set[str]
    neighbours: tuple[str, ...]
    """Subfolders, with a final slash, that are other addresses of the same pipeline."""


@dataclass(frozen=True)
class UploadAddress:
    store: Store
    owner: UploadOwner
    inner: tuple[str, ...] = ()
    """Subfolders, with a final slash, to which other parts of the job go."""

    def contents(self) -> Contents:
        """Raise Occupied if it holds another owner's upload."""
        names, listed, neighbours = set(self.store.list("")), set(), list(self.inner)
        for name in sorted(name for name in names if name.rpartition("/")[2] == UPLOAD_MANIFEST):
            if not (found := UploadManifest.get(self.store, name)):
                continue
            folder, paths = name.removesuffix(UPLOAD_MANIFEST), [file.path for file in found.files]
            if folder and found.owner.pipeline == self.owner.pipeline:
                neighbours.append(folder)
            elif found.owner == self.owner:
                listed = names.intersection(paths)
            else:
                theirs = some_of([folder + path for path in paths])
                raise Occupied(f"it holds the upload of {found.owner} ({theirs}; and {name}). {WAY_OUT}")
        others = tuple(neighbours)
        unlisted = {name for name in names - listed - {UPLOAD_MANIFEST} if not name.startswith(others)}
        return Contents(listed, unlisted, others)

    def leftovers(self, files: Collection[str]) -> set[str]:
        """Return what an upload of `files` must remove. Raise Occupied if anything else would stay."""
        held = self.contents()
        if strangers := held.unlisted.difference(files):
            raise Occupied(f"it holds files that no upload lists: {some_of(strangers)}. {WAY_OUT}")
        if clashes := [name for name in files if name.startswith(held.neighbours)]:
            raise Occupied(f"{some_of(clashes)} would land in the folder of another upload. {WAY_OUT}")
        return held.listed.difference(files)

    def replace(self, run: str, files: Mapping[str, Path]) -> None:
        """Make it hold exactly `files`.

        Old files go first, so that a reader of an interrupted upload fails, and does not load old weights.
        """
        leftovers = self.leftovers(files)
        self._mark(run, False, _by_name({*leftovers, *files}))
        self.store.delete(sorted(leftovers))
        sent = self.store.put_files(files)
        now = UploadManifest.get(self.store, UPLOAD_MANIFEST)
        if now and now.run != run:  # each run may have written over the other's files
            self._mark(run, False, _by_name({*(file.path for file in now.files), *files}))
            raise WorkError(f"the run {now.run} uploaded there at the same time, so the files may be mixed")
        self._mark(run, True, [UploadedFile(path=name, **sent[name]._asdict()) for name in sorted(files)])

    def last_run(self) -> str | None:
        manifest = UploadManifest.get(self.store, UPLOAD_MANIFEST)
        return manifest.run if manifest else None

    def _mark(self, run: str, complete: bool, files: list[UploadedFile]) -> None:
        manifest = UploadManifest(run=run, owner=self.owner, complete=complete, files=files)
        self.store.put(UPLOAD_MANIFEST, manifest.model_dump_json(indent=2, exclude_none=True).encode())


def _by_name(names: Iterable[str]) -> list[UploadedFile]:
    return [UploadedFile(path=name) for name in sorted(names)]
