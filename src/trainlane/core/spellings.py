"""Finds where a text spells a secret: as it is, escaped, or in base64 at any offset and across lines."""

import base64
import json
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from operator import itemgetter
from urllib.parse import quote

from trainlane.configs import credentials
from trainlane.core.quick_search import quick_search

# Masking "1" or "on" would hide nothing, and would wreck every number in the log.
MIN_LENGTH = 4
Span = tuple[int, int]
_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,40}[mK]")
_START, _END = itemgetter(slice(MIN_LENGTH)), itemgetter(slice(-MIN_LENGTH, None))
# A pattern's size is limited, so it holds only the starts of so many spellings.
_SOUGHT_BYTES, _SOUGHT_AT_ONCE = 16, 1000


class Spellings:
    """The spellings of some secrets, and of each of their lines."""

    def __init__(self, secrets: tuple[str, ...]) -> None:
        parts = {part.strip() for secret in secrets for part in (secret, *secret.splitlines())}
        parts = {part for part in parts if len(os.fsencode(part)) >= MIN_LENGTH}
        self._encoded = {spelling for part in parts for spelling in _in_base64(os.fsencode(part))}
        self._all = self._encoded.union(*map(_alone, parts))
        self._pieces = {
            it[at - MIN_LENGTH : at] for it in self._encoded for at in range(MIN_LENGTH, len(it) + 1)
        }
        self.longest = max(map(len, self._all), default=0)
        starts = sorted({"".join(rf"\x{byte:02x}" for byte in it[:_SOUGHT_BYTES]) for it in self._all})
        self._searches = [
            quick_search("|".join(starts[at : at + _SOUGHT_AT_ONCE]))
            for at in range(0, len(starts), _SOUGHT_AT_ONCE)
        ]

    def find(self, text: bytes) -> list[Span]:
        """Return the start and end of each stretch to hide, in order. None overlaps another."""
        if not self._all:
            return []
        found = [(at, at + len(spelling)) for spelling in self._in(text) for at in _places(spelling, text)]
        spans: list[Span] = []
        for start, end in sorted([*found, *self._wrapped(text), *self._coloured(text)]):
            if spans and start < spans[-1][1]:
                spans[-1] = spans[-1][0], max(end, spans[-1][1])
            else:
                spans.append((start, end))
        return spans

    def _in(self, text: bytes) -> list[bytes]:
        letters = text.decode("latin-1")
        may_hold_one = any(search(letters) for search in self._searches)
        return [spelling for spelling in self._all if spelling in text] if may_hold_one else []

    def _wrapped(self, text: bytes) -> Iterator[Span]:
        """Yield the parts of base64 that a line break has cut, as `base64` does after 76 characters.

        Each line is judged alone, since a running job's log is shown line by line.
        """
        start, pieces, lines = 0, self._pieces, text.split(b"\n")
        bodies = list(map(bytes.strip, lines))
        if pieces.isdisjoint(map(_START, bodies)) and pieces.isdisjoint(map(_END, bodies)):
            return
        for line, body in zip(lines, bodies, strict=True):
            if body[:MIN_LENGTH] in pieces or body[-MIN_LENGTH:] in pieces:
                first = start + line.index(body)
                for spelling in self._encoded:
                    if length := _overlap(spelling, body):
                        yield first, first + length
                    if length := _overlap(spelling[::-1], body[::-1]):
                        yield first + len(body) - length, first + len(body)
            start += len(line) + 1

    def _coloured(self, text: bytes) -> Iterator[Span]:
        """Yield the spellings with a colour code inside, as from `grep --color`. We print them without it."""
        if b"\x1b" not in text:
            return
        for spelling in self._in(_COLOUR.sub(b"", text)):
            letters = (re.escape(bytes([letter])) for letter in spelling)
            yield from (it.span() for it in re.finditer((rb"(?:%s)*" % _COLOUR.pattern).join(letters), text))


spellings_of = lru_cache(maxsize=16)(Spellings)


def _alone(secret: str) -> set[bytes]:
    """Return a secret as it is, in a URL, quoted once or twice, in padded base64, and as a metric's name."""
    raw = os.fsencode(secret)
    escaped = [quote(raw, safe=""), *(twice for once in _quoted(secret) for twice in _quoted(once))]
    if len(as_metric_name := "_".join(re.findall(r"[^\W_]+", secret.lower()))) >= credentials.MIN_LENGTH:
        escaped.append(as_metric_name)
    return {base64.b64encode(raw), *map(os.fsencode, escaped)}


def _quoted(text: str) -> set[str]:
    """Return a text as it is, and as it stands between the quotes of shells, Python, JSON, CSV and YAML."""
    in_bytes = repr(os.fsencode(text) + b'"')[2:-2]
    return {
        text,
        re.sub(r'[$`"\\]', r"\\\g<0>", text),  # bash's export -p
        text.replace("'", r"'\''"),  # set -x
        text.replace("'", "'\"'\"'"),  # shlex
        re.sub("'+", "'\"\\g<0>\"'", text).removesuffix("'"),  # dash's export -p
        re.sub(r"""[ !"$&'()*,;<>?[\\\]^`{|}]|(?<=[:=])~""", r"\\\g<0>", text),  # printf %q
        re.sub(r"\\\\|\\x(..)", lambda it: f"\\{int(it[1], 16):03o}" if it[1] else it[0], in_bytes),  # $'…'
        in_bytes,
        repr(os.fsencode(text))[2:-1],
        repr(text)[1:-1],
        repr(text + '"')[1:-2],  # within a text that has both kinds of quotes
        json.dumps(text)[1:-1],
        json.dumps(text, ensure_ascii=False)[1:-1],
        text.replace('"', '""'),
        text.replace("'", "''"),
    }


def _in_base64(raw: bytes) -> Iterator[bytes]:
    """Yield the characters that these bytes alone decide, at each of their three places in a group."""
    for offset in range(3):
        first, end = -(-offset * 8 // 6), (offset + len(raw)) * 8 // 6
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            yield encode(bytes(offset) + raw)[first:end]


def _places(part: bytes, text: bytes) -> Iterator[int]:
    at = -1
    while (at := text.find(part, at + 1)) >= 0:
        yield at


def _overlap(spelling: bytes, line: bytes) -> int:
    """Return how many of a line's first bytes continue the spelling, to the end of one or the other."""
    rests = (spelling[at : at + len(line)] for at in _places(line[:MIN_LENGTH], spelling))
    return next((len(rest) for rest in rests if line.startswith(rest)), 0)
