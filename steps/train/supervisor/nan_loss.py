"""Stopping a job whose loss stays NaN or infinite, so that it does not hold its devices all night."""

from trainlane.core.records.results import Failure, Finding
from trainlane.steps.train import causes
from trainlane.steps.train.backends.protocol import Observation
from trainlane.steps.train.supervisor.observer import Observer


class NanLossGuard(Observer):
    def on_poll(self, seen: Observation) -> Failure | None:
        source = next((s for s in self.attempt.steps.sources.values() if s.log.nonfinite.stops_the_job), None)
        if source is None:
            return None
        where = (
            f"on node {source.node}, " if source.node is not None and self.attempt.spec.job.nodes > 1 else ""
        )
        message = where + source.log.nonfinite.describe()
        if self.attempt.spec.job.on_nan == "fail":
            return causes.failure("nan-loss", f"{message}; `on_nan: warn` would let it run on", source.node)
        if not any(finding.kind == "nonfinite-loss" for finding in self.attempt.record.findings):
            self.attempt.add_finding(Finding(kind="nonfinite-loss", message=message, node=source.node))
        return None

    def on_end(self, failure: Failure | None) -> None:
        # `collect` gives this finding from the whole log.
        self.attempt.withdraw_findings("nonfinite-loss")
