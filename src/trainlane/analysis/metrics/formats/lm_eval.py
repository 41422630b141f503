"""lm-evaluation-harness's table: `|Tasks|Version|Filter|n-shot|Metric| |Value| |Stderr|`.

A row gives `TASK_METRIC` and `TASK_METRIC_stderr`. With filters it gives `TASK_METRIC_FILTER`, and the first
filter's value has the short name too.
"""

from trainlane.analysis.log_file import LINE_BYTES, lines_with
from trainlane.analysis.metrics.parser import LogParser, metric_name, number_in, pattern

_FIRST_HEADINGS = (b"Task", b"Tasks", b"Groups")
_NUMBER = pattern(rb"^<number>$")


class LmEvalParser(LogParser):
    def __init__(self) -> None:
        super().__init__()
        self._header: list[bytes] = []
        self._task = b""
        self._in_table: set[str] = set()

    def feed(self, block: bytes) -> None:
        if not self._header and b"Stderr" not in block:
            return
        for line in lines_with(block, b"|"):
            cells = [cell.strip() for cell in line[:LINE_BYTES].split(b"|")[1:-1]]
            if cells and cells[0] in _FIRST_HEADINGS and b"Metric" in cells and b"Value" in cells:
                self._header, self._task = cells, b""
                self._in_table.clear()
            elif cells and len(cells) == len(self._header):
                self._task = cells[0] or self._task
                self._read_row(dict(zip(self._header, cells, strict=True)))

    def _read_row(self, row: dict[bytes, bytes]) -> None:
        value, error = (number_in(row.get(name, b""), _NUMBER) for name in (b"Value", b"Stderr"))
        if value is None or not (short := metric_name(self._task + b" " + row[b"Metric"])):
            return
        names = [] if short in self._in_table else [short]
        if row.get(b"Filter", b"none") not in (b"none", b""):
            names.append(f"{short}_{metric_name(row[b'Filter'])}")
        self._in_table.add(short)
        for name in names:
            self.add_result({name: value} if error is None else {name: value, f"{name}_stderr": error})


PARSER = LmEvalParser
