"""Reading TensorBoard's event files, by turning their scalars into the lines of our own format."""

import json
import re
import struct
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from trainlane.configs.errors import InputError
from trainlane.configs.extras import needing_extra

# A record is its length, that length's checksum, an Event, and the Event's checksum.
_HEADER, _FOOTER_BYTES = struct.Struct("<QI"), 4
_LONGEST_RECORD = 1 << 30
# Our field: the tags that trainers give it, as `_name` spells them. The first that a file has counts.
_TAGS = {
    "loss": (
        "loss",
        "lm_loss",
        "loss_metrics_global_avg_loss",
        "loss_train",
        "loss_step",
        "training_loss",
        "train_loss",
    ),
    "grad_norm": ("grad_norm", "actor_grad_norm"),
    "step_time_s": (
        "step_time_s",
        "step_time",
        "iteration_time",
        "perf_time_per_step",
        "time_metrics_end_to_end_s",
    ),
    "tokens_per_s_per_device": ("tokens_per_s_per_device", "throughput_tps", "perf_throughput"),
    "eval_loss": ("eval_loss", "val_loss", "loss_val", "loss_test", "validation_loss", "lm_loss_validation"),
}
_TOKENS_SO_FAR = "num_input_tokens_seen"
_SPEEDS = {"step_time_s", "tokens_per_s", "samples_per_s", "tokens_per_s_per_device"}
# Events that are closer than this were written together, not as the steps ended.
_SHORTEST_GAP_S = 0.005
_STEPS_AT_ONCE = 2000
_FLOAT, _DOUBLE = 1, 2

Scalars = dict[int, dict[str, float]]  # by step and name


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name


class EventFile:
    """An event file that may still grow."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        self._tags: dict[str, str] = {}
        """Our field: the name that stands for it in this file."""
        self._last: dict[str, tuple[int, float]] = {}
        """The step and time of the latest loss, and the step and value of the latest count of tokens."""
        self._has_speed = False
        self.stops_short = False

    def read_lines(self) -> bytes:
        """Return a line for each step of the records that have come since the last call."""
        return b"".join(self.blocks())

    def blocks(self) -> Iterator[bytes]:
        """Yield the same lines, some at a time."""
        steps: Scalars = {}
        times: Scalars = {}
        for event in self._events():
            for value in event.summary.value:
                # Megatron repeats each scalar as "NAME vs samples", with samples in place of steps.
                if (number := _scalar(value)) is not None and " vs " not in value.tag:
                    if len(steps) >= _STEPS_AT_ONCE and event.step not in steps:
                        yield self._lines(steps, times)
                        steps, times = {}, {}
                    steps.setdefault(event.step, {})[_name(value.tag)] = number
                    times.setdefault(event.step, {})[_name(value.tag)] = event.wall_time
        yield self._lines(steps, times)

    def _lines(self, steps: Scalars, times: Scalars) -> bytes:
        names = {name for values in steps.values() for name in values}
        for field, tags in _TAGS.items():
            if tag := next((tag for tag in tags if tag in names), None):
                self._tags.setdefault(field, tag)
        self._has_speed |= not _SPEEDS.isdisjoint({*names, *self._tags})
        records = (self._record(step, values, times[step]) for step, values in steps.items())
        return "".join(f"{json.dumps(record)}\n" for record in records).encode()

    def _record(self, step: int, values: dict[str, float], times: dict[str, float]) -> dict[str, float]:
        record = values | {field: values.pop(tag) for field, tag in self._tags.items() if tag in values}
        record = {name: value for name, value in record.items() if name in values or name in self._tags}
        if self._tags.get("loss") in times and not self._has_speed:
            steps, seconds = self._since("time", step, times[self._tags["loss"]])
            if steps > 0 and seconds >= _SHORTEST_GAP_S:
                record["step_time_s"] = seconds / steps
        if _TOKENS_SO_FAR in record:
            steps, tokens = self._since(_TOKENS_SO_FAR, step, record.pop(_TOKENS_SO_FAR))
            if steps > 0 and tokens > 0:
                record["tokens"] = tokens / steps
        return record | {"step": step}

    def _since(self, name: str, step: int, value: float) -> tuple[int, float]:
        before, self._last[name] = self._last.get(name, (step, value)), (step, value)
        return step - before[0], value - before[1]

    def _events(self) -> Iterator[Any]:
        with needing_extra("trackers", f"reading {self._path.name}"):
            from google.protobuf.message import DecodeError
            from tensorboardX.proto.event_pb2 import Event

        with self._path.open("rb") as file:
            file.seek(self._offset)
            while header := file.read(_HEADER.size):
                size = _HEADER.unpack(header)[0] if len(header) == _HEADER.size else _LONGEST_RECORD
                body = file.read(size + _FOOTER_BYTES) if size < _LONGEST_RECORD else b""
                self.stops_short = True
                try:
                    if len(body) < size + _FOOTER_BYTES:
                        return
                    event = Event.FromString(body[:size])
                except DecodeError:
                    return
                self.stops_short, self._offset = False, file.tell()
                yield event


@contextmanager
def as_logs(paths: Sequence[Path]) -> Iterator[tuple[list[Path], list[Path]]]:
    """Yield `paths` with each event file replaced by a log of its name, and those that stop short."""
    if not any(map(is_event_file, paths)):
        yield list(paths), []
        return
    with tempfile.TemporaryDirectory() as scratch:
        logs, cut = list(paths), []
        for index, path in enumerate(paths):
            if is_event_file(path):
                logs[index], events = Path(scratch, str(index), path.name), EventFile(path)
                try:
                    logs[index].parent.mkdir()
                    with logs[index].open("wb") as log:
                        log.writelines(events.blocks())
                except OSError as error:
                    raise InputError(f"{path}: cannot be read: {error.strerror}") from None
                cut += [path] if events.stops_short else []
        yield logs, cut


@lru_cache(maxsize=1024)
def _name(tag: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", tag.lower().removeprefix("train/")))


def _scalar(value: Any) -> float | None:
    """Return the number of a summary's value. TensorFlow 2 writes it as a tensor with no dimension."""
    if value.WhichOneof("value") == "simple_value":
        return float(f"{value.simple_value:.7g}")
    tensor = value.tensor
    if tensor.dtype not in (_FLOAT, _DOUBLE) or tensor.tensor_shape.dim:
        return None
    form = struct.Struct("<f" if tensor.dtype == _FLOAT else "<d")
    packed = form.unpack(tensor.tensor_content) if len(tensor.tensor_content) == form.size else ()
    return next((float(f"{number:.7g}") for number in (*tensor.float_val, *tensor.double_val, *packed)), None)
