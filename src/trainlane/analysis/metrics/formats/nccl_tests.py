"""nccl-tests and its ports (rccl-tests and others): a table with a row for each message size."""

import re

from trainlane.analysis.log_file import LINE_BYTES, plain
from trainlane.analysis.metrics.bandwidth_tables import MICROSECONDS, BandwidthTableParser
from trainlane.analysis.metrics.parser import number_in, pattern, scaled

_HEADER = re.compile(rb"\b(?:size|bytes)\s+(?:count|N)\s.*\bbusbw\b.*")
# For a table whose header was cut off.
_USUAL_HEADER = b"size count type redop root time algbw busbw #wrong time algbw busbw #wrong"
_ROW_START = re.compile(rb"(?<![\w.])\d{1,15} +\d+ +[a-z].*")
_TIME = re.compile(rb"\d{1,15}(?:\.\d+)?(?:e\+\d{1,2})?")
_BANDWIDTH = re.compile(rb"\d{1,15}\.\d+")
_AVERAGE = pattern(rb"Avg bus bandwidth +: +<number>")


class NcclTestsParser(BandwidthTableParser):
    throughput = ("busbw_gbs",)
    bandwidth = "busbw_gbs"

    def __init__(self) -> None:
        super().__init__()
        self._in_table = False
        self._busbw_columns = _busbw_columns(_USUAL_HEADER)

    def feed(self, block: bytes) -> None:
        if not self._in_table and b"busbw" not in block:
            if b"Avg bus bandwidth" not in block:
                self.note_program(block)
                return
            self._in_table = True
        for line in plain(block).split(b"\n"):
            if len(line) > LINE_BYTES:
                continue
            if b"busbw" in line:
                self.start_table()
                header = _HEADER.search(line)
                self._in_table, self._busbw_columns = (
                    True,
                    _busbw_columns(header[0] if header else _USUAL_HEADER),
                )
            elif (average := number_in(line, _AVERAGE)) is not None:
                self.tables[-1].printed_average, self._in_table = average, False
            elif not (self._in_table and self._read_row(line)) and b"concluded" not in line:
                self.note_program(line)

    def _read_row(self, line: bytes) -> bool:
        found = _ROW_START.search(b" ".join(line.split()))
        cells = found[0].split() if found else []
        # Some versions leave the cells for the reduction and the root blank.
        for blanks in range(3):
            halves = [_half(cells, column - blanks) for column in self._busbw_columns]
            if halves and halves[0]:
                time, algbw, busbw = halves[0]
                in_place = halves[1][2] if len(halves) > 1 and halves[1] else None
                fields = {"bytes": int(cells[0]), "time_s": scaled(time, MICROSECONDS), "algbw_gbs": algbw}
                self.add_row(
                    {**fields, "busbw_gbs": busbw, "in_place_busbw_gbs": in_place}, busbw, in_place or 0
                )
                return True
        return False


def _busbw_columns(header: bytes) -> list[int]:
    """Where bus bandwidth is: out of place, then in place."""
    return [column for column, name in enumerate(header.split()) if name == b"busbw"]


def _half(cells: list[bytes], busbw_column: int) -> tuple[float, float, float] | None:
    """The time, algorithm bandwidth and bus bandwidth that end in this column, if they are there."""
    if not 5 <= busbw_column < len(cells):
        return None
    time, algbw, busbw = cells[busbw_column - 2 : busbw_column + 1]
    if _TIME.fullmatch(time) and _BANDWIDTH.fullmatch(algbw) and _BANDWIDTH.fullmatch(busbw):
        return float(time), float(algbw), float(busbw)
    return None


PARSER = NcclTestsParser
