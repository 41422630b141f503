"""Lightning's `metrics.csv`, and any other table with the columns `step` and a loss."""

import re
from contextlib import suppress

from trainlane.analysis.metrics.labels import training_loss_among
from trainlane.analysis.metrics.parser import LogParser, metric_name, whole_number
from trainlane.analysis.metrics.records import MAX_COLUMNS

_HEADER = re.compile(rb"(?:[A-Za-z_][^,\n]{0,80},){0,200}step(?:,[A-Za-z_][^,\n]{0,80}){0,200}\n")


class LightningCsvParser(LogParser):
    throughput = ("tokens_per_s", "samples_per_s")

    def __init__(self) -> None:
        super().__init__()
        self._names: list[str] | None = None

    def feed(self, block: bytes) -> None:
        if self._names is None:
            header = _HEADER.match(block)
            names = [metric_name(name) for name in header[0].split(b",")] if header else []
            loss = training_loss_among(names)
            self._names = ["loss" if name == loss else name for name in names] if loss else []
        for line in block.split(b"\n") if self._names else []:
            self.signs_of_life += bool(line)  # the file is written anew when it gains a column
            with suppress(ValueError):  # the header, or a row that is cut short
                cells = zip(self._names, line.split(b","), strict=True)
                self._add({name: float(cell) for name, cell in list(cells)[:MAX_COLUMNS] if cell})

    def _add(self, fields: dict[str, float]) -> None:
        if (step := whole_number(fields.get("step"))) is None:
            return
        if "loss" in fields:
            self.records.add_step(step, fields, epoch=fields.get("epoch"))
        else:  # an evaluation, an epoch's means and the learning rate have rows of their own
            self.records.amend({name: fields[name] for name in fields.keys() - {"step", "epoch"}})


PARSER = LightningCsvParser
