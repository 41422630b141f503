"""What the engine needs from a source: a listing, and the bytes of one file."""

from __future__ import annotations

import builtins
import importlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from trainlane.configs.errors import InputError
from trainlane.core.checksums import Checksum, digest_of
from trainlane.core.http.response import Write
from trainlane.core.s3.address import is_oss_link
from trainlane.core.storage.paths import Selection
from trainlane.steps.staging.context import StagingContext
from trainlane.steps.staging.sources import SOURCES

if TYPE_CHECKING:
    from trainlane.configs.schema.inputs import Input, Section

Span = tuple[int, int]
"""The first byte, and the one after the last."""


class SourceFile(NamedTuple):
    path: str
    size: int | None
    version: str
    """Changes whenever the file does."""
    checksum: Checksum | None = None
    executable: bool = False
    link: str | None = None
    """Where it points, if it is a symbolic link."""
    withheld: int = 0
    """Of a file on this machine: the mode bits of those who cannot read it, and so must not read a copy."""


class Body(NamedTuple):
    """What a source is about to send."""

    span: Span | None
    """None is the whole file, whatever was asked for."""
    checksum: Checksum | None
    """Of the whole file."""


Receiver = Callable[[Body], Write]
"""Returns the function that takes the body in blocks. Either may raise `Enough`."""


class Source(ABC):
    """Lists files and reads them. Making one touches no network, and it lists once.

    `read` is called from many threads, and may raise `TransientError`.
    """

    label: str
    """The source as text that holds no credential."""
    has_commits = False
    listing_is_free = True
    """False where listing means fetching, so that pinning does without it."""
    serves_ranges = True
    in_place: str | None = None
    """Where the files lie on the volume, if they are used there and not copied."""

    def __init__(self, spec: Input, kind: Section, site: StagingContext) -> None:
        self.spec, self.kind, self.site = spec, kind, site
        self.revision = spec.revision
        self.selection = Selection(spec.include, spec.exclude)

    @property
    def name(self) -> str:
        """The name of the folder that holds this source's versions."""
        return f"{slug(self.label.rstrip('/').rpartition('/')[2])}-{digest_of(self.label)[:6]}"

    def resolve(self) -> str | None:
        """Return the commit that the revision names now."""
        return None

    @abstractmethod
    def list(self, commit: str | None) -> builtins.list[SourceFile]:
        """Return every file, or raise: never a part. Later calls of `read` read this commit."""

    @abstractmethod
    def read(self, entry: SourceFile, span: Span | None, receiver: Receiver) -> None: ...

    def close(self) -> None:  # noqa: B027 (most sources hold nothing)
        pass

    def _take_revision(self, text: str) -> str:
        """Split `@REVISION` off."""
        text, _, revision = text.partition("@")
        if revision and self.revision and revision != self.revision:
            raise InputError(f"{text} has two revisions, {revision} and {self.revision}; give one")
        self.revision = revision or self.revision
        return text


def source_for(spec: Input, kind: Section, site: StagingContext) -> Source:
    several = not isinstance(spec.source, str) and len(spec.source) > 1
    if spec.sha256 and (several or _scheme(spec) not in ("http", "https")):
        raise InputError("sha256 is for a single plain URL; other sources give their own checksums")
    return source_class(spec)(spec, kind, site)


def source_class(spec: Input) -> type[Source]:
    if (scheme := _scheme(spec)) not in SOURCES:
        raise InputError(f"{scheme}:// cannot be staged; the kinds of source are {', '.join(SOURCES)}")
    module, _, name = SOURCES[scheme].partition(".")
    found: type[Source] = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    return found


def slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip("-.")[:60] or "files"


def _scheme(spec: Input) -> str:
    source = spec.source
    if not isinstance(source, str):
        return "https"
    if source.startswith("git+"):
        return "git"
    if not (found := re.match(r"(\w+)://", source)):
        return "folder"
    return "oss" if found[1].startswith("http") and is_oss_link(source) and not spec.sha256 else found[1]
