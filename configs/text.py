"""Turns bytes into text that is safe to show. A file says its own encoding; a program's output does not."""

import re
from json import detect_encoding
from pathlib import Path

from chardetng_py import EncodingDetector

from trainlane.configs.errors import InputError

UNDECODED = "\ufffd"
MAX_FILE_BYTES = 1024 * 1024

# A terminal's whole command (CSI, OSC) where it is well formed, and else any control character but a tab or
# a line's end.
_COMMAND = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)|\(B)?")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_HARMLESS = bytes(code for code in range(256) if not _CONTROL.match(chr(code)))


def printable(text: str) -> str:
    """Return the text with nothing that a terminal would obey. A lone carriage return starts a new line."""
    text = _COMMAND.sub("", text) if "\x1b" in text else text
    if text.encode("latin-1", "ignore").translate(None, _HARMLESS):  # far quicker than the search
        text = _CONTROL.sub("", text)
    return "\r\n".join(part.replace("\r", "\n") for part in text.split("\r\n")) if "\r" in text else text


def decode(line: bytes, errors: str = "replace") -> str:
    """Return a log's line or a file's name, which is UTF-8 or, on a Chinese system, GBK.

    Pass one line at a time, since a job's programs need not agree on the encoding.
    """
    if line.isascii():
        return line.decode()
    detector = EncodingDetector()
    detector.feed(line, last=False)  # it may have been cut inside a character
    return line.decode(detector.guess(tld=b"cn", allow_utf8=True), errors)


def decode_file(content: bytes) -> str:
    """Return a file that a person saved. Nothing is guessed: bytes that are not Unicode become UNDECODED."""
    return content.decode(detect_encoding(content), "replace")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path}: is over the limit of 1 MiB; is this the right file?")
    return decode_file(content)
