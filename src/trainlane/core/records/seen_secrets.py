"""Which credentials an attempt could print, so that only a step that still has them passes its logs on.

A key may be changed, or unset, before `resume` or Argo's Retry. Masking the new value would leave the old
one in the clear. The file holds a 16-bit checksum of each value: enough to notice a change, and no more.
"""

import hashlib
from collections.abc import Iterable

from trainlane.core.atomic import write_atomic
from trainlane.core.nfs import fresh
from trainlane.core.records.attempt_dir import AttemptDir

CHANGED = "a credential that it could print has been changed or unset, and cannot be masked"
_FILE = "secrets.seen"


def record(attempt: AttemptDir, secrets: Iterable[str]) -> None:
    if checksums := _checksums(secrets):
        write_atomic(attempt.path / _FILE, b"\n".join(sorted(checksums)))


def are_among(attempt: AttemptDir, secrets: Iterable[str]) -> bool:
    """Return whether masking these values is enough for the attempt's logs."""
    try:
        if fresh(attempt.path) / _FILE not in attempt.files(_FILE):
            return True
        return set((attempt.path / _FILE).read_bytes().split()) <= _checksums(secrets)
    except OSError:
        return False


def forget(attempt: AttemptDir) -> None:
    """Record that the attempt's logs hold none of them."""
    (attempt.path / _FILE).unlink(missing_ok=True)


def _checksums(secrets: Iterable[str]) -> set[bytes]:
    return {hashlib.sha256(it.encode(errors="surrogatepass")).hexdigest()[:4].encode() for it in secrets}
