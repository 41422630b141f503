"""A tqdm progress bar: `Steps: 92%|###| 12001/13000 [00:05<1:31:54, 5.52s/it, step_loss=0.09]`.

A log has many bars, for loading, training and validation. The training bar is the one that shows a loss, or
failing that the one whose title speaks of steps, epochs or training.
"""

import re

from trainlane.analysis.log_file import lines_with_any
from trainlane.analysis.metrics.parser import LogParser, epoch_key, number_in, pattern
from trainlane.analysis.metrics.records import Records

_BAR = pattern(
    rb"(?:[|%] {0,9}<count>/<count>|(?<![\d/])<count>(?:it|step|batch))"
    rb" \[[\d:]{4,12}(?:<[\d:?]{1,12})?, {1,6}"
    rb"(?:\?|(\d{1,12}\.\d+))(s/)?[a-z]{1,12}(?:/s)?([^\]]{0,1000})\]"
)
_LOSSES = [
    pattern(rb"(?i)[ ,](?:step_|train[_/ ]?|training_|total_)?loss(?:_step)?[=:] ?(?:tensor\()?<number>"),
    pattern(rb"(?i)[ ,](?:avr|avg|mean|running)_loss[=:] ?<number>"),
]
_TRAINING = re.compile(rb"(?i)\b(?:steps?|epochs?|train(?:ing)?|iter(?:ation)?s?)\b")
_OTHER_WORK = re.compile(
    rb"(?i)\b(?:val|eval|test|sanity|predict|load|download|generat|tokeniz|map\b|cach|pars)"
)
_EPOCH = re.compile(rb"(?i)epoch\D{0,3}(\d{1,7})")
_DIGITS = b"0123456789"
_MAX_BARS = 64


class Bar:
    """One bar through all its redraws, and through its restarts if it counts epochs' steps."""

    def __init__(self, total: int = 0) -> None:
        self.records = Records()
        self._total = total
        self.restarts = 0
        self._epoch: int | None = None
        self._count = 0
        self._steps = 0

    def draw(self, epoch: int | None, count: int, fields: dict[str, float | None]) -> None:
        if epoch != self._epoch:  # a log may have kept only the last redraw of each epoch
            restarted = count < self._count or count == self._count == self._total
        else:  # a count that is a little behind is a slower rank's
            restarted = count < self._count and (count <= 1 or count < self._count // 2)
        self.restarts += restarted and bool(self.records)
        self._epoch, self._count = epoch, count
        if count and fields["step_time_s"] is not None:
            key = epoch_key(self.restarts, count)
            self._steps += not self.records or key != self.records.keys[-1]
            self.records.add(key, {"step": count, **fields})
        # A bar that starts again counts one epoch of several.
        self.records.total_steps = None if self.restarts or epoch is not None else self._total or None

    def merit(self) -> tuple[bool, int]:
        return "loss" in self.records.columns, self._steps


class TqdmParser(LogParser):
    def __init__(self) -> None:
        super().__init__()
        self._bars: dict[int, Bar] = {}  # by their totals, since titles change

    def feed(self, block: bytes) -> None:
        for line in lines_with_any(block, (b"/s", b"s/")):
            start = 0
            for found in _BAR.finditer(line):
                self._draw(line[start : found.start()], found)
                start = found.end()

    def current(self) -> Records:
        return max(self._bars.values(), key=Bar.merit, default=Bar()).records

    def finish(self) -> Records:
        self.records = self.current()
        if self.records and self.records.keys[-1] >= epoch_key(1, 0):
            self.records.columns["epoch_step"] = self.records.columns.pop("step")
        return super().finish()

    def _draw(self, before: bytes, found: re.Match[bytes]) -> None:
        count, total, bare_count, rate, per_step, postfix = found.groups()
        title = before.partition(b"%|")[0][-200:]
        name = title.rstrip(_DIGITS + b" :").rpartition(b": ")[2]
        loss = _loss(postfix)
        if loss is None:
            loss = _loss(b" " + title)
        key = int(total or 0)
        if _OTHER_WORK.match(name.lstrip(b" [")) or (loss is None and not self._is_training(key, title)):
            return
        if key in self._bars or len(self._bars) < _MAX_BARS:
            epoch = _EPOCH.search(title)
            seconds = None if not rate or not float(rate) else float(rate) if per_step else 1 / float(rate)
            fields = {"loss": loss, "step_time_s": seconds}
            self._bars.setdefault(key, Bar(key)).draw(
                epoch and int(epoch[1]), int(count or bare_count), fields
            )

    def _is_training(self, key: int, title: bytes) -> bool:
        return _TRAINING.search(title) is not None or (key in self._bars and not title.strip(_DIGITS + b" "))


def _loss(text: bytes) -> float | None:
    return next((loss for field in _LOSSES if (loss := number_in(text, field)) is not None), None)


PARSER = TqdmParser
