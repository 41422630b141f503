"""Python tracebacks in a log, also where several ranks print theirs at once."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from trainlane.analysis.log_file import decoded, spans_with

_HEADER = b"Traceback (most recent call last)"
_REACH = 4000  # lines from a header to its exception, with other ranks' lines between
_MAX_TRACEBACKS = 100
_MAX_LINES = 60
_LINE_BYTES = 2000

_CLASS = r"(?:[A-Za-z_]\w{0,60}\.){0,12}"
_EXCEPTION = re.compile(
    rf"(?:^ {{0,8}}|[:\])>|] ?)"
    rf"({_CLASS}(?:[A-Z]\w{{0,60}})?(?:Error|Exception|Interrupt|StopIteration))(?::|\s*$)"
)
_ANY_EXCEPTION = re.compile(rf"({_CLASS}[A-Z][a-z]\w{{0,60}}|\w+\.[a-z]*(?:error|timeout))(?:: |$)")
_RANK = re.compile(
    r"(?:[\w.-]{1,64}: |\[[\w,]{1,20}\](?:<std\w+>)?: ?| {0,4}\d{1,5}: |\(\w+ pid=[^)]*\) ){1,3}"
)
_FRAME = re.compile(r'File "[^"]*", line \d+')
_CHAINED = re.compile(
    rb"During handling of the above exception|direct cause of the following|Original Traceback"
)
_CAUGHT = re.compile(
    rb"Exception ignored|--- Logging error ---|Error in atexit|Error processing line \d"
    rb"|\bWARN(?:ING)?\b"
)


class Traceback(NamedTuple):
    start: int
    end: int  # of the line that names the exception
    kind: str  # the exception's class, without its module
    error: str  # that line, from the class onwards
    text: str
    chained: bool = False  # it carries on from the traceback before it
    caught: bool = False  # the program logged it and went on


def find_tracebacks(text: bytes) -> list[Traceback]:
    starts = [start for start, end in spans_with(text, _HEADER) if b"C++" not in text[start:end]]
    if len(starts) > _MAX_TRACEBACKS:
        starts = starts[: _MAX_TRACEBACKS // 2] + starts[-_MAX_TRACEBACKS // 2 :]
    # A syntax error has frames but no header, and a log that was cut may have lost it.
    first_frame = spans_with(text[: starts[0] if starts else None], b'  File "')[:1]
    found = (_read(text, start) for start in [*(start for start, _ in first_frame), *starts])
    return [traceback for traceback in found if traceback]


def _read(text: bytes, start: int) -> Traceback | None:
    kept: list[str] = []
    for end, line in _lines_of_one_rank(text, start):
        after_frame = any(_FRAME.search(earlier) for earlier in kept[-3:])
        kept.append(line)
        found = _EXCEPTION.search(line) if len(kept) > 1 and _HEADER.decode() not in line else None
        if found is None and after_frame and kept[-2].startswith("    "):
            found = _ANY_EXCEPTION.match(line)
        if found and not line.lstrip().startswith(("raise ", "except ")):
            before = text[max(start - 600, 0) : start + 40]
            previous_line = text[max(start - 600, 0) : start].rstrip(b"\n").rpartition(b"\n")[2]
            return Traceback(
                start,
                end,
                kind=found[1].rpartition(".")[2],
                error=line[found.start(1) :].strip(),
                text=_shortened(kept),
                chained=_CHAINED.search(b"\n".join(before.split(b"\n")[-5:])) is not None,
                caught=_is_caught(previous_line),
            )
    return None


def _is_caught(previous_line: bytes) -> bool:
    """Return whether the line before a traceback says that it was caught.

    A warning counts only if it ends in a colon; otherwise it merely came first.
    """
    found = _CAUGHT.search(previous_line)
    return found is not None and (not found[0].startswith(b"WARN") or previous_line.rstrip().endswith(b":"))


def _lines_of_one_rank(text: bytes, start: int) -> Iterator[tuple[int, str]]:
    """Yield the end and text of each line of the rank that printed at `start`, without its prefix."""
    prefix = None
    for _ in range(_REACH):
        end = text.find(b"\n", start)
        end = len(text) if end < 0 else end
        line = decoded(text[start : min(end, start + _LINE_BYTES)])
        if prefix is None:
            found = _RANK.match(line)
            prefix = found[0].removesuffix(" ") if found else ""
            space = " " if found and found[0].endswith(" ") else ""
        if line.startswith(prefix):
            yield end, line[len(prefix) :].removeprefix(space)
        elif not _RANK.match(line) or _EXCEPTION.match(line):
            yield end, line
        if end == len(text):
            return
        start = end + 1


def _shortened(lines: list[str]) -> str:
    if len(lines) > _MAX_LINES:
        lines = [*lines[:5], f"  ... {len(lines) - _MAX_LINES} more lines", *lines[5 - _MAX_LINES :]]
    return "\n".join(lines)
