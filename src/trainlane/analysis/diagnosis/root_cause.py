"""Deciding which error in one log is the failure, and which errors only follow from it."""

import re
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from trainlane.analysis.diagnosis.catalog import Signature
from trainlane.analysis.diagnosis.matches import SignatureMatch, Timeline, find_all
from trainlane.analysis.diagnosis.tracebacks import Traceback, find_tracebacks


class Weight(IntEnum):
    """How well an error explains a job's failure. Among nodes the lowest wins."""

    HARDWARE = 0  # it can make any other error appear
    FAULT = 1  # a known cause or a plain bug
    VAGUE = 2  # an exception that another rank's fault could have caused
    DEATH = 3
    COMMUNICATION = 4  # an unknown error of a collective library, which a peer's death also causes
    WAIT = 5
    SECONDARY = 6  # an error that another rank's failure causes
    HINT = 7


class RootCause(NamedTuple):
    weight: Weight
    match: SignatureMatch | None = None
    traceback: Traceback | None = None

    @property
    def line(self) -> str:
        if self.match:
            return self.match.line
        return self.traceback.error if self.traceback else ""


_WEIGHTS = {"death": Weight.DEATH, "wait": Weight.WAIT, "echo": Weight.SECONDARY, "hint": Weight.HINT}
# Exceptions that only say that another process failed, or that the job was stopped.
_SECONDARY = re.compile(
    r"ChildFailedError|CalledProcessError|ProcessExitedException|ProcessRaisedException|SignalException"
    r"|KeyboardInterrupt|BrokenPipeError|EOFError\s*$|Connection(?:Reset|Refused)Error|queue\.Empty"
    r"|DataLoader worker \(pid.{0,80}exited unexpectedly"
    r"|FileNotFoundError: \[Errno 2\] No such file or directory$"
    r"|Blocking queue is killed|RayTaskError|RayActorError|ActorDiedError|Pin memory thread exited"
)
_VAGUE = frozenset({"RuntimeError", "SystemError", "DistBackendError", "DistStoreError", "AcceleratorError"})
_COMMUNICATION = re.compile(r"(?i)[nhpx]ccl|bkcl|gloo|c10d|Dist\w+Error")
_UNINFORMATIVE = re.compile(
    r"(?i)[nh]ccl|bkcl|\bacl|inner error|(?:sync|graph|init).* (?:failed|error)|:\s*$"
)
_CANN_CODE = re.compile(
    r"\bE(?:[A-Z]\d{4}|RR\d{5})\b"
)  # Ascend appends the reason to whichever operator failed
_CONTINUATION_BYTES = 300  # a hub's client gives the HTTP status on a later line of the message
_MESSAGE_BYTES = 3000  # an exception's message may go on for some lines


def find_root_cause(text: bytes, own: Sequence[Signature], built_in: Sequence[Signature]) -> RootCause | None:
    """Return the error that best explains the log, or None if it shows no failure."""
    tracebacks = find_tracebacks(text)
    matches = [
        match
        for match in find_all(text, own, built_in)
        if not any(traceback.caught and _within(match, traceback) for traceback in tracebacks)
    ]
    tracebacks = [traceback for traceback in tracebacks if not traceback.caught]
    if not matches and not tracebacks:
        return None
    timeline = Timeline(text, min([*(each.start for each in matches), *(each.start for each in tracebacks)]))
    final = _best_explanation(
        [match for match in matches if not timeline.continued_after(match.start)],
        [traceback for traceback in tracebacks if not timeline.continued_after(traceback.end)],
    )
    fatal = [traceback for traceback in tracebacks if timeline.was_fatal(traceback.end)]
    earlier = _best_explanation([match for match in matches if _was_fatal(match, fatal, timeline)], fatal)
    cause = min(filter(None, (final, earlier)), key=lambda cause: cause.weight, default=None)
    return _reconsidered(cause, [match for match in matches if not match.is_warning], timeline)


def _was_fatal(match: SignatureMatch, fatal: Sequence[Traceback], timeline: Timeline) -> bool:
    """Return whether the match ended a rank.

    Ascend reports the failed rank between an exception and its reason, so a fatal traceback's reason counts.
    """
    return timeline.was_fatal(match.start) or any(_is_about(match, traceback) for traceback in fatal)


