"""The steps of a whole job, joined from those that the step hook recorded on its ranks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress, pairwise, takewhile
from operator import add
from pathlib import Path

from trainlane.analysis.probe.files import node_folders
from trainlane.analysis.probe.rank_steps import RankFacts, RankFile, rank_files
from trainlane.probe import layout

MOST_RECORDS = 100_000  # of a job; a longer one has a record for every third step, or ninth, and so on
_LAST_STEPS = 10  # are never left out, since they decide whether the loss stayed NaN
_BLOCKS_AT_ONCE = 256
_COUNTS = ("samples", "tokens", "unpadded")
_OF_SPEED = ("step_time_s", *_COUNTS)

Values = list[float | None]


@dataclass
class Training:
    """The steps of one attempt. Each list has a value for each of `steps`."""

    facts: RankFacts = field(default_factory=RankFacts)
    steps: list[int] = field(default_factory=list)
    """They count from 1, and again where another training begins."""
    ended: list[float] = field(default_factory=list)
    columns: dict[str, Values] = field(default_factory=dict)
    """`loss`, `grad_norm`, `skipped`, `step_time_s`, and the job's `samples`, `tokens` and `unpadded`."""
    notes: list[str] = field(default_factory=list)
    later: dict[int, int] = field(default_factory=dict)
    """The index at which each later training begins, and the steps of the checkpoint that it resumed from."""
    made: int = 0
    """How many steps there were, with those after `max_steps`."""
    idle: RankFacts = field(default_factory=RankFacts)
    """Of the rank and training with the gravest `idle_passes`."""


_Ranks = list[tuple[RankFile, RankFacts]]
"""One training's files, rank 0's first."""


def read_trainings(attempts: Sequence[Path], *, apart: bool, most_steps: int | None = None) -> list[Training]:
    """Return each attempt's steps. With `apart`, each node trained alone, and the first one's count."""
    counts = [[file.count() for file in _files(attempt, apart) if file.rank == 0] for attempt in attempts]
    if most_steps:
        whole = list(takewhile(most_steps.__gt__, counts[-1]))
        counts[-1] = whole + [most_steps] * (whole != counts[-1])
    stride = 1
    while sum(map(sum, counts)) > stride * MOST_RECORDS:
        stride *= 3  # odd, so that batches which alternate are all seen
    # The files are listed again, since those of all attempts of a large job would fill the memory.
    pairs = zip(attempts, counts, strict=True)
    return [_read(_files(attempt, apart), own, stride) if own else Training() for attempt, own in pairs]


def _files(attempt: Path, apart: bool) -> list[RankFile]:
    folders = list(node_folders(attempt).values())
    files = rank_files(folders)
    if apart and files:
        first = min((file.path.parent for file in files), key=lambda path: folders.index(path.parent))
        return [file for file in files if file.path.parent == first]
    return files


def _read(files: Sequence[RankFile], counts: Sequence[int], stride: int) -> Training:
    found = list(zip(_by_training(files), counts, strict=False))
    if off := next((facts.off for ranks, _ in found for _, facts in ranks if facts.off), None):
        return Training(notes=[f"the step hook recorded nothing of this trainer: {off}"])
    parts = [(ranks[0][0], _join(ranks, count, stride)) for ranks, count in found]
    parts = [(lead, part) for lead, part in parts if part.steps]
    if any(
        part.ended[-1] > later.began or lead.path.parent != later.path.parent
        for (lead, part), (later, _) in pairwise(parts)
    ):
        return Training(notes=["the step hook's records are not used: several trainings ran side by side"])
    whole = _in_a_row([part for _, part in parts]) if parts else Training()
    whole.made = sum(file.count() for file in files if file.rank == 0)
    every = (facts for ranks, _ in found for _, facts in ranks)
    whole.idle = max(every, key=lambda facts: (facts.is_stuck, facts.idle_passes), default=whole.idle)
    return whole


