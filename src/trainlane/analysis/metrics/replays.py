"""Leaving out the lines that a launcher prints a second time, whose steps would read as another training."""

# Paddle's shows the end of a failed worker's log between a line of its own with this title, and its next.
_OWN_LINE, _TITLE = b"LAUNCH INFO ", b"- ERROR LOG DETAIL -"


class ReplayFilter:
    """Is given one log's blocks of whole lines, in order."""

    def __init__(self) -> None:
        self._is_in_replay = False

    def __call__(self, block: bytes) -> bytes:
        if not self._is_in_replay and _TITLE not in block:
            return block
        kept = []
        for line in block.splitlines(keepends=True):
            if _OWN_LINE in line:
                self._is_in_replay = _TITLE in line
            elif not self._is_in_replay:
                kept.append(line)
        return b"".join(kept)
