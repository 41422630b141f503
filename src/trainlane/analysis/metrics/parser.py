"""What a log format implements, and the pieces that the formats share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping

from trainlane.analysis.metrics.records import Records

NUMBER = rb"[-+]?(?:(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,3})?|(?i:nan|inf(?:inity)?)\b)"
COUNT = rb"\d{1,15}"
MIB_PER_GIB = 1024
_MOST_RESULTS = 2000  # lm-eval has a few for each of hundreds of tasks
_RANK = re.compile(rb"(?:[Rr]ank|RANK|\[default)\W{0,4}\d+|\[\d+,\d+\]<")
_PER_SECOND = {b"us": 1e6, b"ms": 1e3, b"s": 1, b"sec": 1, b"secs": 1, b"second": 1, b"seconds": 1}
_SECONDS = {b"d": 86400, b"h": 3600, b"m": 60, b"s": 1}
_ANNOUNCED = re.compile(rb"Total optimization steps = (\d[\d,]{0,14})")


class LogParser(ABC):
    """Reads one log file, block by block, into `records`."""

    # The fields that may be the framework's own throughput. The first that the log has is taken.
    throughput: tuple[str, ...] = ("samples_per_s",)
    # Whether each line stands by itself, so that several processes can read parts of a large log.
    divisible = False

    def __init__(self) -> None:
        self.records = Records()
        self.fallback = Records()
        """Lesser records, which count only in a log that has no others. Not for a `divisible` format."""
        self.signs_of_life = 0
        """Counts lines that show the job at work, though they give no record yet."""

    @abstractmethod
    def feed(self, block: bytes) -> None:
        """Read some whole lines."""

    def recognised(self) -> bool:
        """Whether what was fed is enough to say that the log has this format."""
        return bool(self.current())

    def current(self) -> Records:
        """The records that count so far. Feeding may go on after this."""
        return self.records or self.fallback or self.records  # with neither, the one that has the facts

    def all_records(self) -> list[Records]:
        """Those that count, and those that yet may. A reader that follows a log for days discards them."""
        return [self.current()]

    def step_reached(self) -> int | None:
        """The number of the latest step, if the log numbers its steps through the whole run."""
        return whole_number(self.current().last("step"))

    def add_result(self, values: Mapping[str, float]) -> None:
        """Keep values that describe the whole run. A log that has nothing else counts as one record."""
        facts = self.records.facts
        facts |= {
            name: value for name, value in values.items() if name in facts or len(facts) < _MOST_RESULTS
        }
        if values and not self.records and not self.fallback:
            self.fallback.add(0, {})
        self.fallback.facts = self.records.facts

    def finish(self) -> Records:
        """The records of the whole log, one for each key."""
        records = self.current()
        records.unreadable, records.notes = self.records.unreadable, self.records.notes
        self.records = records
        self.records.settle()
        return self.records


def pattern(source: bytes) -> re.Pattern[bytes]:
    """A regular expression in which `<number>` and `<count>` stand for groups, `<step>` for a named one."""
    source = re.sub(rb"<(step|epoch|total_steps)>", lambda name: b"(?P%s%s)" % (name[0], COUNT), source)
    return re.compile(source.replace(b"<number>", b"(%s)" % NUMBER).replace(b"<count>", b"(%s)" % COUNT))


def number_in(line: bytes, field: re.Pattern[bytes], divisor: float = 1) -> float | None:
    found = field.search(line)
    return scaled(float(found[1]), divisor) if found else None


def scaled(value: float, divisor: float) -> float:
    """Convert to another unit, without the noise of binary division: 17659.3 ms are 17.6593 s."""
    return value if divisor == 1 else round(value / divisor, 12)


def numbers_in(line: bytes, fields: Mapping[str, re.Pattern[bytes]]) -> dict[str, float | None]:
    return {name: number_in(line, field) for name, field in fields.items()}


def metric_name(label: bytes) -> str:
    """A printed label as a name for `expect`: `Mean TTFT (ms)` is `mean_ttft_ms`."""
    return "_".join(re.findall(r"[^\W_]+", label[:200].decode(errors="replace").lower()))


def whole_number(value: float | None) -> int | None:
    """The value as a step number, if it can be one."""
    return int(value) if value is not None and abs(value) < 2**53 else None


def announced_steps(block: bytes) -> int | None:
    """The total that Hugging Face's and Paddle's Trainers print before the first step."""
    found = _ANNOUNCED.search(block)
    return int(found[1].replace(b",", b"")) if found else None


def rank_in(line: bytes) -> bytes:
    """What says which rank printed a line, if anything does."""
    found = _RANK.search(line, 0, 200)
    return found[0] if found else b""


def step_seconds(value: float, unit: bytes) -> float | None:
    """The time of one step, from a value in a unit such as `ms/batch` or `it/s`."""
    top, _, bottom = unit.replace(b"_per_", b"/").replace(b" per ", b"/").partition(b"/")
    if top in _PER_SECOND and bottom:
        return scaled(value, _PER_SECOND[top])
    return 1 / value if bottom in _PER_SECOND and value else None


def clock_seconds(text: bytes) -> float:
    """The seconds in `1:02:03` or `1h 2m 3s`."""
    if b":" in text:
        return float(sum(int(part) * 60**power for power, part in enumerate(re.findall(rb"\d+", text)[::-1])))
    return sum(int(count) * _SECONDS[unit] for count, unit in re.findall(rb"(\d+)([dhms])", text))


def json_number(value: object) -> float | None:
    """A number, or the text that JSON writers put in the place of one that is not finite."""
    if isinstance(value, str) and value.lower().removeprefix("-") in ("nan", "inf", "infinity"):
        return float(value)
    if isinstance(value, float) or (type(value) is int and abs(value) < 2**63):
        return float(value)
    return None
