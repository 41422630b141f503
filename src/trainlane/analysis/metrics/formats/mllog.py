"""MLPerf's log: `:::MLLOG {...}`. Steps are the `tracked_stats` events, which differ by submitter."""

import json
from typing import Any

from trainlane.analysis.log_file import lines_with
from trainlane.analysis.metrics.parser import LogParser, json_number, whole_number
from trainlane.analysis.metrics.records import Records

_MARKER = b":::MLLOG"
_FIELDS = {
    "loss": ("reduced_train_loss", "train_loss", "loss", "step_loss", "avg_loss", "average_loss"),
    "step_time_s": ("train_step_time", "train_step_timing", "train_step_timing in s", "step_time"),
    "samples_per_s": (
        "throughput",
        "imgs_sec",
        "samples_per_second",
        "seq/s",
        "training_sequences_per_second",
    ),
}
_FACTS = {"global_batch_size": "samples", "max_sequence_length": "seq_len"}
_POSITIONS = ("step", "step_num", "samples_count", "epoch_num")
_DECODER = json.JSONDecoder()


class MllogParser(LogParser):
    def __init__(self) -> None:
        super().__init__()
        self._single_events = Records()  # reference code may log `train_loss` or `throughput` on its own
        self._has_stopped = False
        self._whole_run = Records()  # the summary at the end, which counts only in a log that has no steps

    def feed(self, block: bytes) -> None:
        for line in lines_with(block, _MARKER):
            for text in line.split(_MARKER)[1:]:
                self._read(_event(text))

    def current(self) -> Records:
        return self.records or self._single_events or self._whole_run

    def finish(self) -> Records:
        self._single_events.settle()
        if not self.records:
            self.records.absorb(self._single_events or self._whole_run)
        elif "loss" not in self.records.columns and (losses := self._single_events.values("loss")):
            self.records.facts |= {"loss": losses[-1], "first_loss": losses[0]}
        return super().finish()

    def _read(self, event: dict[str, Any]) -> None:
        key, value, metadata = str(event.get("key")), event.get("value"), event.get("metadata")
        metadata = metadata if isinstance(metadata, dict) else {}
        is_summary = self._has_stopped or "train_time" in metadata or metadata.get("step") in ([], "summary")
        if key in ("run_start", "run_stop"):
            self._has_stopped = key == "run_stop"
        elif key == "tracked_stats" and isinstance(value, dict):
            _add(self._whole_run if is_summary else self.records, value, metadata)
        elif key in ("train_loss", "throughput"):
            _add(self._whole_run if is_summary else self._single_events, {key: value}, metadata)
        elif key in _FACTS and (number := json_number(value)):
            self.records.facts[_FACTS[key]] = number


def _event(text: bytes) -> dict[str, Any]:
    try:
        event = _DECODER.raw_decode(text.decode(errors="replace").lstrip())[0]
    except (ValueError, RecursionError):
        return {}
    return event if isinstance(event, dict) else {}


def _add(records: Records, stats: dict[str, Any], metadata: dict[str, Any]) -> None:
    fields = {
        ours: next((json_number(stats[name]) for name in names if name in stats), None)
        for ours, names in _FIELDS.items()
    }
    if all(value is None for value in fields.values()):  # an evaluation's timing, for example
        return
    position = [metadata[name] for name in _POSITIONS if name in metadata]
    if (step := whole_number(json_number(metadata.get("step", metadata.get("step_num"))))) is not None:
        records.add_step(step, fields, epoch=json_number(metadata.get("epoch_num")))
    else:
        records.add(hash(repr(position)) if position else records.next_key, fields)


PARSER = MllogParser
