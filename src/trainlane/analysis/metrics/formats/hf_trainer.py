"""Hugging Face's Trainer, and TRL, LLaMA-Factory, axolotl and ms-swift: `{'loss': 4.4, 'epoch': 0.1}`.

The Trainer prints no step number, so a record's `bar_step` is read from its progress bar. The same objects in
ms-swift's `logging.jsonl` and LLaMA-Factory's `trainer_log.jsonl` are read too.
"""

import math
import re
from collections import Counter

from trainlane.analysis.log_file import lines_with, lines_with_any
from trainlane.analysis.metrics.parser import (
    LogParser,
    announced_steps,
    clock_seconds,
    pattern,
    rank_in,
    whole_number,
)
from trainlane.analysis.metrics.records import CLOCK, Records
from trainlane.analysis.metrics.trainer_speed import SPEED_FIELDS, Session, speed_of_sessions

_CLEARED = b" " * 24  # tqdm wipes its bar before the Trainer prints, and draws it again after
_MARKERS = (
    b"'loss'",
    b"'train_runtime'",
    b"'eval_",
    b'max_steps": "',
    b'"current_steps"',
    b'"global_step": ',
    b"'loss/policy_avg'",
)
_DICT = re.compile(rb"""\{['"][^{}]*\}""")
# Version 5 prints numbers as text.
_ITEM = pattern(rb"""['"]([^'"]{1,80})['"]: (?:['"]|np\.float\d\d\(|tensor\()?<number>""")
_STEP_OF_TOTAL = pattern(rb"""(?:max_steps|iteration)['"]: ['"]<count>/<count>""")  # ms-swift
_ELAPSED = re.compile(rb"""['"]elapsed_time['"]: ['"]([\d dhms:]{1,24})['"]""")
_LAUNCHER_PREFIX = re.compile(
    rb" {0,8}(?:\[[\w ,:-]{1,40}\](?:<std\w+>)?:?|[\w.-]{1,64}:(?= )|\(\w+ pid=[^)]*\))"
)
# Bars for loading and saving have titles. The Trainer's has none, and ms-swift's is `Train`.
_BAR = pattern(
    rb"(?:^|[\]>]:?|pid=[^)]{1,80}\)|Train(?:ing)?:[ :]{0,3})"
    rb" {0,8}\d{1,3}%\|[^|]{0,900}\| {0,9}<count>/<count> \[([\d:]{4,12})"
)
_RESUMED = pattern(rb"(?:Continuing|Resuming) training from .{0,60}global step <count>")
_STEP_NAMES = ("global_step", "global_step/max_steps", "step", "iteration", "current_steps")
_STEP_COMPANIONS = ("epoch", "learning_rate", "grad_norm")
_RENAMED = {
    "memory/max_allocated (GiB)": "peak_memory_gib",
    "memory/max_mem_allocated(gib)": "peak_memory_gib",
    "max_memory_allocated (GB)": "peak_memory_gib",
    "vram_allocated": "peak_memory_gib",
    "memory(GiB)": "peak_reserved_memory_gib",
    "memory/device_reserved (GiB)": "peak_reserved_memory_gib",
    "memory/device_mem_reserved(gib)": "peak_reserved_memory_gib",
    "vram_reserved": "peak_reserved_memory_gib",
    "tokens/train_per_sec_per_gpu": "tokens_per_s_per_device",
    "tokens_per_second_per_gpu": "tokens_per_s_per_device",
    "loss/policy_avg": "loss",  # TRL's PPO
    "total_tokens": "num_input_tokens_seen",
}
# `throughput` is LLaMA-Factory's, and counts the tokens before a checkpoint.
_IGNORED = frozenset(
    {*_STEP_NAMES, "total_steps", "percentage", "elapsed_time", "remaining_time", "throughput", "total_flos"}
)
_ALL_NODES_STARTED = 10  # records
_EVALUATION_TIMING = ("_runtime", "_per_second", "_preparation_time", "_num_tokens")

Items = dict[str, float]


