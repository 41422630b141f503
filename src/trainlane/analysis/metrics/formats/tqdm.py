"""A tqdm progress bar: `Steps: 92%|###| 12001/13000 [00:05<1:31:54, 5.52s/it, step_loss=0.09]`.

A log has many bars, for loading, training and validation. The training bar is the one that shows a loss, or
failing that the one whose title speaks of steps, epochs or training.
"""

import re
from functools import lru_cache

from trainlane.analysis.log_file import lines_with_any
from trainlane.analysis.metrics.labels import training_loss_among
from trainlane.analysis.metrics.parser import LogParser, clock_seconds, metric_name, number_in, pattern
from trainlane.analysis.metrics.records import CLOCK, Records, epoch_key

_BAR = pattern(
    rb"(?:[|%] {0,9}<count>/<count>|(?<![\d/])<count>(?:it|step|batch))"
    rb" \[([\d:]{4,12})(?:<[\d:?]{1,12})?, {1,6}"
    rb"(?:\?|(\d{1,12}\.\d+))(s/)?[a-z]{1,12}(?:/s)?([^\]]{0,1000})\]"
)
_NAMED_LOSS = pattern(
    rb"(?i)[ ,]((?:(?:train|val|valid|test|eval) )?[\w/]{0,40}loss[\w/]{0,40})[=:] ?(?:tensor\()?<number>"
)
_VALIDATION_LOSS = pattern(rb" val[_/]loss=<number>")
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
        self._is_new_training = False
        self._steps = 0
        self.timed: tuple[int, float] | None = None
        """The step and the bar's clock when that step was first drawn, unless other work has come since."""

    def draw(self, epoch: int | None, count: int, elapsed_s: float, fields: dict[str, float | None]) -> None:
        if epoch != self._epoch:  # a log may have kept only the last redraw of each epoch
            restarted = count < self._count or count == self._count == self._total
        else:  # a count that is a little behind is a slower rank's
            restarted = count < self._count and (count <= 1 or count < self._count // 2)
        if restarted and self.records:
            self.records.restarts = self.restarts = self.restarts + 1
            self._is_new_training = epoch is None or (self._epoch is not None and epoch < self._epoch)
            self.timed = (0, 0)
        self._epoch, self._count = epoch, count
        if count and fields["step_time_s"] is not None:
            key = epoch_key(self.restarts, count)
            if not self.records or key != self.records.keys[-1]:
                self._steps += 1
                self.records.trainings += [key] * self._is_new_training
                if self.timed and count > self.timed[0]:
                    fields[CLOCK] = (elapsed_s - self.timed[1]) / (count - self.timed[0])
                self.timed, self._is_new_training = (count, elapsed_s), False
            self.records.add(key, {"step": count, **fields, "epoch": epoch})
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

    def step_reached(self) -> int | None:
        return None if "epoch" in self.current().columns else super().step_reached()

    def all_records(self) -> list[Records]:
        return [bar.records for bar in self._bars.values()]

    def finish(self) -> Records:
        self.records = self.current()
        if self.records and self.records.keys[-1] >= epoch_key(1, 0):
            self.records.columns["epoch_step"] = self.records.columns.pop("step")
        return super().finish()

    def _draw(self, before: bytes, found: re.Match[bytes]) -> None:
        count, total, bare_count, clock, rate, per_step, postfix = found.groups()
        title = before.partition(b"%|")[0][-200:]
        name = title.rstrip(_DIGITS + b" :").rpartition(b": ")[2]
        loss = _loss(postfix)
        if loss is None:
            loss = _loss(b" " + title)
        key = int(total or 0)
        if _OTHER_WORK.match(name.lstrip(b" [")) or (loss is None and not self._is_training(key, title)):
            for bar in self._bars.values():
                bar.timed = None
            return
        if key in self._bars or len(self._bars) < _MAX_BARS:
            epoch = _EPOCH.search(title)
            seconds = None if not rate or not float(rate) else float(rate) if per_step else 1 / float(rate)
            fields = {"loss": loss, "step_time_s": seconds, "val_loss": number_in(postfix, _VALIDATION_LOSS)}
            step, elapsed_s = int(count or bare_count), clock_seconds(clock)
            if b"v_num" in postfix and seconds and 0 <= step * seconds - elapsed_s < 1:
                elapsed_s = step * seconds  # Lightning's rate is the epoch's mean, and finer than the clock
            self._bars.setdefault(key, Bar(key)).draw(epoch and int(epoch[1]), step, elapsed_s, fields)

    def _is_training(self, key: int, title: bytes) -> bool:
        return _TRAINING.search(title) is not None or (key in self._bars and not title.strip(_DIGITS + b" "))


def _loss(text: bytes) -> float | None:
    losses = dict(_NAMED_LOSS.findall(text))
    return float(losses[label]) if (label := _training_loss(tuple(losses))) else None


@lru_cache(maxsize=256)
def _training_loss(labels: tuple[bytes, ...]) -> bytes | None:
    names = {metric_name(label): label for label in labels}
    return names.get(training_loss_among(names) or "")


PARSER = TqdmParser
