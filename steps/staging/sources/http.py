"""GET with a Range, for every source that speaks HTTP."""

import re
from collections.abc import Callable

from trainlane.configs.errors import TransientError
from trainlane.core.checksums import Checksum
from trainlane.core.http.client import HttpClient
from trainlane.core.http.response import Response, Sink, Write
from trainlane.core.http.urls import split_url
from trainlane.steps.staging.sources.base import Body, SourceFile, Span

CONTENT_RANGE = re.compile(r"(?:bytes[ =])?(\d+)-(\d+)/(\d+|\*)")


def range_header(span: Span | None) -> dict[str, str]:
    return {"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {}


def extent(response: Response) -> tuple[Span | None, int | None]:
    """Return the part that was sent, and the file's size. Not by status: ModelScope sends parts with 200."""
    sent = CONTENT_RANGE.fullmatch(response.headers.get("content-range", ""))
    if not sent:
        return None, response.length
    return (int(sent[1]), int(sent[2]) + 1), None if sent[3] == "*" else int(sent[3])


def body_of(response: Response, entry: SourceFile, checksum: Checksum | None) -> Body:
    span, size = extent(response)
    if None not in (size, entry.size) and size != entry.size:
        raise TransientError(f"{response.origin} has {size} bytes where {entry.size} were listed", attempts=3)
    return Body(span, checksum)


class Links:
    """Remembers the signed link that a large file redirects to: hubs ration their redirects."""

    def __init__(
        self, client: HttpClient, login: dict[str, str], refusal: Callable[[Response], Exception]
    ) -> None:
        self._client, self._login, self._refusal = client, login, refusal
        self._signed: dict[str, str] = {}

    def get(self, url: str, span: Span | None, sink: Sink) -> None:
        home, _ = split_url(url)

        def remembering(response: Response) -> Write:
            if span and response.origin != home:
                self._signed[url] = response.url
            return sink(response)

        if signed := self._signed.get(url):
            try:
                if self._client.get(signed, range_header(span), {}, sink).ok:
                    return
            except TransientError:
                self._signed.pop(url, None)
                raise
            self._signed.pop(url, None)  # it has expired
        response = self._client.get(url, range_header(span), self._login, remembering)
        if response.ok:
            return
        elsewhere = response.origin != home
        if elsewhere and response.status in (400, 401, 403, 410) and "x-error-code" not in response.headers:
            raise TransientError(
                f"{response.origin} refused the signed link (HTTP {response.status})", attempts=5
            )
        raise self._refusal(response)
