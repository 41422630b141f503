"""Choosing the one measure by which a search's trials are compared."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from trainlane.analysis.runs.formatting import LARGEST, finite, label
from trainlane.configs.schema.metrics import METRICS, SPEEDS

Metrics = Mapping[str, float | str]

_STEP_TIME = "step_time_s"
_TRAINING = ("tokens_per_s", "samples_per_s")
_OTHERS = [name for name in SPEEDS if not name.startswith(_TRAINING) and name != _STEP_TIME]
MEMORY = ("peak_reserved_memory_gib", "peak_memory_gib", "peak_device_memory_gib")
NEEDED = (*SPEEDS, *MEMORY, "samples_per_step", "tokens_per_step", "seq_len", "token_count")
"""The metrics that a search reads."""
_SAME = 0.001
_SAME_SAMPLES = 0.02  # an epoch's last batch may be short
_SAME_TOKENS = 0.1  # where samples have many lengths, and trials end at different steps


class Basis(NamedTuple):
    metric: str
    unit: str
    same_work: bool | None

    def speed(self, metrics: Metrics) -> float:
        value = float(metrics[self.metric])
        return 1 / value if self.metric == _STEP_TIME else value


def same_samples(trials: Sequence[Metrics]) -> bool | None:
    """Return whether the steps of all these trials have equally many samples, if that is known."""
    return _is_constant(trials, "samples_per_step", _SAME_SAMPLES)


def basis_of(trials: Sequence[Metrics]) -> Basis | None:
    """Return a measure that all these trials have and that padding cannot inflate, if there is one."""
    values, is_constant = partial(_values, trials), partial(_is_constant, trials)
    counts = {each.get("token_count") for each in trials}
    is_unpadded = counts == {"unpadded"}
    same_work = same_samples(trials)
    if same_work is None or (same_work and is_unpadded):
        same_tokens = is_constant("tokens_per_step", _SAME_TOKENS if is_unpadded else _SAME_SAMPLES)
        same_work = same_work if same_tokens is None else same_tokens

    choices = [
        ("tokens_per_s", "unpadded tokens/s", is_unpadded),
        ("tokens_per_s", "tokens/s", is_constant("seq_len", _SAME)),  # so all are padded alike
        ("samples_per_s", "samples/s", True),
        (_STEP_TIME, "steps/s", same_work and not is_constant("tokens_per_step", _SAME)),
        ("tokens_per_s", "tokens/s", "padded" not in counts),
        *((name, METRICS[name].unit or label(name).lower(), True) for name in _OTHERS),
        (_STEP_TIME, "steps/s", same_work is not False),
    ]
    return next((Basis(name, unit, same_work) for name, unit, fair in choices if fair and values(name)), None)


def _values(trials: Sequence[Metrics], name: str) -> list[float]:
    found = [finite(each.get(name)) or 0 for each in trials]
    return found if all(1 / LARGEST < value < LARGEST for value in found) else []


def _is_constant(trials: Sequence[Metrics], name: str, within: float) -> bool | None:
    return max(found) <= min(found) * (1 + within) if (found := _values(trials, name)) else None
