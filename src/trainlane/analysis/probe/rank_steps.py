"""Reading what the step hook recorded on one rank. Only the steps that are asked for are held."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field, ValidationError

from trainlane.analysis.probe.files import opened, read_bytes
from trainlane.core.nfs import revalidate
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.contracts import Record
from trainlane.probe import layout

_NAME = re.compile(rf"(\d{{1,9}})-(\d{{1,20}})-\d+{re.escape(layout.FACTS)}")
_STEPS_AT_ONCE = 1 << 16
_WORDS = layout.STEP_BYTES // 4


class RankFacts(Record):
    """What the step hook records once, for one training on one rank."""

    rank: int = 0
    world_size: int = Field(1, ge=1)
    off: str | None = None
    """Why the hook gave up. Its steps are then incomplete."""
    no_loss: str | None = None
    """Why the finite losses are not the training's."""
    several: bool = False
    """Several optimizers take turns, as in a GAN."""
    discards: bool = False
    """In some steps, `zero_grad` came between backward passes."""
    idle_passes: int = 0
    """The forward passes in training mode after the last backward pass or update, if they are many."""
    is_stuck: bool = False
    """The trainer went on clearing its gradients between those, so they were no evaluation."""
    steps_before: int | None = Field(None, ge=0, lt=1 << 40)
    """The steps of the checkpoint that it resumed from, where the optimizer counts them."""
    replicas: int | None = None
    """The size of the data-parallel group, where the model's wrapper says."""
    fingerprint: str | None = None
    """Of the first batch: equal on ranks that share their batches."""
    precision: str | None = None
    weights: int = 0
    trained_weights: int = 0
    adapter_weights: int = 0
    """LoRA's, of the trained weights."""
    adapted_layers: int = 0
    config: dict[str, Any] | None = None


class Columns(NamedTuple):
    """The fields of `layout.STEP_RECORD`, for some steps."""

    ended: list[float]
    step: list[int]
    flags: list[int]
    seconds: list[float]
    loss: list[float]
    grad_norm: list[float]
    samples: list[int]
    tokens: list[int]
    unpadded: list[int]


@dataclass(frozen=True)
class RankFile:
    rank: int
    began: float
    """When it made its first step."""
    path: Path

    @property
    def node(self) -> int | None:
        return AttemptDir.rank_in(self.path.parent.parent.name)

    def facts(self) -> RankFacts:
        try:
            return RankFacts.model_validate_json(read_bytes(self.path.with_suffix(layout.FACTS)))
        except ValidationError:
            return RankFacts(off="its records are damaged")

    def count(self) -> int:
        with opened(self.path) as file:
            return file.seek(0, os.SEEK_END) // layout.STEP_BYTES
        return 0

    def read(self, *wanted: range) -> Columns:
        """Return the steps of these rising ranges, as far as the file goes. They count from 1."""
        columns = Columns([], [], [], [], [], [], [], [], [])
        with opened(self.path) as file:
            for steps in wanted:
                at_once = max(_STEPS_AT_ONCE // steps.step, 1)
                for part in (steps[at : at + at_once] for at in range(0, len(steps), at_once)):
                    file.seek((part[0] - 1) * layout.STEP_BYTES)
                    data = file.read((part[-1] - part[0] + 1) * layout.STEP_BYTES)
                    if len(data) < layout.STEP_BYTES:
                        break
                    _unpack(memoryview(data)[: len(data) - len(data) % layout.STEP_BYTES], part.step, columns)
        return columns


def rank_files(node_folders: Iterable[Path]) -> list[RankFile]:
    """Return the files of these nodes, in the order in which they were begun."""
    files = []
    for folder in (node / layout.STEP_FOLDER for node in node_folders):
        revalidate(folder.parent)  # a look before the first step found no such folder
        with suppress(OSError):
            names = [] if folder.is_symlink() else [path.name for path in folder.iterdir()]
            files += [
                RankFile(int(found[1]), int(found[2]) / 1e9, (folder / found[0]).with_suffix(layout.STEPS))
                for found in map(_NAME.fullmatch, names)
                if found
            ]
    return sorted(files, key=lambda file: file.began)


def _unpack(records: memoryview, stride: int, columns: Columns) -> None:
    columns.ended.extend(records.cast("d")[:: _WORDS // 2 * stride].tolist())
    words: dict[str, Sequence[Any]] = {"I": records.cast("I"), "f": records.cast("f")}
    later: Sequence[list[Any]] = columns[1:]
    for word, (column, kind) in enumerate(zip(later, layout.STEP_RECORD[2:], strict=True), 2):
        column.extend(words[kind][word :: _WORDS * stride])
