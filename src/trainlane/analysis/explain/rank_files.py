"""Reading what the ranks of an explained attempt left about their modules. A damaged file is left out."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from trainlane.analysis.explain.layer_record import JobLayers, LayerRecord
from trainlane.analysis.probe.files import node_folders, read_bytes
from trainlane.analysis.probe.rank_steps import rank_files
from trainlane.core.nfs import fresh
from trainlane.core.records.contracts import Record
from trainlane.core.records.explanation import FirstNonfinite
from trainlane.probe import layout

UNWATCHED = "the modules of rank"  # how the note begins that says they were not checked
_MOST_RANKS = 8  # as many as record their first pass
_Record = TypeVar("_Record", bound=Record)


class _Found(FirstNonfinite):
    order: tuple[int, int] = (0, 0)
    """The number of the pass, and the place in it."""


class _Unwatched(Record):
    step: int
    reason: str


def read_layers(attempt: Path) -> JobLayers:
    """Of several trainings on one rank, the last stands."""
    ranks: dict[int, LayerRecord] = {}
    for rank, record in _read(attempt, layout.LAYERS, LayerRecord):
        if rank in ranks or len(ranks) < _MOST_RANKS:
            ranks[rank] = record
    return JobLayers(ranks=dict(sorted(ranks.items())))


def first_nonfinite(attempt: Path, last_step: int) -> FirstNonfinite | None:
    """Return the earliest of all ranks. The others have it from that one, through a collective."""
    found = [each for _, each in _read(attempt, layout.NONFINITE, _Found)]
    for file in rank_files(node_folders(attempt).values()):
        steps = file.read(range(1, last_step + 1))
        found += [
            _Found(step=step, rank=file.rank)
            for step, flags, loss in zip(steps.step, steps.flags, steps.loss, strict=True)
            if flags & layout.HAS_LOSS and not math.isfinite(loss)
        ][:1]
    # A loss that the trainer computes itself comes after the modules, and before their gradients.
    first = min(found, key=lambda it: (it.step, _is_late(it), it.order, it.rank), default=None)
    return first and FirstNonfinite(**first.model_dump(exclude={"order"}))


def unwatched_notes(attempt: Path) -> list[str]:
    return [
        f"{UNWATCHED} {rank} were not checked from step {each.step} on: {each.reason}"
        for rank, each in _read(attempt, layout.UNWATCHED, _Unwatched)
    ][:1]


def _is_late(found: _Found) -> int:
    return {"loss": 1, "backward": 2}.get(found.cause, 0)


def _read(attempt: Path, suffix: str, model: type[_Record]) -> Iterator[tuple[int, _Record]]:
    """Yield each file's rank and record, in the order in which they were written."""
    folder = fresh(attempt / layout.EXPLAIN_FOLDER)
    paths = [] if folder.is_symlink() else folder.glob(f"*{suffix}")
    for path in sorted(paths, key=lambda path: path.lstat().st_mtime_ns):
        if name := re.fullmatch(r"(\d{1,9})-\d+", path.stem):
            with suppress(ValidationError):
                yield int(name[1]), model.model_validate_json(read_bytes(path))
