"""The HTTP client for transfers, on libcurl. It puts no secret in a redirect or an error.

Failures of the network are raised as `TransientError`, so any OSError above this layer is the disk's.
"""

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pycurl

from trainlane.configs.errors import TransientError, WorkError
from trainlane.configs.version import VERSION
from trainlane.core.http.response import Enough, Response, Sink, Write
from trainlane.core.http.settings import authorities, proxy_for
from trainlane.core.http.urls import redirected, split_url, without_secrets
from trainlane.core.threads import for_each

CONNECT_TIMEOUT_S = 15
READ_TIMEOUT_S = 60
WAIT_WORTH_A_NOTICE_S = 5
MAX_REDIRECTS = 10
BLOCK_BYTES = 1 << 20
MAX_DOCUMENT_BYTES = 64 << 20
REDIRECTS = frozenset({301, 302, 303, 307, 308})
BUSY = frozenset({408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524})

Options = Mapping[int, object]
"""Values for libcurl's `setopt`."""
NO_HEADERS: Options = {pycurl.HEADERFUNCTION: None}
"""Drops a response's headers. Each takes the GIL, which costs more than a small body does."""


class Payload(NamedTuple):
    read: Callable[[int], bytes]
    size: int


class HttpClient:
    """Sends requests, from any thread. Each call is one attempt: wrap it in `retry`."""

    def __init__(self, timeout_s: int = READ_TIMEOUT_S, log: Callable[[str], None] | None = None) -> None:
        self._timeout_s, self._log = timeout_s, log
        self._logged_until = 0.0
        self._options: dict[str, Options] = {}
        self._idle: deque[pycurl.Curl] = deque()  # a handle keeps its connections open

    def get(
        self, url: str, headers: dict[str, str], login: dict[str, str], sink: Sink | None = None
    ) -> Response:
        """Follow redirects. The `login` headers go only to the scheme, host and port of `url`."""
        home, _ = split_url(url)
        for _hop in range(MAX_REDIRECTS):
            origin, target = split_url(url)
            response = self.send("GET", origin, target, headers | (login if origin == home else {}), sink)
            if response.status not in REDIRECTS or "location" not in response.headers:
                return response
            url = redirected(response.url, response.headers["location"])
        raise WorkError(f"{home} redirected more than {MAX_REDIRECTS} times")

    def send(
        self,
        method: str,
        origin: str,
        target: str,
        headers: Mapping[str, str],
        sink: Sink | None = None,
        payload: Payload | None = None,
        options: Options | None = None,
    ) -> Response:
        """Send one request. A response that means "later" is raised as `TransientError`."""
        lines = [f"{name}: {value}" for name, value in headers.items()]
        if re.search(r"[\r\n\0]", "".join(lines)):  # libcurl would send what follows as another header
            raise WorkError(f"a request to {origin} cannot be sent: a key or setting holds a line break")
        exchange = _Exchange(Response(origin, origin + target), sink)
        request = {
            pycurl.URL: (origin + target).encode(),
            pycurl.CUSTOMREQUEST: method,
            pycurl.NOBODY: method == "HEAD",
            pycurl.HEADERFUNCTION: exchange.head.append,
            pycurl.HTTPHEADER: [line.encode() for line in [*lines, "Expect:"]],
        }
        try:
            handle = self._idle.pop()
        except IndexError:
            handle = pycurl.Curl()
        for option, value in {**self._options_for(origin), **request, **(options or {})}.items():
            handle.setopt(option, value)
        if threading.current_thread() is threading.main_thread():  # which must stay free for Ctrl-C
            for_each([handle], lambda handle: exchange.perform(handle, payload), 1)
        else:
            exchange.perform(handle, payload)
        handle.reset()
        self._idle.append(handle)
        return self._unless_busy(exchange.result())

    def _options_for(self, origin: str) -> Options:
        if origin not in self._options:
            proxy = proxy_for(origin)
            options: dict[int, object] = {
                pycurl.USERAGENT: f"trainlane/{VERSION}",
                pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
                pycurl.ACCEPT_ENCODING: "identity",
                pycurl.HTTP_CONTENT_DECODING: False,  # an object stored with gzip is staged as it is
                pycurl.PATH_AS_IS: True,
                pycurl.NOSIGNAL: True,
                pycurl.BUFFERSIZE: 256 << 10,
                pycurl.CONNECTTIMEOUT: min(CONNECT_TIMEOUT_S, self._timeout_s),
                pycurl.LOW_SPEED_LIMIT: 1,
                pycurl.LOW_SPEED_TIME: self._timeout_s,
                pycurl.PROXY: proxy.geturl().encode() if proxy else "",
                pycurl.NOPROXY: "",
            }
            if origin.startswith("https:") or (proxy and proxy.scheme == "https"):
                bundle, folders = authorities()
                options |= dict.fromkeys((pycurl.CAINFO_BLOB, pycurl.PROXY_CAINFO_BLOB), bundle)
                options |= dict.fromkeys((pycurl.CAINFO, pycurl.PROXY_CAINFO))
                options |= dict.fromkeys((pycurl.CAPATH, pycurl.PROXY_CAPATH), folders)
            self._options[origin] = options
        return self._options[origin]

    def _unless_busy(self, response: Response) -> Response:
        if response.status not in BUSY:
            return response
        asked = re.fullmatch(r"(\d+(?:\.\d+)?)", response.headers.get("retry-after", "")) or re.search(
            r"\br=0;\s*t=(\d+)", response.headers.get("ratelimit", "")
        )
        wait_s = float(asked[1]) if asked else 0.0
        if self._log and wait_s >= WAIT_WORTH_A_NOTICE_S and time.monotonic() > self._logged_until:
            self._logged_until = time.monotonic() + wait_s
            self._log(f"{response.origin} limits the rate of requests, and asks to wait {wait_s:.0f} s")
        raise TransientError(f"{response.origin} answered HTTP {response.status}", wait_s)