def _best_explanation(matches: Sequence[SignatureMatch], tracebacks: Sequence[Traceback]) -> RootCause | None:
    errors = [match for match in matches if not match.is_warning]
    roots = [match for match in errors if match.signature.role == "root"]
    symptoms = [match for match in errors if match.signature.role in ("death", "wait")]
    bug = _first_bug(tracebacks, errors)
    if hardware := next((root for root in roots if root.signature.cause == "hardware"), None):
        return RootCause(Weight.HARDWARE, hardware)
    if bug and bug.kind not in _VAGUE:
        roots = [root for root in roots if not _was_only_logged(root, tracebacks)]
    if roots and not (bug and _explains(bug, roots[0], tracebacks)):
        return RootCause(Weight.FAULT, _clearest(roots[0], matches))
    if bug and bug.kind not in _VAGUE:
        return RootCause(Weight.FAULT, traceback=bug)
    if bug and not (symptoms and symptoms[0].start < bug.start):
        if not _COMMUNICATION.search(bug.error):
            return RootCause(Weight.VAGUE, traceback=bug)
        if not any(symptom.signature.role == "death" for symptom in symptoms):
            return RootCause(Weight.COMMUNICATION, traceback=bug)
    others = symptoms or sorted(errors, key=lambda match: match.signature.role == "hint")
    if other := next((match for match in others if not match.signature.explains), None):
        return RootCause(_WEIGHTS[other.signature.role], _as_raised(other, others, tracebacks))
    return RootCause(Weight.HINT, traceback=tracebacks[0]) if tracebacks else None


def _first_bug(tracebacks: Sequence[Traceback], matches: Sequence[SignatureMatch]) -> Traceback | None:
    """Return the first exception that no signature accounts for; of a chain, its last link."""
    known = [match for match in matches if match.signature.role in ("death", "wait", "echo")]
    for chain in _chains(tracebacks):
        primary = [traceback for traceback in chain if not _SECONDARY.search(traceback.error)]
        if primary and not any(_is_about(match, link) for match in known for link in chain):
            return primary[-1]
    return None


def _chains(tracebacks: Sequence[Traceback]) -> list[list[Traceback]]:
    chains: list[list[Traceback]] = []
    for traceback in tracebacks:
        if traceback.chained and chains:
            chains[-1].append(traceback)
        else:
            chains.append([traceback])
    return chains


def _within(match: SignatureMatch, traceback: Traceback) -> bool:
    return traceback.start <= match.start <= traceback.end


def _is_about(match: SignatureMatch, traceback: Traceback) -> bool:
    """Return whether the match is the exception's own line, or follows an uninformative exception."""
    if match.end == traceback.end:
        return True
    uninformative = _UNINFORMATIVE.search(traceback.error) or _CANN_CODE.search(match.line)
    return (
        bool(uninformative)
        and match.signature.role == "wait"
        and 0 < match.start - traceback.end < _MESSAGE_BYTES
    )


def _explains(bug: Traceback, root: SignatureMatch, tracebacks: Sequence[Traceback]) -> bool:
    """Return whether an earlier crash explains this error.

    That is possible for a missing file or a busy port, never for OOM or a full disk.
    """
    separate = any(bug.end < other.start <= root.start and not other.chained for other in tracebacks)
    return separate and root.signature.cause in ("missing-file", "port-in-use")


def _was_only_logged(root: SignatureMatch, tracebacks: Sequence[Traceback]) -> bool:
    """Return whether a transient fault is outside every traceback. Programs often log one and try again."""
    in_traceback = any(
        traceback.start <= root.start <= traceback.end + _CONTINUATION_BYTES for traceback in tracebacks
    )
    return root.signature.cause in ("storage-error", "download-error") and not in_traceback


def _clearest(match: SignatureMatch, matches: Sequence[SignatureMatch]) -> SignatureMatch:
    """Return the clearest nearby report of the same fault: that with the signature's earliest phrase."""
    reports = (
        other
        for other in matches
        if other.signature is match.signature and abs(match.start - other.start) < 2 * _MESSAGE_BYTES
    )
    return min(reports, key=lambda report: match.signature.phrases.index(report.phrase))


def _as_raised(
    symptom: SignatureMatch, matches: Sequence[SignatureMatch], tracebacks: Sequence[Traceback]
) -> SignatureMatch:
    """Return the exception that repeats a logged symptom, if any. A library logs each try that times out."""
    raised = {traceback.end for traceback in tracebacks}
    repeats = (other for other in matches if other.end in raised and _same_message(other, symptom))
    return next(repeats, symptom)


def _same_message(exception: SignatureMatch, logged: SignatureMatch) -> bool:
    return exception.signature.cause == logged.signature.cause and logged.line[-40:] in exception.line


def _reconsidered(
    cause: RootCause | None, matches: Sequence[SignatureMatch], timeline: Timeline
) -> RootCause | None:
    """Replace a weak cause with an earlier lasting fault, or with a warning that explains the ending."""
    if cause and cause.match and cause.weight <= Weight.FAULT:
        return cause
    for match in matches:
        signature = match.signature
        if signature.lasting and (cause is None or cause.weight > Weight.FAULT):
            return RootCause(Weight.HARDWARE if signature.cause == "hardware" else Weight.FAULT, match)
        explains = signature.explains and (
            signature.finds(signature.explains, cause.line) if cause else timeline.stopped_at(match.end)
        )
        if explains and not timeline.continued_after(match.start):
            return RootCause(Weight.WAIT if signature.retryable else Weight.FAULT, match)
    return cause
