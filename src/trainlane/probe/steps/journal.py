"""The files in which one rank leaves one training's steps and facts, on the node's own disk."""

from __future__ import annotations

import json
import os
import struct
import time
from typing import Any

from .. import layout

_RECORD = struct.Struct(layout.STEP_RECORD)
# All ranks together write this many records, 320 MiB. After that only some do, the first and the last too.
_RECORDS_OF_ALL_RANKS = 1 << 23
_LASTING_RANKS = 8


def is_lasting(rank: int, world_size: int) -> bool:
    return rank in {at * (world_size - 1) // (_LASTING_RANKS - 1) for at in range(_LASTING_RANKS)}


def last_recorded(rank: int, world_size: int) -> int:
    return 1 << 31 if is_lasting(rank, world_size) else _RECORDS_OF_ALL_RANKS // world_size


class Journal:
    def __init__(self, scratch: str, rank: int, world_size: int) -> None:
        self.pid = os.getpid()
        self._stem = f"{scratch}/{rank}-{time.time_ns()}-{self.pid}"
        self._facts: dict[str, Any] = {"rank": rank, "world_size": world_size}
        self._is_saved = False
        self._last_step = last_recorded(rank, world_size)

    def note(self, **facts: Any) -> None:
        """Add to the facts; `RankFacts` in the analysis describes them."""
        if self._facts["rank"]:
            facts.pop("config", None)
        if not self._is_saved or any(self._facts.get(name) != value for name, value in facts.items()):
            self._facts.update(facts)
            with open(self._stem + ".tmp", "w", encoding="ascii") as file:
                file.write(json.dumps(self._facts))
            os.replace(self._stem + ".tmp", self._stem + layout.FACTS)
            self._is_saved = True

    def add(self, step: int, ended: float, flags: int, numbers: dict[str, float]) -> None:
        if step > self._last_step:
            return
        flags |= layout.HAS_LOSS * ("loss" in numbers) | layout.HAS_GRAD_NORM * ("grad_norm" in numbers)
        floats = (numbers.get(name, 0) for name in ("seconds", "loss", "grad_norm"))
        counts = (int(numbers.get(name, 0)) for name in ("samples", "tokens", "unpadded"))
        record = _RECORD.pack(ended, step, flags, *floats, *counts)
        segment, offset = divmod((step - 1) * layout.STEP_BYTES, layout.SEGMENT_BYTES)
        # Opened each time, since a job may close descriptors that it does not know.
        file = os.open(f"{self._stem}{layout.STEPS}.{segment}", os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.pwrite(file, record, offset)
        finally:
            os.close(file)