class _Exchange:
    """The callbacks of one request. An exception cannot pass through libcurl, so it is kept for `result`."""

    def __init__(self, response: Response, sink: Sink | None) -> None:
        self._response, self._sink = response, sink
        self.head: list[bytes] = []
        self._buffer = bytearray()
        self._write: Write | None = None
        self._raised: Exception | None = None
        self._failure: tuple[Any, ...] = ()

    def perform(self, handle: pycurl.Curl, payload: Payload | None) -> None:
        handle.setopt(pycurl.WRITEFUNCTION, self._receive)
        if payload:
            handle.setopt(pycurl.UPLOAD, True)
            handle.setopt(pycurl.UPLOAD_BUFFERSIZE, 256 << 10)
            handle.setopt(pycurl.INFILESIZE_LARGE, payload.size)
            handle.setopt(pycurl.READFUNCTION, lambda count: self._supply(payload, count))
        try:
            handle.perform()
        except pycurl.error as error:
            self._failure = error.args
        self._response.status = handle.getinfo(pycurl.RESPONSE_CODE)

    def result(self) -> Response:
        origin = self._response.origin
        try:
            if self._raised:
                raise self._raised
            if self._buffer or not self._failure:  # what came before a cut is kept
                self._flush()
        except Enough:
            return self._response
        if not self._failure:
            return self._response
        code, detail = self._failure[0], without_secrets(self._failure[1])
        if code in (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE):
            raise WorkError(
                f"{origin} has a certificate that is not trusted ({detail}); "
                "for a private CA, set SSL_CERT_FILE"
            )
        raise TransientError(f"{'reading from' if self._write else 'cannot reach'} {origin}: {detail}")

    def _supply(self, payload: Payload, count: int) -> bytes | int:
        try:
            if block := payload.read(count):
                return block
            self._raised = WorkError("it became shorter during the upload")
        except Exception as error:
            self._raised = error
        return pycurl.READFUNC_ABORT

    def _receive(self, chunk: bytes) -> int:
        """Gather libcurl's chunks, which have 16 KiB at most, into blocks that are worth a write."""
        self._buffer += chunk
        try:
            self._write = self._write or self._begin()
            if len(self._buffer) >= BLOCK_BYTES:
                self._flush()
        except Exception as error:
            self._raised = error
            return 0
        return len(chunk)

    def _flush(self) -> None:
        full, self._buffer = self._buffer, self._buffer[BLOCK_BYTES:]
        (self._write or self._begin())(memoryview(full)[:BLOCK_BYTES])

    def _begin(self) -> Write:
        response = self._response
        for line in b"".join(self.head).decode("latin-1").split("\n"):
            name, colon, value = line.partition(":")
            if line.startswith("HTTP/"):  # a proxy's or an interim response may come first
                response.status, response.headers = int(line.split()[1][:3]), {}
            elif colon:
                response.headers[name.lower()] = value.strip()
        return self._sink(response) if self._sink and response.ok else self._keep

    def _keep(self, block: memoryview) -> None:
        response = self._response
        response.content += block
        if not response.ok and len(response.content) >= BLOCK_BYTES:
            raise Enough
        if len(response.content) > MAX_DOCUMENT_BYTES:
            raise WorkError(f"{response.origin} sent a document of over {MAX_DOCUMENT_BYTES >> 20} MiB")
