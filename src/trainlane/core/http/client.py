"""The HTTP client for transfers: pooled connections, and no secret in a redirect or an error."""

import json
import re
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from trainlane.configs.errors import InputError, TransientError, WorkError
from trainlane.configs.version import VERSION
from trainlane.core.http.answer import Answer
from trainlane.core.http.pool import ConnectionPool, Payload

READ_TIMEOUT_S = 60.0
WAIT_WORTH_A_NOTICE_S = 5
MAX_REDIRECTS = 10
MAX_DOCUMENT_BYTES = 64 << 20
REDIRECTS = frozenset({301, 302, 303, 307, 308})
BUSY = frozenset({408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524})
ALWAYS_SENT = {"User-Agent": f"trainlane/{VERSION}", "Accept-Encoding": "identity"}


class Response:
    """An answer whose body is still to be read. Its headers are named in lower case.

    Failures of the network are raised as `TransientError`, so any OSError above this layer is the disk's.
    """

    def __init__(
        self, pool: ConnectionPool, connection: HTTPConnection, answer: Answer, origin: str, target: str
    ) -> None:
        self._pool, self._answer = pool, answer
        self._connection: HTTPConnection | None = connection
        self.origin, self.url, self.status = origin, origin + target, answer.status
        self.headers, self.length = answer.headers, answer.length

    def readinto(self, buffer: memoryview) -> int:
        """Read some of the body and return the count: 0 at its end. A body that stops short is an error."""
        try:
            return self._answer.readinto(buffer)
        except OSError as error:
            raise TransientError(f"reading from {self.origin}: {error}") from None

    def close(self) -> None:
        """Keep the connection for the next request if the whole body arrived, and otherwise close it."""
        connection, self._connection = self._connection, None
        self._answer.close()
        if connection and self._answer.leaves_connection_usable:
            self._pool.idle.append(connection)
        elif connection:
            connection.close()

    def content(self, limit: int | None = MAX_DOCUMENT_BYTES) -> bytes:
        """Read the whole body, and close the response."""
        content, block = bytearray(), memoryview(bytearray(1 << 16))
        try:
            while count := self.readinto(block):
                content += block[:count]
                if limit and len(content) > limit:
                    raise WorkError(f"{self.origin} sent a document of over {limit >> 20} MiB")
        finally:
            self.close()
        return bytes(content)

    def json(self) -> Any:
        try:
            return json.loads(self.content())
        except ValueError:
            problem = (
                f"{self.origin} did not answer in JSON (HTTP {self.status}); check the endpoint and proxy"
            )
            raise TransientError(problem, attempts=3) from None


class HttpClient:
    """Sends requests, from any thread. Each call is one attempt: wrap it in `retry`."""

    def __init__(self, timeout_s: float = READ_TIMEOUT_S, log: Callable[[str], None] | None = None) -> None:
        self._timeout_s, self._log = timeout_s, log
        self._logged_until = 0.0
        self._pools: dict[str, ConnectionPool] = {}

    def get(self, url: str, headers: dict[str, str], login: dict[str, str]) -> Response:
        """Follow redirects. The `login` headers go only to the scheme, host and port of `url`."""
        home, _ = split_url(url)
        for _hop in range(MAX_REDIRECTS):
            origin, target = split_url(url)
            response = self.send("GET", origin, target, {**headers, **login} if origin == home else headers)
            if response.status not in REDIRECTS or "location" not in response.headers:
                return response
            response.content()
            url = urljoin(response.url, quote(response.headers["location"], _URL_SAFE, "latin-1"))
        raise WorkError(f"{home} redirected more than {MAX_REDIRECTS} times")

    def send(
        self, method: str, origin: str, target: str, headers: dict[str, str], body: Payload | None = None
    ) -> Response:
        """Send one request. An answer that means "later" is raised as `TransientError`."""
        pool = self._pools.get(origin) or self._pools.setdefault(
            origin, ConnectionPool(origin, self._timeout_s)
        )
        try:
            connection, answer = pool.request(method, target, ALWAYS_SENT | headers, body)
        except ssl.SSLCertVerificationError as error:
            raise WorkError(
                f"{origin} has a certificate that is not trusted ({error.verify_message}); "
                "for a private CA, set SSL_CERT_FILE"
            ) from None
        except (OSError, UnicodeError) as error:
            raise TransientError(f"cannot reach {origin}: {error}") from None
        except HTTPException:  # its text may quote a signed link
            raise TransientError(f"cannot reach {origin}: the proxy's answer is not HTTP") from None
        except ValueError:  # its text would quote the header, and so perhaps a key
            raise WorkError(
                f"a request to {origin} cannot be sent: a key or setting holds a line break"
            ) from None
        response = Response(pool, connection, answer, origin, target)
        if response.status in BUSY:
            response.close()
            wait_s = _asked_wait_s(response.headers)
            self._log_wait(origin, wait_s)
            raise TransientError(f"{origin} answered HTTP {response.status}", wait_s)
        return response

    def _log_wait(self, origin: str, wait_s: float) -> None:
        if self._log and wait_s >= WAIT_WORTH_A_NOTICE_S and time.monotonic() > self._logged_until:
            self._logged_until = time.monotonic() + wait_s
            self._log(f"{origin} limits the rate of requests, and asks to wait {wait_s:.0f} s")


_URL_SAFE = "%/:?#[]@!$&'()*+,;=~"


def split_url(url: str) -> tuple[str, str]:
    """Return the origin, and the path and query ready to be sent."""
    try:
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2].lower()
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in host
    except ValueError:
        usable = False
    if not usable:
        raise InputError(f"{without_secrets(url)} is not an http:// or https:// address")
    host = host.removesuffix(":443" if parts.scheme == "https" else ":80")
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return f"{parts.scheme}://{host}", quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", target), _URL_SAFE)


def with_scheme(endpoint: str) -> str:
    endpoint = endpoint.strip().rstrip("/")
    return endpoint if "://" in endpoint else f"https://{endpoint}"


def without_secrets(text: str) -> str:
    """Drop the login and the query, where signatures travel, from every URL in `text`."""
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", re.sub(r"://[^/\s]*@", "://", text))


@contextmanager
def expected_shape(what: str) -> Iterator[None]:
    """Turn a failure to pick a server's document apart into a WorkError."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise WorkError(
            f"{what} is not in the expected form ({type(error).__name__}); check the endpoint and proxy"
        ) from None


def _asked_wait_s(headers: dict[str, str]) -> float:
    asked = re.fullmatch(r"(\d+(?:\.\d+)?)", headers.get("retry-after", "")) or re.search(
        r"\br=0;\s*t=(\d+)", headers.get("ratelimit", "")
    )
    return float(asked[1]) if asked else 0.0
