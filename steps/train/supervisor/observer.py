"""What an observer of a running attempt implements, and what it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trainlane.configs.schema.findings import FindingKind
from trainlane.core.records.attempt_dir import AttemptDir
from trainlane.core.records.results import Attempt, Failure, Finding
from trainlane.core.redact import mask
from trainlane.steps.train.attempt_spec import AttemptSpec
from trainlane.steps.train.backends.protocol import Observation
from trainlane.steps.train.supervisor.journal import Journal
from trainlane.steps.train.supervisor.live_steps import LiveSteps
from trainlane.steps.train.supervisor.session import BackendSession


@dataclass(frozen=True)
class RunningAttempt:
    """The attempt that is being watched."""

    spec: AttemptSpec
    folder: AttemptDir
    journal: Journal
    session: BackendSession
    secrets: Sequence[str]
    steps: LiveSteps

    @property
    def record(self) -> Attempt:
        """What is known so far: its times, hosts and findings."""
        return self.journal.last

    def log(self, message: str) -> None:
        """Print a line of our own in the step's log, with secrets masked."""
        self.session.log(message)

    def add_finding(self, finding: Finding) -> None:
        """Print a finding and record it. It replaces an earlier one of the same kind, node and rank."""
        finding = finding.model_copy(update={"message": mask(finding.message, self.secrets)})
        if finding not in self.record.findings:
            self.log(f"{finding.kind}: {finding.message}")
            others = [old for old in self.record.findings if _subject(old) != _subject(finding)]
            self.journal.record_findings([*others, finding])

    def withdraw_findings(self, kind: FindingKind) -> None:
        self.journal.record_findings([finding for finding in self.record.findings if finding.kind != kind])


class Observer:
    """Is called by the watch loop, in its thread, for one attempt. Override what you need.

    A restarted step makes new observers, which see only the start and the end of each log.
    """

    def __init__(self, attempt: RunningAttempt) -> None:
        self.attempt = attempt

    def on_output(self, node: int, lines: bytes) -> None:
        """Take new whole lines of a node's log, unmasked. A progress bar's lines end in a carriage return."""

    def on_poll(self, seen: Observation) -> Failure | None:
        """Take the backend's view of a waiting or running job. Return a failure to end the attempt."""
        return None

    def has_seen_enough(self) -> str | None:
        """Return after what the attempt is to end as a success, such as `12 steps`, or None to let it run."""
        return None

    def delays_command(self) -> bool:
        """Return whether the nodes are doing our work, so that the job cannot be expected to print yet."""
        return False

    def on_timeout(self, failure: Failure) -> Failure:
        """Return the failure for a time limit that has passed. The job is still running."""
        return failure

    def on_end(self, failure: Failure | None) -> None:
        """Take the attempt's outcome, before it is recorded and the job is deleted."""


MakeObserver = Callable[[RunningAttempt], Observer]


def _subject(finding: Finding) -> tuple[str, int | None, int | None]:
    return finding.kind, finding.node, finding.rank
