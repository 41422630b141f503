"""The lines of one log that match a signature, and what the job did after each."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trainlane.analysis.diagnosis.catalog import Signature
from trainlane.analysis.log_file import decoded, spans_with

_CONTEXT_BYTES = 6000  # how far back `after` looks
_MAX_LINES_A_PHRASE = 400
_LINE_BYTES = 4000
_STEPS_THAT_PROVE_RECOVERY = 3
_FINAL_OUTPUT_BYTES = 100
_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")

_WARNING = re.compile(
    r"(?i:\bwarn(?:ing)?\b)|[a-z]Warning:|(?:^|[\[ ])W\d{3,4} |\[W |\d: W |\b(?:INFO|DEBUG)\b"
)
_RAISED = re.compile(r"\w(?:Error|Exception): ")
_SOURCE_CODE = re.compile(
    r"(?:^|[:\]|│]) {2,}(?:\d+ [│ ]+)?(?:raise |except\b|assert |if |elif |print\(|logger\."
    r"|#|f?\"(?!\w+\": ))"
)
# A step that ended with a finite loss other than zero, or with a throughput.
_PROGRESS = re.compile(
    rb"(?:oss(?:'|\"| is)?[:= ] {0,9}['\[]?(?:[1-9]|0\.0{0,12}[1-9])"
    rb"|SamplesPerSec=\d|\"step_time_s\": )[^\n]{0,2000}"
)
_NAN_LOSS = re.compile(rb"oss\W{1,4}(?i:nan|inf)\b")
# A launcher says that a rank has ended badly.
_EXIT = re.compile(
    rb"failed \(exitcode|ChildFailedError|exits with return code|non-zero (?:exit|status)"
    rb"|exited with exit code|Pod failed|ABORT!!!|terminate called|ERR\d{5} "
)


class SignatureMatch(NamedTuple):
    start: int
    end: int
    line: str
    signature: Signature
    phrase: str
    is_warning: bool


class Timeline:
    """Where in a log training advanced, and where a launcher reported a failed rank."""

    def __init__(self, text: bytes, start: int) -> None:
        """No position before `start` will be asked about, so the text before its line is not searched."""
        start = text.rfind(b"\n", 0, start) + 1
        steps = (found for found in _PROGRESS.finditer(text, start) if not _is_nan_line(text, found))
        self._steps = [found.start() for found in steps]
        self._exits = [found.start() for found in _EXIT.finditer(text, start)]
        self._end = len(text.rstrip())

    def continued_after(self, position: int) -> bool:
        return len(self._steps) - bisect_right(self._steps, position) >= _STEPS_THAT_PROVE_RECOVERY

    def stopped_at(self, position: int) -> bool:
        """Return whether next to nothing follows `position`: the job hung there, or was killed silently."""
        no_step = bisect_right(self._steps, position) == len(self._steps)
        return no_step and self._end - position < _FINAL_OUTPUT_BYTES

    def was_fatal(self, position: int) -> bool:
        """Return whether a rank ended at `position`, even if other nodes' output or a restart follows."""
        exit_index = bisect_right(self._exits, position)
        if exit_index == len(self._exits):
            return False
        steps = bisect_right(self._steps, self._exits[exit_index]) - bisect_right(self._steps, position)
        return steps < _STEPS_THAT_PROVE_RECOVERY


def _is_nan_line(text: bytes, found: re.Match[bytes]) -> bool:
    """Return whether the line has a NaN loss. It may also give finite parts of that loss."""
    line = text[max(found.start() - 500, 0) : found.start()].rpartition(b"\n")[2] + found[0]
    return _NAN_LOSS.search(line) is not None


def find_all(text: bytes, own: Sequence[Signature], built_in: Sequence[Signature]) -> list[SignatureMatch]:
    """Return the matching lines in log order. A line belongs to the first signature that matches it."""
    lowered = text.lower()
    # Most lines differ only in their numbers, so this is short. A phrase that is not in it is in no line.
    distinct = b"\n".join(set(lowered.translate(_AS_ZEROS).split(b"\n")))
    by_line: dict[int, SignatureMatch] = {}
    for signature in [*own, *sorted(built_in, key=_precedence)]:
        for match in _matches(text, lowered, distinct, signature):
            taken = by_line.get(match.start)
            if taken is None or (taken.is_warning and not match.is_warning):
                by_line[match.start] = match
    return sorted(by_line.values(), key=lambda match: match.start)


def _precedence(signature: Signature) -> tuple[bool, bool]:
    """Sort causes before symptoms, and a signature that needs a context before one that does not."""
    return signature.role != "root", signature.after is None


def _matches(text: bytes, lowered: bytes, distinct: bytes, signature: Signature) -> Iterator[SignatureMatch]:
    for phrase in signature.phrases:
        spellings = (each for each in encodings(phrase) if each.translate(_AS_ZEROS) in distinct)
        spans = [span for spelling in spellings for span in _first_and_last_spans(lowered, spelling)]
        for start, end in spans:
            line = _around(decoded(text[start:end]), phrase)
            if _holds(signature, line, text[max(start - _CONTEXT_BYTES, 0) : end]):
                is_warning = not signature.in_warnings and _only_warns(line)
                yield SignatureMatch(start, end, line.strip(), signature, phrase, is_warning)


def _first_and_last_spans(text: bytes, phrase: bytes) -> list[tuple[int, int]]:
    """Return the lines that hold the phrase; of very many, the first and the last."""
    head_end, tail_start = 0, len(text)
    for _ in range(_MAX_LINES_A_PHRASE // 2):
        first = text.find(phrase, head_end, tail_start)
        if first < 0 and not head_end:
            return []
        last = text.rfind(phrase, head_end, tail_start)
        head_end, tail_start = text.find(b"\n", first) + 1, text.rfind(b"\n", 0, last) + 1
        if first < 0 or not 0 < head_end < tail_start:
            return spans_with(text, phrase)[:_MAX_LINES_A_PHRASE]
    later = ((start + tail_start, end + tail_start) for start, end in spans_with(text[tail_start:], phrase))
    return [*spans_with(text[:head_end], phrase), *later][:_MAX_LINES_A_PHRASE]


def encodings(phrase: str) -> set[bytes]:
    """Return the bytes that a phrase may be in a log, which is searched without being decoded."""
    return {phrase.encode(encoding, "replace").lower() for encoding in ("utf-8", "gbk")}


def _around(line: str, phrase: str) -> str:
    start = max(line.lower().find(phrase.lower()) - _LINE_BYTES // 4, 0) if len(line) > _LINE_BYTES else 0
    return line[start : start + _LINE_BYTES]


def _holds(signature: Signature, line: str, before: bytes) -> bool:
    if (signature.when and not signature.finds(signature.when, line)) or (
        signature.unless and signature.finds(signature.unless, line)
    ):
        return False
    if _SOURCE_CODE.search(line) and not _RAISED.search(line):  # a traceback quotes the code that raised
        return False
    return signature.after is None or signature.finds(signature.after, decoded(before))


def _only_warns(line: str) -> bool:
    warning, raised = _WARNING.search(line, 0, 300), _RAISED.search(line)
    return warning is not None and (raised is None or warning.start() < raised.start())