class HfTrainerParser(LogParser):
    throughput = ("samples_per_s", "tokens_per_s_per_device")

    def __init__(self) -> None:
        super().__init__()
        self._seen: Counter[int] = Counter()
        self._session = Session()
        self._ended: list[Session] = []
        self._bars: dict[int, Session] = {}  # until it is known which total is the training bar's
        self._after_wipe = False
        self._awaits_redraw = False

    def feed(self, block: bytes) -> None:
        if not self.records:
            self._read_start(block)
        for line in lines_with_any(block, (*_MARKERS, b"%|", _CLEARED + b"\n")):
            if b"%|" in line:
                self._read_bars(line)
            if b"{" in line and b'"log_history"' not in line:
                self._read_objects(line)
            self._after_wipe = line.endswith(_CLEARED)
        total = self._session.total_steps
        self.fallback.total_steps = self.records.total_steps = total and self._session.steps_before + total

    def recognised(self) -> bool:
        return bool(self.current().columns or "eval_loss" in self.records.facts or self._session.totals)

    def step_reached(self) -> int | None:
        return (
            max(super().step_reached() or 0, self._session.steps_before + (self._session.last_step or 0))
            or None
        )

    def finish(self) -> Records:
        records = super().finish()
        bar_steps = records.values("bar_step")
        if len(set(bar_steps)) < len(bar_steps):  # buffered output: the bar was ahead of the records
            del records.columns["bar_step"]
        records.facts.pop("samples_per_s", None)  # as printed
        records.facts |= speed_of_sessions([*self._ended, self._session], records)
        if "samples_per_s" in records.facts:  # a record's is as printed, with the evaluations' time
            stretch = self._session.stretch(self._session.totals.get("train_runtime", 0))
            records.amend({"samples_per_s": round(records.facts["samples_per_s"] / stretch, 12)})
        for name in SPEED_FIELDS:
            records.columns.pop(name, None)
        return records

    def _read_start(self, block: bytes) -> None:
        self._session.total_steps = announced_steps(block) or self.records.total_steps
        for line in lines_with(block, b"ing training from "):
            if found := _RESUMED.search(line):
                self._session.resumed_step = int(found[1])

    def _read_bars(self, line: bytes) -> None:
        for count, total, clock in _BAR.findall(line):
            step, session = int(count), self._session
            if session.totals and int(total) == session.total_steps:
                session.draw(step, clock_seconds(clock))
            if session.total_steps is None or session.totals:  # another training may follow
                self.signs_of_life += bool(session.totals)
                session = self._bars.pop(int(total), Session(total_steps=int(total)))
                self._bars = {**dict(list(self._bars.items())[-3:]), int(total): session}
            if int(total) == session.total_steps:
                if not step and not session.count:  # an earlier bar of the same length was not the training's
                    session.first_draw = session.last_draw = None
                session.draw(step, clock_seconds(clock))
                if self._awaits_redraw:  # tqdm skips redraws, so the bar before a record may be behind
                    self.records.amend({"bar_step": self._session.steps_before + step})
            self._awaits_redraw = False

    def _read_objects(self, line: bytes) -> None:
        texts = _DICT.findall(line)
        if not texts and b"{'loss': " in line:
            self.records.unreadable += 1
        for text in texts:
            items = _items(text)
            if "loss" in items and not items.keys().isdisjoint(_STEP_COMPANIONS):
                if b">> " + text in line:
                    # LLaMA-Factory's logger repeats each step, and some files have only that.
                    self.fallback.add(self.fallback.next_key, {"loss": items["loss"]})
                else:
                    self._follow_trainings(rank_in(line), items)
                    self._add_step(self._key(line, text, items), items, self._step_in(text, items))
            elif "train_samples_per_second" in items:
                self._session.end_step = self._step_in(text, items) or self._session.last_step
                self._session.totals = items
                self.records.keep_peaks(items)
                self.add_result({"samples_per_s": items["train_samples_per_second"]})
            elif "epoch" in items or "eval_runtime" in items or "eval_loss" in items:
                self._session.evaluate(hash(text), items)
                self.records.amend({"eval_loss": items.get("eval_loss")})
                self.add_result(
                    {
                        name: value
                        for name, value in items.items()
                        if name.startswith("eval_") and not name.endswith(_EVALUATION_TIMING)
                    }
                )

    def _follow_trainings(self, rank: bytes, items: Items) -> None:
        """Begin a new session if a record is not of the last one. Another node's may come after its end."""
        old = self._session
        position = next((items[name] for name in (*_STEP_NAMES, "epoch") if name in items), 0)
        if old.count and rank == old.rank:
            is_far = bool(old.totals) or old.count > _ALL_NODES_STARTED
            starts_again = (
                is_far
                and position < old.furthest
                and position <= max(old.nearest, old.furthest / 2 * bool(old.totals))
            )
            if starts_again or (old.totals and position > old.furthest):
                reached = (self.step_reached() or 0) if starts_again else old.steps_before
                self._ended.append(old)
                self._session = Session(steps_before=reached)
        session = self._session
        if not session.count:
            session.rank, session.nearest = rank, position
        session.count, session.furthest = session.count + 1, max(session.furthest, position)

    def _step_in(self, text: bytes, items: Items) -> int | None:
        """Return the step that an object prints, and take the latest bar for the training bar."""
        if self._session.total_steps is None and self._bars:
            bar = self._bars.popitem()[1]
            self._session.take_bar(bar)
        if found := _STEP_OF_TOTAL.search(text):
            self._session.total_steps = int(found[2])
        elif "total_steps" in items:
            self._session.total_steps = whole_number(items["total_steps"])
        return next((whole_number(items[name]) for name in _STEP_NAMES if name in items), None)

    def _key(self, line: bytes, text: bytes, items: Items) -> int:
        """A key under which the same text is one step from two nodes, and two steps from one node."""
        if 0 < items.get("grad_norm", 0) < math.inf:  # no two steps share this too, so it needs no prefix
            return hash((text, len(self._ended)))
        prefix = _LAUNCHER_PREFIX.match(line)
        source = hash((prefix and prefix[0], text))
        self._seen[source] += 1
        return hash((text, self._seen[source]))

    def _add_step(self, key: int, items: Items, step: int | None) -> None:
        fields = {name: value for name, value in items.items() if name not in _IGNORED}
        session = self._session
        reached = session.last_step if step is None else step
        counter = {"step": None, "bar_step" if step is None else "step": reached}
        if reached is not None:
            counter = {name: at if at is None else at + session.steps_before for name, at in counter.items()}
        if self._ended and session.count == 1:
            self.records.trainings.append(key)
            self.records.restarts += 1
        fields = session.without_evaluations(fields)
        self.records.add(key, {**counter, **fields, CLOCK: session.step_time_since_last(step, fields)})
        self.records.keep_peaks(fields)
        self._awaits_redraw = self._after_wipe and step is None


def _items(text: bytes) -> Items:
    named = ((name.decode(errors="replace"), value) for name, value in _ITEM.findall(text))
    items = {_RENAMED.get(name, name): float(value) for name, value in named if name.isprintable()}
    if found := _ELAPSED.search(text):
        items["elapsed_s"] = clock_seconds(found[1])
    return items


PARSER = HfTrainerParser