def _by_training(files: Sequence[RankFile]) -> list[_Ranks]:
    """Pair the ranks' files by their order from the end, since the nodes' clocks may differ."""
    trainings: list[_Ranks] = []
    others: dict[int, dict[int, _Ranks]] = {}
    for file, facts in ((file, file.facts()) for file in files):
        if file.rank == 0:
            trainings.append([(file, facts)])
        elif file.rank < facts.world_size:
            others.setdefault(facts.world_size, {}).setdefault(file.rank, []).append((file, facts))
    for ranks in reversed(trainings):
        ranks += [own.pop() for _, own in sorted(others.get(ranks[0][1].world_size, {}).items()) if own]
    return trainings


def _in_a_row(parts: Sequence[Training]) -> Training:
    """Join an attempt's trainings. Only those of the model that trained longest give speeds."""
    main = max(parts, key=lambda part: part.ended[-1] - part.ended[0]).facts
    whole = Training(main.model_copy(update={"steps_before": parts[0].facts.steps_before}))
    whole.columns = {name: [] for part in parts for name in part.columns}
    notes = [note for part in parts for note in part.notes]
    if len(parts) > 1:
        notes.append(
            f"the step hook saw {len(parts)} trainings; the speed is their total work over their time"
        )
    for part in parts:
        if (part.facts.weights, part.facts.trained_weights) != (main.weights, main.trained_weights):
            notes.append("trainings of other models than the one that trained longest do not count for speed")
            part.columns = {name: each for name, each in part.columns.items() if name not in _OF_SPEED}
        if whole.steps:
            whole.later[len(whole.steps)] = part.facts.steps_before or 0
            part.columns.get("step_time_s", [None])[0] = None  # it is warm-up
        whole.steps += part.steps
        whole.ended += part.ended
        for name, values in whole.columns.items():
            values += part.columns.get(name) or [None] * len(part.steps)
    whole.notes = list(dict.fromkeys(notes))
    return whole


def _join(ranks: _Ranks, count: int, stride: int) -> Training:
    lead, facts = ranks[0]
    tail = max(count - _LAST_STEPS, 0)
    # Multiples of the stride in the trainer's own count, so that a resumed curve meets another's.
    wanted = (
        range(stride - (facts.steps_before or 0) % stride, tail + 1, stride),
        range(tail + 1, count + 1),
    )
    own = lead.read(*wanted)
    training = Training(facts, own.step, own.ended)
    training.columns = {
        "step_time_s": _step_times(lead, wanted, training.notes),
        "grad_norm": _flagged(own.grad_norm, own.flags, layout.HAS_GRAD_NORM),
        "skipped": [float(bool(flags & layout.SKIPPED)) for flags in own.flags],
        **_over_ranks(ranks, wanted, len(own.step), training.notes),
    }
    # A record that was lost is all zeros.
    training.columns = {
        name: list(compress(values, own.step))
        for name, values in training.columns.items()
        if any(values if name == "skipped" else (value is not None for value in values))
    }
    training.steps, training.ended = list(filter(None, own.step)), list(compress(own.ended, own.step))
    counts = (training.columns.get(name, []) for name in ("samples", "tokens"))
    if uncounted := max(values.count(None) for values in counts):
        training.notes.append(
            f"the step hook cannot tell the batch in {uncounted} of {len(training.steps)} steps, as in the "
            "first of pipeline parallelism; it gives a rate of work only if all of these are warm-up"
        )
    return training


