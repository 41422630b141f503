"""A server's response, and where its body goes."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from trainlane.configs.errors import TransientError, WorkError


@dataclass
class Response:
    origin: str
    url: str
    status: int = 0
    headers: dict[str, str] = field(default_factory=dict)
    """Named in lower case."""
    content: bytearray = field(default_factory=bytearray)
    """The body, unless a sink took it."""

    @property
    def ok(self) -> bool:
        return self.status in (200, 206)

    @property
    def length(self) -> int | None:
        stated = self.headers.get("content-length", "")
        return int(stated) if stated.isdecimal() else None

    def json(self) -> Any:
        try:
            return json.loads(self.content)
        except ValueError:
            problem = (
                f"{self.origin} did not answer in JSON (HTTP {self.status}); check the endpoint and proxy"
            )
            raise TransientError(problem, attempts=3) from None


Write = Callable[[memoryview], object]
Sink = Callable[[Response], Write]
"""Is shown the headers of a response that is `ok`, and returns the function that takes its body in blocks."""


class Enough(Exception):
    """Raised by a sink, or by its function, to leave the rest of the body unread. It is no failure."""


@contextmanager
def expected_shape(what: str) -> Iterator[None]:
    """Turn a failure to pick a server's document apart into a WorkError."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise WorkError(
            f"{what} is not in the expected form ({type(error).__name__}); check the endpoint and proxy"
        ) from None
