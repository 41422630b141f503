"""Some columns of a job's steps.csv, as machine numbers, since it may have millions of rows."""

from array import array
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, repeat
from typing import IO, NamedTuple

from trainlane.analysis.runs.step_file import DAMAGED, read_batches
from trainlane.configs.schema.metrics import EVALUATION_LOSSES


@dataclass(frozen=True)
class Points:
    """Pairs of step and value."""

    steps: Sequence[float] = ()
    values: Sequence[float] = ()
    present: Sequence[int] | None = None
    """Which of the steps have a value, unless all do."""

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[tuple[float, float]]:
        return zip(compress(self.steps, self.present or repeat(1)), self.values, strict=True)


class StepTable(NamedTuple):
    columns: dict[str, Points]
    numbered: bool
    """False if the steps are the records' positions: some logs print no step, or count anew in each epoch."""

    @property
    def loss(self) -> Points:
        return self.columns.get("loss", Points())

    @property
    def eval_loss(self) -> Points:
        return next((self.columns[name] for name in EVALUATION_LOSSES if name in self.columns), Points())

    @property
    def step_time_s(self) -> Points:
        return self.columns.get("step_time_s", Points())


def read_step_table(file: IO[bytes], names: Collection[str]) -> StepTable:
    """Read these columns of a steps.csv. One that is empty or damaged gives no points."""
    printed, numbered = array("d"), True
    read = {name: (array("d"), bytearray()) for name in names}
    try:
        for batch in read_batches(file, names):
            for name, cells in batch.cells.items():
                values, present = read[name]
                values.extend(map(float, filter(None, cells)))
                present += bytes(len(printed) - len(present)) + bytes(map(bool, cells))
            printed.extend(batch.steps)
            numbered = batch.numbered
    except DAMAGED:
        return StepTable({}, True)
    steps = printed if numbered else range(1, len(printed) + 1)
    return StepTable({name: Points(steps, *each) for name, each in read.items() if each[0]}, numbered)
