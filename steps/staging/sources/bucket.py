"""A prefix, or one object, in OSS or S3."""

from __future__ import annotations

import base64
import builtins
import functools
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from trainlane.configs.errors import TransientError, WorkError
from trainlane.core.checksums import Checksum
from trainlane.core.http.response import Response, Write
from trainlane.core.http.retries import SourceChanged, retry
from trainlane.core.s3.address import locate, split_location
from trainlane.core.s3.client import BucketClient, Denied
from trainlane.core.storage.paths import UPLOAD_MANIFEST, folders_of
from trainlane.core.threads import for_each
from trainlane.steps.staging.context import StagingContext
from trainlane.steps.staging.sources.base import Body, Receiver, Source, SourceFile, Span
from trainlane.steps.staging.sources.http import body_of, range_header

if TYPE_CHECKING:
    from trainlane.configs.schema.inputs import Input, Section

MD5 = re.compile(r"[0-9A-Fa-f]{32}")
LINKS_AT_ONCE = 16
SMALL_BYTES = 256 << 10
WITH_CHECKSUMS = {"x-amz-checksum-mode": "ENABLED"}


class BucketPrefix(Source):
    def __init__(self, spec: Input, kind: Section, site: StagingContext) -> None:
        super().__init__(spec, kind, site)
        scheme, bucket, self._key, _ = split_location(str(spec.source))
        self.label = f"{scheme}://{bucket}/{self._key}".rstrip("/")
        self._folder = self._key if self._key.endswith("/") or not self._key else f"{self._key}/"
        self._whole_checksums: dict[str, Checksum | None] = {}
        self._odd_keys: dict[str, str] = {}
        self._links: set[str] = set()
        self._is_checked_by_md5: bool | None = None

    @functools.cached_property
    def _bucket(self) -> BucketClient:
        return BucketClient(locate(str(self.spec.source), self.site.buckets))

    def list(self, commit: str | None) -> builtins.list[SourceFile]:
        try:
            entries = [entry for entry in self._objects() if entry.size or entry.path[-1:] not in ("", "/")]
        except Denied:
            if single := self._single_object():
                return single
            raise
        entries = self._without_manifests(self._following_links(entries))
        if self._odd_keys:  # two keys for one path are no clash if their content is the same
            entries = [*dict.fromkeys(entries)]
        folders = folders_of(entry.path for entry in entries)  # some tools mark a folder without the slash
        return [
            entry for entry in entries if entry.size or entry.path not in folders
        ] or self._single_object()

    def read(self, entry: SourceFile, span: Span | None, receiver: Receiver) -> None:
        if not span and self._read_small(entry, receiver):
            return
        headers = range_header(span) | ({"If-Match": f'"{entry.version}"'} if entry.version else {})
        if not span and not self._is_oss:
            headers |= WITH_CHECKSUMS
        checksum = self._whole_checksum(entry) if span and not self._is_oss else None

        def sink(response: Response) -> Write:
            if response.headers.get("etag", entry.version).strip('"').lower() != entry.version.lower():
                raise SourceChanged("it was changed after it was listed")
            best = checksum or strongest_checksum(response.headers)
            if not span and self._is_checked_by_md5 is None:
                self._is_checked_by_md5 = best is not None and best.algorithm == "md5"
            return receiver(body_of(response, entry, best))

        try:
            self._bucket.read("GET", self._key_of(entry), headers, sink)
        except SourceChanged:
            if self._is_oss and entry.path not in self._links:
                self._refuse_unmarked_link(entry)
            raise

    def _read_small(self, entry: SourceFile, receiver: Receiver) -> bool:
        """Read a small object without its headers, and take it if it has the MD5 that was listed.

        That lasts from a first answer that offers no better checksum until anything goes wrong.
        """
        is_small = 0 < (entry.size or 0) <= SMALL_BYTES
        if not (self._is_checked_by_md5 and is_small and MD5.fullmatch(entry.version)):
            return False
        try:
            content = self._bucket.content(self._key_of(entry))
        except WorkError:  # its headers may say why, or how long to wait
            content = bytearray()
        if (digest := hashlib.md5(content, usedforsecurity=False).hexdigest()) != entry.version.lower():
            self._is_checked_by_md5 = False
            return False
        receiver(Body(None, Checksum("md5", digest)))(memoryview(content))
        return True

    def _following_links(self, entries: builtins.list[SourceFile]) -> builtins.list[SourceFile]:
        """Give each symbolic link the size and version of its target."""
        targets = {}

        def follow(link: SourceFile) -> None:
            try:
                targets[link] = _described(link.path, self._head(self._key_of(link)))
            except SourceChanged:
                raise WorkError(f"the link {link.path!r} leads nowhere; remove or exclude it") from None

        for_each([entry for entry in entries if entry.path in self._links], follow, LINKS_AT_ONCE)
        return [targets.get(entry, entry) for entry in entries] if targets else entries

    def _refuse_unmarked_link(self, entry: SourceFile) -> None:
        """A link that the listing does not mark cannot be pinned: a change of its target would not show."""
        if self._key == self._key_of(entry):  # a single object, which a HEAD described
            return
        if self._head(self._key_of(entry)).headers.get("x-oss-object-type") == "Symlink":
            raise WorkError("it is a symbolic link, and the listing did not say so; copy or exclude it")

    def _head(self, key: str) -> Response:
        return retry(lambda: self._bucket.read("HEAD", key, {}))

    @functools.cached_property
    def _is_oss(self) -> bool:
        return self._bucket.address.is_oss and self._bucket.address.addressing != "path"

    def _without_manifests(self, entries: builtins.list[SourceFile]) -> builtins.list[SourceFile]:
        """Refuse an upload that is not complete. Drop its manifest, which a loader would take for data."""
        manifests = {entry for entry in entries if f"/{entry.path}".endswith(f"/{UPLOAD_MANIFEST}")}
        for entry in manifests:
            from trainlane.core.records.upload_manifest import UploadManifest  # slow, and seldom needed

            folder = entry.path.removesuffix(UPLOAD_MANIFEST)
            if any(it.path.startswith(folder) and it.path in self.selection for it in entries):
                read = functools.partial(self._bucket.read, "GET", self._key_of(entry), {})
                manifest = UploadManifest.parse(bytes(retry(read).content), entry.path)
                if not manifest.complete:
                    raise WorkError(
                        f"the upload of the run {manifest.run} is not complete, says {entry.path}; "
                        "wait for that run, or resume it"
                    )
        return [entry for entry in entries if entry not in manifests]

    def _whole_checksum(self, entry: SourceFile) -> Checksum | None:
        """Return an object's checksum by HEAD, since S3 leaves it off the answer to a Range."""
        if entry.path not in self._whole_checksums:
            try:
                response = self._bucket.read("HEAD", self._key_of(entry), WITH_CHECKSUMS)
            except TransientError:
                raise
            except WorkError:
                return None  # a refused HEAD does not say why; the GET that follows will
            self._whole_checksums[entry.path] = strongest_checksum(response.headers)
        return self._whole_checksums[entry.path]

    def _objects(self) -> Iterator[SourceFile]:
        """Yield the listing. `a//b` lands at `a/b`, as with the AWS CLI."""
        for item in self._bucket.list(self._folder):
            path = item.key[len(self._folder) :]
            if "//" in self._folder[-1:] + path:
                path = re.sub("/+", "/", path).removeprefix("/")
                self._odd_keys[path] = item.key
            if item.is_link and path in self.selection:
                self._links.add(path)
            yield SourceFile(path, item.size, item.etag)

    def _key_of(self, entry: SourceFile) -> str:
        return self._odd_keys.get(entry.path) or self._folder + entry.path

    def _single_object(self) -> builtins.list[SourceFile]:
        if self._key == self._folder:
            return []
        with suppress(WorkError):  # what the listing said is the better message
            response = self._head(self._key)
            name = self._key.rpartition("/")[2]
            self._folder = self._key.removesuffix(name)
            return [_described(name, response)]
        return []


