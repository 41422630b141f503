"""The runs of `trainlane run`, read from their volume with the same calls as runs on Argo."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from trainlane.analysis.load_results import LATEST
from trainlane.client.runs.job_states import JobState, jobs_on_volume
from trainlane.client.runs.logs import Emit, Selection, selected_files
from trainlane.client.runs.states import RunState
from trainlane.client.runs.stored_runs import StoredRuns, check_name
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.problems import closest
from trainlane.core.local_owner import living_process
from trainlane.core.records.contracts import REQUEST_FILE, JobRequest, run_folder
from trainlane.core.records.results import RunResult
from trainlane.core.redact import mask, mask_assignments, secret_values
from trainlane.core.storage.open import open_store

POLL_S = 0.5


class LocalRuns:
    def __init__(self, volume: Path) -> None:
        self.volume = volume.absolute()
        self._stored = StoredRuns(open_store(str(self.volume)))

    @property
    def place(self) -> str:
        return str(self.volume)

    def names(self) -> list[str]:
        return self._stored.names()

    def unknown(self, run: str) -> InputError:
        """Return the error for a run that is not here."""
        names = self.names()
        begun = [name for name in sorted(names) if name.startswith(run)]
        near = begun[-1] if begun else closest(run, [*names, LATEST])
        advice = f"did you mean `{near}`?" if near else "`trainlane list` shows the runs"
        return InputError(f"there is no run {run} in {self.volume}; {advice}")

    def state(self, run: str) -> RunState:
        state = self._stored.state(check_name(run))
        if state is None:
            raise self.unknown(run)
        return self._live(state)

    def jobs(self, state: RunState) -> list[JobState]:
        with suppress(WorkError):  # the results are still worth showing if run.json is damaged
            if record := self._stored.record(state.run):
                return jobs_on_volume(record, self.volume, state.ended)
        return []

    def watch(self, run: str) -> Iterator[RunState]:
        while not (state := self.state(run)).ended:
            yield state
            time.sleep(POLL_S)
        yield self.state(run)  # its process may have written its result and exited between two reads

    def wait(self, run: str) -> RunState:
        return next(state for state in self.watch(run) if state.ended)

    def result(self, run: str) -> RunResult | None:
        return self._stored.result(run) if self.state(run).ended else None

    def runs(self, pipeline: str | None = None, *, stored_too: bool = False) -> list[RunState]:
        states = map(self._live, self._stored.states(self._stored.names()))
        wanted = (state for state in states if pipeline in (None, state.pipeline))
        return sorted(wanted, key=lambda state: state.started_at or "")

    def stop(self, run: str) -> RunState:
        """Stop the run as Ctrl-C in its terminal would, and return its state from before."""
        state = self.state(run)
        if not state.ended and (pid := self._process(run)):
            os.kill(pid, signal.SIGTERM)
        return state

    def remove_leftovers(self, state: RunState) -> list[str]:
        return []  # a local job's processes end with its run

    def link(self, state: RunState) -> str | None:
        return None

    def location(self, result: RunResult) -> str:
        return str(self.volume / run_folder(result.run))

    def show_logs(self, run: str, selection: Selection, follow: bool, emit: Emit) -> RunState:
        offsets: dict[str, int] = {}
        names = self._secret_names(run)
        secrets = secret_values(names)
        for state in self.watch(run) if follow else [self.state(run)]:
            for file in selected_files(self._stored, run, selection):
                with (self.volume / file.key).open("rb") as log:
                    log.seek(offsets.setdefault(file.key, 0))
                    for line in log:
                        if follow and not state.ended and not line.endswith(b"\n"):
                            break
                        offsets[file.key] += len(line)
                        text = mask(line, secrets).decode(errors="replace").removesuffix("\n")
                        emit(file.title, mask_assignments(text, names))
        return state

    def _secret_names(self, run: str) -> set[str]:
        """Return what the run's jobs list under `secrets`. Logs on the volume are not masked."""
        names: set[str] = set()
        for path in (self.volume / run_folder(check_name(run))).glob(f"*/*/{REQUEST_FILE}"):
            with suppress(WorkError):  # the logs of a damaged run are still worth reading
                names.update(JobRequest.require(path).job.secrets)
        return names

    def _live(self, state: RunState) -> RunState:
        """Mark a run with no result as running if its process is alive."""
        running = state.status == "unfinished" and state.pipeline and self._process(state.run)
        return replace(state, status="running") if running else state

    def _process(self, run: str) -> int | None:
        record = self._stored.record(run)
        return living_process(record.owner) if record else None
