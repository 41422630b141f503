"""The runs of `trainlane run`, read from their volume with the same calls as runs on Argo."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from trainlane.analysis.load_results import LATEST
from trainlane.client.runs.job_states import JobSpecs, JobState, jobs_on_volume
from trainlane.client.runs.log_text import chunks, last_line_end, tail_start, texts
from trainlane.client.runs.logs import Emit, Selection, selected_files
from trainlane.client.runs.protocol import Log, RunningJob, Runs
from trainlane.client.runs.states import RunState
from trainlane.client.runs.stored_runs import StoredRuns, check_name
from trainlane.configs.errors import InputError, WorkError
from trainlane.configs.problems import closest
from trainlane.core.local_owner import living_process
from trainlane.core.records.contracts import REQUEST_FILE, TRAINING_FILE, JobRequest, run_folder
from trainlane.core.records.results import RunResult, TrainState
from trainlane.core.records.tuning import now_running
from trainlane.core.redact import mask_assignments, mask_stream, secret_values
from trainlane.core.storage.open import open_store

if TYPE_CHECKING:
    from trainlane.client.runs.receive_files import Copied
    from trainlane.pipelines.rerun import Rerun
    from trainlane.steps.volume_files import JobPath

POLL_S = 0.5


class LocalRuns(Runs):
    def __init__(self, volume: Path) -> None:
        self.volume = volume.absolute()
        self.place = str(self.volume)
        self._stored = StoredRuns(open_store(self.place))

    def names(self) -> list[str]:
        return self._stored.names()

    def unknown(self, run: str) -> InputError:
        """Return the error for a run that has no record here."""
        if run in (names := self.names()):
            return InputError(f"{run} is still being created, or was killed before it started anything")
        begun = [name for name in sorted(names) if name.startswith(run)]
        near = begun[-1] if begun else closest(run, [*names, LATEST])
        advice = f"did you mean `{near}`?" if near else "`trainlane list` shows the runs"
        return InputError(f"there is no run {run} in {self.volume}; {advice}")

    def state(self, run: str) -> RunState:
        if not (state := self._stored.state(check_name(run))):
            raise self.unknown(run)
        return self._live(state)

    def jobs(self, state: RunState) -> list[JobState]:
        with suppress(WorkError):  # the results are still worth showing if run.json is damaged
            if record := self._stored.record(state.run):
                return jobs_on_volume(record, self.volume, state.ended)
        return []

    def job_specs(self, state: RunState) -> JobSpecs:
        return {(request.point, request.job.name): request.job for request in self._requests(state.run)}

    def running_jobs(self, state: RunState) -> list[RunningJob]:
        from trainlane.client.runs.running_jobs import LocalJob

        return [
            LocalJob(request.point, request.job.name, request, last, self.volume)
            for request in (now_running(each, self.volume) for each in self._requests(state.run))
            if (training := TrainState.load_intact(self.volume / request.folder / TRAINING_FILE))
            and training.attempts
            and not (last := training.attempts[-1]).finished_at
        ]

    def watch(self, run: str) -> Iterator[RunState]:
        while not (state := self.state(run)).ended:
            yield state
            time.sleep(POLL_S)
        yield self.state(run)  # its process may have written its result and exited between two reads

    def result(self, run: str) -> RunResult | None:
        return self._stored.result(run) if self.state(run).ended else None

    def runs(self, pipeline: str | None = None, *, stored_too: bool = False) -> list[RunState]:
        states = map(self._live, self._stored.states(self.names()))
        wanted = (state for state in states if pipeline in (None, state.pipeline))
        return sorted(wanted, key=lambda state: state.start_time)

    def stop(self, run: str) -> RunState:
        """Stop the run as Ctrl-C in its terminal would, and return its state from before."""
        state = self.state(run)
        if not state.ended and (pid := self._process(run)):
            os.kill(pid, signal.SIGTERM)
        return state

    def resume(self, run: str, changes: Mapping[str, str], log: Log) -> RunState:
        from trainlane.pipelines.local import LocalEngine

        if run not in self.names():
            raise self.unknown(run)
        engine = LocalEngine(self.volume.resolve(), log)
        state = self.state(engine.resume(run, changes).run)
        return replace(state, status="stopped") if engine.stopping.is_set() and state.exit_status else state

    def rerun(self, run: str, new: Rerun, log: Log) -> RunState:
        from trainlane.pipelines.local import LocalEngine

        self.state(run)
        if not (record := self._stored.record(run)):
            raise InputError(f"{run} has no run.json, so its inputs are not known; run its pipeline again")
        if record.owner.workflow:
            raise InputError(f"{run} ran on Argo; rerun it with --cluster")
        return self.state(LocalEngine(self.volume.resolve(), log).run(new.of(run, record.bundle)).run)

    def copy(self, source: JobPath, folder: Path, log: Log) -> Copied:
        from trainlane.client.runs.copy import copy_from_volume

        self.state(source.run)
        return copy_from_volume(self.volume, source, folder)

    def location(self, result: RunResult) -> str:
        return str(self.volume / run_folder(result.run))

    def show_logs(self, run: str, selection: Selection, follow: bool, emit: Emit) -> RunState:
        seen: dict[str, tuple[int, int]] = {}  # how far a log has been shown, and its size then
        # Logs on the volume are not masked.
        names = sorted({name for request in self._requests(run) for name in request.job.secrets})
        secrets = secret_values(names)
        tail = selection.tail
        for state in self.watch(run) if follow else [self.state(run)]:
            for file in selected_files(self._stored, run, selection):
                with (self.volume / file.key).open("rb") as log:
                    (start, searched), size = seen.get(file.key, (0, 0)), log.seek(0, os.SEEK_END)
                    start = tail_start(log, size, tail) or start
                    may_grow = follow and not state.ended
                    end = (last_line_end(log, searched, size) or start) if may_grow else size
                    seen[file.key] = max(start, end), size
                    log.seek(start)
                    for text in texts(mask_stream(chunks(log, end - start), secrets)):
                        emit(file.title, mask_assignments(text, names))
            tail = None  # what comes later is all new
        return state

    def _requests(self, run: str) -> list[JobRequest]:
        """Return the requests of the run's jobs, without those that are damaged."""
        paths = sorted((self.volume / run_folder(check_name(run))).glob(f"*/*/{REQUEST_FILE}"))
        return list(filter(None, map(JobRequest.load_intact, paths)))

    def _live(self, state: RunState) -> RunState:
        """Mark a run with no result as running if its process is alive."""
        running = state.status == "unfinished" and state.pipeline and self._process(state.run)
        return replace(state, status="running") if running else state

    def _process(self, run: str) -> int | None:
        record = self._stored.record(run)
        return living_process(record.owner) if record else None
