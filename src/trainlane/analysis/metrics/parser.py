"""What a log format implements, and the pieces that the formats share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from trainlane.analysis.metrics.records import Records

NUMBER = rb"[-+]?(?:(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,3})?|(?i:nan|inf(?:inity)?)\b)"
COUNT = rb"\d{1,15}"
MIB_PER_GIB = 1024
_MOST_RESULTS = 2000  # lm-eval has a few for each of hundreds of tasks
_ANNOUNCED = re.compile(rb"Total optimization steps = (\d[\d,]{0,14})")


class LogParser(ABC):
    """Reads one log file, block by block, into `records`."""

    # The fields that may be the framework's own throughput. The first that the log has is taken.
    throughput: ClassVar[tuple[str, ...]] = ("samples_per_s",)
    # Whether each line stands by itself, so that several processes can read parts of a large log.
    divisible: ClassVar[bool] = False

    def __init__(self) -> None:
        self.records = Records()
        self.fallback = Records()
        """Lesser records, which count only in a log that has no others. Not for a `divisible` format."""

    @abstractmethod
    def feed(self, block: bytes) -> None:
        """Read some whole lines."""

    def recognised(self) -> bool:
        """Whether what was fed is enough to say that the log has this format."""
        return bool(self.current())

    def current(self) -> Records:
        """The records that count so far. Feeding may go on after this."""
        return self.records or self.fallback or self.records  # with neither, the one that has the facts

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
    """A regular expression in which `<number>` and `<count>` each stand for a group."""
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


def epoch_key(epoch: int, step: int) -> int:
    """The key of a record whose counter restarts each epoch."""
    return (epoch % 2**23) << 40 | step % 2**40


def json_number(value: object) -> float | None:
    """A number, or the text that JSON writers put in the place of one that is not finite."""
    if isinstance(value, str) and value.lower().removeprefix("-") in ("nan", "inf", "infinity"):
        return float(value)
    if isinstance(value, float) or (type(value) is int and abs(value) < 2**63):
        return float(value)
    return None
