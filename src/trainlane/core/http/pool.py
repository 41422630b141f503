"""Kept-alive connections to one origin, directly or through a proxy."""

import base64
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from socket import socket
from typing import cast
from urllib.parse import SplitResult, unquote, urlsplit

from trainlane.configs.errors import InputError
from trainlane.core.http.answer import Answer
from trainlane.core.http.settings import proxy_for, tls_context

CONNECT_TIMEOUT_S = 15.0
Payload = bytes | Iterable[bytes]
"""A request's body. An iterable needs a Content-Length header, and must start anew each time it is read."""


class ConnectionPool:
    """Hands out connections, to any thread. Whoever has read a whole answer puts one back in `idle`."""

    def __init__(self, origin: str, timeout_s: float) -> None:
        self.idle: deque[HTTPConnection] = deque()
        self._url, self._proxy, self._timeout_s = urlsplit(origin), proxy_for(origin), timeout_s
        self._connect_timeout_s = min(CONNECT_TIMEOUT_S, timeout_s)
        self._proxy_login = {}
        if (proxy := self._proxy) and proxy.scheme not in ("http", "https"):
            raise InputError(
                f"the proxy is {proxy.scheme}://{proxy.hostname}; transfers need an http:// or https:// proxy"
            )
        if proxy and proxy.username:
            login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}".encode()
            self._proxy_login["Proxy-Authorization"] = f"Basic {base64.b64encode(login).decode()}"

    def request(
        self, method: str, target: str, headers: dict[str, str], body: Payload | None
    ) -> tuple[HTTPConnection, Answer]:
        if self._proxy and self._url.scheme == "http":
            target, headers = self._url.geturl() + target, headers | self._proxy_login
        while True:
            try:
                connection, reused = self.idle.pop(), True
            except IndexError:
                connection, reused = self._connect(), False
            try:
                with suppress(
                    BrokenPipeError, ConnectionResetError
                ):  # a refusal may come before the body's end
                    connection.request(method, target, body, headers)
                return connection, cast(Answer, connection.getresponse())
            except (OSError, HTTPException) as error:
                connection.close()
                if not reused or isinstance(error, TimeoutError):  # servers may drop an idle connection
                    raise

    def _connect(self) -> HTTPConnection:
        peer = self._proxy or self._url
        connection: HTTPConnection
        if "https" in (peer.scheme, self._url.scheme):
            connection = HTTPSConnection(
                *_address(peer), timeout=self._connect_timeout_s, context=tls_context()
            )
        else:
            connection = HTTPConnection(*_address(peer), timeout=self._connect_timeout_s)
        if self._proxy and self._url.scheme == "https":
            connection.set_tunnel(*_address(self._url), self._proxy_login)
            if self._proxy.scheme == "https":
                connection.sock = self._tls_within_tls(self._proxy)
        if not connection.sock:
            connection.connect()
        connection.sock.settimeout(self._timeout_s)
        connection.response_class = Answer  # type: ignore[assignment]
        return connection

    def _tls_within_tls(self, proxy: SplitResult) -> socket:
        """Open a tunnel through an https:// proxy, which the standard library cannot do."""
        from urllib3 import connection, exceptions

        context = tls_context()
        tunnel = connection.HTTPSConnection(
            *_address(proxy),
            timeout=self._connect_timeout_s,
            ssl_context=context,
            proxy_config=connection.ProxyConfig(context, False, None, None),
        )
        tunnel.set_tunnel(*_address(self._url), self._proxy_login, scheme="https")
        try:
            tunnel.connect()
        except exceptions.HTTPError as error:
            raise ConnectionError(f"the proxy failed: {error.__cause__ or error}") from None
        return cast(socket, tunnel.sock)

    def __del__(self) -> None:
        for connection in self.idle:
            connection.close()


def _address(url: SplitResult) -> tuple[str, int]:
    return url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
