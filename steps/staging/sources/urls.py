"""One plain URL, or a list of them."""

from __future__ import annotations

import builtins
import posixpath
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from trainlane.configs.errors import WorkError
from trainlane.core.checksums import Checksum, digest_of
from trainlane.core.http.client import HttpClient
from trainlane.core.http.response import Enough, Response, Write
from trainlane.core.http.retries import SourceChanged, retry
from trainlane.core.http.urls import split_url, without_secrets
from trainlane.steps.staging.context import StagingContext
from trainlane.steps.staging.sources.base import Receiver, Source, SourceFile, Span
from trainlane.steps.staging.sources.bucket import strongest_checksum
from trainlane.steps.staging.sources.http import Links, body_of, extent, range_header

if TYPE_CHECKING:
    from trainlane.configs.schema.inputs import Input, Section

PROBES_AT_ONCE = 16


class Urls(Source):
    def __init__(self, spec: Input, kind: Section, site: StagingContext) -> None:
        super().__init__(spec, kind, site)
        urls = [*dict.fromkeys([spec.source] if isinstance(spec.source, str) else spec.source)]
        self._urls = [*zip(_file_names(urls), urls, strict=True)]
        self._url_of = dict(self._urls)
        self.label = without_secrets(urls[0]) + (f" and {len(urls) - 1} more" if len(urls) > 1 else "")
        self._checksum = Checksum("sha256", spec.sha256.lower()) if spec.sha256 else None
        self._client = HttpClient(log=site.log)
        self._links = Links(self._client, {}, _refusal)
        self._validators: dict[str, str] = {}

    def list(self, commit: str | None) -> builtins.list[SourceFile]:
        with ThreadPoolExecutor(PROBES_AT_ONCE) as pool:
            entries = [*pool.map(lambda named: retry(lambda: self._probe(*named)), self._urls)]
        if not self._checksum and not all(self._validators.values()):
            self.serves_ranges = False  # parts of two versions could not be told apart
            self.site.log(
                f"{self.label}: the server gives no ETag or date, so a change that keeps the size "
                "goes unnoticed; set sha256 to be sure"
            )
        return entries

    def read(self, entry: SourceFile, span: Span | None, receiver: Receiver) -> None:
        def sink(response: Response) -> Write:
            listed = self._validators[entry.path]
            if not self._checksum and (_validator(response) or listed) != listed:
                raise SourceChanged("it was changed after it was first asked for")
            # Any server may send an ETag that looks like an MD5; only object storage means it.
            stored = "x-oss-request-id" in response.headers or "x-amz-request-id" in response.headers
            checksum = self._checksum or (strongest_checksum(response.headers) if stored else None)
            return receiver(body_of(response, entry, checksum))

        self._links.get(self._url_of[entry.path], span, sink)

    def _probe(self, path: str, url: str) -> SourceFile:
        """Learn a URL's size and version by asking for one byte: a link signed for GET refuses HEAD."""
        response = self._client.get(url, range_header((0, 1)), {}, _headers_only)
        if response.status == 416:  # an empty file has no first byte
            response = self._client.get(url, {}, {}, _headers_only)
        if not response.ok:
            raise _refusal(response)
        self._validators[path] = _validator(response)
        version = self._checksum.value if self._checksum else digest_of(url, self._validators[path])
        return SourceFile(path, extent(response)[1], version, self._checksum)


def _headers_only(response: Response) -> Write:
    if response.length != 1:  # the one byte is read, so that the connection stays usable
        raise Enough
    return len


def _validator(response: Response) -> str:
    return response.headers.get("etag") or response.headers.get("last-modified", "")


def _file_names(urls: list[str]) -> list[str]:
    """Return the last part of each URL; where two share it, the path below their common folder."""
    paths = [unquote(urlsplit("".join(split_url(url))).path) for url in urls]
    for url, path in zip(urls, paths, strict=True):
        if path.endswith("/"):
            raise WorkError(
                f"{without_secrets(url)} names a folder, which HTTP cannot list; give each file's URL"
            )
    names = [path.rpartition("/")[2] for path in paths]
    if len(set(names)) == len(names):
        return names
    common = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    return [posixpath.relpath(path, common) for path in paths]


def _refusal(response: Response) -> WorkError:
    advice = (
        "the link may have expired, or need a login" if response.status in (401, 403) else "check the URL"
    )
    return WorkError(f"{without_secrets(response.url)} answered HTTP {response.status}; {advice}")
