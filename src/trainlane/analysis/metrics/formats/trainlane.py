"""Our own format: one JSON object a line, with "step" and any numbers."""

import json
import re
from typing import Any

from trainlane.analysis.log_file import lines_with
from trainlane.analysis.metrics.parser import LogParser, json_number

# Other programs print JSON with a "step" too. One of these must be there for the format to be detected.
OWN_FIELDS = frozenset(
    {
        "loss",
        "step_time_s",
        "tokens_per_s",
        "samples_per_s",
        "tokens",
        "samples",
        "peak_memory_gib",
        "busbw_gbs",
    }
)
LIKE_A_RECORD = re.compile(rb"""\{.{0,200}?["']step["']\s*:\s*["']?\d""")
# As an f-string or C's printf writes them.
_BARE_NONFINITE = re.compile(
    r'(?<=":)\s{0,20}(?:tensor\()?([-+]?)(nan|NAN|inf|INF|Inf)\b(?:[^()]{0,80}\))?(?=\s*[,}])'
)
_DECODER = json.JSONDecoder()


class JsonLinesParser(LogParser):
    throughput = ("tokens_per_s", "samples_per_s", "tokens_per_s_per_device", "busbw_gbs", "throughput")
    divisible = True

    def feed(self, block: bytes) -> None:
        for line in lines_with(block, b'"step"'):
            added = [self._add(document) for document in json_objects(line.decode(errors="replace"))]
            if not any(added) and LIKE_A_RECORD.search(line):
                self.records.unreadable += 1

    def recognised(self) -> bool:
        return not OWN_FIELDS.isdisjoint(self.records.columns)

    def _add(self, document: dict[str, Any]) -> bool:
        """Returns whether the object was a record whose loss, if it has one, could be read."""
        fields = {name: json_number(value) for name, value in document.items() if name.isprintable()}
        step = fields.get("step")
        if step is None or not step.is_integer() or abs(step) >= 2**53:
            return False
        self.records.add(int(step), fields)
        self.records.keep_peaks(fields)
        if 0 < (total := fields.get("total_steps") or 0) < 2**53:
            self.records.total_steps = int(total)
        return fields.get("loss") is not None or document.get("loss") is None


def json_objects(line: str) -> list[dict[str, Any]]:
    """The JSON objects on a line.

    A launcher may put a prefix before one, and two ranks may write to the same line.
    """
    found = []
    start, failures = line.find("{"), 0
    while start >= 0 and failures < 4:
        try:
            document, end = _DECODER.raw_decode(line, start)
            found.append(document)
        except (ValueError, RecursionError):
            if (respelled := _BARE_NONFINITE.sub(_as_json, line)) != line:
                return json_objects(respelled)
            end, failures = start + 1, failures + 1
        start = line.find("{", end)
    return found


def _as_json(found: re.Match[str]) -> str:
    return json.dumps(float(found[1] + found[2]))


PARSER = JsonLinesParser
