"""Results that a program prints as JSON with no step, such as `{"eval_loss": 4.08, "perplexity": 59.4}`."""

import re
from collections.abc import Collection

from trainlane.analysis.log_file import lines_with, plain
from trainlane.analysis.metrics.formats.trainlane import LIKE_A_RECORD, json_objects
from trainlane.analysis.metrics.parser import LogParser, json_number
from trainlane.analysis.metrics.records import MAX_COLUMNS

# Programs print their settings as JSON too. An object counts if one of its names ends like a result's.
_RESULT_NAME = re.compile(
    r"(?i)(?:^|[\W_])(?:loss|perplexity|ppl|acc|accuracy|acc_norm|top_?[15]|f1|score|bleu|rouge\w{0,4}|reward"
    r"|exact_match|precision|recall|auc|m?iou|[wc]er|mae|r?mse|error_rate|latency(?:_m?s)?|throughput|per_s)$"
)
_OTHER_FORMATS = re.compile(rb':::MLLOG|"global_step/max_steps"|"current_steps"')
_INDENTED = re.compile(rb'\{\n(?:\s{1,8}"[^"\n]{1,80}": [-+\w.]{1,40},?\n){1,200}\}')


class PrintedResultsParser(LogParser):
    """Keeps the last value of each name. `wanted` are names that count as results whatever they end in."""

    def __init__(self, wanted: Collection[str] = (), *, steps_are_read: bool) -> None:
        super().__init__()
        self._wanted = wanted
        self._steps_are_read = steps_are_read
        self.losses_without_step = 0

    def feed(self, block: bytes) -> None:
        lines = [
            *(text.replace(b"\n", b"") for text in _INDENTED.findall(plain(block))),
            *lines_with(block, b"{"),
        ]
        for line in lines:
            if _OTHER_FORMATS.search(line) or (self._steps_are_read and b'"step"' in line):
                continue
            documents = json_objects(line.decode(errors="replace")) if b'":' in line else []
            if not documents and b"loss" in line and LIKE_A_RECORD.search(line):
                self.records.unreadable += 1
            for document in documents:
                numbers = {name: json_number(value) for name, value in list(document.items())[:MAX_COLUMNS]}
                self._add({name: value for name, value in numbers.items() if value is not None})

    def _add(self, numbers: dict[str, float]) -> None:
        is_result = any(name in self._wanted or _RESULT_NAME.search(name[-40:]) for name in numbers)
        if is_result:
            self.losses_without_step += "loss" in numbers and "step" not in numbers
            self.add_result(
                {n: v for n, v in numbers.items() if n.isprintable() and n not in ("step", "steps")}
            )
