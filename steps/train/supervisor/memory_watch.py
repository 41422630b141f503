"""Saying that a job's host or device memory will run out, while there is time to save a checkpoint."""

import math
import time

from trainlane.analysis.probe.files import latest_samples, read_nodes
from trainlane.analysis.probe.memory_growth import growth
from trainlane.configs.schema.fields import amount
from trainlane.core.records.results import Failure, Finding
from trainlane.steps.train.backends.protocol import Observation
from trainlane.steps.train.supervisor.observer import Observer, RunningAttempt

_FIRST_WAIT_S = 0.5
_MOST_READINGS = 64


class MemoryWatch(Observer):
    """Follows the fullest host and the fullest device from the first step on, ever more rarely."""

    def __init__(self, attempt: RunningAttempt) -> None:
        super().__init__(attempt)
        self._readings: dict[str, list[tuple[float, float]]] = {"host": [], "device": []}
        self._fullest: dict[str, int] = {}
        self._wait_s, self._next_look = _FIRST_WAIT_S, 0.0

    def on_poll(self, seen: Observation) -> None:
        if self.attempt.steps.count and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + self._wait_s
            if self._read():
                self._judge(self.attempt.steps.remaining_s() or 0)

    def on_end(self, failure: Failure | None) -> None:
        ran_out = failure is not None and failure.cause in ("host-oom", "device-oom")
        self._judge(math.inf if ran_out else self.attempt.steps.remaining_s() or 0)

    def _read(self) -> bool:
        """Take the nodes' latest samples, and return whether they are new."""
        samples, is_new = latest_samples(self.attempt.folder.path), False
        used = {
            "host": [(each.memory_mib, node) for node, each in samples.items() if each.memory_mib],
            "device": [
                (it.memory_used_mib, node)
                for node, each in samples.items()
                for it in each.devices
                if it.memory_used_mib
            ],
        }
        for what, readings in self._readings.items():
            if used[what]:
                mib, node = max(used[what])
                if not readings or samples[node].time > readings[-1][0]:
                    readings.append((samples[node].time, mib))
                    self._fullest[what], is_new = node, True
        if any(len(readings) > _MOST_READINGS for readings in self._readings.values()):
            self._readings = {what: readings[::2] for what, readings in self._readings.items()}
            self._wait_s = (
                2
                * max(readings[-1][0] - readings[0][0] for readings in self._readings.values() if readings)
                / _MOST_READINGS
            )
        return is_new

    def _judge(self, remaining_s: float) -> None:
        for what, node in self._fullest.items():
            readings = self._readings[what]
            # The limit is read only for memory that grows at all.
            grows = remaining_s and growth(readings, readings[-1][1], remaining_s)
            if grows and (how := growth(readings, self._limit_mib(what, node), remaining_s)):
                if not any(finding.kind == "memory-growth" for finding in self.attempt.record.findings):
                    self.attempt.add_finding(
                        Finding(kind="memory-growth", message=f"{what} memory {how}", node=node)
                    )
                return
        if any(finding.kind == "memory-growth" for finding in self.attempt.record.findings):
            self.attempt.withdraw_findings("memory-growth")

    def _limit_mib(self, what: str, node: int) -> float:
        info = read_nodes(self.attempt.folder.path).get(node)
        if what == "host" and (given := self.attempt.spec.job.resources.get("memory")):
            return float(amount(given)) / 2**20
        return (info and (info.memory_mib if what == "host" else info.device_memory_mib)) or math.inf
