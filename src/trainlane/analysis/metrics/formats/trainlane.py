"""Our own format: one JSON object a line, with "step" and any numbers."""

import json
import re
from typing import Any

from trainlane.analysis.log_file import LINE_BYTES, lines_with
from trainlane.analysis.metrics.column import ascending
from trainlane.analysis.metrics.parser import LogParser, json_number, rank_in
from trainlane.analysis.metrics.records import PEAKS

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
_MANY = 100  # lines


class JsonLinesParser(LogParser):
    throughput = ("tokens_per_s", "samples_per_s", "tokens_per_s_per_device", "busbw_gbs", "throughput")
    divisible = True

    def feed(self, block: bytes) -> None:
        lines = lines_with(block, b'"step"')
        for line in [] if self._add_alike(lines) else lines:
            if _is_a_history(line):
                continue
            added = [
                self._add(document, rank_in(line)) for document in json_objects(line.decode(errors="replace"))
            ]
            if not any(added) and LIKE_A_RECORD.search(line):
                self.records.unreadable += 1

    def recognised(self) -> bool:
        return not OWN_FIELDS.isdisjoint(self.records.columns)

    def _add_alike(self, lines: list[bytes]) -> bool:
        """Add records at once if they have the same fields and rising steps, and return whether it did."""
        if len(lines) < _MANY or rank_in(lines[0]):
            return False
        try:
            documents = json.loads(b"[%s]" % b",".join(lines), parse_int=float)
            (names,) = set(map(tuple, documents))
            columns = dict(zip(names, zip(*map(dict.values, documents), strict=True), strict=True))
            steps = list(map(int, columns["step"]))
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            return False
        if not (
            all(name.isprintable() and set(map(type, values)) == {float} for name, values in columns.items())
            and columns.pop("step") == tuple(steps)
            and ascending([-1, *steps, 2**53])
            and not OWN_FIELDS.isdisjoint(names)
        ):
            return False
        # Both ends go the usual way, which follows the epoch and the total.
        self._add(documents[0], b"")
        self.records.extend(steps[1:-1], {name: values[1:-1] for name, values in columns.items()})
        self._add(documents[-1], b"")
        self.records.keep_peaks({name: max(columns[name]) for name in PEAKS if name in columns})
        return True

    def _add(self, document: dict[str, Any], rank: bytes) -> bool:
        """Returns whether the object was a record whose loss, if it has one, could be read."""
        fields = {name: json_number(value) for name, value in document.items() if name.isprintable()}
        step = fields.get("step")
        if step is None or not step.is_integer() or abs(step) >= 2**53:
            return False
        total = int(total) if 0 < (total := fields.get("total_steps") or 0) < 2**53 else None
        if OWN_FIELDS.isdisjoint(fields) and not total:
            self.records.add_beside_step(int(step), fields)
        else:
            self.records.add_step(int(step), fields, epoch=fields.get("epoch"), rank=rank, total=total)
        self.records.keep_peaks(fields)
        return fields.get("loss") is not None or document.get("loss") is None


def _is_a_history(line: bytes) -> bool:
    """Whether a line lists the steps of a whole run, as a Trainer's state does, or is a piece of one."""
    return b'"log_history"' in line or (len(line) >= LINE_BYTES // 2 and b'}, {"' in line)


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
