"""One repository of an image registry. ORAS speaks the protocol; this adds our TLS, proxies and errors."""

import hashlib
import io
import ipaddress
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import oras.auth
import oras.auth.utils
import oras.container
import oras.provider
import requests

from trainlane.client.image.logins import stored_login
from trainlane.client.image.reference import DOCKER_HUB, Reference
from trainlane.configs.errors import TransientError, WorkError
from trainlane.core.http.client import BLOCK_BYTES, BUSY, CONNECT_TIMEOUT_S
from trainlane.core.http.retries import retry
from trainlane.core.http.settings import proxy_for, tls_context
from trainlane.core.http.tokens import is_confidential
from trainlane.core.http.urls import split_url

Document = dict[str, Any]
Moved = Callable[[int], None]
"""Is told how many bytes of a blob have moved so far."""

# Docker's formats, since every registry takes them. Some refuse OCI's.
MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
INDEX = "application/vnd.docker.distribution.manifest.list.v2+json"
CONFIG = "application/vnd.docker.container.image.v1+json"
LAYER = "application/vnd.docker.image.rootfs.diff.tar.gzip"
_READABLE = (
    MANIFEST,
    INDEX,
    *(f"application/vnd.oci.image.{kind}.v1+json" for kind in ("manifest", "index")),
)
_READ_TIMEOUT_S = 300  # a registry answers an upload once it has stored the whole blob
_ATTEMPTS = 3


def descriptor(media_type: str, content: bytes) -> Document:
    return {
        "mediaType": media_type,
        "size": len(content),
        "digest": f"sha256:{hashlib.sha256(content).hexdigest()}",
    }


class Repository:
    def __init__(self, name: Reference, *, to_write: bool = False, attempts: int = _ATTEMPTS) -> None:
        host, path = name.host or DOCKER_HUB, name.repository
        server = "registry-1.docker.io" if host == DOCKER_HUB else host
        self._client = _Client(host, server, name.plain_http, to_write)
        self._container = oras.container.Container("unnamed", registry=server)
        self._container.repository = f"library/{path}" if host == DOCKER_HUB and "/" not in path else path
        self._name, self._attempts = f"{host}/{path}", attempts

    def manifest(self, version: str) -> Document | None:
        """Return the manifest or index of a tag or digest, or None if the registry says that it is absent."""
        reply = self._manifests("GET", version, {"Accept": ", ".join(_READABLE)})
        if reply.status_code == 404:
            return None
        return self._document(self._checked(reply, "read").content, version)

    def put_manifest(self, manifest: Document, tag: str | None = None) -> Document:
        content = json.dumps(manifest).encode()
        described = descriptor(manifest["mediaType"], content)
        headers = {"Content-Type": manifest["mediaType"]}
        self._checked(self._manifests("PUT", tag or described["digest"], headers, content), "write")
        return described

    def config(self, manifest: Document) -> Document:
        digest = manifest["config"]["digest"]
        reply = self._trying(lambda: self._client.get_blob(self._container, digest))
        return self._document(self._checked(reply, "read").content, digest)

    def has(self, blob: Document) -> bool:
        return bool(self._trying(lambda: self._client.blob_exists(blob, self._container)))

    def download(self, blob: Document, file: Path, moved: Moved) -> None:
        def attempt() -> str:
            digest = hashlib.sha256()
            reply = self._client.get_blob(self._container, blob["digest"], stream=True)
            with self._checked(reply, "read"), file.open("wb") as copy:
                for block in reply.iter_content(BLOCK_BYTES):
                    copy.write(block)
                    digest.update(block)
                    moved(copy.tell())
            return f"sha256:{digest.hexdigest()}"

        if self._trying(attempt) != blob["digest"]:
            raise WorkError(f"{self._name} sent a layer that does not have its digest, {blob['digest']}")

    def upload(self, blob: Document, file: Path, moved: Moved) -> None:
        self._client.on_upload = moved
        self._checked(
            self._trying(lambda: self._client.put_upload(str(file), self._container, blob)), "write"
        )

    def _manifests(
        self, method: str, version: str, headers: dict[str, str], content: bytes | None = None
    ) -> requests.Response:
        path = self._container.manifest_url(version)
        reply: requests.Response = self._trying(
            lambda: self._client.do_request(f"{self._client.prefix}://{path}", method, content, headers)
        )
        return reply

    def _trying(self, request: Callable[[], Any]) -> Any:
        def attempt() -> Any:
            with _reaching(self._client.host):
                self._client.choose_scheme()
                return request()

        return retry(attempt, attempts=self._attempts)

    def _checked(self, reply: requests.Response, verb: str) -> requests.Response:
        if not reply.ok:
            raise WorkError(f"cannot {verb} {self._name}: {_refusal(reply)}")
        return reply

    def _document(self, content: bytes, version: str) -> Document:
        if version.startswith("sha256:") and descriptor("", content)["digest"] != version:
            raise WorkError(f"{self._name} sent a document that does not have its digest, {version}")
        try:
            return dict(json.loads(content))
        except (ValueError, TypeError):
            raise WorkError(f"{self._client.host} does not answer as an image registry does") from None


