"""From a source as the user wrote it to one exact set of files."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from trainlane.configs.errors import InputError, TrainlaneError, WorkError
from trainlane.core.checksums import DIGEST_DIGITS, digest_of
from trainlane.core.http.retries import SourceChanged
from trainlane.core.records.pin import Pin
from trainlane.core.storage.paths import check_paths, some_of
from trainlane.steps.staging.disk import describe_os_error
from trainlane.steps.staging.manifest import Head
from trainlane.steps.staging.sources.base import Source, SourceFile, slug

T = TypeVar("T")

LISTING = "listing-"
FIXED_REVISION = re.compile(rf"[0-9a-f]{{7,64}}|{LISTING}[0-9a-f]{{{DIGEST_DIGITS}}}")
CHANGES_FOLLOWED = 2


@dataclass
class StagingPlan:
    source: Source
    pin: Pin
    listed: list[SourceFile] | None = None

    @property
    def head(self) -> Head:
        return Head(self.pin, request_of(self.source))

    def entries(self) -> list[SourceFile]:
        """Return exactly the files that were pinned, perhaps by another pod."""
        if self.listed is None:
            by_listing = self.pin.revision.startswith(LISTING)
            listed = self.source.list(None if by_listing else self.pin.revision)
            entries = _selected(self.source, listed)
            if by_listing and _listing_revision(entries) != self.pin.revision:
                raise SourceChanged("its files have changed since this run pinned them")
            _check(self.source, listed, entries)
            if self.pin.files not in (len(entries), None):
                raise SourceChanged(f"it lists {len(entries)} files, where this run pinned {self.pin.files}")
            self.listed = entries
        return self.listed


def make_plan(source: Source, name: str | None = None, given: str | None = None) -> StagingPlan:
    """Pin the source. `given` is a revision that another cluster has pinned, which this pin must have too."""
    spec = source.spec
    commit = given if given and not given.startswith(LISTING) else source.resolve()
    entries = None
    if source.listing_is_free:
        listed = source.list(commit)
        entries = _selected(source, listed)
        _check(source, listed, entries)
    revision = commit or _listing_revision(entries or [])
    if given not in (None, revision):
        raise SourceChanged(f"its files are {revision} here, where the sweep's other cluster pinned {given}")
    if not source.has_commits and source.revision not in (None, revision):
        raise WorkError(
            f"its files are now {revision}, not {source.revision}. It has no other revisions: "
            "remove `revision` to take what is there"
        )
    filters = (sorted(spec.include), sorted(spec.exclude)) if commit else ()
    digest = digest_of(revision, spec.extract, *filters)
    sizes = [entry.size for entry in entries] if entries else [None]
    pin = Pin(
        source=source.label,
        revision=revision,
        digest=digest,
        path=source.in_place or f"{versions_folder(source, name)}/{digest}",
        files=len(entries) if entries else None,
        bytes=None if None in sizes else sum(filter(None, sizes)),
    )
    return StagingPlan(source, pin, entries)


def versions_folder(source: Source, name: str | None = None) -> str:
    return f"{source.kind}/{slug(name) if name else source.name}"


def request_of(source: Source) -> str:
    spec = source.spec
    sha256 = spec.sha256 and spec.sha256.lower()
    return digest_of(source.label, sorted(spec.include), sorted(spec.exclude), spec.extract, sha256)


def is_fixed_to(source: Source, head: Head, given: str | None = None) -> bool:
    """Return whether the user named exactly this copy. A branch or a prefix may have moved, so never does."""
    revision = given or source.revision or ""
    named = FIXED_REVISION.fullmatch(revision) and (
        head.pin.revision.startswith(revision) or revision.startswith(head.pin.revision)
    )
    return head.request == request_of(source) and bool(named or source.spec.sha256)


def announce_copy(source: Source, pin: Pin) -> None:
    source.site.log(
        f"{source.label}: using the complete copy of the pinned revision {pin.revision}; "
        "the source is not asked, and may be down"
    )


def following_changes(new_source: Callable[[], Source], action: Callable[[Source], T]) -> T:
    """Call `action`, and list the source again if it changes meanwhile. For inputs with no pin.

    Each try has a new Source, since one remembers its listing's checksums and signed links.
    """
    for _ in range(CHANGES_FOLLOWED):
        with working_on(new_source()) as source:
            try:
                return action(source)
            except SourceChanged as error:
                source.site.log(f"{source.label}: {error}; listing it again")
    with working_on(new_source()) as source:
        return action(source)


@contextmanager
def working_on(source: Source) -> Iterator[Source]:
    """Close the source after the block, and name it in the message of any failure."""
    try:
        with closing(source):
            yield source
    except SourceChanged as error:
        raise SourceChanged(
            f"{source.label}: {error}. Start a new run once it has stopped changing"
        ) from None
    except TrainlaneError as error:
        raise (InputError if isinstance(error, InputError) else WorkError)(
            f"{source.label}: {error}"
        ) from None
    except OSError as error:
        raise WorkError(f"{source.label}: {describe_os_error(error)}") from None


def _selected(source: Source, listed: list[SourceFile]) -> list[SourceFile]:
    return sorted((entry for entry in listed if entry.path in source.selection), key=lambda entry: entry.path)


def _check(source: Source, listed: list[SourceFile], entries: list[SourceFile]) -> None:
    if not listed:
        raise WorkError("it holds no files; check the name")
    if not entries:
        raise InputError(
            f"include {source.spec.include} and exclude {source.spec.exclude} match none of its files: "
            f"{some_of([entry.path for entry in listed])}"
        )
    check_paths([entry.path for entry in entries])


def _listing_revision(entries: list[SourceFile]) -> str:
    hasher = hashlib.sha256()
    for entry in entries:
        hasher.update(f"{entry.path}\0{entry.size}\0{entry.version}\0".encode())
    return LISTING + hasher.hexdigest()[:DIGEST_DIGITS]
