"""Any lines that label a loss, such as `iter 10: loss 7.49, time 250.00ms`. `labels.py` reads their words.

A log may have several kinds of such line, as for steps and for epochs. The most frequent kind gives the
records. Settings are printed once, so a kind counts only when its lines have shown some progress.
"""

import operator
import re

from trainlane.analysis.log_file import lines_with_any
from trainlane.analysis.metrics.labels import PLAIN_LOSSES, is_auxiliary, layout_of, loss_rank
from trainlane.analysis.metrics.parser import NUMBER, LogParser, rank_in, step_seconds, whole_number
from trainlane.analysis.metrics.records import Records

_NUMBERS = re.compile(rb"(?<![\w.])([1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?(?!\d)|%s)" % NUMBER)
_MEASURED = re.compile(rb"(?i)\.\d{3}|nan|inf")  # a setting has fewer digits
_POSITION = re.compile(rb"\[ *\d+ */ *\d+ *\]")
_DURATION = re.compile(
    rb"(?i)((?:time|dt)\W{1,3}| (?=\d[\dhmins. ]{1,20}/(?:step|it|batch)))"
    rb"((?:\d{1,4}:){1,2}\d\d(?:\.\d+)?|(?:\d+(?:\.\d+)? ?(?:h|hrs?|hours?|m|mins?|minutes?)(?![a-z]) ?)+"
    rb"(?:\d+(?:\.\d+)? ?s(?:ecs?|econds?)?\b)?)"
)
_DURATION_PART = re.compile(rb"([\d.]+) ?([hms]?)")
_SECONDS = {b"h": 3600, b"m": 60, b"s": 1}
_LONGEST_LINE = 2000
_MOST_KINDS = 32
_COUNTERS = ("step", "batch", "epoch")


class GenericParser(LogParser):
    throughput = ("tokens_per_s", "tokens_per_s_per_device", "samples_per_s", "samples_per_s_per_device")

    def __init__(self) -> None:
        super().__init__()
        self._kinds: dict[tuple[str, ...], Records] = {}
        self._progressed: set[tuple[str, ...]] = set()
        self._unnumbered: tuple[float | None, ...] = ()

    def feed(self, block: bytes) -> None:
        for line in lines_with_any(block, (b"loss", b"Loss", b"LOSS")):
            if len(line) < _LONGEST_LINE and b"%|" not in line:
                self._read(line)

    def current(self) -> Records:
        kinds = [kind for kind in self._kinds if kind in self._progressed] or list(self._kinds)
        kinds = [kind for kind in kinds if not is_auxiliary(kind[0])] or kinds
        best = max(
            kinds, key=lambda kind: (self._kinds[kind].next_key, -(loss_rank(kind[0]) or 0)), default=()
        )
        return self._kinds.get(best, self.records)

    def recognised(self) -> bool:
        return bool(self._progressed)

    def all_records(self) -> list[Records]:
        return [records for kind, records in self._kinds.items() if kind in self._progressed]

    def finish(self) -> Records:
        records = super().finish()
        times, steps = records.values("step_time_s"), records.values("step")
        if len(times) == len(steps) > 3 and all(map(operator.lt, times, times[1:])):
            middle = len(times) // 2
            if abs(times[middle] * steps[-1] - times[-1] * steps[middle]) < 0.2 * times[-1] * steps[middle]:
                del records.columns["step_time_s"]  # it grows as the steps do: it is the time so far
        return records

    def _read(self, line: bytes) -> None:
        parts = _NUMBERS.split(_DURATION.sub(_in_seconds, line))
        meanings, label, is_guess = layout_of(tuple(parts[::2]))
        texts = {name: parts[2 * at + 1] for name, at, _ in meanings}
        fields: dict[str, float | None] = {
            name: float(text.replace(b",", b"")) for name, text in texts.items()
        }
        for name, _, unit in meanings:
            if name in ("step_time_s", "time"):
                seconds = step_seconds(fields.pop(name) or 0, unit)
                fields["step_time_s"] = fields.get("step_time_s") or seconds if name == "time" else seconds
        evaluation = fields.pop("eval_loss", None)
        counters = [name for name in _COUNTERS if name in fields]
        kind = (label or "", *counters)
        is_record = label and (counters or _POSITION.search(line) or _is_measured(label, texts["loss"]))
        if is_record and (kind in self._kinds or len(self._kinds) < _MOST_KINDS):
            own = self._kinds.setdefault(kind, Records(self.records.steps_before))
            own.loss_is_guess = is_guess
            self._add(own, fields, line)
            if own and own.keys[-1] != own.keys[0] and (counters or len(own) > 2):
                self._progressed.add(kind)
        if evaluation is not None:
            self.current().amend({"eval_loss": evaluation})

    def _add(self, records: Records, fields: dict[str, float | None], line: bytes) -> None:
        batch, total = fields.pop("batch", None), whole_number(fields.pop("total_steps", None))
        step, epoch = whole_number(fields.pop("step", batch)), fields.get("epoch")
        if step is not None:
            # Beside an epoch, the total may be that of one epoch or of all.
            records.add_step(
                step, fields, epoch=epoch, rank=rank_in(line), total=total if epoch is None else None
            )
        elif (epoch, fields["loss"]) != self._unnumbered:  # else it is another rank's line
            self._unnumbered = (epoch, fields["loss"])
            records.add(records.next_key, fields)


def _in_seconds(duration: re.Match[bytes]) -> bytes:
    """Return `time 1m 5s` or `time 0:01:05` as `time 65s`, which is one number."""
    parts = _DURATION_PART.findall(duration[2].lower())[::-1]
    seconds = sum(float(count) * _SECONDS.get(unit, 60**at) for at, (count, unit) in enumerate(parts))
    return b"%s%fs%s" % (duration[1], seconds, b" " * duration[2].endswith(b" "))


def _is_measured(label: str, loss: bytes) -> bool:
    """Return whether a loss with no counter beside it can be told from a setting."""
    return (loss_rank(label) or 0) < PLAIN_LOSSES and _MEASURED.search(loss) is not None


PARSER = GenericParser