class _Client(oras.provider.Registry):  # type: ignore[misc]
    """ORAS's own requests have no time limit, and keep a token for reading when they come to write."""

    def __init__(self, host: str, server: str, plain_http: bool, to_write: bool) -> None:
        super().__init__(server, insecure=plain_http)
        self.host, self._plain_http, self._to_write = host, plain_http, to_write
        self.on_upload: Moved = lambda _: None
        self._may_be_plain = not plain_http and _is_private(server)
        self._authorization: dict[str, str] = {}
        self.session.trust_env = False
        for scheme in ("http://", "https://"):
            self.session.mount(scheme, _Adapter())

    def choose_scheme(self) -> None:
        """Use HTTP for a private address that speaks no TLS, as other registry clients do."""
        if self._may_be_plain:
            try:
                self.session.get(f"https://{self.hostname}/v2/")
            except requests.exceptions.SSLError as error:
                if "CERTIFICATE" in str(error):
                    raise
                self.prefix = "http"
            self._may_be_plain = False

    def do_request(
        self,
        url: str,
        method: str = "GET",
        data: bytes | None = None,
        headers: dict[str, str] | None = None,
        stream: bool = False,
    ) -> requests.Response:
        def send() -> requests.Response:
            body = _Upload(data, self.on_upload) if data and "/blobs/" in url else data
            signed = (headers or {}) | (self._authorization if self._is_ours(url) else {})
            reply: requests.Response = self.session.request(
                method, url, data=body, headers=signed, stream=stream
            )
            return reply

        reply, advice = send(), ""
        if reply.status_code == 401 and self._is_ours(reply.url):
            advice = self._log_in(reply)
            reply = send()
        if reply.status_code in (401, 403) and method != "HEAD":
            advice = advice or f"check the rights of your login for {self.host}"
            raise WorkError(f"{self.host} refuses access: {_refusal(reply)}; {advice}")
        if reply.status_code in BUSY:
            raise TransientError(f"{self.host} answered {_refusal(reply)}")
        if method == "POST" and "location" not in reply.headers:
            raise WorkError(f"{self.host} starts no upload: {_refusal(reply)}")
        return reply

    def _is_ours(self, url: str) -> bool:
        """Return whether this is the registry itself. Blobs may be kept, and uploaded, elsewhere."""
        return split_url(url)[0] == split_url(f"{self.prefix}://{self.hostname}")[0]

    def _log_in(self, challenge: requests.Response) -> str:
        """Answer a registry's challenge, and return what to do if it still refuses."""
        asked = challenge.headers.get("WWW-Authenticate", "")
        wants_token = asked.lower().startswith("bearer")
        receiver = oras.auth.utils.parse_auth_header(asked).realm if wants_token else challenge.url
        login, advice = (
            stored_login(self.host),
            f"check the password and rights of your login for {self.host}",
        )
        if not login:
            advice = f"store a login with `docker login {self.host}`, or with oras or crane"
        elif not (self._plain_http or (is_confidential(challenge.url) and is_confidential(receiver or ""))):
            login, advice = (
                None,
                f"to send your login without TLS, write http://{self.host}/… as the image's name",
            )
        self._authorization = {}
        if receiver and (login or wants_token):
            backend = oras.auth.get_auth_backend("token" if wants_token else "basic", self.session)
            if login:
                backend.set_basic_auth(*login)
            if login and self._to_write:  # a repository that its first push creates cannot be read before
                challenge.headers["WWW-Authenticate"] = asked.replace(':pull"', ':pull,push"')
            self._authorization, _ = backend.authenticate_request(challenge, {})
        return advice


class _Adapter(requests.adapters.HTTPAdapter):
    """Gives every request, a token's and a redirect's too, our authorities, proxy and time limits."""

    def send(self, request: requests.PreparedRequest, *_: Any, **options: Any) -> requests.Response:
        proxy = proxy_for(request.url or "")
        options |= {
            "proxies": {"all": proxy.geturl()} if proxy else {},
            "timeout": (CONNECT_TIMEOUT_S, _READ_TIMEOUT_S if request.method == "PUT" else 60),
        }
        return super().send(request, **options)

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {**pool, "ssl_context": tls_context()}


class _Upload(io.BytesIO):
    def __init__(self, content: bytes, moved: Moved) -> None:
        super().__init__(content)
        self._moved = moved

    def read(self, size: int | None = -1) -> bytes:
        self._moved(self.tell())
        return super().read(size)


@contextmanager
def _reaching(host: str) -> Iterator[None]:
    try:
        yield
    except requests.RequestException as error:
        cause: BaseException = error
        while inner := cause.__cause__ or cause.__context__:  # the outer ones quote signed addresses
            cause = inner
        if "CERTIFICATE_VERIFY_FAILED" in str(cause):
            problem = f"{host} has a certificate that is not trusted ({cause})"
            raise WorkError(f"{problem}; for a private CA, set SSL_CERT_FILE") from None
        if isinstance(error, requests.exceptions.SSLError):
            raise TransientError(
                f"cannot reach {host}: {cause}; if it has no TLS, write http://{host}/…"
            ) from None
        raise TransientError(f"cannot reach {host}: {cause}") from None


def _refusal(reply: requests.Response) -> str:
    with suppress(ValueError, LookupError, TypeError):
        return f"HTTP {reply.status_code}, {reply.json()['errors'][0]['message']}"
    return f"HTTP {reply.status_code}"


def _is_private(server: str) -> bool:
    host = server.partition(":")[0]
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_private
    return host == "localhost"
