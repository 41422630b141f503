"""What the parsers of collective benchmarks share: a table for each test, and its peak and mean bandwidth."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import ClassVar

from trainlane.analysis.metrics.parser import LogParser, pattern
from trainlane.analysis.metrics.records import Records

MICROSECONDS = 1e6
_MOST_TABLES = 50
# In nccl-tests' own heading, or in a command line that the job echoed.
_PROGRAM = pattern(
    rb"\b(all_?reduce|all_?gatherv?|reduce_?scatterv?|all_?to_?allv?c?|broadcast|reduce|scatter|gather|sendrecv"
    rb"|hypercube)_(?:perf|test)(?:_mpi)?\b"
)


@dataclass
class Table:
    collective: str | None
    bandwidths: list[float] = field(default_factory=list)
    peak: float = 0
    printed_average: float | None = None


class BandwidthTableParser(LogParser):
    """`peak_` and `avg_` bandwidth are the first table's. Each collective has its own too."""

    bandwidth: ClassVar[str]

    def __init__(self) -> None:
        super().__init__()
        self.tables = [Table(None)]
        self._announced: str | None = None

    def note_program(self, text: bytes) -> None:
        """Remember the last benchmark program that the text names, for the next table."""
        if (b"_perf" in text or b"_test" in text) and (names := _PROGRAM.findall(text)):
            self._announced = names[-1].decode()

    def start_table(self) -> None:
        if self.tables[-1].bandwidths:
            self.tables.append(Table(None))
        self.tables[-1].collective = self._announced or self.tables[-1].collective
        self._announced = None

    def add_row(self, fields: Mapping[str, float | None], *bandwidths: float) -> None:
        """The first of `bandwidths` counts for the mean, and all of them for the peak."""
        self.records.add(self.records.next_key, fields)
        table = self.tables[-1]
        table.bandwidths.append(bandwidths[0])
        table.peak = max(table.peak, *bandwidths)

    def finish(self) -> Records:
        tables = [table for table in self.tables if table.bandwidths][:_MOST_TABLES]
        seen: Counter[str] = Counter()
        for number, table in enumerate(tables, 1):
            average = fmean(table.bandwidths) if table.printed_average is None else table.printed_average
            values = {f"peak_{self.bandwidth}": table.peak, f"avg_{self.bandwidth}": average}
            name = table.collective or f"test_{number}"
            seen[name] += 1
            prefix = f"{name}_{seen[name]}" if seen[name] > 1 else name
            if number == 1:
                self.records.facts |= values
            if table.collective or len(tables) > 1:
                self.records.facts |= {f"{prefix}_{metric}": value for metric, value in values.items()}
        if len(tables) > 1:
            self.records.notes.append(
                f"the log has {len(tables)} tests: the peak and the average are the first one's, "
                f"and each has its own, such as {prefix}_avg_{self.bandwidth}"
            )
        return super().finish()
