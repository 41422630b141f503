"""Noticing that a job has stopped making steps, and saying from its ranks' stacks where it stands.

A checkpoint or an evaluation stops the steps too. So the stacks must stay the same for some seconds, and the
finding is withdrawn if the job goes on.
"""

import time

from trainlane.analysis.probe.hang import explain_hang
from trainlane.core import clock
from trainlane.core.records.results import Failure, Finding
from trainlane.steps.train import causes, probe
from trainlane.steps.train.backends.protocol import Observation
from trainlane.steps.train.supervisor.observer import Observer, RunningAttempt

# NVIDIA's resiliency extension also takes five times the interval that it has seen.
_USUAL_GAPS = 5
_SHORTEST_HANG_S = 15
_CONFIRM_AFTER_S = 3
_ANSWER_TIMEOUT_S = 20


class HangDetector(Observer):
    def __init__(self, attempt: RunningAttempt) -> None:
        super().__init__(attempt)
        self._output_at = time.monotonic()
        self._step_at: float | None = None
        self._longest_pause_s = 0.0
        self._request: tuple[int, float] | None = None  # the probe's token, and when to stop waiting
        self._ask_at = 0.0
        self._unconfirmed: Finding | None = None

    def on_output(self, node: int, lines: bytes) -> None:
        self._output_at = time.monotonic()

    def on_poll(self, seen: Observation) -> None:
        steps, now = self.attempt.steps, time.monotonic()
        if steps.last_arrival is not None and steps.last_arrival != self._step_at:
            self._on_step(steps.last_arrival)
        if self._request:
            self._read_answer(*self._request, now)
        elif (
            seen.phase == "running" and now >= self._ask_at and not self._has_finding() and self._is_late(now)
        ):
            self._request = probe.request_stacks(self.attempt.folder.path), now + _ANSWER_TIMEOUT_S

    def on_timeout(self, failure: Failure) -> Failure:
        if not self.attempt.record.started_at:
            return failure
        now = time.monotonic()
        stands_still = causes.spec_of(failure).symptom == "silence" or (
            now - self._output_at > _SHORTEST_HANG_S if self._step_at is None else self._is_late(now)
        )
        # Also of a job that is merely slow: they stay on the volume, and show where its time goes.
        finding = explain_hang(probe.take_stacks(self.attempt.folder.path, _ANSWER_TIMEOUT_S))
        if not (finding and stands_still):
            return failure
        if finding not in self.attempt.record.findings:
            self.attempt.withdraw_findings("hang")
            self.attempt.add_finding(finding)
        return failure.model_copy(
            update={"message": f"{failure.message}: {finding.message}", "node": finding.node}
        )

    def on_end(self, failure: Failure | None) -> None:
        if failure is None or self.attempt.steps.last_arrival != self._step_at:
            self.attempt.withdraw_findings("hang")

    def _on_step(self, arrival: float) -> None:
        # A restarted step first sees old lines, which say nothing about a finding that it inherits.
        if self._step_at is not None:
            pause_s = arrival - self._step_at
            self._longest_pause_s = max(self._longest_pause_s, pause_s)
            if self._has_finding():
                self.attempt.log(f"steps go on after {clock.format_elapsed(pause_s)}: a pause, and no hang")
                self.attempt.withdraw_findings("hang")
        self._step_at = arrival
        self._request = self._unconfirmed = None
        self._ask_at = 0

    def _is_late(self, now: float) -> bool:
        """Return whether the next step is overdue, also by the measure of the job's earlier pauses."""
        gap_s = self.attempt.steps.usual_gap_s()
        if self._step_at is None or gap_s is None:
            return False
        return now - self._step_at > max(_SHORTEST_HANG_S, _USUAL_GAPS * gap_s, 2 * self._longest_pause_s)

    def _read_answer(self, token: int, deadline: float, now: float) -> None:
        stacks = probe.collect_stacks(self.attempt.folder.path, token, give_up=now > deadline)
        if stacks is None:
            return
        finding, earlier, self._request = explain_hang(stacks), self._unconfirmed, None
        if finding and finding == earlier:
            self.attempt.add_finding(finding)
        elif finding and not earlier:
            self._unconfirmed, self._ask_at = finding, now + _CONFIRM_AFTER_S
        else:  # the ranks are at work: ask again when the pause is half as long again
            self._unconfirmed, self._ask_at = None, now + (now - (self._step_at or now)) / 2

    def _has_finding(self) -> bool:
        return any(finding.kind == "hang" for finding in self.attempt.record.findings)
