"""What the commands need from a place that has runs: a namespace of Argo, or a volume on this machine."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from trainlane.client.runs.job_states import JobState
from trainlane.client.runs.logs import Emit, Selection
from trainlane.client.runs.states import RunState
from trainlane.core.records.results import RunResult


class Runs(Protocol):
    """Each method that takes a run raises InputError if there is no such run."""

    @property
    def place(self) -> str:
        """Where the runs are, for messages."""

    @property
    def volume(self) -> Path | None:
        """The volume, if the runs are this machine's."""

    def runs(self, pipeline: str | None = None, *, stored_too: bool = False) -> list[RunState]:
        """Return the runs, oldest first and without their steps. `stored_too` adds the store's."""

    def state(self, run: str) -> RunState: ...

    def jobs(self, state: RunState) -> list[JobState]:
        """Return the state and progress of each job. On Argo, jobs that have not been reached are absent."""

    def watch(self, run: str) -> Iterator[RunState]:
        """Yield the run's state as it changes, up to the one in which it has ended."""

    def wait(self, run: str) -> RunState:
        """Block until the run has ended, whether it succeeded or not."""

    def result(self, run: str) -> RunResult | None:
        """Return the result; None while the run goes on, and if it ended before its report."""

    def show_logs(self, run: str, selection: Selection, follow: bool, emit: Emit) -> RunState:
        """Pass each log line to `emit`, possibly from several threads, and return the run's last state."""

    def stop(self, run: str) -> RunState:
        """Ask the run to stop, and return its state from before. `wait` returns once its jobs are gone."""

    def remove_leftovers(self, state: RunState) -> list[str]:
        """Delete the jobs that an ended run left behind, and return their names."""

    def link(self, state: RunState) -> str | None:
        """Return the run's page in the Argo UI, if it has one."""

    def location(self, result: RunResult) -> str:
        """Return the path or address of the run's files; empty if this machine cannot reach them."""
