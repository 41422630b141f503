"""Ascend's hccl_test: `data_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:`.

It prints algorithm bandwidth, which is not nccl-tests' bus bandwidth.
"""

from trainlane.analysis.log_file import LINE_BYTES, plain
from trainlane.analysis.metrics.bandwidth_tables import MICROSECONDS, BandwidthTableParser
from trainlane.analysis.metrics.parser import number_in, pattern, scaled

_MARKER = b"alg_bandwidth("
_HEADINGS = (b"data_size", b"_time(", _MARKER)
_NUMBER = pattern(rb"(?<![\w.])(\d{1,15}(?:\.\d+)?)\s*$")  # the first cell may follow a launcher's prefix


class HcclTestParser(BandwidthTableParser):
    throughput = ("algbw_gbs",)
    bandwidth = "algbw_gbs"

    def __init__(self) -> None:
        super().__init__()
        self._columns: list[int] = []

    def feed(self, block: bytes) -> None:
        if not self._columns and _MARKER not in block:
            self.note_program(block)
            return
        for line in plain(block).split(b"\n"):
            cells = line.split(b"|") if len(line) <= LINE_BYTES else []
            if _MARKER in line:
                self.start_table()
                self._columns = [at for name in _HEADINGS for at, cell in enumerate(cells) if name in cell]
            elif len(self._columns) == len(_HEADINGS) and len(cells) > max(self._columns):
                self._read_row(cells)
            else:
                self.note_program(line)

    def _read_row(self, cells: list[bytes]) -> None:
        size, time, algbw = (number_in(cells[column], _NUMBER) for column in self._columns)
        if size is not None and time is not None and algbw is not None:
            self.add_row({"bytes": size, "time_s": scaled(time, MICROSECONDS), "algbw_gbs": algbw}, algbw)
            failed = self.records.facts.get("failed_checks", 0) + (b"fail" in cells[-1])
            self.records.facts["failed_checks"] = failed
            if failed and not self.records.notes:
                self.records.notes.append(
                    f"hccl_test's check of the result failed, first at {size:.0f} bytes"
                )


PARSER = HcclTestParser