def _described(path: str, head: Response) -> SourceFile:
    return SourceFile(path, head.length, head.headers.get("etag", "").strip('"'))


def strongest_checksum(headers: dict[str, str]) -> Checksum | None:
    """Return the best checksum of the whole object. Those of multipart uploads end in `-PARTS`."""
    whole = headers.get("x-amz-checksum-type") != "COMPOSITE"
    for algorithm in ("sha256", "crc64nvme"):
        if whole and (stated := headers.get(f"x-amz-checksum-{algorithm}")) and stated.endswith("="):
            with suppress(ValueError):
                return Checksum(algorithm, base64.b64decode(stated).hex())
    if (crc := headers.get("x-oss-hash-crc64ecma", "")).isdecimal():
        return Checksum("crc64", f"{int(crc):016x}")
    etag = headers.get("etag", "").strip('"')
    return Checksum("md5", etag.lower()) if MD5.fullmatch(etag) and _etag_is_md5(headers) else None


def _etag_is_md5(headers: dict[str, str]) -> bool:
    """Return False for appended objects, and for encrypted ones but those under Amazon's own keys."""
    encryption = {value for name, value in headers.items() if name.endswith("-server-side-encryption")}
    return (
        all(value.lower() == "normal" for name, value in headers.items() if name.endswith("-object-type"))
        and (not encryption or (encryption == {"AES256"} and headers.get("server") == "AmazonS3"))
        and not any(name.endswith("-encryption-customer-algorithm") for name in headers)
        and headers.get("x-amz-storage-class") != "EXPRESS_ONEZONE"
    )