def _step_times(lead: RankFile, wanted: Sequence[range], notes: list[str]) -> Values:
    """Return for each step the mean time since the one before it, without steps that held a pause."""
    with_pauses: Values = []
    without: Values = []
    paused = total = 0
    for steps in wanted:
        at_once = _BLOCKS_AT_ONCE * steps.step
        for first in steps[::_BLOCKS_AT_ONCE]:
            start, stop = first - steps.step + 1, min(first + at_once - steps.step, steps[-1]) + 1
            read, missing = lead.read(range(max(start, 1), stop)), [0.0] * max(1 - start, 0)
            seconds = missing + read.seconds
            unpaused = missing + [
                0 if flags & layout.PAUSED else time
                for time, flags in zip(read.seconds, read.flags, strict=True)
            ]
            paused, total = paused + unpaused.count(0) - seconds.count(0), total + len(read.seconds)
            for means, times in ((with_pauses, seconds), (without, unpaused)):
                means += [_mean_time(times[at : at + steps.step]) for at in range(0, len(times), steps.step)]
    if paused > total / 2:
        notes.append("most steps hold an evaluation or a save, so the step hook counts those as training")
        return with_pauses
    return without


def _mean_time(times: list[float]) -> float | None:
    total = sum(times)
    return round(total / (len(times) - times.count(0)), 7) if 0 < total < math.inf else None


def _over_ranks(ranks: _Ranks, wanted: Sequence[range], length: int, notes: list[str]) -> dict[str, Values]:
    """Return the mean of the ranks' losses, and the counts of all distinct batches."""
    facts = [each for _, each in ranks]
    counting, batches = _distinct_batches(facts, notes)
    sums = {name: _Sums(length) for name in ("loss", *_COUNTS)}
    shortest = length
    for file, own in ranks:
        read = file.read(*wanted)
        shortest = min(shortest, len(read.step))
        sums["loss"].add(read.loss, [flags & layout.HAS_LOSS for flags in read.flags])
        for name in _COUNTS if own.rank in counting else ():
            sums[name].add(getattr(read, name), map(bool, getattr(read, name)))
    columns = {name: each.means(1 if name == "loss" else batches) for name, each in sums.items()}
    if reason := next((each.no_loss for each in facts if each.no_loss), None):
        notes.append(f"the step hook has no loss: {reason}")
        columns["loss"] = [
            loss if loss is not None and math.isnan(loss) else None for loss in columns["loss"]
        ]
    elif any(each.discards for each in facts):
        notes.append(
            "the step hook has no loss for steps with zero_grad between their backward passes, "
            "and no batch if most are so"
        )
    elif not any(sums["loss"].known):
        notes.append("the step hook has no loss, and sees no NaN: backward was not called on one number")
    if not any(sums["samples"].known + sums["tokens"].known):
        notes.append(
            "the step hook counted no samples or tokens: it cannot tell the batch in the model's calls"
        )
    if shortest < length - _LAST_STEPS:
        notes.append("in later steps, the step hook's loss and counts are estimated from some of the ranks")
    return columns


def _distinct_batches(facts: Sequence[RankFacts], notes: list[str]) -> tuple[set[int], int]:
    """Return the ranks whose counts are those of a batch, and how many batches a step has."""
    if any(each.several for each in facts):  # then the model sees each batch more than once
        return set(), 0
    world_size, with_batch = facts[0].world_size, {each.rank for each in facts if each.fingerprint}
    if world_size in (1, facts[0].replicas):
        return {each.rank for each in facts}, world_size
    if len(facts) < world_size:  # whether the others have batches of their own is not known
        return set(), 0
    batches = max(len({each.fingerprint for each in facts} - {None}), facts[0].replicas or 0)
    if batches < len(with_batch):
        notes.append(f"{len(with_batch)} ranks share {batches} of each step's batches, which count once")
    return with_batch, batches


class _Sums:
    """One column, added up over the ranks that have it."""

    def __init__(self, length: int) -> None:
        self._totals, self.known = [0.0] * length, [0] * length

    def add(self, values: Sequence[float], known: Iterable[int]) -> None:
        self._totals[: len(values)] = map(add, self._totals, values)
        self.known[: len(values)] = map(add, self.known, known)

    def means(self, factor: int) -> Values:
        pairs = zip(self._totals, self.known, strict=True)
        return [total * factor / known if known else None for total, known in pairs]


def _flagged(values: Sequence[float], flags: Sequence[int], flag: int) -> Values:
    return [value if own & flag else None for value, own in zip(values, flags, strict=True)]
