"""What commands need from a place that has runs: Argo, a local volume, or a sweep's clusters."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from trainlane.analysis.probe.stacks import JobStacks
    from trainlane.client.runs.job_states import JobSpecs, JobState
    from trainlane.client.runs.logs import Emit, Selection
    from trainlane.client.runs.receive_files import Copied
    from trainlane.client.runs.states import RunState
    from trainlane.core.records.results import RunResult
    from trainlane.pipelines.rerun import Rerun
    from trainlane.steps.train.job_traces import TraceRequest, Traces
    from trainlane.steps.volume_files import JobPath

Log = Callable[[str], None]


class RunningJob(Protocol):
    """A job whose train step is running. Each method is one kind of request to it."""

    point: str | None
    job: str

    def stacks(self) -> JobStacks:
        """Return each rank's stacks, with secrets masked."""

    def trace(self, wanted: TraceRequest) -> Traces:
        """Trace the next steps, and return where on the volume the masked files are."""

    def execute(self, node: int | None, command: Sequence[str]) -> int:
        """Run a command in a node, on this process's input and output, and return its exit status."""


class Runs(Protocol):
    """`state`, and each method that acts on a run, raises InputError if there is no such run."""

    place: str
    """Where the runs are, for messages."""

    def runs(self, pipeline: str | None = None, *, stored_too: bool = False) -> list[RunState]:
        """Return the runs, oldest first and without their steps. `stored_too` adds the store's."""

    def state(self, run: str) -> RunState: ...

    def watch(self, run: str) -> Iterator[RunState]:
        """Yield the run's state at each poll, changed or not, up to the one in which it has ended."""

    def wait(self, run: str) -> RunState:
        """Block until the run has ended, whether it succeeded or not."""
        return next(state for state in self.watch(run) if state.ended)

    def jobs(self, state: RunState) -> list[JobState]:
        """Return the state and progress of each job. On Argo, jobs that have not been reached are absent."""

    def job_specs(self, state: RunState) -> JobSpecs:
        """Return the jobs as they were planned. A Workflow that was not made from a pipeline has none."""

    def running_jobs(self, state: RunState) -> list[RunningJob]: ...

    def result(self, run: str) -> RunResult | None:
        """Return the result; None while the run goes on, if it ended before its report, or if it is gone."""

    def location(self, result: RunResult) -> str:
        """Return the path or address of the run's files; empty if this machine cannot reach them."""

    def show_logs(self, run: str, selection: Selection, follow: bool, emit: Emit) -> RunState:
        """Pass each log line to `emit`, possibly from several threads, and return the run's last state."""

    def copy(self, source: JobPath, folder: Path, log: Log) -> Copied:
        """Copy a job's files into `folder`. Those that are there and right are not fetched again."""

    def stop(self, run: str) -> RunState:
        """Ask the run to stop, and return its state from before. `wait` returns once its jobs are gone."""

    def remove_leftovers(self, state: RunState) -> list[str]:
        """Delete the jobs that an ended run left behind, and return their names."""
        return []

    def resume(self, run: str, changes: Mapping[str, str], log: Log) -> RunState:
        """Start what the run left undone, and return its new state. A local run has ended by then.

        `changes` are what `--set` gave.
        """

    def rerun(self, run: str, new: Rerun, log: Log) -> RunState:
        """Start a new run from this one's settings and pinned inputs, and return the new one's state."""
