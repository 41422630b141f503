"""The one guard between what we print and a terminal, which would obey the control characters of a job."""

import codecs
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from trainlane.configs.text import printable


class _Guarded:
    """A text stream that writes only what is printable. A pipe may end in a terminal, so it gets the same."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        if isinstance(stream, io.TextIOWrapper) and codecs.lookup(stream.encoding).name == "ascii":
            stream.reconfigure(encoding="utf-8", errors="replace")  # or click would, around the guard

    def write(self, text: str) -> int:
        if not isinstance(text, str):  # as any text stream does; this is how click knows one
            raise TypeError("write() takes text")
        self.stream.write(printable(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def guarded_output() -> Iterator[None]:
    """Guard all text that goes to standard output and error. Bytes, as of `exec`, pass as they are."""
    with (
        redirect_stdout(sys.stdout and cast(TextIO, _Guarded(sys.stdout))),
        redirect_stderr(sys.stderr and cast(TextIO, _Guarded(sys.stderr))),
    ):
        yield


def unguarded(stream: TextIO) -> TextIO:
    """Return the stream for our own colours and live views. Their text must be `printable` already."""
    return stream.stream if isinstance(stream, _Guarded) else stream
