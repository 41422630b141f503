"""Argo Server's REST API, reached as the `argo` command reaches it."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from typing import Any
from urllib.parse import quote

import httpx2 as httpx

from trainlane.client.argo.transport import LOG_SILENCE_S, Kind, Manifest
from trainlane.configs.errors import InputError, TransientError, WorkError
from trainlane.core.http.settings import api_client
from trainlane.core.http.tokens import is_confidential
from trainlane.core.http.urls import split_url

CONNECT_TIMEOUT_S = 10
READ_TIMEOUT_S = 60
CACHE_PAUSES_S = (0.1, 0.4, 1.5, 3)
_NO_TEMPLATE = re.compile(r'HTTP 400: .*workflowtemplates\.argoproj\.io "[^"]+" not found')
# Kind: its path, in the API and in the UI, and the key that wraps it in a request.
ROUTES = {
    "Workflow": ("workflows", "workflow"),
    "WorkflowTemplate": ("workflow-templates", "template"),
    "CronWorkflow": ("cron-workflows", "cronWorkflow"),
}
LISTED_FIELDS = ",".join(
    ["items.metadata", "items.spec.shutdown", "items.status.outputs"]
    + [f"items.status.{field}" for field in ("phase", "message", "progress", "startedAt", "finishedAt")]
)


class Absent(WorkError):
    """Argo Server itself says that there is no such object."""


class ArgoServer:
    def __init__(
        self,
        address: str,
        namespace: str,
        context_login: Callable[[], str | None] | None,
        known_servers: Callable[[], set[str]],
    ) -> None:
        """`context_login` gives the token of the cluster file's `context`, if the server asks for one.

        `known_servers` gives the addresses in all of the user's cluster files.
        """
        self.url = server_url(address)
        self.namespace = namespace
        self._context_login = context_login if is_confidential(self.url) else None
        self._token, self._login_advice = _token_from_environment(), _LOGIN_ADVICE
        if self._token and not _is_token_for(self.url, known_servers):
            self._token = None
            self._login_advice = f"if ARGO_TOKEN is for this server, set ARGO_SERVER={self.url} beside it"
        insecure = os.environ.get("ARGO_INSECURE_SKIP_VERIFY", "").strip().lower() == "true"
        self._http = api_client(self.url, verify=not insecure)

    def version(self) -> str:
        return str(self._call("GET", "version").get("version", ""))

    def get(self, kind: Kind, name: str) -> Manifest | None:
        try:
            return self._call("GET", self._path(kind, name))
        except Absent:
            return None

    def find(self, kind: Kind, selector: str) -> list[Manifest]:
        query = {"listOptions.labelSelector": selector, "fields": LISTED_FIELDS}
        return self._call("GET", self._path(kind), params=query).get("items") or []

    def create(self, manifest: Manifest) -> Manifest:
        return self._write("POST", self._path(manifest["kind"]), manifest)

    def replace(self, manifest: Manifest) -> Manifest:
        return self._write("PUT", self._path(manifest["kind"], manifest["metadata"]["name"]), manifest)

    def delete(self, kind: Kind, name: str) -> None:
        policy = "Background" if kind == "Workflow" else "Orphan"
        with suppress(Absent):  # as for a Workflow that only Argo's archive still has
            self._call("DELETE", self._path(kind, name), params={"deleteOptions.propagationPolicy": policy})

    def stop(self, workflow: str, *, terminate: bool = False) -> None:
        self._call(
            "PUT", f"{self._path('Workflow', workflow)}/{'terminate' if terminate else 'stop'}", json={}
        )

    def log(self, workflow: str, pod: str, since: datetime | None, follow: bool) -> Iterator[str]:
        query: dict[str, Any] = {
            "podName": pod,
            "logOptions.container": "main",
            "logOptions.timestamps": "true",
            "logOptions.follow": str(follow).lower(),
        }
        if since:
            query["logOptions.sinceTime.seconds"] = int(since.timestamp())
        path = f"{self._path('Workflow', workflow)}/log"
        wait_s = LOG_SILENCE_S if follow else READ_TIMEOUT_S
        with (
            suppress(Absent),
            closing(self._send("GET", path, wait_s, params=query, stream=True)) as response,
            self._network(),
        ):
            for line in _lines(response):
                entry = self._parse(line)
                if "error" in entry:
                    raise TransientError(f"{self.url} broke off the log: {entry['error'].get('message')}")
                yield entry.get("result", {}).get("content", "")

    def link(self, kind: Kind, name: str) -> str | None:
        return f"{self.url}/{self._path(kind, name)}"

    def _path(self, kind: str, name: str | None = None) -> str:
        return f"{ROUTES[kind][0]}/{self.namespace}" + (f"/{quote(name, safe='')}" if name else "")

    def _write(self, method: str, path: str, manifest: Manifest) -> Manifest:
        """Store an object. The server looks for its templates in a cache, which may lack a new one."""
        body = {ROUTES[manifest["kind"]][1]: manifest}
        for pause_s in CACHE_PAUSES_S:
            try:
                return self._call(method, path, json=body)
            except WorkError as error:
                if not _NO_TEMPLATE.search(str(error)):
                    raise
            time.sleep(pause_s)
        return self._call(method, path, json=body)

    def _call(self, method: str, path: str, **options: Any) -> Manifest:
        return self._parse(self._send(method, path, READ_TIMEOUT_S, **options).content)

    def _send(
        self, method: str, path: str, wait_s: float, stream: bool = False, **options: Any
    ) -> httpx.Response:
        def attempt() -> httpx.Response:
            timeout = httpx.Timeout(wait_s, connect=CONNECT_TIMEOUT_S)
            url = f"{self.url}/api/v1/{path}"
            with self._network():
                request = self._http.build_request(
                    method, url, headers=self._login(), timeout=timeout, **options
                )
                response = self._http.send(request, stream=stream)
                if response.status_code >= 300:
                    response.read()
                return response

        response = attempt()
        if response.status_code == 401 and self._context_login:
            self._token = self._context_login()  # asked again each time, since a plug-in's token expires
            response = attempt() if self._token else response
        if response.status_code >= 300:
            raise self._refusal(response)
        return response

    def _login(self) -> dict[str, str]:
        if not self._token:
            return {}
        return {"Authorization": self._token if " " in self._token else f"Bearer {self._token}"}

    def _parse(self, content: bytes) -> Manifest:
        try:
            document = json.loads(content)
        except ValueError:
            document = None
        if not isinstance(document, dict):
            raise WorkError(f"{self.url} does not answer as Argo Server does; {_CHECK_ADDRESS}")
        return document

    def _refusal(self, response: httpx.Response) -> WorkError:
        status = response.status_code
        try:
            body = self._parse(response.content)
            # A stream wraps its refusal.
            message = str(
                (body["error"] if isinstance(body.get("error"), dict) else body).get("message") or ""
            )
        except WorkError:
            message = ""
        if status == 404 and "not found" in message.lower() and message.lower() != "not found":
            return Absent(message)
        problem = f"{self.url} answered HTTP {status}" + (f": {message}" if message else "")
        if status in (408, 429) or status >= 500:
            return TransientError(problem)
        if status == 401:
            return WorkError(f"{problem}; {self._login_advice}")
        if status == 403:
            return WorkError(f"{problem}; check the namespace ({self.namespace}) and the token's roles in it")
        return WorkError(problem if message and status != 404 else f"{problem}; {_CHECK_ADDRESS}")

    @contextmanager
    def _network(self) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise WorkError(
                    f"the certificate of {self.url} is not trusted; for a private CA set SSL_CERT_FILE to "
                    "its certificate, or set ARGO_INSECURE_SKIP_VERIFY=true"
                ) from None
            if "WRONG_VERSION_NUMBER" in str(error) or "record layer failure" in str(error):
                raise WorkError(
                    f"{self.url} does not speak TLS; set ARGO_SECURE=false, or write http://"
                ) from None
            raise TransientError(f"cannot reach Argo Server at {self.url}: {_root_cause(error)}") from None


_LOGIN_ADVICE = (
    "set ARGO_TOKEN to a valid token (the UI shows yours under User), or use HTTPS and name this cluster's "
    "`context` in its file"
)
_CHECK_ADDRESS = "check the address, http or https (ARGO_SECURE) and the base path (ARGO_BASE_HREF)"


def server_url(address: str) -> str:
    """Return the URL for `host:port`, as in ARGO_SERVER, or for a URL. Its path wins over ARGO_BASE_HREF."""
    address = address.strip()
    if "://" not in address:
        secure = os.environ.get("ARGO_SECURE", "").strip().lower() != "false"
        address = f"{'https' if secure else 'http'}://{address}"
    origin, path = split_url(address)
    base = path.partition("?")[0].strip("/") or os.environ.get("ARGO_BASE_HREF", "").strip().strip("/")
    return f"{origin}/{base}".rstrip("/")


def _is_token_for(url: str, known_servers: Callable[[], set[str]]) -> bool:
    """Return whether ARGO_TOKEN is for it: for ARGO_SERVER, or else for the user's only server."""
    named = os.environ.get("ARGO_SERVER", "").strip()
    origins = {split_url(server_url(address))[0] for address in ([named] if named else known_servers())}
    return origins <= {split_url(url)[0]} and (bool(named) or is_confidential(url))


def _token_from_environment() -> str | None:
    token = os.environ.get("ARGO_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError("ARGO_TOKEN holds a line break or a character that no token has; copy it again")
    return token or None


def _lines(response: httpx.Response) -> Iterator[bytes]:
    """Yield the lines of a stream. httpx's `iter_lines` would also split at U+0085 inside a JSON string."""
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from filter(None, lines)
    if rest:
        yield rest


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error)
