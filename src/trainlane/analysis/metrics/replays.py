"""Leaving out the lines that a launcher prints a second time, whose steps would read as another training."""

# Paddle's shows the end of a failed worker's log between two lines of its own.
_START, _END = b"- ERROR LOG DETAIL -", b"LAUNCH INFO "


class ReplayFilter:
    """Is given one log's blocks of whole lines, in order."""

    def __init__(self) -> None:
        self._is_in_replay = False

    def __call__(self, block: bytes) -> bytes:
        kept, at = [], 0
        while (found := block.find(_END if self._is_in_replay else _START, at)) >= 0:
            kept += [] if self._is_in_replay else [block[at:found], b"\n"]
            at, self._is_in_replay = found, not self._is_in_replay
        return b"".join(kept if self._is_in_replay else [*kept, block[at:]])
