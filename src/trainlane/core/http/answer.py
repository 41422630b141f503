"""A server's answer, parsed by httptools (llhttp).

`http.client` opens connections and writes requests. Its own parser takes more CPU time than all the rest of a
small download, and urllib3 and httpx take several times as much.
"""

from collections import deque
from socket import socket

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

RECEIVE_BYTES = 1 << 16
MAX_HEAD_BYTES = 1 << 18


class Answer:
    """A `response_class` for `http.client`. Headers are named in lower case; a failure is an OSError."""

    will_close = False  # or http.client would close the socket before the body is read

    def __init__(self, sock: socket, method: str) -> None:
        self._socket, self._method = sock, method
        self._parser: HttpResponseParser | None = HttpResponseParser(self)
        self._body: deque[memoryview] = deque()
        self._keep_alive = self._complete = False
        self.status = 0
        self.headers: dict[str, str] = {}
        self.length: int | None = None

    def begin(self) -> None:
        """Read the status and the headers."""
        received = 0
        while not self.status:
            received += self._feed(self._socket.recv(RECEIVE_BYTES))
            if not self.status and received > MAX_HEAD_BYTES:
                raise ConnectionError("the answer is not HTTP")

    def readinto(self, buffer: memoryview) -> int:
        """Read some of the body, and return the count, which is 0 at its end."""
        while not self._body:
            if self._complete:
                return 0
            self._feed(buffer[: self._socket.recv_into(buffer)])
        block = self._body.popleft()
        count = min(len(block), len(buffer))
        buffer[:count] = block[:count]
        if count < len(block):
            self._body.appendleft(block[count:])
        return count

    def close(self) -> None:
        self._parser = None  # it refers to this object, so both would wait for the garbage collector

    def isclosed(self) -> bool:
        return self._parser is None

    @property
    def leaves_connection_usable(self) -> bool:
        return self._keep_alive and self._complete

    def _feed(self, data: bytes | memoryview) -> int:
        if not data and self.status and self.length is None and "transfer-encoding" not in self.headers:
            self._complete = True  # a body of no stated length ends with its connection
        elif not data or not self._parser:
            raise ConnectionError("the connection was cut")
        else:
            try:
                self._parser.feed_data(data)
            except (HttpParserError, HttpParserUpgrade):
                raise ConnectionError("the answer is not HTTP") from None
        return len(data)

    # What the parser calls.

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if self._parser and (status := self._parser.get_status_code()) >= 200:
            self.status, self._keep_alive = status, self._parser.should_keep_alive()
            self.length = int(self.headers["content-length"]) if "content-length" in self.headers else None
            self._complete = self._method == "HEAD"
        else:
            self.headers.clear()  # of an interim answer, such as 103 Early Hints

    def on_body(self, data: bytes) -> None:
        self._body.append(memoryview(data))

    def on_message_complete(self) -> None:
        self._complete = bool(self.status)
