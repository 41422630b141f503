"""The step records of a log, held as columns of machine numbers so that millions of them stay small."""

import struct
from array import array
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import takewhile

from trainlane.analysis.metrics.column import Aligned, Column, ascending, view
from trainlane.analysis.metrics.step_counter import StepCounter
from trainlane.configs.schema.metrics import METRICS

MAX_COLUMNS = 200  # a log may invent a new name on every line
PEAKS = tuple(name for name, spec in METRICS.items() if spec.reduce == "peak")
PER_STEP = {"samples": "samples_per_step", "tokens": "tokens_per_step"}
"""A record's `samples` and `tokens` are those of its step: field, and metric."""
CLOCK = "clock_step_s"
"""A field: the time of a step by a clock that shows whole seconds, and so is right only in the mean."""
# A key holds how often the counter had started again, above the step or the epoch and the step in it.
_COUNT_BITS, _EPOCH_BITS = 44, 26
_MOST_RANKS = 4096
_ENDS = 16  # of many rising steps, the counter needs to see only the first and the last


class Records:
    """The step records of a log, as one column for each field.

    Lines with the same key are one record: a step that was redrawn, or printed by several ranks.
    `facts` holds what a log says once, about the whole run.
    """

    def __init__(self, steps_before: int = 0) -> None:
        self.steps_before = steps_before
        """The steps of the epochs that earlier attempts did, where the counter starts again in each."""
        self.keys = array("q")
        self.columns: dict[str, Column] = {}
        self.facts: dict[str, float] = {}
        self.total_steps: int | None = None
        """How many steps the log says that the run will have."""
        self.tokens_are_unpadded = False
        """The trainer is known to leave padding out of its count."""
        self.loss_is_guess = False
        """The loss was picked by its name, and may be only a term of the training's."""
        self.unreadable = 0
        """How many lines looked like a record and could not be read."""
        self.notes: list[str] = []
        self.discarded = 0
        self.restarts = 0
        """How often the step counter has started again."""
        self.trainings: list[int] = []
        """The keys at which it did so with no new epoch, so that another training may begin."""
        self.before_evaluation: set[int] = set()
        """The keys after which an evaluation ran, where the next record's time includes it."""
        self.rollbacks = 0
        self._rises = False  # known once they are settled
        self._counters: dict[bytes, StepCounter] = {}
        self._total = (0, False)  # as printed, and whether it is of one count

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def next_key(self) -> int:
        """A key for a record that has no number of its own."""
        return self.discarded + len(self.keys)

    def add(self, key: int, fields: Mapping[str, float | None]) -> None:
        if not self.keys or key != self.keys[-1]:
            self.keys.append(key)
        self.amend(fields)

    def add_step(
        self,
        step: int,
        fields: Mapping[str, float | None],
        *,
        epoch: float | None = None,
        rank: bytes = b"",
        total: int | None = None,
    ) -> None:
        """Add the record of a numbered step. Its `step` goes on rising where the counter starts again."""
        number, before = self._count(step, epoch, rank, total)
        self.add(_key(number, step), {**fields, "step": before + step})

    def add_in_epoch(
        self, epoch: int, step: int, fields: Mapping[str, float | None], rank: bytes = b""
    ) -> None:
        """Add a record of a format that counts anew in each epoch."""
        position = epoch_key(epoch, step)
        number, _ = self._count(position, None, rank, None)
        self.add(_key(number, position), {**fields, "epoch": epoch, "epoch_step": step})

    def add_beside_step(self, step: int, fields: Mapping[str, float | None]) -> None:
        """Add a line that is no training step, such as an evaluation's, and so moves no counter."""
        counter = next(iter(self._counters.values()), None)
        count = counter.counts[-1] if counter else None
        before = count.steps_before if count else self.steps_before
        self.add(_key(count.number if count else 0, step), {**fields, "step": before + step})

    def _count(self, step: int, epoch: float | None, rank: bytes, total: int | None) -> tuple[int, int]:
        """Return how often the counter had started again at a step, and the steps before the last time."""
        if (counter := self._counters.get(rank)) is None:
            rank = rank if len(self._counters) < _MOST_RANKS else b""
            counter = self._counters.setdefault(rank, StepCounter(self.steps_before))
        count = counter.read(step, epoch)
        self.rollbacks += counter.went_back
        if counter.undone:
            self._undo_restart(counter.undone.number, counter.undone.steps_before - count.steps_before)
        if count.number > self.restarts:
            self.restarts, before = count.number, counter.counts[-2]
            self.trainings += [] if count.is_epoch else [_key(count.number, step)]
            self._total = (self._total[0], before.highest + max(before.interval, 1) >= self._total[0])
        if total:
            is_of_count = self._total[1] or (count.number > 0 and total != self._total[0])
            self._total = (total, is_of_count)
            self.total_steps = total + count.steps_before * is_of_count
        return count.number, count.steps_before

    def _undo_restart(self, number: int, steps: int) -> None:
        """Give the latest records back to the count before theirs."""
        self.restarts, self.rollbacks = number - 1, self.rollbacks + 1
        self.trainings = [key for key in self.trainings if key >> _COUNT_BITS < number]
        for name, column in [*self.columns.items(), ("", None)]:
            keys = column.keys if column else self.keys
            for index in reversed(range(len(keys))):
                if keys[index] >> _COUNT_BITS != number:
                    break
                if not (column and column.shares(self.keys)):
                    keys[index] -= 1 << _COUNT_BITS
                if column and name == "step":
                    column.values[index] -= steps

    def amend(self, fields: Mapping[str, float | None]) -> None:
        """Add to the latest record what was printed on a later line."""
        if not self.keys:
            return
        keys, columns = self.keys, self.columns
        for name, value in fields.items():
            if value is not None and (column := columns.get(name) or self._column(name, len(keys) - 1)):
                column.add(keys, value)

    def extend(self, steps: list[int], fields: Mapping[str, Sequence[float]]) -> None:
        """Add many numbered steps that all have the same fields."""
        rises = steps == sorted(steps) and (self.keys[-1] if self.keys else 0) <= steps[0]
        if self.restarts or self.steps_before or not rises or len(steps) < _ENDS or steps[-1] >> _COUNT_BITS:
            for index, step in enumerate(steps):
                self.add_step(step, {name: values[index] for name, values in fields.items()})
            return
        for step in steps[-_ENDS // 2 :] if len(self) > _ENDS else steps:
            self._count(step, None, b"", None)
        packed = array("q", steps)
        self.keys.extend(packed)
        for name, values in {"step": steps, **fields}.items():
            if column := self._column(name, len(self.keys) - len(packed)):
                numbers = array("d", struct.pack(f"{len(values)}d", *values))  # several times a list's speed
                column.extend(self.keys, Column.over(packed, numbers))

    def goes_on_in(self, later: "Records") -> bool:
        """Return whether the next part of the log could be read by itself: no counter went back."""
        went_back = self.restarts or later.restarts or later.rollbacks
        return not went_back and not (self and later and later.keys[0] < self.keys[-1])

    def append(self, later: "Records") -> None:
        """Add the records of the next part of the same log."""
        self.keys.extend(later.keys)
        for name, theirs in later.columns.items():
            if column := self._column(name, len(self.keys) - len(later.keys)):
                column.extend(self.keys, theirs)
        self._absorb_facts(later)

    def keep_highest(self, name: str, value: float) -> None:
        self.facts[name] = max(value, self.facts.get(name, value))

    def keep_peaks(self, fields: Mapping[str, float | None]) -> None:
        """Keep the highest memory values, since ranks differ and only one rank's line for a step is kept."""
        for name in PEAKS:
            if (value := fields.get(name)) is not None:
                self.keep_highest(name, value)

    def settle(self) -> None:
        """Merge the lines of each record. It keeps the place of its first line and the values of its last."""
        rose = self._rises = ascending(self.keys)
        if not rose:
            merged = Column.over(self.keys, array("d", [0]) * len(self.keys)).merged()
            self.keys = merged.keys if merged else array("q", dict.fromkeys(self.keys))
            self._rises, merged = merged is not None, None
        for name, column in self.columns.items():
            if not rose or not (column.shares(self.keys) or ascending(column.keys)):
                if self._rises and (merged := column.merged()):
                    self.put(name, merged)
                else:
                    self._replace(name, column.as_dict())
        if self.restarts:
            self.shift_steps(0)

    def shift_steps(self, steps: int) -> None:
        """Add `steps` to each step number, and keep the printed one in `epoch_step`."""
        if column := self.columns.get("step"):
            printed = (key % (1 << _COUNT_BITS) for key in column.keys)
            if "epoch_step" not in self.columns:
                self.columns["epoch_step"] = column.with_values(printed)
            self.columns["step"] = column.with_values(step + steps for step in column.values)
            self.steps_before += steps

    def absorb(self, other: "Records") -> None:
        """Take from another node's records what these lack. Both must be settled."""
        self._absorb_facts(other)
        if other.restarts > self.restarts:
            self.restarts, self.trainings = other.restarts, other.trainings
        if not other:
            return
        if not self:
            self.keys, self.columns, self._rises = other.keys, other.columns, other._rises
            return
        if self.keys == other.keys and all(
            len(self.values(name)) == len(self) or self.columns.get(name, Column()).keys == theirs.keys
            for name, theirs in other.columns.items()
        ):
            return  # the usual case of nodes that all print the same steps
        self._rises = ascending(self.keys) and ascending(other.keys)
        keys = dict.fromkeys(self.keys + other.keys)
        self.keys = array("q", sorted(keys) if self._rises else keys)
        for name in {**self.columns, **other.columns}:
            ours, theirs = (side.columns.get(name, Column()).as_dict() for side in (self, other))
            self._replace(name, theirs | ours)

    def put(self, name: str, column: Column) -> None:
        """Give settled records a field."""
        column.share_keys(self.keys)
        self.columns[name] = column

    def values(self, name: str, skip: int = 0) -> Sequence[float]:
        """A field's values in order, without those of the first `skip` records."""
        column = self.columns.get(name, Column())
        return view(column.values, self._values_before(column, skip)) if skip else column.values

    def part(self, start: int, stop: int) -> "Records":
        """Some records, which must be settled, for reading."""
        part = Records()
        part.keys, part._rises = view(self.keys, start, stop), self._rises
        part.loss_is_guess = self.loss_is_guess
        for name, column in self.columns.items():
            if (own := column.part(*(self._values_before(column, end) for end in (start, stop)))).values:
                part.columns[name] = own
        return part

    def training_starts(self) -> list[int]:
        """The indexes of the records at which another training may begin, after 0."""
        keys = set(self.trainings)
        return [0, *(index for index, key in enumerate(self.keys) if index and key in keys)] if keys else [0]

    def _values_before(self, column: Column, count: int) -> int:
        if len(column.values) == len(self.keys) or count >= len(self.keys):
            return count
        if self._rises:
            return bisect_left(column.keys, self.keys[count])
        return sum(1 for _ in takewhile(set(self.keys[:count]).__contains__, column.keys))

    def last(self, name: str) -> float | None:
        """A field's latest value."""
        column = self.columns.get(name)
        return column.values[-1] if column and column.values else None

    def aligned(self, name: str) -> Sequence[float | None]:
        """A field's value in each record, or None where the record lacks it. The records must be settled."""
        column = self.columns.get(name, Column())
        if len(column.keys) == len(self.keys):
            return column.values
        if self._rises or not column.values:
            return Aligned(column, self.keys)
        return list(map(column.as_dict().get, self.keys))

    def step_numbers(self) -> Sequence[float | None]:
        """Each record's step: as printed, or else as the trainer's progress bar showed it."""
        return self.aligned("step" if "step" in self.columns else "bar_step")

    def discard_all_but_last(self) -> None:
        """Free the memory of a log that is followed for days. The last record may still be amended."""
        self.discarded += max(len(self.keys) - 1, 0)
        last = self.keys[-1:]
        for name, column in self.columns.items():
            has_value = column.keys[-1:] == last
            self.columns[name] = Column(last, column.values[-1:]) if has_value else Column()
        del self.keys[:-1], self.trainings[:-1]

    def _absorb_facts(self, other: "Records") -> None:
        self.total_steps = self.total_steps or other.total_steps
        self.tokens_are_unpadded |= other.tokens_are_unpadded
        self.loss_is_guess |= other.loss_is_guess
        self.unreadable += other.unreadable
        self.before_evaluation |= other.before_evaluation
        self.notes += [note for note in other.notes if note not in self.notes]
        for name, value in other.facts.items():
            if name.startswith("peak_"):
                self.keep_highest(name, value)
            self.facts.setdefault(name, value)

    def _column(self, name: str, start: int) -> Column | None:
        """Return a field's column. A new one begins at the record `start`."""
        if name not in self.columns and len(self.columns) < MAX_COLUMNS:
            self.columns[name] = Column.over(self.keys, array("d"), start)
        return self.columns.get(name)

    def _replace(self, name: str, values: dict[int, float]) -> None:
        keys = [key for key in self.keys if key in values]
        self.put(name, Column(keys, map(values.__getitem__, keys)))


def epoch_key(epoch: int, step: int) -> int:
    """The key of a record whose counter restarts each epoch."""
    return (epoch % (1 << _COUNT_BITS - _EPOCH_BITS)) << _EPOCH_BITS | step % (1 << _EPOCH_BITS)


def _key(restarts: int, position: int) -> int:
    return (restarts % (1 << 63 - _COUNT_BITS)) << _COUNT_BITS | position % (1 << _COUNT_BITS)
