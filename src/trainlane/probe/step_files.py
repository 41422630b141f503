"""The sampler's side of the step hook: moving the ranks' records from the node's disk to the volume."""

from __future__ import annotations

import os
from contextlib import suppress

from . import layout


class StepMover:
    """What the volume refuses stays on the node, and is moved at a later call."""

    def __init__(self, scratch: str, folder: str) -> None:
        self._scratch, self._folder = scratch, folder
        self._moved: dict[str, int] = {}

    def move(self) -> None:
        for name in sorted(os.listdir(self._scratch)):  # a rank's facts come before its steps
            with suppress(OSError):
                if name.endswith(layout.FACTS):
                    self._move_facts(name)
                elif layout.STEPS + "." in name:
                    self._move_segment(name)

    def _move_facts(self, name: str) -> None:
        source, target = f"{self._scratch}/{name}", f"{self._folder}/{name}"
        with open(source, "rb") as file:
            facts = file.read()
        if self._moved.get(name) != hash(facts):
            os.makedirs(self._folder, exist_ok=True)
            with open(target + ".tmp", "wb") as copy:
                copy.write(facts)
            os.replace(target + ".tmp", target)
            self._moved[name] = hash(facts)

    def _move_segment(self, name: str) -> None:
        source, moved = f"{self._scratch}/{name}", self._moved.get(name, 0)
        with open(source, "rb") as file:
            file.seek(moved)
            new = file.read()
        if new:
            whole, _, number = name.rpartition(".")
            target = os.open(f"{self._folder}/{whole}", os.O_WRONLY | os.O_CREAT, 0o666)
            try:
                moved += os.pwrite(target, new, int(number) * layout.SEGMENT_BYTES + moved)
            finally:
                os.close(target)  # NFS sends at close
            self._moved[name] = moved
        if moved >= layout.SEGMENT_BYTES:
            os.unlink(source)
            del self._moved[name]
