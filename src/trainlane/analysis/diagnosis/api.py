"""Finding why a training attempt failed, from the logs of its nodes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from trainlane.analysis.diagnosis.catalog import Signature, load_signatures
from trainlane.analysis.diagnosis.matches import encodings, find_all
from trainlane.analysis.diagnosis.root_cause import RootCause, Weight, find_root_cause
from trainlane.analysis.diagnosis.tracebacks import find_tracebacks
from trainlane.analysis.log_file import MIB, blocks, head, plain, spans_with, tail
from trainlane.core.redact import mask

_TAIL_BYTES = MIB
_ERROR_BYTES = 2 * MIB
_CONTEXT_BYTES = 6000  # enough for a traceback before a line, and for some steps after it
_MARKERS = (b"rror", b"ERROR", b"No space left", b"Xid", b"NCCL WARN")
_EVIDENCE_CHARACTERS = 1200
_BUG_ADVICE = "The program raised an error that is no known fault of the platform: fix it from the traceback."


@dataclass(frozen=True)
class Diagnosis:
    """Why a job failed. A plain bug has an `error` and no `cause`; logs that show no failure have neither."""

    cause: str | None = None
    retryable: bool = False
    evidence: str | None = None  # the line that decides the cause
    advice: str | None = None
    node: str | None = None  # the log's name without its suffix
    error: str | None = None  # a plain bug in one line
    traceback: str | None = None
    secondary: bool = False  # what a node reports when it is another that has failed

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "secondary"}


def diagnose_logs(
    paths: Sequence[Path], extra_signatures: Sequence[Path] = (), secrets: Sequence[str] = ()
) -> Diagnosis:
    """Return the failure that best explains the logs of one attempt.

    Of failures that weigh the same the earlier path's wins, so put the node that failed first in front.
    """
    return next(iter(diagnose_each(paths, extra_signatures, secrets)), Diagnosis())


def diagnose_each(
    paths: Sequence[Path], extra_signatures: Sequence[Path] = (), secrets: Sequence[str] = ()
) -> list[Diagnosis]:
    """Return the failure of each log that shows one, the best explanation first.

    `secrets` are masked here, since a line that is cut for quoting may hold half of one.
    """
    own, built_in = load_signatures(extra_signatures)
    causes: dict[Path, RootCause | None] = {}
    cut_short = []
    for path in paths:
        text, whole = _tail(path)
        causes[path] = find_root_cause(mask(text, secrets), own, built_in)
        cut_short += [] if whole else [path]
    for path in cut_short:
        if any(cause and cause.weight <= Weight.FAULT for cause in causes.values()):
            break
        end = _tail(path)[0]
        earlier = _earlier_passages(path, own, end)
        if find_tracebacks(earlier) or find_all(earlier, own, built_in):
            whole_log = mask(b"\n".join((earlier, end)), secrets)
            causes[path] = find_root_cause(whole_log, own, built_in) or causes[path]
    failures = [(path, cause) for path, cause in causes.items() if cause]
    failures.sort(key=lambda failure: failure[1].weight)
    return [_diagnosis(cause, _node(path, paths)) for path, cause in failures]


def _diagnosis(cause: RootCause, node: str) -> Diagnosis:
    if cause.match is None:
        bug = cause.traceback
        return Diagnosis(advice=_BUG_ADVICE, node=node, error=bug and bug.error, traceback=bug and bug.text)
    signature, line = cause.match.signature, cause.match.line[:_EVIDENCE_CHARACTERS]
    if signature.cause is None:
        return Diagnosis(retryable=signature.retryable, advice=signature.advice, node=node, error=line)
    secondary = signature.role in ("wait", "echo")
    return Diagnosis(signature.cause, signature.retryable, line, signature.advice, node, secondary=secondary)


def _node(path: Path, paths: Sequence[Path]) -> str:
    """Name a log's node. Paddle's `workerlog.3` keeps its number, and logs of one name keep their folders."""
    name = path.name.removesuffix(".gz")
    name = name if Path(name).suffix[1:].isdigit() else Path(name).stem
    return (
        f"{path.parent.name}/{name}"
        if len({other for other in paths if other.name == path.name}) > 1
        else name
    )


def _tail(path: Path) -> tuple[bytes, bool]:
    """Return the end of a log, and whether that is all of it."""
    text, whole = tail(path, _TAIL_BYTES)
    return plain(text), whole


def _earlier_passages(path: Path, own: Sequence[Signature], end: bytes) -> bytes:
    """Return a long log's start, and its passages before `end` that mention errors or a user's phrase."""
    phrases = [
        spelling for signature in own for phrase in signature.phrases for spelling in encodings(phrase)
    ]
    passages = bytearray()
    for block in blocks(path):
        passages += b"".join(part for part in map(plain, _passages(block, phrases)) if part not in end)
        if len(passages) > 2 * _ERROR_BYTES:  # keep the earliest and the latest
            del passages[_ERROR_BYTES // 2 : -_ERROR_BYTES // 2]
    return plain(b"\n".join((head(path, _TAIL_BYTES // 4), passages)))


def _passages(block: bytes, phrases: Sequence[bytes]) -> list[bytes]:
    lowered = block.lower() if phrases else b""
    spans = [span for marker in _MARKERS for span in spans_with(block, marker)]
    spans += [span for phrase in phrases for span in spans_with(lowered, phrase)]
    parts, done = [], 0
    for start, end in sorted(spans):
        if end > done:
            start = max(block.rfind(b"\n", 0, max(start - _CONTEXT_BYTES, 0)) + 1, done)
            done = block.find(b"\n", end + _CONTEXT_BYTES) + 1 or len(block)
            parts.append(block[start:done])
    return parts
